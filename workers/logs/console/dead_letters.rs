//! Dead letters by log type and reason, and their replay.

use axum::extract::{Path, Query, State};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use maud::{Markup, html};
use serde::Deserialize;

use super::{log_type_names, log_types, origin, reach};
use crate::console::{Button, Page, Tone, ago, count, done, empty, notice, path_with, prose};
use crate::workers::logs::search::operations::{self, Letter, PageRequest, Reason, Reasons};
use crate::{ApiError, Node, shorten};

const LETTERS: usize = 50;
const LONGEST_LETTER: usize = 4_000;
const ASKED_AT_ONCE: usize = 8;

fn path(name: &str, after: &str) -> String {
    path_with(&format!("/dead-letters/{name}"), &[("after", after)])
}

pub(super) fn replay_button(name: &str) -> Button {
    Button::new("Replay", path(name, "")).for_operators()
}

fn none() -> Markup {
    empty(
        "No dead letters",
        "Text that cannot be parsed or indexed is kept here, with the reason, until it is replayed.",
    )
}

/// The reasons of each of the log types that has dead letters, or cannot tell.
async fn with_letters(node: &Node, names: Vec<String>) -> Vec<(Result<Reasons, ApiError>, String)> {
    let ask = |name: String| async { (operations::reasons(node, &name).await, name) };
    let mut found: Vec<_> = stream::iter(names).map(ask).buffered(ASKED_AT_ONCE).collect().await;
    found.retain(|(reasons, _)| !matches!(reasons, Ok(Reasons { count: 0, .. })));
    found
}

/// For the overview. Trouble with the index shows in the tasks that write to it.
pub(super) async fn remaining(node: &Node) -> Markup {
    let found = with_letters(node, operations::log_types_with_events(node).await.unwrap_or_default()).await;
    let counted = found.iter().filter_map(|(reasons, name)| Some((name, reasons.as_ref().ok()?.count)));
    let links: Vec<_> = counted
        .map(|(name, letters)| html! { a href=(path(name, "")) { (count(letters, "dead letter")) " of " (name) } })
        .collect();
    html! { @if !links.is_empty() { (notice(Tone::Warning, html! { .names { "Waiting for a replay:" @for link in links { (link) } } })) } }
}

pub(super) async fn list(State(node): State<Node>) -> Page {
    let found = with_letters(&node, log_type_names(&node)).await;
    let body = html! {
        (reach(&node))
        @if found.is_empty() { (none()) } @else {
            .card.flush {
                table.stacks {
                    thead { tr { th { "Log type" } th { "Reasons" } th.number { "Letters" } th { span.unseen { "Actions" } } } }
                    tbody { @for (reasons, name) in &found { (log_type_row(name, reasons)) } }
                }
            }
        }
    };
    Page::new("Dead letters", body)
}

fn log_type_row(name: &str, reasons: &Result<Reasons, ApiError>) -> Markup {
    html! {
        tr {
            td { a.name href=(path(name, "")) { (name) } }
            @match reasons {
                Err(error) => td.problem colspan="3" { (error.to_string()) },
                Ok(Reasons { count: total, reasons }) => {
                    td.lead { .names { @for reason in reasons { span { (reason.reason) " " span.hint { (count(reason.count, "")) } } } } }
                    td.number data-label="Letters" { (count(*total, "")) }
                    td.controls { (repair_link(name)) (replay_button(name)) }
                }
            }
        }
    }
}

fn repair_link(name: &str) -> Markup {
    html! { a.button href={ (log_types::path(name)) "?letters=recent" } { "Open in the tester" } }
}

#[derive(Deserialize)]
pub(super) struct Cursor {
    after: Option<String>,
}

pub(super) async fn show(
    State(node): State<Node>,
    Path(name): Path<String>,
    Query(Cursor { after }): Query<Cursor>,
) -> Result<Page, ApiError> {
    let request = PageRequest { after, limit: Some(LETTERS) };
    let (Reasons { count: total, reasons }, page) =
        tokio::try_join!(operations::reasons(&node, &name), operations::letters(&node, &name, &request))?;
    let older = match &page.next {
        Some(next) => {
            let beyond = PageRequest { after: Some(next.clone()), limit: Some(1) };
            operations::letters(&node, &name, &beyond).await?.next.map(|_| path(&name, next))
        }
        None => None,
    };
    let body = html! {
        (reach(&node))
        @if total == 0 { (none()) } @else {
            @for reason in &reasons { (group(reason, &page.letters)) }
            nav.pager aria-label="Pages" {
                span { (page.letters.len()) " of " (count(total, "dead letter")) }
                @if request.after.is_some() { a.button href=(path(&name, "")) { "Newest" } }
                @if let Some(older) = older { a.button rel="next" href=(older) { "Older" } }
            }
        }
    };
    let actions = html! { @if total > 0 { (repair_link(&name)) (replay_button(&name).primary()) } };
    Ok(Page::new(&name, body).below("Dead letters", "/dead-letters").actions(actions))
}

fn group(Reason { reason, count: total }: &Reason, letters: &[Letter]) -> Markup {
    let mut own = letters.iter().filter(|letter| letter.reason.split(": ").next() == Some(reason)).peekable();
    html! {
        section.card.flush {
            header { h2.grow { (reason) } span.hint { (count(*total, "letter")) } }
            @if own.peek().is_none() { p.hint { "None of them is on this page." } }
            @for letter in own {
                article.letter {
                    pre { (shorten(&letter.raw, LONGEST_LETTER)) }
                    p.hint {
                        (ago(letter.time)) " · " (origin(&letter.host, &letter.file))
                        @if let Some((_, detail)) = letter.reason.split_once(": ") { " · " (prose(detail)) }
                        @if letter.truncated { " · cut at the size limit" }
                    }
                }
            }
        }
    }
}

/// It stops if the browser leaves, which loses and doubles nothing.
pub(super) async fn replay(State(node): State<Node>, Path(name): Path<String>) -> Result<Response, ApiError> {
    let (mut replayed, mut dropped, mut failed, mut after) = (0, 0, 0, None);
    loop {
        let page = operations::replay(&node, &name, after.as_deref()).await?;
        dropped += page.dropped as u64;
        (replayed, failed, after) = (replayed + page.replayed as u64, failed + page.failed as u64, page.next);
        if after.is_none() {
            break;
        }
    }
    let rest = if failed > 0 { format!("\nThe log type still refuses {}.", count(failed, "")) } else { String::new() };
    let drops = if dropped > 0 { format!("\nThe log type drops {}.", count(dropped, "")) } else { String::new() };
    let tried = count(replayed + dropped + failed, "dead letter");
    let message = format!("Replayed {} of {tried}.{drops}{rest}", count(replayed, ""));
    Ok(done(&path(&name, ""), message))
}
