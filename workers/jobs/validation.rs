//! Checks of single values, shared by definitions, settings and requests.

use serde_json::Value;

use crate::Problem;

const LONGEST_LABEL: usize = 255;
const LARGEST_PARAM: usize = 8 << 10;

pub(super) fn require(holds: bool, key: &str, rule: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::new(key, rule)) }
}

/// Checks a short name that comes from outside, such as an application's.
pub(super) fn check_label(key: &str, label: &str) -> Result<(), Problem> {
    let is_plain = !label.trim().is_empty() && label.len() <= LONGEST_LABEL && !label.contains(char::is_control);
    require(is_plain, key, &format!("must be one line of 1 to {LONGEST_LABEL} bytes"))
}

pub(super) fn check_param(param: &str) -> Result<(), Problem> {
    let stored_size = Value::from(param).to_string().len() - r#""""#.len();
    let rule = format!("{stored_size} bytes is larger than the limit of {LARGEST_PARAM}; pass a reference instead");
    require(stored_size <= LARGEST_PARAM, "param", &rule)
}
