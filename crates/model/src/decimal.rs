//! Decimal text, read exactly. Arrow's parser rounds, which would alter a value silently.

/// The unscaled value, or `None` unless `text` is a plain number that fits without rounding.
pub fn parse(text: &str, precision: u8, scale: u8) -> Option<i128> {
    let (negative, digits) = match text.strip_prefix('-') {
        Some(digits) => (true, digits),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    };
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    if whole.len() > usize::from(precision - scale) || fraction.len() > usize::from(scale) {
        return None;
    }
    let mut value: i128 = 0;
    for digit in whole.bytes().chain(fraction.bytes()) {
        value = value * 10 + i128::from(char::from(digit).to_digit(10)?);
    }
    value *= 10_i128.pow(u32::from(scale) - fraction.len() as u32);
    Some(if negative { -value } else { value })
}
