//! The rule for names that users choose.

use super::{Problem, shorten};

const LONGEST_NAME: usize = 100;

/// Refuses only a name that no znode can have, so that one written by hand can still be shown and removed.
pub(crate) fn check_stored_name(name: &str) -> Result<(), Problem> {
    let is_impossible =
        ["", ".", ".."].contains(&name) || name.contains(|letter: char| letter == '/' || letter.is_control());
    if is_impossible { check_name(name) } else { Ok(()) }
}

/// Checks that `name` is safe to use as one segment of a path or URL.
pub fn check_name(name: &str) -> Result<(), Problem> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain && name.len() <= LONGEST_NAME && name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        return Ok(());
    }
    let name = shorten(name, LONGEST_NAME);
    let rule = format!("up to {LONGEST_NAME} letters, digits, `.`, `_` and `-`, beginning with a letter or digit");
    Err(Problem::new("", format!("`{name}` is not a valid name; use {rule}")))
}
