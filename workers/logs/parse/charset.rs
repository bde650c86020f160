//! Character sets by name.

use encoding_rs::Encoding;

/// The charset of this name, if lines can be found in it before it is decoded.
pub(super) fn charset(name: &str) -> Result<&'static Encoding, String> {
    // Java spells some names with underscores.
    let known =
        [name.to_owned(), name.replace('_', "-")].iter().find_map(|label| Encoding::for_label(label.as_bytes()));
    match known {
        Some(charset) if charset.is_ascii_compatible() => Ok(charset),
        Some(_) => Err(format!("`{name}` is not supported, as it does not extend ASCII; convert the log to UTF-8")),
        None => Err(format!("unknown charset `{name}`; write a name such as UTF-8, GBK, Shift_JIS or ISO-8859-1")),
    }
}
