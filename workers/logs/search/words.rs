//! What a word is. Both back ends cut text this way, so that a query finds the same events in each.

use std::borrow::Cow;

/// A longer word is indexed and searched by this many of its first characters.
pub(super) const LONGEST: usize = 255;

/// Scripts in which spaces do not mark off what one searches for: Thai and Lao, Myanmar, Hangul's letters, Khmer, kana,
/// Hangul's other letters, Chinese, and Hangul's syllables. Each character is a word, so a phrase finds any run of them.
pub(super) const UNSPACED: [(char, char); 8] = [
    ('\u{0E00}', '\u{0EFF}'),
    ('\u{1000}', '\u{109F}'),
    ('\u{1100}', '\u{11FF}'),
    ('\u{1780}', '\u{17FF}'),
    ('\u{3040}', '\u{30FF}'),
    ('\u{3130}', '\u{318F}'),
    ('\u{3400}', '\u{9FFF}'),
    ('\u{AC00}', '\u{D7AF}'),
];

/// [`words`] as a Java regular expression.
pub(super) fn pattern() -> String {
    let range = |(first, last): (char, char)| format!(r"\u{:04X}-\u{:04X}", first as u32, last as u32);
    let unspaced = UNSPACED.map(range).concat();
    format!(r"[{unspaced}]|[[\p{{IsAlphabetic}}\p{{N}}]&&[^{unspaced}]]+")
}

fn stands_alone(c: char) -> bool {
    c >= UNSPACED[0].0 && UNSPACED.iter().any(|(first, last)| (first..=last).contains(&&c))
}

/// Whether a character forms a word with its like.
pub(super) fn joins(c: char) -> bool {
    c.is_ascii_alphanumeric() || (!c.is_ascii() && c.is_alphanumeric() && !stands_alone(c))
}

/// Takes the next run of letters and digits off the front of `rest`.
pub(super) fn next_word<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let text = rest.trim_start_matches(|c| !joins(c) && !stands_alone(c));
    let first = text.chars().next()?;
    let end = if joins(first) { word_length(text) } else { first.len_utf8() };
    let word;
    (word, *rest) = text.split_at(end);
    Some(word)
}

/// Most logs are ASCII, so the start of a word is passed over without decoding it.
fn word_length(text: &str) -> usize {
    let ascii = text.bytes().position(|byte| !byte.is_ascii_alphanumeric()).unwrap_or(text.len());
    text[ascii..].find(|c| !joins(c)).map_or(text.len(), |more| ascii + more)
}

/// The characters of a word as it is indexed: in lower case, and cut to length.
pub(super) fn folded(word: &str) -> impl Iterator<Item = char> {
    word.chars().take(LONGEST).filter_map(|c| c.to_lowercase().next())
}

/// The words of `text`, as they are indexed.
pub(super) fn words(mut text: &str) -> Vec<String> {
    std::iter::from_fn(|| next_word(&mut text)).map(|word| folded(word).collect()).collect()
}

/// The words of `text` as they are indexed, with one space wherever anything lay between two.
pub(super) fn phrase(mut text: &str) -> String {
    let mut phrase = String::new();
    loop {
        let before = text.len();
        let Some(word) = next_word(&mut text) else { return phrase };
        if !phrase.is_empty() && before > word.len() + text.len() {
            phrase.push(' ');
        }
        phrase.extend(folded(word));
    }
}

/// Whether `text` holds these [`words`] in a row.
pub(super) fn has_phrase(text: &str, phrase: &[String]) -> bool {
    let is_at = |mut rest: &str| {
        phrase.iter().all(|wanted| {
            next_word(&mut rest).is_some_and(|word| {
                word.eq_ignore_ascii_case(wanted)
                    || ((word.len() > LONGEST || !word.is_ascii()) && folded(word).eq(wanted.chars()))
            })
        })
    };
    let Some(&first) = phrase.first().and_then(|word| word.as_bytes().first()) else { return false };
    if text.is_ascii() {
        let starts_word = |at: usize| at == 0 || !text.as_bytes()[at - 1].is_ascii_alphanumeric();
        let mut starts = memchr::memchr2_iter(first, first.to_ascii_uppercase(), text.as_bytes());
        return starts.any(|at| starts_word(at) && is_at(&text[at..]));
    }
    let mut rest = text;
    while !is_at(rest) {
        if next_word(&mut rest).is_none() {
            return false;
        }
    }
    true
}

/// Whether `text` is made of `parts` in order, with anything between them.
pub(super) fn fits_wildcard(text: &str, parts: &[String]) -> bool {
    let [first, middle @ .., last] = parts else { return parts.iter().all(|whole| whole == text) };
    let inside = text.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
    inside.is_some_and(|inside| {
        middle.iter().try_fold(inside, |rest, part| Some(rest.split_once(part.as_str())?.1)).is_some()
    })
}

/// The ways in which raw text is read for words. In a line of JSON, `\n` is a line break, and is read only as that.
/// Elsewhere it may be one, or be part of `C:\new`, so both readings count.
pub(super) fn readings(raw: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let decoded = memchr::memchr(b'\\', raw.as_bytes()).map(|_| unescape(raw)).filter(|decoded| decoded != raw);
    let plain = (decoded.is_none() || !raw.trim_start().starts_with('{')).then_some(Cow::Borrowed(raw));
    plain.into_iter().chain(decoded.map(Cow::Owned))
}

/// Decodes those of JSON's escapes that change which words a text has.
fn unescape(mut rest: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut text = String::with_capacity(rest.len());
    while let Some(at) = rest.find('\\') {
        text.push_str(&rest[..at]);
        rest = &rest[at..];
        let units = [unit(rest), rest.get(6..).and_then(unit)];
        let (decoded, length) = match (rest.as_bytes().get(1), units) {
            (_, [Some(_), _]) => match char::decode_utf16(units.into_iter().flatten()).next() {
                Some(Ok(c)) => (c, 6 * c.len_utf16()),
                _ => (' ', 6),
            },
            (Some(b'n'), _) => ('\n', 2),
            (Some(b't'), _) => ('\t', 2),
            (Some(b'r' | b'b' | b'f'), _) => (' ', 2),
            (Some(b'\\'), _) => ('\\', 2),
            _ => ('\\', 1),
        };
        text.push(decoded);
        rest = &rest[length..];
    }
    text + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_at_all_but_letters_and_digits() {
        assert_eq!(
            words("GET /a_b/Été.png?x=10 订单id7"),
            ["get", "a", "b", "été", "png", "x", "10", "订", "单", "id7"]
        );
        assert_eq!(words(&"É".repeat(300)), ["é".repeat(LONGEST)]);
        assert!(words(" -- ").is_empty());
        assert_eq!(phrase(" [결제가  실패]-Now"), "결제가 실패 now");
    }

    #[test]
    fn escapes_are_decoded_in_json_and_may_be_elsewhere() {
        let read = |raw| Vec::from_iter(readings(raw).map(|text| phrase(&text)));
        assert_eq!(read(r#"{"m":"a\nb caf\u00e9 C:\\new \ud835\udc00 \ud835 \u12"}"#), ["m a b café c new 𝐀 u12"]);
        assert_eq!(read(r"open C:\new"), ["open c new", "open c ew"]);
    }
}
