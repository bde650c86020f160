//! Turns raw events into typed JSON, through grok, a morphline or a JSON reader.

mod boundary;
mod bytes;
mod charset;
mod compiled;
mod definition;
mod engine;
mod event_parser;
mod explain;
mod grok;
mod json;
mod morphline;
mod parser;
mod record;
mod regex;
mod reject;
mod render;
mod sources;
mod time;
mod typing;

pub(crate) use boundary::Boundary;
pub(crate) use compiled::{Compiled, Purpose};
pub(crate) use definition::LogTypes;
pub(crate) use engine::Commands;
pub use engine::{MorphlineCommand, Verdict};
pub(crate) use event_parser::{EventParser, MAX_PARSED_BYTES};
pub(crate) use explain::{Captured, Explanation};
pub(crate) use grok::Miss;
pub(crate) use json::write_string as write_json_string;
pub(crate) use morphline::Morphline;
pub(crate) use parser::{InputFormat, Parser};
pub use record::Record;
pub(crate) use reject::Reject;
pub(crate) use sources::Sources;
