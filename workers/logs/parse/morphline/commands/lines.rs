//! What all readers share, and the readers of plain text.

use std::ops::Range;
use std::sync::Arc;

use super::{Builder, Built, ConfigError, Params};
use crate::workers::logs::parse::boundary::{Boundary, Continuation};
use crate::workers::logs::parse::charset::charset;
use crate::workers::logs::parse::engine::{Context, Next, Outcome, control_step};
use crate::workers::logs::parse::morphline::{BODY, MESSAGE};
use crate::workers::logs::parse::record::{Name, Value};
use crate::workers::logs::parse::regex::{Dialect, Mode, Regex};
use crate::workers::logs::parse::reject::{Cause, Reject};

/// The text that a reader makes records of.
pub(super) struct Attachment {
    pub body: Name,
    fields: [Name; 4],
    /// This reader opens the morphline, and so says how the log is decoded and cut into events.
    pub is_log: bool,
    ignore_first_line: bool,
}

/// Hands a reader's records to the rest of the morphline. Unlike Kite, it carries on after one that fails.
pub(super) struct RecordSender<'a> {
    next: Next<'a>,
    /// The first failure, and the command that failed.
    failure: Option<(Outcome, Option<usize>)>,
}

impl Attachment {
    pub fn new(params: Params, builder: &mut Builder) -> Result<Self, ConfigError> {
        let is_log = builder.input.is_none();
        let charset =
            params.optional("charset")?.map(charset).transpose().map_err(|error| params.error("charset", error))?;
        if is_log {
            builder.program.input_options.charset = charset;
        }
        let fields =
            [BODY, "_attachment_mimetype", "_attachment_charset", "_attachment_name"].map(|field| builder.name(field));
        Ok(Self { body: fields[0], fields, is_log, ignore_first_line: params.flag("ignoreFirstLine", false)? })
    }

    /// Calls `read` with the body, on a copy of the record that no longer holds it.
    pub fn read(
        &self,
        run: &mut Context,
        next: Next,
        read: impl FnOnce(&mut Context, Value, &mut RecordSender) -> Result<(), Reject>,
    ) -> Outcome {
        let Some(body) = run.record.values(self.body).next() else {
            return Err(Reject::new(Cause::CommandFailed, format!("the record has no `{BODY}` to read")));
        };
        run.on_copy(|run| {
            run.record.entries.retain(|(name, _)| !self.fields.contains(name));
            let mut records = RecordSender { next, failure: None };
            let read = read(run, body, &mut records);
            let outcome;
            (outcome, run.failed_step) = records.failure.unwrap_or((read.map(|()| true), None));
            outcome
        })
    }

    /// Where the rows of `body` begin. Each event of a log is an attachment, and only the file's first has its header.
    pub fn after_header(&self, run: &Context, body: Value) -> usize {
        let mut position = 0;
        if self.ignore_first_line && run.first_in_file {
            next_line(run.record.text(body), &mut position);
        }
        position
    }
}

impl RecordSender<'_> {
    /// Sends on a copy of the record, which `fill` has added to.
    pub fn send(
        &mut self,
        run: &mut Context,
        fill: impl FnOnce(&mut Context) -> Result<(), Reject>,
    ) -> Result<(), Reject> {
        run.attempt()?;
        run.failed_step = None;
        // What a later reader finds inside this record is a whole file of its own.
        let first_in_file = std::mem::replace(&mut run.first_in_file, true);
        let outcome = run.on_copy(|run| fill(run).and_then(|()| self.next.run(run)));
        run.first_in_file = first_in_file;
        if !matches!(outcome, Ok(true)) {
            self.failure.get_or_insert((outcome, run.failed_step));
        }
        Ok(())
    }

    fn send_text(&mut self, run: &mut Context, field: Name, text: Value) -> Result<(), Reject> {
        self.send(run, |run| {
            run.record.clear(field);
            run.record.push(field, text);
            Ok(())
        })
    }
}

/// The line of `text` that begins at `position`, which moves on to the next.
pub(super) fn next_line(text: &str, position: &mut usize) -> Option<Range<usize>> {
    let (start, rest) = (*position, text.get(*position..).filter(|rest| !rest.is_empty())?);
    let length = memchr::memchr(b'\n', rest.as_bytes()).unwrap_or(rest.len());
    *position += length + 1;
    Some(start..start + length - usize::from(rest[..length].ends_with('\r')))
}

pub(super) fn read_clob(params: Params, builder: &mut Builder) -> Built {
    read_whole(params, builder, MESSAGE)
}

pub(super) fn read_blob(params: Params, builder: &mut Builder) -> Built {
    read_whole(params, builder, BODY)
}

fn read_whole(params: Params, builder: &mut Builder, default_field: &'static str) -> Built {
    let attachment = Attachment::new(params, builder)?;
    let field = builder.output(params.text_or("outputField", default_field)?);
    Ok(control_step(move |run, next| {
        attachment.read(run, next, |run, body, records| records.send_text(run, field, body))
    }))
}

pub(super) fn read_line(params: Params, builder: &mut Builder) -> Built {
    let (attachment, message) = (Attachment::new(params, builder)?, builder.output(MESSAGE));
    let comment = params.character("commentPrefix", "")?;
    Ok(control_step(move |run, next| {
        attachment.read(run, next, |run, body, records| {
            let mut position = attachment.after_header(run, body);
            while let Some(line) = next_line(run.record.text(body), &mut position).map(|line| body.part(line)) {
                if run.record.text(line).chars().next().is_some_and(|first| Some(first) != comment) {
                    records.send_text(run, message, line)?;
                }
            }
            Ok(())
        })
    }))
}

pub(super) fn read_multi_line(params: Params, builder: &mut Builder) -> Built {
    let (attachment, message) = (Attachment::new(params, builder)?, builder.output(MESSAGE));
    let regex =
        Regex::new(params.text("regex")?, Dialect::Java, Mode::Whole).map_err(|error| params.error("regex", error))?;
    let with_next = params.choice("what", &["previous", "next"])? == "next";
    let rule = Continuation { regex: Arc::new(regex), negate: params.flag("negate", false)?, with_next };
    if attachment.is_log {
        builder.program.input_options.boundary = Some(Boundary::continuing(rule.clone()));
    }
    Ok(control_step(move |run, next| {
        attachment.read(run, next, |run, body, records| {
            let mut position = 0;
            while let Some(lines) = next_event(&rule, run, body, &mut position)? {
                let text = run.record.text(lines);
                let lines =
                    if text.contains('\r') { run.record.keep(&text.replace("\r\n", "\n"), false) } else { lines };
                if !run.record.text(lines).is_empty() {
                    records.send_text(run, message, lines)?;
                }
            }
            Ok(())
        })
    }))
}

/// The lines that belong together from `position`, which moves past them.
fn next_event(
    rule: &Continuation,
    run: &mut Context,
    body: Value,
    position: &mut usize,
) -> Result<Option<Value>, Reject> {
    let text = run.record.text(body);
    let Some(mut last) = next_line(text, position) else { return Ok(None) };
    let (start, mut ahead) = (last.start, *position);
    while let Some(line) = next_line(text, &mut ahead)
        && rule.joins(&text[last.clone()], &text[line.clone()], &mut run.scratch.spans)?
    {
        (last, *position) = (line, ahead);
    }
    Ok(Some(body.part(start..last.end)))
}
