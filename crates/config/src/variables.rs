//! `${VAR}` and `${VAR:-default}`.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Looks up an environment variable.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub enum Unexpanded {
    Unset(String),
    Malformed,
}

enum Piece<'a> {
    Written(&'a str),
    Variable(String),
}

/// Values are put in as they are and never expanded again. `$${` stands for `${`.
pub fn expand(template: &str, variables: Variables) -> Result<String, Unexpanded> {
    Ok(pieces(template, variables)?.iter().map(Piece::text).collect())
}

/// A variable that stands for a user, a password or a parameter's value is percent-encoded, so that
/// no character in it can change how the URL is read.
pub fn expand_url(template: &str, variables: Variables) -> Result<String, Unexpanded> {
    let pieces = pieces(template, variables)?;
    let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let mut url = String::new();
    for (index, piece) in pieces.iter().enumerate() {
        let (Piece::Variable(value), Some((_, before))) = (piece, url.split_once("://")) else {
            url += piece.text();
            continue;
        };
        let after: String = pieces[index + 1..].iter().filter_map(Piece::written).collect();
        let rest_of_login =
            after.split_once('@').map(|(login, _)| login).filter(|login| !login.contains(['/', '?']));
        let in_parameter =
            before.rsplit_once(['?', '&']).is_some_and(|(_, parameter)| parameter.contains('='));
        let text = match (rest_of_login, value.split_once(':')) {
            _ if in_parameter => encode(value),
            (Some(rest), Some((user, password))) if !before.contains(':') && !rest.contains(':') => {
                format!("{}:{}", encode(user), encode(password))
            }
            (Some(_), _) => encode(value),
            (None, _) => value.clone(),
        };
        url += &text;
    }
    Ok(url)
}

fn pieces<'a>(template: &'a str, variables: Variables) -> Result<Vec<Piece<'a>>, Unexpanded> {
    let (mut pieces, mut rest) = (Vec::new(), template);
    while let Some((before, after)) = rest.split_once("${") {
        if before.ends_with('$') {
            pieces.extend([Piece::Written(before), Piece::Written("{")]);
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or(Unexpanded::Malformed)?;
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(name, text)| (name, Some(text)));
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name || reference.contains("${") {
            return Err(Unexpanded::Malformed);
        }
        let value = match (variables(name), default) {
            (Some(value), None) => value,
            (value, Some(default)) => {
                value.filter(|value| !value.is_empty()).unwrap_or_else(|| default.to_owned())
            }
            (None, None) => return Err(Unexpanded::Unset(name.to_owned())),
        };
        pieces.extend([Piece::Written(before), Piece::Variable(value)]);
        rest = after;
    }
    pieces.push(Piece::Written(rest));
    Ok(pieces)
}

impl Piece<'_> {
    fn text(&self) -> &str {
        match self {
            Self::Written(text) => text,
            Self::Variable(text) => text,
        }
    }

    fn written(&self) -> Option<&str> {
        matches!(self, Self::Written(_)).then(|| self.text())
    }
}
