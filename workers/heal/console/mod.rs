//! The Members page: who is alive, the board, recent recoveries, and what an operator can do.

use std::collections::HashMap;

use axum::{
    Router,
    extract::{Query, State},
    response::{IntoResponse, Response},
    routing::get,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    actions::{self, MemberAction},
    history::{PastRecovery, RecoveryOutcome},
    membership::MemberState,
    overview::{self, BoardView, MemberView, Overview},
};
use crate::{
    ApiError, Node, Registry, TokenRole,
    console::{Button, Page, Tone, ago, badge, done, empty, notice, path_with, prose},
};

const PATH: &str = "/members";

/// What each member is called, by its identity.
type DisplayNames<'a> = HashMap<&'a str, &'a str>;

pub(super) fn register(registry: &mut Registry) {
    registry
        .console()
        .link("Cluster", "Members", PATH)
        .routes_for(TokenRole::Operator, Router::new().route(PATH, get(show).post(act)));
}

async fn show(State(node): State<Node>) -> Result<Page, ApiError> {
    let Overview { healer, mut members, board, recoveries, skipped } = overview::read(&node).await?;
    members.sort_by_cached_key(|view| (view.state == MemberState::Alive, name(view).to_owned()));
    let has_managed = members.iter().any(|view| view.member.identity().is_some());
    let names: DisplayNames = members.iter().map(|view| (view.id.as_str(), name(view))).collect();
    let body = html! {
        #members.stack data-live {
            @if let Some(healer) = healer { p.hint { "The healer is on node " strong { (healer) } "." } } @else {
                @let advice = "No healer is active, so a dead member stays dead. It runs on a node whose settings list `heal.managers`.";
                (notice(if has_managed { Tone::Warning } else { Tone::Plain }, prose(advice)))
            }
            @for skipped in &skipped { (notice(Tone::Warning, html! { "Skipping " code { (skipped.znode) } ": " (prose(&skipped.reason)) })) }
            @if members.is_empty() { (empty("No members", "Nodes and Tomcat applications appear here as they register.")) } @else {
                (table("roll", None, &["Member", "State", "Role", "Registered", ""], members.iter().map(|view| member_row(&node, view)), ""))
            }
            (table("board", Some("Board"), &["Member", "Since", "By", "Tries", "Next try"], board.iter().map(|view| board_row(view, &names)), "No recovery is under way."))
            (table("recoveries", Some("Recoveries"), &["Member", "Outcome", "Ended", "Took", "By", "Tries"], recoveries.iter().map(|ended| recovery_row(ended, &names)), "None has ended yet."))
        }
    };
    Ok(Page::new("Members", body))
}

#[derive(Deserialize)]
struct ActionQuery {
    member: String,
    action: MemberAction,
}

async fn act(
    State(node): State<Node>,
    Query(ActionQuery { member, action }): Query<ActionQuery>,
) -> Result<Response, ApiError> {
    // The answer is sent early if the member is this node.
    tokio::select! {
        // The action ends too when this node stops, and a redirect would lead to a page that nobody serves.
        biased;
        () = node.stopping() => {
            let advice = "It served this page. Use another node's console, or come back once it runs again.";
            Ok(Page::new(format!("{} is stopping", node.name()), notice(Tone::Warning, advice)).below("Members", PATH).into_response())
        }
        outcome = actions::act(node.clone(), member, action) => Ok(done(PATH, format!("Done: {}.", outcome?))),
    }
}

/// A column without a heading holds buttons.
fn table(
    id: &str,
    title: Option<&str>,
    columns: &[&str],
    rows: impl ExactSizeIterator<Item = Markup>,
    if_none: &str,
) -> Markup {
    html! {
        section.card.flush id=(id) {
            @if let Some(title) = title { h2 { (title) } }
            @if rows.len() == 0 { p.hint { (if_none) } } @else {
                table.stacks {
                    thead { tr { @for column in columns { th { @if column.is_empty() { span.unseen { "Actions" } } @else { (column) } } } } }
                    tbody { @for row in rows { (row) } }
                }
            }
        }
    }
}

fn name(view: &MemberView) -> &str {
    view.member.node.as_ref().unwrap_or(&view.id)
}

fn member_row(node: &Node, view: &MemberView) -> Markup {
    let MemberView { id, member, state, role, registered } = view;
    let (tone, offered): (_, &[_]) = match state {
        MemberState::Alive => {
            (Tone::Good, &[MemberAction::Reload, MemberAction::Stop, MemberAction::Maintain, MemberAction::Retire])
        }
        MemberState::Missing | MemberState::GivenUp => {
            (Tone::Bad, &[MemberAction::Start, MemberAction::Maintain, MemberAction::Retire])
        }
        MemberState::Recovering => {
            (Tone::Busy, &[MemberAction::Start, MemberAction::Stop, MemberAction::Maintain, MemberAction::Retire])
        }
        MemberState::Stopped => (Tone::Plain, &[MemberAction::Start, MemberAction::Retire]),
        MemberState::Maintenance if registered.is_some() => {
            (Tone::Warning, &[MemberAction::Reload, MemberAction::Stop, MemberAction::Resume])
        }
        MemberState::Maintenance => (Tone::Warning, &[MemberAction::Start, MemberAction::Resume]),
        MemberState::Retired => (Tone::Plain, &[MemberAction::Start, MemberAction::Stop]),
    };
    html! {
        tr {
            td.lead {
                @let name = name(view);
                span.name { (name) }
                p.hint { @if name == id { (member.ip) } @else { (id) } }
            }
            td { (badge(tone, state.as_str().replace('-', " "))) }
            td { @if let Some(role) = role { (role.as_str()) } }
            td data-label="Registered" { @if let Some(time) = registered { (ago(*time)) } }
            td.controls {
                @if member.identity().is_some() { @for action in offered { (button(node, view, *action)) } } @else { span.hint { "It has no manager." } }
            }
        }
    }
}

fn button(node: &Node, view: &MemberView, action: MemberAction) -> Button {
    let button = |label| {
        Button::new(label, path_with(PATH, &[("member", &view.id), ("action", action.as_str())])).for_operators()
    };
    let name = name(view);
    let warning = if name == node.name() { " It serves this page, which will stop working." } else { "" };
    match action {
        MemberAction::Start => button("Start"),
        MemberAction::Stop => {
            button("Stop").confirm(format!("Stop {name}? It is left alone until it is started again.{warning}"))
        }
        MemberAction::Reload => button("Reload").confirm(format!("Stop {name} and start it again?{warning}")),
        MemberAction::Maintain => button("Maintain"),
        MemberAction::Resume => button("End maintenance"),
        MemberAction::Retire => {
            button("Retire").confirm(format!("Retire {name}? It is not stopped, but never recovered."))
        }
    }
}

fn named(id: &str, names: &DisplayNames, error: Option<&str>) -> Markup {
    html! { td.lead { span.name { (names.get(id).unwrap_or(&id)) } @if let Some(error) = error { p.problem { (error) } } } }
}

fn board_row(BoardView { id, recovery }: &BoardView, names: &DisplayNames) -> Markup {
    html! {
        tr {
            (named(id, names, recovery.error.as_deref()))
            td data-label="Since" { (ago(recovery.since)) }
            td data-label="By" { (recovery.by) }
            td data-label="Tries" { (recovery.all_tries()) }
            td data-label="Next try" { @if recovery.given_up { (badge(Tone::Bad, "given up")) } @else { (ago(recovery.next_try)) } }
        }
    }
}

fn recovery_row(
    PastRecovery { id, outcome, since, ended, by, tries, error }: &PastRecovery,
    names: &DisplayNames,
) -> Markup {
    let tone = match outcome {
        RecoveryOutcome::Recovered => Tone::Good,
        RecoveryOutcome::GivenUp => Tone::Bad,
        RecoveryOutcome::CalledOff => Tone::Plain,
    };
    html! {
        tr {
            (named(id, names, error.as_deref()))
            td { (badge(tone, outcome.as_str().replace('-', " "))) }
            td data-label="Ended" { (ago(*ended)) }
            td data-label="Took" { (format!("{:.1} s", ended.duration_since(*since).as_secs_f64())) }
            td data-label="By" { (by) }
            td data-label="Tries" { (tries) }
        }
    }
}
