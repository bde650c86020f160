//! The parts of a text that a query asked for.

use regex::{Regex, RegexBuilder, escape};

use super::SearchReply;
use crate::workers::logs::search::query::{Query, Value};
use crate::workers::logs::search::words::{joins, words};

/// A pattern for the words and values that the query wants to be there, if it names any.
pub(crate) fn highlighter(reply: &SearchReply) -> Option<Regex> {
    let mut patterns: Vec<_> = reply.queries.iter().flat_map(wanted).collect();
    patterns.retain(|pattern| !pattern.is_empty());
    // The longest goes first, so that a phrase wins over one of its words.
    patterns.sort_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
    patterns.dedup();
    // A pattern that is too large to compile only leaves the text unmarked.
    RegexBuilder::new(&patterns.join("|")).case_insensitive(true).build().ok().filter(|_| !patterns.is_empty())
}

fn wanted(query: &Query) -> Vec<String> {
    let whole = |text: &str, pattern: String| {
        let start = if text.starts_with(joins) { r"\b{start-half}" } else { "" };
        vec![format!("{start}{pattern}{}", if text.ends_with(joins) { r"\b{end-half}" } else { "" })]
    };
    let literal = |text: String| whole(&text, escape(&text));
    match query {
        Query::And(parts) | Query::Or(parts) => parts.iter().flat_map(wanted).collect(),
        Query::Phrase(_, text) => {
            whole(text, Vec::from_iter(words(text).iter().map(|word| escape(word))).join(r"[\W_]*"))
        }
        Query::Wildcard(_, parts) => parts.iter().map(|part| escape(part)).collect(),
        Query::Equals(_, Value::Keyword(text)) => literal(text.clone()),
        Query::Equals(_, Value::Number(number)) => literal(serde_json::Value::from(*number).to_string()),
        Query::Equals(_, Value::Ip(address)) => literal(address.to_canonical().to_string()),
        _ => Vec::new(),
    }
}
