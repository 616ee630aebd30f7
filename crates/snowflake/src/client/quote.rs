//! Names and text in SQL.

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A name as a person would write it: in quotes only if they make a difference to its spelling.
pub fn written(name: &str) -> String {
    if is_plain(name) && name == name.to_ascii_uppercase() { name.to_owned() } else { identifier(name) }
}

/// The name that Snowflake stores for one that a person wrote.
pub fn resolved(text: &str) -> String {
    match text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None if is_plain(text) => text.to_ascii_uppercase(),
        None => text.to_owned(),
    }
}

fn is_plain(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '$')
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\\u0000"))
}
