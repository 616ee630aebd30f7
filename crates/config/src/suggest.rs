/// The candidate that `typed` is most likely a slip for, if any is close.
pub fn nearest<S: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let typed = typed.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| {
        let text = candidate.as_ref().to_lowercase();
        let last_part = text.rsplit('.').next().unwrap_or_default();
        let distance = |text| strsim::damerau_levenshtein(&typed, text);
        (distance(&text).min(distance(last_part)), candidate)
    });
    let tolerated = (typed.chars().count() / 3).clamp(1, 4);
    scored
        .filter(|(distance, _)| *distance <= tolerated)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, near)| near)
}

/// The fix for a name that is not one of `valid`, which must not be empty.
pub fn suggestion<S: AsRef<str>>(typed: &str, valid: &[S]) -> String {
    const LISTED: usize = 12;
    if let Some(near) = nearest(typed, valid) {
        return format!("did you mean `{}`?", near.as_ref());
    }
    let listed: Vec<_> = valid.iter().take(LISTED).map(AsRef::as_ref).collect();
    format!("use one of {}{}", listed.join(", "), if valid.len() > LISTED { ", ..." } else { "" })
}
