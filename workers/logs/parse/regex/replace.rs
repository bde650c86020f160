//! Replaces the matches of an expression.

use super::{MatchError, Regex, Spans, Subject};

/// What takes the place of a match.
pub(crate) struct Replacement(pub Vec<ReplacementPart>);

pub(crate) enum ReplacementPart {
    Text(String),
    Group(usize),
}

impl Replacement {
    pub(in crate::workers::logs::parse) fn literal(text: &str) -> Self {
        Self(vec![ReplacementPart::Text(text.to_owned())])
    }

    /// Reads Java's syntax: `$1`, `${name}`, and a backslash before a literal character.
    pub(in crate::workers::logs::parse) fn new(mut text: &str, regex: &Regex) -> Result<Self, &'static str> {
        let mut parts = Vec::new();
        while let Some(special) = text.find(['$', '\\']) {
            parts.push(ReplacementPart::Text(text[..special].to_owned()));
            let rest = &text[special + 1..];
            let (part, length) = if text[special..].starts_with('\\') {
                let length = rest.ceil_char_boundary(1);
                (ReplacementPart::Text(rest[..length].to_owned()), length)
            } else {
                let unknown = "a `$` names no group of the pattern; write `\\$` for a dollar sign";
                group(rest, regex).map(|(group, length)| (ReplacementPart::Group(group), length)).ok_or(unknown)?
            };
            parts.push(part);
            text = &rest[length..];
        }
        parts.push(ReplacementPart::Text(text.to_owned()));
        Ok(Self(parts))
    }

    /// The pieces of what stands for the match that `spans` holds.
    pub(in crate::workers::logs::parse) fn pieces<'a>(
        &'a self,
        text: &'a str,
        spans: &'a Spans,
    ) -> impl Iterator<Item = &'a str> {
        self.0.iter().map(|part| match part {
            ReplacementPart::Text(literal) => literal.as_str(),
            ReplacementPart::Group(group) => spans.get(*group).map_or("", |span| &text[span]),
        })
    }
}

/// The group that the text after a `$` names, and the length of its name.
fn group(text: &str, regex: &Regex) -> Option<(usize, usize)> {
    let numbered = |digits: &str| digits.parse().ok().filter(|group| *group <= regex.group_count());
    if let Some((name, _)) = text.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
        let named = regex.named_groups().find(|(_, known)| *known == name).map(|(group, _)| group);
        return Some((named.or_else(|| numbered(name))?, name.len() + 2));
    }
    [2, 1].into_iter().find_map(|length| Some((numbered(text.get(..length)?)?, length)))
}

impl Regex {
    /// Counts the matches, and if there are any, writes `text` to `out` with them replaced.
    ///
    /// After an error, `out` ends with the last replacement. To pass `max_bytes` is to run out of budget.
    pub fn replace(
        &self,
        text: &str,
        replacement: &Replacement,
        max_bytes: usize,
        spans: &mut Spans,
        out: &mut String,
    ) -> Result<usize, MatchError> {
        let (mut subject, mut copied, mut count) = (Subject::new(text), 0, 0);
        // The program for simple text knows only the plain word boundary, which is several times faster.
        subject.simple &= memchr::memchr2(b'\\', b'%', text.as_bytes()).is_none();
        out.clear();
        let mut found = self.find(subject, spans)?;
        while let Some(whole) = spans.get(0).filter(|_| found) {
            out.push_str(&text[copied..whole.start]);
            for piece in replacement.pieces(text, spans) {
                if out.len() + piece.len() > max_bytes {
                    return Err(MatchError::Budget);
                }
                out.push_str(piece);
            }
            (copied, count) = (whole.end, count + 1);
            found = self.find_next(subject, spans)?;
        }
        if count > 0 {
            out.push_str(&text[copied..]);
        }
        Ok(count)
    }
}
