//! Tries a log type, as it stands in its form, on pasted lines.

use std::time::{Duration, Instant};

use axum::extract::State;
use encoding_rs::UTF_8;
use jiff::Timestamp;
use maud::{Markup, html};
use tokio::sync::Semaphore;

use super::outcome;
use crate::console::{Editor, Posted, Tone, badge, count, notice, path_with, prose};
use crate::shorten;
use crate::workers::logs::backend::blocking;
use crate::workers::logs::event::{Zone, decode};
use crate::workers::logs::frame::{DEFAULT_EVENT_BYTES, Frame, Framing};
use crate::workers::logs::log_type::{LogType, Schema};
use crate::workers::logs::parse::{
    Compiled, InputFormat, Parser, Plugins, Recognition, TEXT, TimeFindings, propose, recognize,
};
use crate::workers::logs::search::{self, Mapping, operations};
use crate::{ApiError, Node, Problem};

pub(super) const PATH: &str = "/test-log-type";
pub(super) const SAMPLE: &str = "@sample";

/// The button that fills the form with a proposal, which is its value as JSON.
pub(super) const PROPOSAL: &str = "@proposal";

/// A line that stands for text which the sample leaves out, so that no event spans it.
const GAP: &str = "⋯";

/// Room for the largest dead letter, whatever its charset.
pub(super) const MAX_SAMPLE_BYTES: usize = 3 * DEFAULT_EVENT_BYTES;

/// Further letters are loaded up to this size, since the sample is sent again at each edit.
const LOADED_BYTES: usize = 64 << 10;

const MAX_SHOWN_EVENTS: usize = 20;

/// Of a longer event, only the start and the result are shown.
const MAX_EXPLAINED_BYTES: usize = 16 << 10;

/// A pattern that backtracks can take milliseconds on each line.
const MAX_TEST_TIME: Duration = Duration::from_secs(10);

/// Explaining a miss compiles many patterns, and must not take the cores from the tasks.
static ONE_AT_A_TIME: Semaphore = Semaphore::const_new(1);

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

pub(super) fn placeholder() -> Markup {
    html! { p.hint { "Paste some lines, and a pattern is proposed. As you type, each capture is shown, or else the place where the pattern stops matching. Nothing is stored." } }
}

pub(super) async fn inquire(State(node): State<Node>, posted: Posted) -> Result<Markup, ApiError> {
    let editor = Editor::posted(&node, &posted)?;
    let is_new = editor.stored().is_none();
    Ok(region(test(&node, editor.definition(), is_new, posted.get(SAMPLE).unwrap_or_default()).await))
}

/// The dead letters that a replay would begin with, in its order, and joined only where it would join them.
pub(super) async fn dead_letters(node: &Node, name: &str) -> Result<String, ApiError> {
    let compiled = operations::compile(node, operations::log_type(node, name)?).await;
    let (charset, schema) = compiled.map_or((UTF_8, Schema::default()), |it| (it.charset(), it.schema().clone()));
    let index = search::of(node);
    let letters = index.dead_letters_in_file_order(name, None).await?.letters;
    let neighbours = search::neighbours(&*index, &Mapping::new(name, &schema), &letters).await?;
    let mut sample = String::new();
    for (number, letter) in letters.iter().enumerate() {
        let text = decode(if letter.decoded { UTF_8 } else { charset }, &letter.raw);
        if sample.len() + text.len() + GAP.len() + 2 > MAX_SAMPLE_BYTES || sample.len() > LOADED_BYTES {
            break;
        }
        if number > 0 && !neighbours.contains(&(letters[number - 1].id, letter.id)) {
            sample.extend([GAP, "\n"]);
        }
        sample.extend([&text, "\n"]);
    }
    Ok(sample)
}

/// Runs CPU-heavy work for a page off the async threads.
pub(super) async fn in_turn(work: impl FnOnce() -> Markup + Send + 'static) -> Markup {
    let permit = ONE_AT_A_TIME.acquire().await;
    blocking(move || {
        let _permit = permit;
        work()
    })
    .await
}

/// A proposal is made for a log type that has no format yet. It can fill the form of one that `is_new`.
pub(super) async fn test(node: &Node, log_type: Result<LogType, Problem>, is_new: bool, sample: &str) -> Markup {
    if sample.len() > MAX_SAMPLE_BYTES {
        return notice(Tone::Bad, format!("The tester takes up to {} MiB of text.", MAX_SAMPLE_BYTES >> 20));
    }
    let (plugins, sample) = (node.state::<Plugins>().unwrap_or_default(), sample.to_owned());
    in_turn(move || {
        if log_type.as_ref().is_ok_and(|log_type| *log_type == LogType::default()) {
            return if sample.trim().is_empty() { placeholder() } else { proposals(&sample, is_new) };
        }
        match log_type.and_then(|log_type| Ok((Compiled::new(&log_type, &plugins)?, log_type.completed()?))) {
            Ok((compiled, log_type)) => {
                html! {
                    @for warning in compiled.warnings() { (notice(Tone::Warning, prose(warning))) }
                    (outcomes(&compiled, &sample, MAX_SHOWN_EVENTS)) (fields(&log_type, compiled.schema()))
                }
            }
            Err(problem) => notice(Tone::Bad, html! { p.verbatim { (prose(&problem.to_string())) } }),
        }
    })
    .await
}

fn proposals(sample: &str, is_new: bool) -> Markup {
    let built_in = match recognize(sample.as_bytes()) {
        Recognition::LogType(name) => name,
        Recognition::Binary | Recognition::Undecided => TEXT,
    };
    let extension = LogType { extends: Some(built_in.to_owned()), ..LogType::default() };
    let has_own_fields = LogType::built_in(built_in).is_some_and(|log_type| log_type.grok.is_empty());
    let pattern = propose(sample).filter(|_| !has_own_fields);
    let offer = |title: &str, label: &str, log_type: &LogType| {
        html! {
            section.outcome {
                p { (prose(title)) }
                pre { (toml::to_string(log_type).unwrap_or_default()) }
                @if is_new {
                    .actions.changes {
                        button form="definition" formnovalidate name=(PROPOSAL) value=(serde_json::json!(log_type).to_string()) { (label) }
                    }
                }
            }
        }
    };
    html! {
        @if built_in != TEXT || pattern.is_none() {
            (offer(&format!("The built-in log type `{built_in}` reads these lines."), "Start from it", &extension))
        }
        @if let Some(pattern) = &pattern { (offer("This pattern fits what the lines have in common.", "Use this pattern", pattern)) }
    }
}

/// The events of a sample, as a parser is given them, each with the number of its first line.
fn events(compiled: &Compiled, sample: &str) -> Vec<(u64, String)> {
    let (mut events, mut lines_before) = (Vec::new(), 0);
    let lines: Vec<_> = sample.lines().collect();
    for run in lines.split(|line| *line == GAP) {
        let mut keep = |frame: Frame| {
            let text = compiled.mask().apply(String::from_utf8_lossy(frame.raw), frame.event(0));
            events.push((lines_before + frame.line, compiled.clean(text).into_owned()));
        };
        let mut framer = Framing { charset: UTF_8, ..Framing::of(compiled, MAX_SAMPLE_BYTES) }.framer(0);
        framer.push(run.join("\n").as_bytes(), &mut keep);
        framer.finish(&mut keep);
        lines_before += run.len() as u64 + 1;
    }
    events
}

/// Counts how the sample's events fare, and shows up to `max_shown` of them, the failures first.
pub(super) fn outcomes(compiled: &Compiled, sample: &str, max_shown: usize) -> Markup {
    let (host, mut times) = (Zone::of_host(), TimeFindings::default());
    if let Some(survey) = compiled.time_survey() {
        survey.examine(sample.lines().map(str::as_bytes), (&host, Timestamp::now()), &mut times);
    }
    let (compiled, deadline) = (compiled.read_in(&times.zone(&host)), Instant::now() + MAX_TEST_TIME);
    let (events, mut parser, mut json) = (events(&compiled, sample), Parser::new(&compiled), Vec::new());
    if events.is_empty() {
        return placeholder();
    }
    let tried = events.iter().take_while(|_| Instant::now() < deadline).map(|(line, text)| {
        json.clear();
        (*line, text, parser.print(text, InputFormat::Text, false, Timestamp::now(), &mut json).err())
    });
    let (failed, passed): (Vec<_>, Vec<_>) = tried.partition(|(.., error)| error.is_some());
    let tried = failed.len() + passed.len();
    html! {
        @for warning in times.warnings() { (notice(Tone::Warning, format!("Note: {warning}."))) }
        #tally.actions role="status" {
            @if !failed.is_empty() { (badge(Tone::Bad, format!("{} failed", failed.len()))) }
            @if !passed.is_empty() { (badge(Tone::Good, format!("{} passed", passed.len()))) }
            @if tried < events.len() { (badge(Tone::Warning, format!("{} not tried: it is too slow", events.len() - tried))) }
            @if tried > max_shown { span.hint { (max_shown) " are shown" @if !failed.is_empty() { ", the failures first" } "." } }
        }
        @for (line, text, error) in failed.iter().chain(&passed).take(max_shown) {
            @if text.len() <= MAX_EXPLAINED_BYTES {
                (outcome::show(*line, text, &compiled.explain(text), compiled.schema()))
            } @else {
                section.outcome {
                    p.hint.problem[error.is_some()] { "Line " (line) @if let Some(error) = error { ": " (prose(&error.in_full())) } }
                    pre { (shorten(text, 1000)) }
                }
            }
        }
    }
}

fn fields(log_type: &LogType, schema: &Schema) -> Markup {
    html! {
        @if !log_type.grok.is_empty() && log_type.timestamp.is_none() {
            (notice(Tone::Warning, "It has no timestamp, so each event will have the time at which it was read."))
        }
        section.outcome {
            span.hint { "It indexes " (count(schema.fields.len() as u64, "field")) @if schema.open { ", and any others that events bring" } "." }
            .names { @for (name, field_type) in &schema.fields { span { code { (name) } " " span.hint { (field_type.to_string()) } } } }
        }
    }
}
