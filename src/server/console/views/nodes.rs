//! The live nodes, and draining them.

use std::collections::HashMap;

use axum::{
    extract::{Path, State},
    response::Response,
};
use maud::{Markup, html};

use crate::{
    election::Peer,
    extension::{
        ApiError,
        console::{Button, Page, Tone, badge, count, done, path_with},
    },
    runtime::Node,
};

pub(super) fn names(node: &Node) -> Vec<String> {
    node.peers().entries().values().filter_map(|entry| Some(entry.json::<Peer>().ok()?.process.node)).collect()
}

pub(super) async fn list(State(node): State<Node>) -> Result<Page, ApiError> {
    node.status_poller().hurry();
    let (nodes, tasks) = (node.nodes().await?, node.status_poller().tasks());
    let mut active = HashMap::<&str, u64>::new();
    for term in tasks.iter().filter_map(|(_, task)| task.active.as_ref()) {
        *active.entry(&term.node).or_default() += 1;
    }
    let body = html! {
        #nodes.card.flush data-live {
            table.stacks {
                thead { tr { th { "Node" } th { "State" } th { "Groups" } th { "Version" } th.number { "Active tasks" } th { span.unseen { "Actions" } } } }
                tbody { @for status in &nodes { (row(&status.peer, active.get(&*status.peer.process.node).copied().unwrap_or(0))) } }
            }
        }
    };
    Ok(Page::new("Nodes", body))
}

fn row(peer: &Peer, active: u64) -> Markup {
    let name = &peer.process.node;
    let button = |label, action| Button::new(label, path_with(&format!("/nodes/{name}/{action}"), &[])).for_operators();
    html! {
        tr {
            td.lead {
                a.name href=(path_with("/", &[("q", name)])) { (name) }
                p.hint { (peer.process.host) " · pid " (peer.process.pid) " · " (peer.process.address) }
            }
            td {
                @if peer.draining { (badge(Tone::Warning, "draining")) }
                @else if peer.settled { (badge(Tone::Good, "ready")) }
                @else { (badge(Tone::Busy, "settling")) }
            }
            td { (peer.groups.join(", ")) }
            td data-label="Version" { (peer.version) }
            td.number data-label="Active tasks" { (count(active, "")) }
            td.controls {
                @if peer.draining { (button("Stop draining", "undrain")) } @else {
                    (button("Drain", "drain").confirm(format!("Drain {name}? It gives up every task that another node can run.")))
                }
            }
        }
    }
}

pub(super) async fn drain(State(node): State<Node>, Path(name): Path<String>) -> Result<Response, ApiError> {
    let warning = match node.drain(&name, true).await?.staying.len() as u64 {
        0 => String::new(),
        staying => format!("\nIt keeps {} that no other node can run.", count(staying, "task")),
    };
    Ok(done("/nodes", format!("{name} is draining.{warning}")))
}

pub(super) async fn undrain(State(node): State<Node>, Path(name): Path<String>) -> Result<Response, ApiError> {
    node.drain(&name, false).await?;
    Ok(done("/nodes", format!("{name} takes work again.")))
}
