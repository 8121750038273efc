//! Users' names, as far as an identifier can hold them.

/// A user's name as the stem of an identifier. Add a suffix or prefix of your own to avoid keywords and clashes.
pub(crate) fn stem(name: &str) -> String {
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let joined = words.join("_");
    // The end of a path such as `/encoder/layer.0/Add` says most.
    let tail = joined[joined.len().saturating_sub(32)..].trim_start_matches('_');
    if tail.starts_with(|c: char| c.is_ascii_alphabetic()) { tail.to_owned() } else { format!("t{tail}") }
}
