//! Listing and replaying dead letters.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs::{Encoding, UTF_8};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Index, compile, log_type};
use crate::workers::logs::event::{DeadLetter, EventId};
use crate::workers::logs::frame::{DEFAULT_EVENT_BYTES, Framing};
use crate::workers::logs::parse::EventParser;
use crate::workers::logs::search::dead_letters::Reason;
use crate::workers::logs::search::replay::{self, Replayed};
use crate::workers::logs::search::{Mapping, of};
use crate::{ApiError, Node, axum::http::StatusCode, openapi::DateTime};

const DEFAULT_LIMIT: usize = 20;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PageRequest {
    /// The `next` of the page before.
    pub after: Option<String>,
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Letters {
    /// Newest first.
    pub letters: Vec<Letter>,
    pub next: Option<String>,
}

/// A dead letter as users see it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Letter {
    pub id: EventId,
    #[schemars(with = "DateTime")]
    pub time: Timestamp,
    pub reason: String,
    pub host: String,
    pub file: String,
    pub truncated: bool,
    /// Its text, as the log type's charset reads it.
    pub raw: String,
    /// The exact bytes, if they are not `raw` in UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub raw_base64: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Reasons {
    pub count: u64,
    /// Commonest first.
    pub reasons: Vec<Reason>,
}

pub(crate) async fn letters(index: impl Into<Index>, name: &str, request: &PageRequest) -> Result<Letters, ApiError> {
    let index = index.into();
    let charset = charset(&index, name).await?;
    let page =
        index.search.dead_letters(name, request.after.as_deref(), request.limit.unwrap_or(DEFAULT_LIMIT)).await?;
    Ok(Letters {
        next: page.cursor(),
        letters: page.letters.into_iter().map(|letter| Letter::new(letter, charset)).collect(),
    })
}

pub(crate) async fn reasons(index: impl Into<Index>, name: &str) -> Result<Reasons, ApiError> {
    let index = index.into();
    charset(&index, name).await?;
    let (reasons, count) = index.search.reasons(name).await?;
    Ok(Reasons { count, reasons })
}

/// Fails only for an unknown log type. One that no longer compiles must not hide its letters.
async fn charset(index: &Index, name: &str) -> Result<&'static Encoding, ApiError> {
    match index.mapping(name).await {
        Err(error) if error.status() == StatusCode::NOT_FOUND => Err(error),
        mapping => Ok(mapping.map_or(UTF_8, |mapping| mapping.charset)),
    }
}

/// Replays one page of dead letters. Call it again with the reply's `next`, until there is none.
pub(crate) async fn replay(node: &Node, name: &str, after: Option<&str>) -> Result<Replayed, ApiError> {
    let compiled = compile(node, log_type(node, name)?).await?;
    let (mapping, mut parser) = (Mapping::of(name, &compiled), EventParser::new(&compiled));
    let framing = Framing::of(&compiled, DEFAULT_EVENT_BYTES);
    Ok(replay::replay(&*of(node), &mapping, after, framing, move |letter, batch| parser.reparse(letter, batch)).await?)
}

impl Letter {
    fn new(letter: DeadLetter, charset: &'static Encoding) -> Self {
        let raw = letter.text(charset).into_owned();
        let DeadLetter { id, read_at, raw: bytes, truncated, host, file, reason, .. } = letter;
        let raw_base64 = (raw.as_bytes() != bytes).then(|| BASE64_STANDARD.encode(&bytes));
        Self { id, time: read_at, reason, host, file, truncated, raw, raw_base64 }
    }
}
