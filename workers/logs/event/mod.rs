//! The data that every stage passes on: raw events, parsed events and dead letters.

mod parsed;
mod path_fields;
mod raw;
mod table;
mod zone;

pub(crate) use self::parsed::{Batch, DeadLetter, Event, EventId};
pub(crate) use self::path_fields::path_fields;
pub(crate) use self::raw::{
    AddedFields, Envelope, Origin, OutputStream, RawBatch, RawEvent, STREAM_FIELD, decode, read_time,
};
pub(crate) use self::table::{NESTED, Row, Scalar, Span, Table};
pub(crate) use self::zone::{DateOrder, Zone};
