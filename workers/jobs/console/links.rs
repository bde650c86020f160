//! Addresses and small parts that the pages share.

use jiff::Timestamp;
use maud::{Markup, html};

use crate::console::{ago, path_with};

pub(super) fn job(name: &str, rest: &str) -> String {
    path_with(&format!("/jobs/{name}{rest}"), &[])
}

pub(super) fn run(name: &str, id: u64, rest: &str) -> String {
    job(name, &format!("/runs/{id}{rest}"))
}

/// A time, both as it is and as its distance from now.
pub(super) fn moment(time: Timestamp) -> Markup {
    html! { (time.strftime("%F %T UTC").to_string()) " " span.hint { (ago(time)) } }
}
