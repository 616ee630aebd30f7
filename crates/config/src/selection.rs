use wakelog_model::TableName;
use wakelog_model::source::Wanted;
use wildmatch::WildMatch;

/// A `tables:` list.
#[derive(Clone, Debug, Default)]
pub struct Selection<R> {
    pub entries: Vec<Entry<R>>,
}

#[derive(Clone, Debug)]
pub struct Entry<R> {
    pattern: String,
    negated: bool,
    pub rule: R,
}

impl<R> Entry<R> {
    pub fn new(pattern: &str, rule: R) -> Self {
        let negated = pattern.starts_with('!');
        Self { pattern: pattern.trim_start_matches('!').to_owned(), negated, rule }
    }

    /// Whether it names one table, with no wildcard.
    pub fn is_exact(&self) -> bool {
        !self.pattern.contains(['*', '?'])
    }

    fn matches(&self, name: &TableName) -> bool {
        let pattern = WildMatch::new(&self.pattern);
        pattern.matches(&name.to_string()) || pattern.matches(&name.name)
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
