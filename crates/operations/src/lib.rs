//! What users do, with no printing and no connector.
//!
//! Open a [`Workspace`] for each request. Every operation is one of its methods, and all that they
//! change is in the store, so it makes no difference whether or where `run` is running.

mod control;
mod init;
mod overview;
mod pair;
mod preflight;
mod remove;
mod rules;
mod run;
mod saved;
mod tables;
mod workspace;

pub use control::Subject;
pub use init::init;
pub use overview::{Overview, RemovedTable};
pub use pair::Pair;
pub use preflight::Checked;
pub use remove::{RemovalPlan, RemovalRequest};
pub use run::{Ended, Launch};
pub use tables::{FoundTable, argument};
pub use workspace::Workspace;
