//! Shows what a log type makes of one event, or how far it got.

use std::ops::Range;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::compiled::{Compiled, Format};
use super::engine::{Scratch, TracedStep};
use super::grok::Miss;
use super::parser::{self, InputFormat, Parser};
use crate::workers::logs::event::Origin;
use crate::workers::logs::log_type::{FieldType, dotted};

/// Of the events that one text makes, those that fit in this much JSON are shown.
const MAX_SHOWN_BYTES: usize = 1 << 20;

/// What a log type makes of one event.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Explanation {
    /// The events. With none, and no `error`, it was dropped on purpose.
    pub events: Vec<Value>,
    /// What the grok pattern that matched captured. A morphline or a JSON log has only `events`.
    pub captures: Vec<Captured>,
    /// Why it would be a dead letter.
    pub error: Option<String>,
    /// If there is an error, where each pattern that was tried gave up. The one that got furthest is first.
    pub misses: Vec<Miss>,
    /// The event after each filter, if the log type runs a Logstash pipeline.
    pub steps: Vec<TracedStep>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Captured {
    /// The field's dotted path.
    pub name: String,
    /// Bytes of the event's text. Spans can nest.
    pub span: Range<usize>,
    #[serde(rename = "type")]
    pub field_type: FieldType,
    /// Null if the text does not fit the type.
    pub value: Value,
}

impl Compiled {
    /// Parses one event, slowly: a pattern that misses is compiled again in pieces.
    pub fn explain(&self, text: &str) -> Explanation {
        self.explain_input(text, InputFormat::Text, &Origin::default())
    }

    pub(crate) fn explain_input(&self, text: &str, input: InputFormat, origin: &Origin) -> Explanation {
        let (mut parser, mut out, now) = (Parser::new(self), Vec::new(), Timestamp::now());
        parser.set_origin(origin);
        (parser.misses, parser.trace) = (Some(Vec::new()), Some(Vec::new()));
        let error = parser.print(text, input, false, now, &mut out).err().map(|reject| reject.in_full());
        let events = serde_json::Deserializer::from_slice(&out[..out.len().min(MAX_SHOWN_BYTES)])
            .into_iter()
            .map_while(Result::ok)
            .collect();
        let (misses, steps) = (parser.misses.unwrap_or_default(), parser.trace.unwrap_or_default());
        let mut explanation = Explanation { events, captures: Vec::new(), error, misses, steps };
        match input {
            InputFormat::Text => self.explain_grok(text, now, &mut explanation),
            InputFormat::Json => self.explain_grok(&parser::message(text).unwrap_or_default(), now, &mut explanation),
        }
        explanation.misses.retain(|_| explanation.error.is_some());
        explanation.misses.sort_by_key(|miss| std::cmp::Reverse(miss.reached));
        explanation
    }

    fn explain_grok(&self, text: &str, now: Timestamp, explanation: &mut Explanation) {
        let Format::Grok(patterns) = self.format() else { return };
        let (typing, mut scratch) = (self.typing(), Scratch::default());
        let Ok((pattern, _)) = parser::first_match(patterns, text, &mut scratch) else {
            explanation.misses.extend(patterns.iter().map(|(pattern, _)| pattern.diagnose(text)));
            return;
        };
        for capture in pattern.captures() {
            let Some(span) = scratch.spans.get(capture.group).filter(|span| !span.is_empty()) else { continue };
            let name = dotted(capture.field);
            let conversion = match typing.time_field.as_ref() == Some(&name) {
                true => super::typing::Conversion::To(FieldType::Date),
                false => capture.conversion_under(typing),
            };
            let mut json = Vec::new();
            let written = typing.write(&mut json, &name, conversion, &text[span.clone()], now);
            let value = written.ok().and_then(|()| serde_json::from_slice(&json).ok()).unwrap_or_default();
            explanation.captures.push(Captured { name, span, field_type: conversion.field_type(), value });
        }
    }
}
