//! Bounds the length of a tag. Fuel does not cover compiling, whose time is the square of an expression's length.

pub(super) const LONGEST_TAG: usize = 2_000;

pub(super) fn check_lengths(source: &str) -> Result<(), String> {
    let mut rest = source;
    let past = |text: &'_ str, end: &str| text.find(end).map_or(text.len(), |start| start + end.len());
    while let Some((_, after)) = rest.split_once('{') {
        let length = match after.chars().next() {
            Some('#') => past(after, "#}"),
            Some('%' | '{') => match tag_length(after) {
                Some(length) if after[..length].trim_matches(|c: char| !c.is_alphanumeric()) == "raw" => {
                    past(after, "endraw")
                }
                Some(length) => length,
                // Jinja says better what is wrong with a short one.
                None if after.len() < LONGEST_TAG => after.len(),
                None => {
                    let line = source[..source.len() - after.len()].lines().count();
                    return Err(format!("line {line}: the tag is not closed within the limit of {LONGEST_TAG} bytes"));
                }
            },
            _ => 0,
        };
        rest = &after[length..];
    }
    Ok(())
}

/// Up to the brace that closes the one just before `text`. Those in quotes do not count.
fn tag_length(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut is_escaped) = (1, None, false);
    let end = text.bytes().take(LONGEST_TAG - 1).position(|byte| {
        match (quote, byte) {
            (Some(open), _) if byte == open && !is_escaped => quote = None,
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'{') => depth += 1,
            (None, b'}') => depth -= 1,
            _ => {}
        }
        is_escaped = byte == b'\\' && !is_escaped;
        depth == 0
    });
    end.map(|end| end + 1)
}
