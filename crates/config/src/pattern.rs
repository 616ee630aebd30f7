use wakelog_model::TableName;
use wildmatch::WildMatch;

/// `table` or `schema.table`. A part in double quotes is taken letter for letter. Any other ignores
/// letter case, so that a rule cannot miss its table by it, and may hold `*` and `?`.
#[derive(Clone, Debug)]
pub struct Pattern(Shape);

#[derive(Clone, Debug)]
enum Shape {
    Table(Part),
    Qualified(Part, Part),
    /// More than one unquoted dot: compared with the name as `status` shows it.
    Shown(Part),
}

#[derive(Clone, Debug)]
enum Part {
    Quoted(String),
    Loose { text: WildMatch, wild: bool },
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let text = text.trim();
        Self(match split_unquoted(text, '.')[..] {
            [table] => Shape::Table(Part::new(table)),
            [schema, table] => Shape::Qualified(Part::new(schema), Part::new(table)),
            _ => Shape::Shown(Part::new(text)),
        })
    }

    pub fn matches(&self, name: &TableName) -> bool {
        match &self.0 {
            Shape::Table(table) => table.matches(&name.name),
            Shape::Qualified(schema, table) => table.matches(&name.name) && schema.matches(&name.schema),
            Shape::Shown(whole) => whole.matches(&name.to_string()),
        }
    }

    /// Whether it has no wildcard.
    pub fn is_exact(&self) -> bool {
        match &self.0 {
            Shape::Table(part) | Shape::Shown(part) => part.is_exact(),
            Shape::Qualified(schema, table) => schema.is_exact() && table.is_exact(),
        }
    }

    /// The text of a pattern for this table, quoted where it has to be.
    pub fn spell(name: &TableName) -> String {
        let part = |text: &str| match text.chars().all(|c| c.is_lowercase() || c.is_ascii_digit() || c == '_')
        {
            true => text.to_owned(),
            false => format!("\"{}\"", text.replace('"', "\"\"")),
        };
        format!("{}.{}", part(&name.schema), part(&name.name))
    }

    /// The patterns of a list such as `orders,public."a,b"`.
    pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
        split_unquoted(list, ',').into_iter().map(str::trim).filter(|pattern| !pattern.is_empty())
    }
}

impl Part {
    fn new(text: &str) -> Self {
        match text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
            Some(inner) => Self::Quoted(inner.replace("\"\"", "\"")),
            None => {
                Self::Loose { text: WildMatch::new_case_insensitive(text), wild: text.contains(['*', '?']) }
            }
        }
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Quoted(text) => text == name,
            Self::Loose { text, .. } => text.matches(name),
        }
    }

    fn is_exact(&self) -> bool {
        !matches!(self, Self::Loose { wild: true, .. })
    }
}

fn split_unquoted(text: &str, separator: char) -> Vec<&str> {
    let mut quoted = false;
    let splits = |c: char| {
        quoted ^= c == '"';
        c == separator && !quoted
    };
    text.split(splits).collect()
}
