//! Disk and buckets, the fenced chain of records, and secrets.
