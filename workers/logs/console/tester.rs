//! Tries a log type, as it stands in its form, on pasted lines.

use axum::extract::State;
use encoding_rs::UTF_8;
use maud::{Markup, html};
use tokio::sync::Semaphore;

use super::verdict;
use crate::console::{Editor, Posted, Tone, badge, count, notice, path_with, prose};
use crate::workers::logs::backend::blocking;
use crate::workers::logs::event::Zone;
use crate::workers::logs::frame::{Frame, Framer};
use crate::workers::logs::log_type::{LogType, Schema};
use crate::workers::logs::parse::{Compiled, Plugins};
use crate::workers::logs::search::operations::{self, Letter, PageRequest};
use crate::{ApiError, Node, Problem};

pub(super) const PATH: &str = "/test-log-type";
pub(super) const SAMPLE: &str = "@sample";

const LARGEST_SAMPLE: usize = 64 << 10;
const MOST_EVENTS: usize = 20;

/// Explaining a miss compiles many patterns, and must not take the cores from the tasks.
static TURN: Semaphore = Semaphore::const_new(1);

/// The sample belongs to the definition's form, so that it is sent with each test and outlives a refusal.
pub(super) fn panel(name: Option<&str>, sample: &str, results: Markup) -> Markup {
    html! {
        section.card.tester {
            header {
                h2.grow { label for="sample" { "Try it on some lines" } }
                @if let Some(name) = name {
                    a.button data-load="sample" href=(path_with(&format!("/log-types/{name}"), &[("letters", "recent")])) { "Load dead letters" }
                }
            }
            textarea #sample.tall name=(SAMPLE) form="definition" rows="6" spellcheck="false" placeholder="Paste lines of the log here" { "\n" (sample) }
            (region(results))
        }
    }
}

fn region(results: Markup) -> Markup {
    html! { #results.stack data-inquiry=(PATH) data-form="definition" { (results) } }
}

pub(super) fn invitation() -> Markup {
    html! { p.hint { "Each capture is shown as you type, or else the place where the pattern stops matching. Nothing is stored." } }
}

pub(super) async fn inquire(State(node): State<Node>, posted: Posted) -> Result<Markup, ApiError> {
    let log_type = Editor::posted(&node, &posted)?.definition();
    Ok(region(test(&node, log_type, posted.get(SAMPLE).unwrap_or_default()).await))
}

/// The newest dead letters that fit in a sample.
pub(super) async fn dead_letters(node: &Node, name: &str) -> Result<String, ApiError> {
    let page = operations::letters(node, name, &PageRequest { after: None, limit: Some(MOST_EVENTS) }).await?;
    let compiled = operations::compile(node, operations::log_type(node, name)?).await;
    let mut boundary = compiled.ok().and_then(|compiled| compiled.boundary());
    let (mut sample, mut last) = (String::new(), "");
    for Letter { raw, .. } in &page.letters {
        if sample.len() + raw.len() >= LARGEST_SAMPLE {
            continue;
        }
        let first_line = raw.lines().next().unwrap_or_default().as_bytes();
        if last.is_empty() || boundary.as_mut().is_none_or(|rule| rule.starts_event(first_line, last.as_bytes())) {
            sample.extend([raw, "\n"]);
            last = raw;
        } else {
            // After another letter it would be read as the rest of that one, and pass with it.
            sample.insert_str(0, &format!("{raw}\n"));
        }
    }
    Ok(sample)
}

pub(super) async fn test(node: &Node, log_type: Result<LogType, Problem>, sample: &str) -> Markup {
    if sample.len() > LARGEST_SAMPLE {
        return notice(Tone::Bad, format!("The tester takes up to {} KiB of text.", LARGEST_SAMPLE >> 10));
    }
    let (plugins, sample) = (node.state::<Plugins>().unwrap_or_default(), sample.to_owned());
    let turn = TURN.acquire().await;
    blocking(move || {
        let _turn = turn;
        match log_type.and_then(|log_type| Compiled::new(&log_type, &plugins)) {
            Ok(compiled) => html! {
                @for warning in compiled.warnings() { (notice(Tone::Warning, prose(warning))) }
                (outcomes(&compiled.read_in(&Zone::of_host()), &sample)) (fields(compiled.schema()))
            },
            Err(problem) => notice(Tone::Bad, html! { p.verbatim { (prose(&problem.to_string())) } }),
        }
    })
    .await
}

fn outcomes(compiled: &Compiled, sample: &str) -> Markup {
    let mut events = Vec::new();
    let mut keep = |frame: Frame| {
        let text = compiled.mask().apply(String::from_utf8_lossy(frame.raw), frame.truncated);
        events.push((frame.line, compiled.clean(text).into_owned()));
    };
    let mut framer = Framer::new(0, LARGEST_SAMPLE, UTF_8, compiled.boundary());
    framer.push(sample.as_bytes(), &mut keep);
    framer.finish(&mut keep);
    if events.is_empty() {
        return invitation();
    }
    let tried: Vec<_> =
        events.iter().take(MOST_EVENTS).map(|(line, text)| (line, text, compiled.explain(text))).collect();
    let failed = tried.iter().filter(|(.., explanation)| explanation.error.is_some()).count();
    html! {
        #tally.actions role="status" {
            @if failed > 0 { (badge(Tone::Bad, format!("{failed} failed"))) }
            @if failed < tried.len() { (badge(Tone::Good, format!("{} passed", tried.len() - failed))) }
            @if events.len() > tried.len() { span.hint { "These are the first " (MOST_EVENTS) " of " (count(events.len() as u64, "event")) "." } }
        }
        @for (line, text, explanation) in &tried { (verdict::show(**line, text, explanation, compiled.schema())) }
    }
}

fn fields(schema: &Schema) -> Markup {
    html! {
        section.outcome {
            span.hint { "It indexes " (count(schema.fields.len() as u64, "field")) @if schema.open { ", and any others that events bring" } "." }
            .names { @for (name, field_type) in &schema.fields { span { code { (name) } " " span.hint { (field_type.to_string()) } } } }
        }
    }
}
