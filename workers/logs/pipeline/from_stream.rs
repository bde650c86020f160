//! Reads a stream: hotseat's own batches, and lines that other programs publish.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::checkpoint::Place;
use super::partitions::{EarlierPartition, own_share};
use super::{Input, POLL, ReadPlan, Source};
use crate::workers::logs::backend::blocking;
use crate::workers::logs::event::{Origin, RawBatch, RawEvent, Zone, read_time};
use crate::workers::logs::frame::Frame;
use crate::workers::logs::frame::Framing;
use crate::workers::logs::stream::wire::{self, Kind};
use crate::workers::logs::stream::{Delivery, Gap, MAX_MESSAGE_BYTES, Position, Received, StreamReader, Streams};
use crate::{Failure, Partition};

/// How far a task has come in its stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StreamProgress {
    pub(super) name: String,
    /// Chosen at random, so that the ids of plain lines differ from those of an earlier stream of this name.
    pub(super) source: u64,
    pub(super) next: Position,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) claims: Vec<ReadTime>,
    /// The zone of the host that first ran the task, for lines that other programs publish.
    #[serde(default, skip_serializing_if = "Zone::is_utc")]
    zone: Zone,
    /// The partitions that the task had before, for as long as they had got further than this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) earlier: Vec<EarlierPartition>,
}

impl StreamProgress {
    /// `None` if the task was reading another stream when it committed this.
    pub fn position_in(&self, stream: &str) -> Option<Position> {
        (self.name == stream).then_some(self.next)
    }
}

/// The read time of messages that bring none, up to an offset. It is committed before they are passed on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ReadTime {
    pub(super) generation: u32,
    pub(super) end: u64,
    pub(super) at: Timestamp,
}

/// What a task makes of its stream's messages.
pub(crate) enum Payload {
    /// Text to parse. A plain message is cut into events as a file would be.
    Text(Framing),
    /// What an etl task wrote. Anything else is a dead letter.
    Events,
}

pub(crate) struct FromStream {
    reader: Box<dyn StreamReader>,
    unpacker: Unpacker,
    /// When the task's definition was last written.
    defined_at: Timestamp,
    /// Read, but waiting for the next plan.
    held: Option<Delivery>,
    lag: Option<u64>,
    drained: bool,
    /// Met since the last plan.
    gap: Option<Gap>,
}

/// Turns messages into input. A clone does that on a thread that may block, since cutting events runs patterns.
#[derive(Clone)]
struct Unpacker {
    progress: StreamProgress,
    payload: Arc<Payload>,
    host: String,
}

impl FromStream {
    pub fn new(
        streams: &dyn Streams,
        name: &str,
        (stored, partition): (Option<StreamProgress>, Partition),
        payload: Payload,
        host: String,
        defined_at: Timestamp,
    ) -> Self {
        let progress = stored.filter(|progress| progress.name == name).unwrap_or_else(|| StreamProgress {
            name: name.to_owned(),
            source: fastrand::u64(..),
            next: Position::default(),
            claims: Vec::new(),
            zone: Zone::of_host(),
            earlier: Vec::new(),
        });
        let reader = own_share(streams.reader(name, progress.next), partition, &progress.earlier);
        Self {
            reader,
            unpacker: Unpacker { progress, payload: payload.into(), host },
            defined_at,
            held: None,
            lag: None,
            drained: false,
            gap: None,
        }
    }

    /// Whether the task is new to the stream, and what is gone from it was published before the task was defined.
    fn starts_late(&self, first: Option<&Received>) -> bool {
        self.unpacker.progress.next.offset == 0
            && first.and_then(|first| first.published).is_some_and(|at| at < self.defined_at)
    }
}

impl Unpacker {
    /// Where a message that is not one of our batches comes from. `None` until its read time has been claimed.
    fn origin(&self, generation: u32, received: &Received) -> Option<Origin> {
        let covers = |claim: &&ReadTime| claim.generation == generation && received.offset < claim.end;
        Some(Origin {
            source: self.progress.source.wrapping_add(generation.into()),
            read_at: received.published.or_else(|| Some(self.progress.claims.iter().find(covers)?.at))?,
            host: self.host.clone(),
            file: self.progress.name.clone(),
            zone: self.progress.zone.clone(),
            ..Origin::default()
        })
    }

    /// A read time for all that the stream is known to hold, if one of these messages has none.
    fn read_time_for(&self, Delivery { messages, next, lag, .. }: &Delivery) -> Option<ReadTime> {
        let needed = messages.iter().any(|received| self.origin(next.generation, received).is_none());
        needed.then(|| ReadTime { generation: next.generation, end: next.offset.saturating_add(*lag), at: read_time() })
    }

    /// `None` if a claim is needed first.
    fn unpack(&self, delivery: &Delivery) -> Result<Option<Input>, Failure> {
        let mut input = Input::default();
        for received in &delivery.messages {
            let (kind, body) = (wire::kind(&received.message)?, &received.message.body);
            // Position zero would mean the first line of a file, which may be a header.
            let first = (received.offset + 1).wrapping_mul(MAX_MESSAGE_BYTES as u64);
            let origin = || self.origin(delivery.next.generation, received);
            let unpacked = match (&*self.payload, kind) {
                // A broker can be set to take these, and their lines would get the ids of the next message's.
                _ if body.len() > MAX_MESSAGE_BYTES => {
                    origin().map(|origin| input.refuse(origin, first, body, TOO_LARGE))
                }
                (Payload::Text(format), Kind::Raw) => match wire::decode_raw(body) {
                    Some(batch) => {
                        input.raw.push(format.join_lines(batch));
                        continue;
                    }
                    None => origin().map(|origin| input.refuse(origin, first, body, "the message is damaged")),
                },
                (Payload::Text(format), _) => origin().map(|origin| input.frame(origin, first, body, format)),
                (Payload::Events, _) => input.add_events(origin, first, body, kind),
            };
            if unpacked.is_none() {
                return Ok(None);
            }
        }
        Ok(Some(input))
    }
}

const TOO_LARGE: &str = "the message is larger than 16 MiB";
const NOT_PARSED: &str = "not a parsed event; an index task reads the stream that an etl task writes";

/// `first` is the position, for ids, of a message's first byte.
impl Input {
    fn frame(&mut self, origin: Origin, first: u64, body: &[u8], format: &Framing) {
        let batch = match self.raw.last_mut().filter(|last| last.origin == origin) {
            Some(last) => last,
            None => self.raw.push_mut(RawBatch::new(origin)),
        };
        let mut keep = |frame: Frame| batch.push_event(frame.event(first));
        let mut framer = format.framer(0);
        framer.push(body, &mut keep);
        framer.finish(keep);
    }

    fn add_events(&mut self, origin: impl Fn() -> Option<Origin>, first: u64, body: &[u8], kind: Kind) -> Option<()> {
        if let Some(batch) = (kind == Kind::Raw).then(|| wire::decode_raw(body)).flatten() {
            self.parsed.dead_letters.extend(batch.events().map(|event| batch.dead_letter(event, NOT_PARSED.into())));
            return Some(());
        }
        self.parsed.json.reserve(body.len());
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', body).chain([body.len()]) {
            let line = &body[start..end];
            if !line.is_empty() && (kind != Kind::Events || wire::decode_event(line, &mut self.parsed).is_none()) {
                self.refuse(origin()?, first.wrapping_add(start as u64), line, NOT_PARSED);
            }
            start = end + 1;
        }
        Some(())
    }

    fn refuse(&mut self, origin: Origin, position: u64, text: &[u8], reason: &str) {
        let event = RawEvent { position, text, ..RawEvent::default() };
        self.parsed.dead_letters.push(RawBatch::new(origin).dead_letter(event, reason.to_owned()));
    }
}

#[async_trait]
impl Source for FromStream {
    async fn plan(&mut self) -> Result<ReadPlan, Failure> {
        let claim = self.held.as_ref().and_then(|held| self.unpacker.read_time_for(held));
        let StreamProgress { next, claims, earlier, .. } = &mut self.unpacker.progress;
        claims.retain(|claim| (claim.generation, claim.end) > (next.generation, next.offset));
        claims.extend(claim);
        earlier.retain(|partition| partition.reaches_beyond(next));
        self.drained = false;
        let place = Place::Stream(self.unpacker.progress.clone());
        Ok(ReadPlan { place: Some(place), lag: self.lag, gap: self.gap.take(), ..ReadPlan::default() })
    }

    async fn read(&mut self) -> Result<Option<Input>, Failure> {
        if self.drained {
            return Ok(None);
        }
        let mut delivery = match self.held.take() {
            Some(held) => held,
            None => self.reader.read(POLL).await?,
        };
        if let Some(gap) = delivery.gap.take() {
            if !self.starts_late(delivery.messages.first()) {
                gap.report(&self.unpacker.progress.name);
                self.gap = Some(gap);
            }
            // Stepping over it at once keeps each new term from counting it again while the output is down.
            self.unpacker.progress.next.offset =
                delivery.messages.first().map_or(delivery.next.offset, |first| first.offset);
        }
        // A term tells its lag before it passes anything on, since its output may be down.
        let is_first = self.lag.is_none() && !delivery.messages.is_empty();
        let input;
        (input, delivery) = match (is_first, delivery.messages.is_empty()) {
            (true, _) => (Ok(None), delivery),
            (_, true) => (Ok(Some(Input::default())), delivery),
            _ => {
                let unpacker = self.unpacker.clone();
                blocking(move || (unpacker.unpack(&delivery), delivery)).await
            }
        };
        let Some(input) = input? else {
            self.lag = Some(delivery.lag + delivery.messages.len() as u64);
            self.held = Some(delivery);
            return Ok(None);
        };
        (self.unpacker.progress.next, self.drained) = (delivery.next, delivery.lag == 0);
        if self.lag.is_some() || self.drained {
            self.lag = Some(delivery.lag);
        }
        Ok((!delivery.messages.is_empty()).then_some(input))
    }

    fn is_drained(&self) -> bool {
        self.drained
    }

    fn has_backlog(&self) -> bool {
        self.lag.is_some_and(|lag| lag > 0)
    }
}
