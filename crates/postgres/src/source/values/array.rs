//! An array as the server prints it.

use super::column::Misfit;

/// What is between the braces, if the array has one dimension at most and starts at 1.
pub fn plain_body(text: &[u8]) -> Option<&[u8]> {
    text.strip_prefix(b"{")?.strip_suffix(b"}").filter(|body| !body.starts_with(b"{"))
}

/// Visits each element, with `None` for NULL.
pub fn for_each(
    mut body: &[u8],
    delimiter: u8,
    mut visit: impl FnMut(Option<&[u8]>) -> Result<(), Misfit>,
) -> Result<(), Misfit> {
    let mut unescaped = Vec::new();
    while !body.is_empty() {
        if let Some(mut rest) = body.strip_prefix(b"\"") {
            unescaped.clear();
            body = loop {
                let at =
                    rest.iter().position(|byte| matches!(byte, b'"' | b'\\')).ok_or(Misfit::Malformed)?;
                unescaped.extend_from_slice(&rest[..at]);
                if rest[at] == b'"' {
                    break &rest[at + 1..];
                }
                unescaped.push(*rest.get(at + 1).ok_or(Misfit::Malformed)?);
                rest = &rest[at + 2..];
            };
            visit(Some(&unescaped))?;
        } else {
            let end = body.iter().position(|byte| *byte == delimiter).unwrap_or(body.len());
            visit(Some(&body[..end]).filter(|element| *element != b"NULL"))?;
            body = &body[end..];
        }
        body = body.get(1..).unwrap_or_default();
    }
    Ok(())
}
