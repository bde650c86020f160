//! Search: a query and a time range, a histogram, and the newest events.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;

use super::{add_a_log, events, histogram, log_type_names, log_types, reach};
use crate::Node;
use crate::console::{Page, Tone, count, empty, notice, path_with, prose};
use crate::workers::logs::search::operations::{self, SearchReply, SearchRequest};

const EVENTS: usize = 50;
const MOST_EVENTS: usize = 500;
const BUCKETS: u32 = 90;
const PERIODS: [&str; 5] = ["15m", "1h", "6h", "24h", "7d"];

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Asked {
    log_type: String,
    q: String,
    since: String,
    until: String,
    /// These two are on unless they are empty.
    more: String,
    live: String,
}

impl Asked {
    /// This search, between two other times.
    pub(super) fn between(&self, since: String, until: String) -> String {
        Self { since, until, ..self.clone() }.path()
    }

    /// This search, for the events in which `field` is `value`.
    pub(super) fn narrowed(&self, field: &str, value: &str) -> String {
        let term = format!("{field}:\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""));
        let q = match self.q.trim() {
            "" => term,
            q if q.contains("OR") => format!("({q}) AND {term}"),
            q => format!("{q} AND {term}"),
        };
        Self { q, ..self.clone() }.path()
    }

    fn path(&self) -> String {
        let Self { log_type, q, since, until, more, live } = self;
        let parameters =
            [("logType", log_type), ("q", q), ("since", since), ("until", until), ("more", more), ("live", live)];
        path_with("/search", &parameters.map(|(name, value)| (name, value.as_str())))
    }

    fn request(&self) -> SearchRequest {
        SearchRequest {
            q: self.q.clone(),
            since: Some(self.since.clone()),
            until: Some(self.until.clone()),
            limit: Some(if self.more.is_empty() { EVENTS } else { MOST_EVENTS }),
            buckets: Some(BUCKETS),
            ..SearchRequest::default()
        }
    }
}

pub(super) async fn show(State(node): State<Node>, Query(mut asked): Query<Asked>) -> Page {
    let names = log_type_names(&node);
    if asked.log_type.is_empty() {
        asked.log_type = first_with_events(&node, &names).await;
    }
    let found = operations::search(&node, &asked.log_type, &asked.request()).await;
    let body = html! {
        (reach(&node))
        (toolbar(&asked, &names))
        #found.stack data-live[!asked.live.is_empty()] {
            @match &found {
                Ok(reply) => (results(&asked, reply)),
                Err(error) => #refusal { (notice(Tone::Bad, prose(&error.to_string()))) },
            }
        }
    };
    let page = Page::new("Search", body);
    let page = page.actions(html! { a.button href=(log_types::path(&asked.log_type)) { "Open the log type" } });
    match found {
        Ok(_) => page,
        Err(error) => page.status(error.status()),
    }
}

/// If the index is in trouble, the search that follows says so.
async fn first_with_events(node: &Node, names: &[String]) -> String {
    for name in names {
        match operations::search(node, name, &SearchRequest { limit: Some(0), ..SearchRequest::default() }).await {
            Ok(reply) if reply.count > 0 => return name.clone(),
            Err(error) if error.status().is_server_error() => break,
            _ => {}
        }
    }
    names.first().cloned().unwrap_or_default()
}

fn toolbar(asked: &Asked, names: &[String]) -> Markup {
    let time = |name: &str, label: &str, value: &str, sample: &str| {
        html! { input.moment name=(name) value=(value) aria-label=(label) placeholder=(sample) list="periods" autocomplete="off"; }
    };
    html! {
        form.toolbar role="search" {
            select name="logType" aria-label="Log type" { @for name in names { option selected[*name == asked.log_type] { (name) } } }
            input.grow.query type="search" name="q" value=(asked.q) aria-label="Query" spellcheck="false"
                placeholder="words, \"a phrase\", field:value, field:>=500";
            (time("since", "Since", &asked.since, "Since, as 15m"))
            (time("until", "Until", &asked.until, "Until now"))
            datalist #periods { @for period in PERIODS { option value=(period) {} } }
            label.check { input type="checkbox" name="live" checked[!asked.live.is_empty()]; "Live" }
            button.primary { "Search" }
        }
    }
}

fn results(asked: &Asked, reply: &SearchReply) -> Markup {
    if reply.count == 0 {
        return nothing(asked);
    }
    let shown = reply.events.len() as u64;
    html! {
        section.card {
            header {
                h2 #count.grow { (count(reply.count, "event")) }
                @if !asked.since.is_empty() || !asked.until.is_empty() { a href=(asked.between(String::new(), String::new())) { "All time" } }
            }
            @if let Some(buckets) = &reply.histogram { (histogram::chart(buckets, asked)) }
        }
        .card.flush { @for event in &reply.events { (events::row(event, asked)) } }
        @if shown < reply.count {
            .pager {
                span { "The newest " (shown) ". Choose a bar, or give a time, to see older ones." }
                @if asked.more.is_empty() { a.button href=(Asked { more: "on".into(), ..asked.clone() }.path()) { "Show more" } }
            }
        }
    }
}

fn nothing(asked: &Asked) -> Markup {
    if [&asked.q, &asked.since, &asked.until].iter().all(|text| text.is_empty()) {
        let advice =
            html! { p { "Nothing of the log type " (asked.log_type) " has been indexed." } .actions { (add_a_log()) } };
        return empty("No events yet", advice);
    }
    let everything = Asked { log_type: asked.log_type.clone(), ..Asked::default() };
    empty("No event matches", html! { a href=(everything.path()) { "Show them all" } })
}
