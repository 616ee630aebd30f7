//! The embedded Apache Iceberg destination.
