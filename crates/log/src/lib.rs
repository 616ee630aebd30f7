//! The durable change log and its retention.
