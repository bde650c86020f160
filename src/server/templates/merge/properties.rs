//! Puts values into Java properties.

use super::slots::{Slots, check_size};

pub(super) fn fill(text: &str, slots: &Slots) -> Result<String, String> {
    let mut filled = String::new();
    for line in text.split_inclusive(['\n', '\r']) {
        let separator = line.match_indices('=').map(|(index, _)| index).find(|index| !line[..*index].ends_with('\\'));
        filled += &slots.splice(line, |position| {
            position.check_no_open_escape()?;
            Ok(escape(&position.text()?, separator.is_some_and(|separator| separator < position.before.len())))
        })?;
        check_size(filled.len())?;
    }
    Ok(filled)
}

/// Unless the text is known to come after its key, it is escaped so that it is safe anywhere. The result is ASCII,
/// which reads the same in UTF-8 and in Java's default of ISO 8859-1.
pub(super) fn escape(text: &str, is_after_key: bool) -> String {
    let mut escaped = String::new();
    for (index, character) in text.chars().enumerate() {
        match character {
            '\\' => escaped.push_str(r"\\"),
            '\n' => escaped.push_str(r"\n"),
            '\r' => escaped.push_str(r"\r"),
            '\t' => escaped.push_str(r"\t"),
            ' ' if index == 0 => escaped.push_str(r"\ "),
            ' ' | '=' | ':' | '#' | '!' if !is_after_key => escaped.extend(['\\', character]),
            ' '..='~' => escaped.push(character),
            _ => escaped.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\u{unit:04x}"))),
        }
    }
    escaped
}
