//! Wording that the families' messages share.

/// At most `bytes` of `text`, with an ellipsis if anything was cut.
pub(crate) fn shorten(text: &str, bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(bytes)];
    [kept, if kept.len() < text.len() { "…" } else { "" }].concat()
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub(crate) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = shorten(word, 100).to_lowercase();
    let similarity = |candidate: &str| strsim::jaro_winkler(&word, &candidate.to_lowercase());
    let close = candidates.into_iter().filter(|candidate| similarity(candidate) > 0.75);
    close.max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}
