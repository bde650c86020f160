//! A body of text lines, or of JSON objects.

use std::ops::Range;

use axum::Json;
use axum::response::IntoResponse;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, json};

use super::body::{Decoded, add_event, check_count, split_lines, start_of};
use crate::ApiError;
use crate::workers::logs::network::lines::Lines;

/// Each line is an event. With `is_json`, each object is one, however the objects are laid out.
pub(super) fn decode(text: Vec<u8>, is_json: bool) -> Result<Decoded, ApiError> {
    let (mut events, objects) = (Vec::new(), is_json.then(|| objects(&text)).flatten());
    let unjoined = objects.is_none();
    match objects {
        Some(objects) => objects.into_iter().try_for_each(|range| add_event(&mut events, range))?,
        None => split_lines(&text).try_for_each(|range| add_event(&mut events, range))?,
    }
    let reply = Json(json!({ "accepted": events.len() })).into_response();
    Ok(Decoded { lines: Lines { text, events, unjoined }, reply })
}

/// The objects of an array or a sequence. `None` if the text holds anything else.
fn objects(text: &[u8]) -> Option<Vec<Range<usize>>> {
    let (mut objects, mut start) = (Vec::new(), start_of(text));
    // One past the limit is enough for the request to be refused.
    while start < text.len() && check_count(objects.len()).is_ok() {
        match text[start] {
            b'{' => {
                let mut values = Deserializer::from_slice(&text[start..]).into_iter::<IgnoredAny>();
                values.next()?.ok()?;
                start = objects.push_mut(start..start + values.byte_offset()).end;
            }
            b'[' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' => start += 1,
            _ => return None,
        }
    }
    Some(objects)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events(body: &str, is_json: bool) -> Vec<String> {
        let Lines { text, events, .. } = decode(body.into(), is_json).unwrap().lines;
        events.into_iter().map(|line| String::from_utf8(text[line.range].to_vec()).unwrap()).collect()
    }

    #[test]
    fn lines_are_found_however_they_were_saved() {
        assert_eq!(events("\u{feff}a\r\n\r\n \n b \nc", false), ["a", " b ", "c"]);
    }

    #[test]
    fn json_objects_are_found_however_they_are_laid_out() {
        for body in ["{\"a\":1}\n{}\n", "\u{feff}[{\"a\":1},\r\n {}]", "{\"a\":1}{}"] {
            assert_eq!(events(body, true), ["{\"a\":1}", "{}"]);
        }
        assert_eq!(events("{\n \"a\": 1\n}", true), ["{\n \"a\": 1\n}"]);
        assert_eq!(events("{}\n{broken\n{}", true), ["{}", "{broken", "{}"]);
    }

    #[test]
    fn too_many_events_are_refused() {
        for is_json in [false, true] {
            assert_eq!(decode("{}\n".repeat(250_001).into(), is_json).err().unwrap().status(), 413);
        }
    }
}
