//! Reading and unpacking a request's body, within limits on size, time and memory.

use std::io::{self, Read};
use std::ops::Range;
use std::time::Duration;

use axum::body::BodyDataStream;
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use crate::ApiError;
use crate::workers::logs::network::lines::{Line, Lines, trim};

/// Logstash and the OpenTelemetry Collector make requests of up to about 20 MiB.
pub(super) const MAX_BODY_BYTES: usize = 32 << 20;
pub(super) const MAX_EVENT_BYTES: usize = 8 << 20;
const MAX_EVENTS: usize = 250_000;

/// The memory for all the bodies that are being received.
const RECEIVING_BYTES: usize = 40 << 20;
/// What is set aside for a body of unknown length. One that outgrows this takes one of a few larger slots.
const ASSUMED_BYTES: usize = 256 << 10;
const LARGE_SLOTS: usize = 2;

/// How long a request waits for its turn. Common senders give up after ten seconds.
const WAIT_FOR_TURN: Duration = Duration::from_secs(8);
const RECEIVE_WITHIN: Duration = Duration::from_secs(60);
const SILENCE: Duration = Duration::from_secs(10);
const DISCARD_WITHIN: Duration = Duration::from_secs(2);

/// The events of a request, and the reply to give once they are durable.
pub(super) struct Decoded {
    pub lines: Lines,
    pub reply: Response,
}

pub(super) fn bad_request(message: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, message)
}

pub(super) fn too_large(what: &str, limit: usize) -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("{what} is larger than the limit of {} MiB", limit >> 20))
}

pub(super) fn check_count(events: usize) -> Result<(), ApiError> {
    let message = || format!("the request has more than the limit of {MAX_EVENTS} events");
    if events > MAX_EVENTS { Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message())) } else { Ok(()) }
}

/// Adds an event, unless it is past a limit.
pub(super) fn add_event(events: &mut Vec<Line>, range: Range<usize>) -> Result<(), ApiError> {
    if range.len() > MAX_EVENT_BYTES {
        return Err(too_large("an event", MAX_EVENT_BYTES));
    }
    events.push(Line::new(range));
    check_count(events.len())
}

/// Where the text begins, after any byte-order mark.
pub(super) fn start_of(text: &[u8]) -> usize {
    if text.starts_with(b"\xEF\xBB\xBF") { 3 } else { 0 }
}

/// The lines that are not blank, without their line breaks.
pub(super) fn split_lines(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = start_of(text);
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    ends.filter_map(move |end| trim(text, std::mem::replace(&mut start, end + 1)..end))
}

/// Waits for a share of something that all requests need.
pub(super) async fn in_turn<T>(share: impl Future<Output = T>) -> Result<T, ApiError> {
    let busy = |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "the node is busy with other senders; try again");
    timeout(WAIT_FOR_TURN, share).await.map_err(busy)
}

pub(super) struct BodyReader {
    bytes: Semaphore,
    large_slots: Semaphore,
}

impl BodyReader {
    pub fn new() -> Self {
        Self { bytes: Semaphore::new(RECEIVING_BYTES), large_slots: Semaphore::new(LARGE_SLOTS) }
    }

    /// The body as it was sent, and the memory that is set aside for it.
    pub async fn read(
        &self,
        body: &mut BodyDataStream,
        length: Option<usize>,
    ) -> Result<(Vec<u8>, [Option<SemaphorePermit<'_>>; 2]), ApiError> {
        let expected = length.unwrap_or(ASSUMED_BYTES);
        if expected > MAX_BODY_BYTES {
            return Err(too_large("the body", MAX_BODY_BYTES));
        }
        let mut memory = [in_turn(self.bytes.acquire_many(expected as u32)).await?.ok(), None];
        let (mut sent, deadline) = (Vec::with_capacity(length.unwrap_or(0)), Instant::now() + RECEIVE_WITHIN);
        let too_slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body arrived too slowly");
        while let Some(chunk) =
            timeout_at(deadline.min(Instant::now() + SILENCE), body.next()).await.map_err(too_slow)?
        {
            let chunk = chunk.map_err(|error| bad_request(format!("cannot read the body: {error}")))?;
            match sent.len() + chunk.len() {
                total if total > MAX_BODY_BYTES => return Err(too_large("the body", MAX_BODY_BYTES)),
                total if total > expected && memory[1].is_none() => {
                    memory[1] = in_turn(self.large_slots.acquire()).await?.ok()
                }
                _ => {}
            }
            sent.extend_from_slice(&chunk);
        }
        Ok((sent, memory))
    }
}

/// Reads what is left of a body. A sender that is cut off while it writes sees a broken connection, and not the reply.
pub(super) async fn discard(mut body: BodyDataStream) {
    timeout(DISCARD_WITHIN, async { while let Some(Ok(_)) = body.next().await {} }).await.ok();
}

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Identity,
    Gzip,
    Deflate,
    Zstd,
}

impl Encoding {
    /// From the `Content-Encoding` header.
    pub fn named(name: &str) -> Result<Self, ApiError> {
        match &*name.trim().to_ascii_lowercase() {
            "" | "identity" => Ok(Self::Identity),
            "gzip" | "x-gzip" => Ok(Self::Gzip),
            "deflate" => Ok(Self::Deflate),
            "zstd" => Ok(Self::Zstd),
            _ => {
                Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Encoding must be gzip, deflate or zstd"))
            }
        }
    }

    pub fn unpack(self, sent: Vec<u8>) -> Result<Vec<u8>, ApiError> {
        let text = match self {
            // No text begins like this, so it is a compressed file that was sent without the header.
            Self::Identity if !sent.starts_with(b"\x1F\x8B\x08") => return Ok(sent),
            Self::Identity | Self::Gzip => read_bounded(flate2::bufread::MultiGzDecoder::new(&sent[..])),
            Self::Deflate => read_bounded(flate2::bufread::ZlibDecoder::new(&sent[..])),
            Self::Zstd => zstd::Decoder::with_buffer(&sent[..]).and_then(read_bounded),
        };
        match text.map_err(|error| bad_request(format!("cannot decompress the body: {error}")))? {
            text if text.len() > MAX_BODY_BYTES => Err(too_large("the decompressed body", MAX_BODY_BYTES)),
            text => Ok(text),
        }
    }
}

fn read_bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    reader.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut text).map(|_| text)
}
