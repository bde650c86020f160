//! Everything that decides what the page shows. It is all in the link, and a named view stores it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::console::path_with;
use crate::workers::logs::search::operations::has_outer_or;

pub(super) const PATH: &str = "/search";

/// A search with its columns, chart and tables, to come back to by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct View {
    /// The log types to search, or `*` for all.
    pub log_types: Vec<String>,
    /// The query, such as `response:>=500`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub query: String,
    /// The start: a time, or a period ago such as `15m`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub since: String,
    /// The end. The default is now.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub until: String,
    /// The zone in which times are shown and typed, such as `Europe/Paris`. The default is UTC.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub zone: String,
    /// The fields to show for each event, in place of its text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// The fields whose top values are shown.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub open: Vec<String>,
    /// The field that splits the chart.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub split: String,
    /// The measure in the chart and the groups, such as `p99(took)`. The default is `count`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub show: String,
    /// The fields that make the table of groups.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by: Vec<String>,
    /// Lists the oldest events first.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub oldest_first: bool,
    /// Keeps the page up to date.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub live: bool,
}

/// The parameters of a link or a form, in which a name may be repeated.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub fn text(&self, name: &str) -> &str {
        self.0.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value.trim())
    }

    fn list(&self, name: &str) -> Vec<String> {
        let values = self.0.iter().filter(|(known, _)| known == name).flat_map(|(_, value)| value.split(','));
        values.map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    /// Whether they choose nothing but the log type.
    pub fn are_bare(&self) -> bool {
        self.0.iter().all(|(name, _)| name == "logType")
    }

    pub fn view(&self) -> View {
        let text = |name| self.text(name).to_owned();
        View {
            log_types: self.list("logType"),
            query: text("q"),
            since: text("since"),
            until: text("until"),
            zone: text("zone"),
            columns: self.list("columns"),
            open: self.list("open"),
            split: text("split"),
            show: text("show"),
            by: self.list("by"),
            oldest_first: self.text("order") == "oldest",
            live: !self.text("live").is_empty(),
        }
    }
}

impl View {
    /// The log types, as the operations take them.
    pub(super) fn types(&self) -> String {
        self.log_types.join(",")
    }

    /// The measure, unless it is the count.
    pub(super) fn measure(&self) -> Option<&str> {
        Some(self.show.as_str()).filter(|show| !show.is_empty() && !show.eq_ignore_ascii_case("count"))
    }

    pub(super) fn link(&self) -> String {
        self.link_to(PATH, &[])
    }

    /// The order is always named, so that a link never passes for a visit that has chosen nothing.
    pub(super) fn link_to(&self, path: &str, further: &[(&str, &str)]) -> String {
        let [types, columns, open, by] =
            [&self.log_types, &self.columns, &self.open, &self.by].map(|all| all.join(","));
        let own = [
            ("logType", &*types),
            ("q", &self.query),
            ("since", &self.since),
            ("until", &self.until),
            ("zone", &self.zone),
            ("columns", &columns),
            ("open", &open),
            ("split", &self.split),
            ("show", &self.show),
            ("by", &by),
            ("order", if self.oldest_first { "oldest" } else { "newest" }),
            ("live", if self.live { "on" } else { "" }),
        ];
        path_with(path, &[&own, further].concat())
    }

    /// The link to this view after `change`.
    pub(super) fn with(&self, change: impl FnOnce(&mut Self)) -> String {
        let mut changed = self.clone();
        change(&mut changed);
        changed.link()
    }

    /// The link to the events that also match `term`.
    pub(super) fn narrowed(&self, term: &str) -> String {
        self.with(|view| {
            view.query = match view.query.as_str() {
                "" => term.to_owned(),
                query if has_outer_or(query) => format!("({query}) AND {term}"),
                query => format!("{query} AND {term}"),
            }
        })
    }
}

/// Adds `item` to a list, or removes it if it is there.
pub(super) fn toggle(list: &mut Vec<String>, item: &str) {
    match list.iter().position(|known| known == item) {
        Some(place) => drop(list.remove(place)),
        None => list.push(item.to_owned()),
    }
}

/// `value` as a query has it.
pub(super) fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""))
}
