//! Puts values into HOCON, or into JSON, which is part of it.

use serde_json::Value;

use super::slots::{MarkerPosition, Slots, check_size};

const TRIPLE: &str = r#"""""#;

enum Token {
    Bare,
    Comment,
    Quoted,
    TripleQuoted,
}

pub(super) fn fill(text: &str, slots: &Slots) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), text);
    while !rest.is_empty() {
        let (kind, length) = next_token(rest)?;
        let (token, following) = rest.split_at(length);
        filled += &match kind {
            _ if !slots.any_in(token) => token.to_owned(),
            Token::Bare => slots.splice(token, |position| {
                // An empty text beside another quote would open a triple-quoted one.
                let touches_before = position.before.is_empty() && filled.ends_with('"');
                let touches_after = position.after.is_empty() && following.starts_with('"');
                if touches_before || touches_after || slots.begins(position.after) {
                    return Err("in HOCON, put values that touch each other inside one pair of quotes".to_owned());
                }
                Ok(position.value.to_string())
            })?,
            Token::Comment => slots.splice(token, |position| Ok(position.value.to_string()))?,
            Token::Quoted => slots.splice(token, |position| inside_quotes(&position))?,
            // Triple quotes have no escapes, so the whole text moves into plain ones.
            Token::TripleQuoted => Value::from(slots.plain(&token[3..length - 3])?).to_string(),
        };
        check_size(filled.len())?;
        rest = following;
    }
    Ok(filled)
}

fn inside_quotes(position: &MarkerPosition<'_>) -> Result<String, String> {
    position.check_no_open_escape()?;
    let quoted = Value::from(position.text()?).to_string();
    Ok(quoted[1..quoted.len() - 1].to_owned())
}

/// What `text` begins with, and its length.
fn next_token(text: &str) -> Result<(Token, usize), String> {
    let unclosed = || "a quote in the HOCON text is never closed".to_owned();
    let opens_comment = |text: &str| text.starts_with('#') || text.starts_with("//");
    if let Some(inside) = text.strip_prefix(TRIPLE) {
        // It ends with the last of a run of quotes.
        let following = inside[inside.find(TRIPLE).ok_or_else(unclosed)?..].trim_start_matches('"');
        Ok((Token::TripleQuoted, text.len() - following.len()))
    } else if let Some(inside) = text.strip_prefix('"') {
        let mut is_escaped = false;
        let end = inside.find(|character| {
            let closes = character == '"' && !is_escaped;
            is_escaped = character == '\\' && !is_escaped;
            closes
        });
        Ok((Token::Quoted, end.ok_or_else(unclosed)? + 2))
    } else if opens_comment(text) {
        Ok((Token::Comment, text.find('\n').unwrap_or(text.len())))
    } else {
        let end = text.char_indices().find(|(index, character)| *character == '"' || opens_comment(&text[*index..]));
        Ok((Token::Bare, end.map_or(text.len(), |(index, _)| index)))
    }
}
