//! What every connector must do, as cases that its own tests run.

pub mod destination;
pub mod source;
