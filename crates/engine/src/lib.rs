//! Configuration, operations, and the capture and delivery loops.
