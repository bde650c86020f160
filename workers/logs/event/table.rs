//! Events with typed values, as the embedded index takes them.

use std::ops::Range;

use hashbrown::HashMap;
use jiff::Timestamp;

use super::EventId;

/// Joins the keys of nested objects in a field's path, since a key may itself hold a full stop.
pub(crate) const NESTED: char = '\0';

/// One value of a field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar<'a> {
    Text(&'a str),
    Long(i64),
    Double(f64),
    Boolean(bool),
    /// Microseconds since the epoch.
    Date(i64),
    /// An array, an empty object or a number that fits no other type, as JSON text.
    Json(&'a str),
}

/// Some of the text that a [`Table`] holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// The span of some bytes of this one.
    pub fn part(self, bytes: Range<usize>) -> Self {
        Self { start: self.start + bytes.start as u32, end: self.start + bytes.end as u32 }
    }
}

/// A value and its field. Each variant holds the field's number, which keeps a cell within 16 bytes.
#[derive(Clone, Copy, Debug)]
enum Cell {
    Text(u32, Span),
    Long(u32, i64),
    Double(u32, f64),
    Boolean(u32, bool),
    Date(u32, i64),
    Json(u32, Span),
}

/// One event of a [`Table`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub id: EventId,
    pub timestamp: Timestamp,
    raw: Span,
    cells: (u32, u32),
}

/// A batch of typed events. Values are pushed one at a time, and [`end_row`](Self::end_row) makes an event of them.
#[derive(Debug, Default)]
pub(crate) struct Table {
    pub rows: Vec<Row>,
    cells: Vec<Cell>,
    text: String,
    paths: Vec<Box<str>>,
    numbers: HashMap<String, u32>,
    path_bytes: usize,
}

impl Table {
    /// Makes room for events whose raw text comes to `bytes`.
    pub fn reserve(&mut self, events: usize, bytes: usize) {
        self.rows.reserve(events);
        self.cells.reserve(events * 16);
        self.text.reserve(bytes + bytes / 16);
    }

    /// The number of the field with this path, whose keys are joined by [`NESTED`].
    pub fn field(&mut self, path: &str) -> u32 {
        *self.numbers.entry_ref(path).or_insert_with(|| {
            self.paths.push(path.into());
            self.path_bytes += 2 * (path.len() + 32);
            self.paths.len() as u32 - 1
        })
    }

    /// The paths of the fields, by number.
    pub fn paths(&self) -> &[Box<str>] {
        &self.paths
    }

    /// Stores text that several values or events can share.
    pub fn keep(&mut self, text: &str) -> Span {
        let start = self.text.len() as u32;
        self.text.push_str(text);
        Span { start, end: self.text.len() as u32 }
    }

    pub fn push(&mut self, field: u32, value: Scalar) {
        let cell = match value {
            Scalar::Text(text) => Cell::Text(field, self.keep(text)),
            Scalar::Long(number) => Cell::Long(field, number),
            Scalar::Double(number) => Cell::Double(field, number),
            Scalar::Boolean(truth) => Cell::Boolean(field, truth),
            Scalar::Date(time) => Cell::Date(field, time),
            Scalar::Json(json) => Cell::Json(field, self.keep(json)),
        };
        self.cells.push(cell);
    }

    /// Pushes a time. One that is finer than a microsecond stays text, so that it comes back whole.
    pub fn push_time(&mut self, field: u32, time: Timestamp) {
        match time.subsec_nanosecond() % 1000 {
            0 => self.push(field, Scalar::Date(time.as_microsecond())),
            _ => self.push(field, Scalar::Text(&format!("{time:.9}"))),
        }
    }

    /// Pushes text that is [kept](Self::keep) already.
    pub fn push_kept(&mut self, field: u32, text: Span) {
        self.cells.push(Cell::Text(field, text));
    }

    /// Whether the event under way has a value for the field with this path.
    pub fn has(&self, path: &str) -> bool {
        let has =
            |field: &u32| self.cells[self.finished_cells()..].iter().any(|cell| self.value(*cell).0 == *field as usize);
        self.numbers.get(path).is_some_and(has)
    }

    pub fn end_row(&mut self, id: EventId, timestamp: Timestamp, raw: Span) {
        self.rows.push(Row { id, timestamp, raw, cells: (self.finished_cells() as u32, self.cells.len() as u32) });
    }

    /// Keeps the first `rows` events, and forgets the values of the one under way.
    pub fn truncate(&mut self, rows: usize) {
        self.rows.truncate(rows);
        self.cells.truncate(self.finished_cells());
    }

    fn finished_cells(&self) -> usize {
        self.rows.last().map_or(0, |row| row.cells.1 as usize)
    }

    pub fn raw(&self, row: &Row) -> &str {
        self.text(row.raw)
    }

    /// An event's values, each with the number of its field.
    pub fn values(&self, row: &Row) -> impl Iterator<Item = (usize, Scalar<'_>)> {
        self.cells[row.cells.0 as usize..row.cells.1 as usize].iter().map(|cell| self.value(*cell))
    }

    /// About how much memory one event takes, if none of its values is part of its raw text.
    pub fn row_bytes(&self, row: &Row) -> usize {
        let bytes = |(_, value)| if let Scalar::Text(text) | Scalar::Json(text) = value { text.len() } else { 0 };
        size_of::<Row>()
            + self.raw(row).len()
            + self.values(row).map(|value| size_of::<Cell>() + bytes(value)).sum::<usize>()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.rows[..]) + size_of_val(&self.cells[..]) + self.text.len() + self.path_bytes
    }

    #[inline]
    fn text(&self, span: Span) -> &str {
        &self.text[span.start as usize..span.end as usize]
    }

    #[inline]
    fn value(&self, cell: Cell) -> (usize, Scalar<'_>) {
        let (field, value) = match cell {
            Cell::Text(field, span) => (field, Scalar::Text(self.text(span))),
            Cell::Long(field, number) => (field, Scalar::Long(number)),
            Cell::Double(field, number) => (field, Scalar::Double(number)),
            Cell::Boolean(field, truth) => (field, Scalar::Boolean(truth)),
            Cell::Date(field, time) => (field, Scalar::Date(time)),
            Cell::Json(field, span) => (field, Scalar::Json(self.text(span))),
        };
        (field as usize, value)
    }
}
