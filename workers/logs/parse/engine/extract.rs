//! Fills fields from the captures of a grok pattern.

use super::chain::{Context, Outcome};
use crate::workers::logs::parse::grok::Pattern;
use crate::workers::logs::parse::record::{Name, Value, check_size};
use crate::workers::logs::parse::regex::Subject;

pub(in crate::workers::logs::parse) struct Extractor {
    pub pattern: Pattern,
    /// The field that each group fills.
    pub captures: Vec<(usize, Name)>,
    pub keep_empty: bool,
    /// Takes the captures of every match, and not only of the first.
    pub every_match: bool,
}

impl Extractor {
    /// Appends the captures in `value` to the record's entries, and says whether the pattern matched.
    pub fn extract(&self, value: Value, run: &mut Context) -> Outcome {
        let (text, entries) = run.record.text_and_entries(value);
        let (regex, subject, spans) = (&self.pattern.regex, Subject::new(text), &mut run.scratch.spans);
        let matched = regex.find(subject, spans)?;
        if let Some(misses) = run.misses.as_mut().filter(|_| !matched) {
            misses.push(self.pattern.diagnose(text));
        }
        let mut found = matched;
        while found {
            for &(group, name) in &self.captures {
                if let Some(span) = spans.get(group).filter(|span| self.keep_empty || !span.is_empty()) {
                    entries.push((name, value.part(span)));
                }
            }
            check_size(entries.len(), 0)?;
            found = self.every_match && !self.captures.is_empty() && regex.find_next(subject, spans)?;
        }
        Ok(matched)
    }
}
