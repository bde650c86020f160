//! Add a log: one form for the tasks that take a host's files to the index.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde_json::json;

use super::new_log::NewLog;
use super::tester;
use crate::console::{Form, Page, Posted, Tone, count, done, notice, path_with, prose};
use crate::workers::logs::parse::SAMPLE_BYTES;
use crate::workers::logs::search::operations;
use crate::{ApiError, Applied, CatalogError, Node, Problem};

pub(super) const PREVIEW_PATH: &str = "/preview-log";

const PREVIEWED_EVENTS: usize = 3;

pub(super) async fn show(State(node): State<Node>) -> Page {
    let form = Form::of::<NewLog>(&node).starting_from(&json!({ "host": node.name(), "filePattern": "*.log" }));
    page(form, region(placeholder()))
}

pub(super) async fn inquire(State(node): State<Node>, posted: Posted) -> Markup {
    region(match NewLog::draft(&posted) {
        Some(log) => {
            preview(&node, &log).await.unwrap_or_else(|problem| notice(Tone::Warning, prose(&problem.message)))
        }
        None => placeholder(),
    })
}

pub(super) async fn submit(State(node): State<Node>, posted: Posted) -> Response {
    let mut form = Form::of::<NewLog>(&node).with(&posted);
    let Some(log) = form.read::<NewLog>() else {
        return page(form, inquire(State(node), posted).await).status(StatusCode::UNPROCESSABLE_ENTITY).into_response();
    };
    let (status, problems) = match store(&node, &log).await {
        Ok(applied) => return done(&path_with("/", &[("q", &log.stream)]), told(&applied)),
        Err(CatalogError::Invalid(problems)) => (StatusCode::UNPROCESSABLE_ENTITY, problems),
        Err(CatalogError::Conflict(conflict)) => (
            StatusCode::CONFLICT,
            vec![Problem::new("stream", format!("{conflict}; choose another name, or edit that"))],
        ),
        Err(error) => {
            let error = ApiError::from(error);
            (error.status(), vec![Problem::new("", error)])
        }
    };
    problems.into_iter().for_each(|problem| form.reject(in_form_terms(problem)));
    page(form, inquire(State(node), posted).await).status(status).into_response()
}

async fn store(node: &Node, log: &NewLog) -> Result<Applied, CatalogError> {
    let found = log.find(node).await?;
    let bundle = log.definitions(node, log.chosen(found.as_ref())?).await?;
    let mut warnings = Vec::new();
    if let Some(found) = found {
        warnings.extend(found.files.is_empty().then(|| NO_FILE.to_owned()));
        for collector in found.collectors(node).await? {
            if bundle.get(&collector.task).is_some() {
                continue;
            }
            if bundle.iter().any(|(_, table)| table["logType"] == *collector.log_type) {
                return Err(Problem::new("filePattern", collector).into());
            }
            warnings.push(format!("{collector}."));
        }
    }
    let mut applied = node.catalog().apply(bundle).await?;
    applied.warnings.extend(warnings);
    Ok(applied)
}

const NO_FILE: &str = "No file matches yet. One that appears later will be read.";

/// What the form's files are, and what the log type makes of the first of them.
async fn preview(node: &Node, log: &NewLog) -> Result<Markup, Problem> {
    let Some(found) = log.find(node).await? else {
        return Ok(html! { p.hint { "Only the files of " strong { (node.name()) } " can be shown here." } });
    };
    let collectors = found.collectors(node).await.map_err(|error| Problem::new("", error))?;
    let summary = html! {
        @if found.files.is_empty() { (notice(Tone::Warning, NO_FILE)) }
        @else { p { "The pattern matches " (count(found.files.len() as u64, "file")) "." } }
        @for collector in collectors { (notice(Tone::Warning, format!("{collector}."))) }
    };
    let Some(sample) = found.samples.first() else { return Ok(summary) };
    let name = log.chosen(Some(&found))?;
    let log_type = match log.variant(node, name).await? {
        Some(variant) => variant,
        None => operations::log_type(node, name).map_err(|error| Problem::new("logType", error))?,
    };
    let compiled = operations::compile(node, log_type).await.map_err(|error| Problem::new("logType", error))?;
    let bytes = sample.bytes.clone();
    let outcomes = tester::in_turn(move || {
        let text = compiled.charset().decode(&bytes).0;
        let whole_lines =
            text.rsplit_once('\n').filter(|_| bytes.len() == SAMPLE_BYTES).map_or(&*text, |(whole, _)| whole);
        tester::outcomes(&compiled, whole_lines, PREVIEWED_EVENTS)
    });
    Ok(html! {
        (summary)
        p {
            "The start of " code { (sample.file.display()) } ", as " strong { (name) }
            @if log.log_type.is_none() { ", which was recognised" } ":"
        }
        (outcomes.await)
    })
}

fn placeholder() -> Markup {
    html! { p.hint { "Give a directory, and the first events of its files are shown here." } }
}

fn region(preview: Markup) -> Markup {
    html! { #preview.stack data-inquiry=(PREVIEW_PATH) data-form="new-log" { (preview) } }
}

fn told(Applied { changes, warnings, .. }: &Applied) -> String {
    let created: Vec<_> = changes.iter().map(|change| change.id.to_string()).collect();
    let news = match created.as_slice() {
        [] => "This log was added before.".to_owned(),
        ids => format!("Created {}.", ids.join(", ")),
    };
    [&[news], warnings.as_slice()].concat().join("\n")
}

/// Moves a problem with one of the definitions to the field that its value came from.
fn in_form_terms(problem: Problem) -> Problem {
    let sources = [(".from.files", "path"), (".runOn", "host"), (".stream", "stream")];
    match sources.into_iter().find(|(key, _)| problem.key.ends_with(key)) {
        Some((_, field)) => Problem::new(field, problem.message),
        None => problem,
    }
}

fn page(form: Form, preview: Markup) -> Page {
    let body = html! {
        p.narrow.hint {
            "This makes three tasks: one that collects the files on their host, one that parses them, and one that indexes them. "
            "If no log type fits, " a href="/new/log-types" { "make one" } " first."
        }
        .columns {
            form #new-log.card.form method="post" {
                (form.always_showing(&["logType", "lines", "firstLine"]))
                .actions.changes { button.primary { "Add the log" } }
            }
            section.card.tester { header { h2 { "Preview" } } (preview) }
        }
    };
    Page::new("Add a log", body).below("Overview", "/")
}
