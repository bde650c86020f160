//! The data that every stage passes on: raw events, parsed events and dead letters.

mod parsed;
mod raw;

pub(crate) use self::parsed::{Batch, DeadLetter, Event, EventId};
pub(crate) use self::raw::{Origin, RawBatch, RawEvent, decode, read_time};
