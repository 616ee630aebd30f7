//! What SQL destinations share, behind a small dialect.
