//! Durable storage: a folder of objects ([`Store`]), numbered records that are each created only if
//! absent ([`Chain`]), small shared state on such a chain ([`Document`]), and secrets.

pub mod envelope;
pub mod secret;

mod chain;
mod document;
mod objects;

pub use chain::{Chain, Link, Naming, Next, Record};
pub use document::Document;
pub use objects::{Entry, Store};
