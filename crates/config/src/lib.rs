//! What the user defines: sources, destinations and their tables.

mod definitions;
mod selection;

pub use definitions::{
    Config, Deletes, DestinationConfig, DestinationRule, Names, OnGap, SchemaChanges, SourceConfig,
    SourceRule, WriteMode,
};
pub use selection::{Entry, Selection};
