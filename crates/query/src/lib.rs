//! SQL on a lake.
