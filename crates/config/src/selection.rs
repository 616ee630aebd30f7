use wakelog_model::TableName;
use wakelog_model::source::Wanted;

use crate::Pattern;

/// A `tables:` list.
#[derive(Clone, Debug, Default)]
pub struct Selection<R> {
    pub entries: Vec<Entry<R>>,
}

#[derive(Clone, Debug)]
pub struct Entry<R> {
    text: String,
    pattern: Pattern,
    negated: bool,
    pub rule: R,
}

impl<R> Entry<R> {
    /// A leading `!` leaves the matching tables out.
    pub fn new(pattern: &str, rule: R) -> Self {
        let text = pattern.trim();
        let (pattern, negated) = (Pattern::new(text.trim_start_matches('!')), text.starts_with('!'));
        Self { text: text.to_owned(), pattern, negated, rule }
    }

    /// As the user wrote it.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_negated(&self) -> bool {
        self.negated
    }

    /// Whether it names one table, with no wildcard.
    pub fn is_exact(&self) -> bool {
        self.pattern.is_exact()
    }

    pub fn matches(&self, name: &TableName) -> bool {
        self.pattern.matches(name)
    }
}

impl<R> Selection<R> {
    /// A table stays selected through a rename, unless its new name is left out.
    pub fn wants(&self, name: &TableName, former_names: &[TableName]) -> Wanted {
        if self.entries.iter().any(|entry| entry.negated && entry.matches(name)) {
            return Wanted::No;
        }
        match self.matching(name, former_names).map(Entry::is_exact).max() {
            Some(true) => Wanted::ByName,
            Some(false) => Wanted::ByPattern,
            None if self.entries.iter().all(|entry| entry.negated) => Wanted::ByDefault,
            None => Wanted::No,
        }
    }

    /// The entries that select a table by its name or a former one, in the order written.
    pub fn matching<'a>(
        &'a self,
        name: &'a TableName,
        former_names: &'a [TableName],
    ) -> impl Iterator<Item = &'a Entry<R>> {
        let names = move || std::iter::once(name).chain(former_names);
        self.entries.iter().filter(move |entry| !entry.negated && names().any(|name| entry.matches(name)))
    }
}
