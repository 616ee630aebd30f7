//! The keys whose logged rows may hold values that were read from the source ahead of the stream.

use wakelog_keyed::{Key, KeyMap};
use wakelog_model::source::Mark;

#[derive(Default)]
pub struct Ahead {
    /// For each, where the stream is level with it again.
    keys: KeyMap<Mark>,
    /// The same for those that an earlier session read, which could be any.
    inherited: Mark,
    reached: Mark,
}

impl Ahead {
    pub fn after_restart(until: Option<Mark>) -> Self {
        Self { inherited: until.unwrap_or_default(), ..Self::default() }
    }

    pub fn add(&mut self, key: Key<'_>, until: Mark) {
        self.keys.insert(key, until);
    }

    pub fn reach(&mut self, mark: Mark) {
        self.reached = mark;
    }

    pub fn has(&self, key: Key<'_>) -> bool {
        self.inherited > self.reached || self.keys.get(key).is_some_and(|until| *until > self.reached)
    }
}
