//! What users do to sources and destinations, whatever the interface.
