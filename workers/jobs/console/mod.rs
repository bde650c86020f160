//! This family's pages in the console.

mod graph;
mod job;
mod jobs;
mod links;
mod runs;

use std::collections::BTreeSet;

use axum::{
    Router,
    routing::{get, post},
};

use super::job::JobKind;
use crate::{Node, Registry, TokenRole};

pub(super) fn register(registry: &mut Registry) {
    let routes = Router::new()
        .route("/jobs", get(jobs::list))
        .route("/new/jobs", get(job::create).post(job::save))
        .route("/jobs/{name}", get(job::show))
        .route("/jobs/{name}/runs/{id}", get(runs::show));
    let operator_routes = Router::new()
        .route("/jobs/{name}/trigger", post(job::trigger))
        .route("/jobs/{name}/kill", post(job::kill))
        .route("/jobs/{name}/retry", post(job::retry))
        .route("/jobs/{name}/pause", post(job::set_paused::<true>))
        .route("/jobs/{name}/resume", post(job::set_paused::<false>))
        .route("/jobs/{name}/runs/{id}/retry", post(runs::retry))
        .route("/jobs/{name}/runs/{id}/kill", post(runs::kill));
    registry
        .console()
        .link("Cluster", "Jobs", "/jobs")
        .routes(routes)
        .routes_for(TokenRole::Operator, operator_routes)
        .suggest("app", apps)
        .style(STYLE);
}

const STYLE: &str = "
.particulars { display: flex; flex-wrap: wrap; gap: 0.8rem 2.5rem; margin: 0; }
.particulars dt { color: var(--muted); font-size: 0.86rem; }
.particulars dd { margin: 0; overflow-wrap: anywhere; }
h2.runs { margin-right: auto; }
.brief { white-space: nowrap; }
.particulars > div { min-width: 0; max-width: 100%; }
.description, .schedule code, .particulars code { overflow-wrap: anywhere; white-space: normal; }
.log-end { display: flex; flex-direction: column-reverse; max-height: 70vh; overflow: auto; }
.log-end pre { flex: none; max-height: none; }
.flow { overflow-x: auto; margin-top: 1rem; }
.flow path { fill: none; stroke: var(--muted); stroke-width: 1.5; }
.flow a { --tone: var(--muted); text-decoration: none; }
.flow .is-busy { --tone: var(--busy); }
.flow .is-good { --tone: var(--good); }
.flow .is-warning { --tone: var(--warning); }
.flow .is-bad { --tone: var(--bad); }
.flow rect { fill: var(--surface); stroke: var(--tone); stroke-width: 1.5; }
.flow [aria-current] rect { stroke-width: 3; }
.flow text { fill: var(--text); font-weight: 600; font-size: 14px; }
.flow text.state { fill: var(--tone); font-weight: 400; font-size: 12px; }
";

fn apps(node: &Node) -> Vec<String> {
    let apps = node.catalog().all::<JobKind>().into_values().flatten().map(|job| job.app);
    apps.collect::<BTreeSet<_>>().into_iter().collect()
}
