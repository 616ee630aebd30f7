//! PostgreSQL as a source and as a destination.

pub mod connect;
pub mod destination;
