//! Reaching a server, for the source and the destination alike.
//!
//! [`Config::parse`] reads a URL as libpq does. [`Config::wire`] logs in and gives the bare protocol,
//! and [`Config::client`] hands such a connection on to `tokio-postgres`. Either way the session's
//! settings are pinned, so values have one text form whatever the role or the database asks for.

mod client;
mod config;
mod errors;
mod files;
mod login;
mod quote;
mod socket;
mod tls;
mod wire;

pub use config::Config;
pub use errors::{error, server_error};
pub use login::Purpose;
pub use quote::{identifier, literal, qualified};
pub use wire::{Copied, Frames, Row, Wire};
