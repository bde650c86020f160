//! The fuzz target for the batches of the write-ahead log.

use jiff::Timestamp;
use serde_json::Value;

use super::checked::{CheckedReader, Content, checksums};
use super::columns;
use super::encode::{self, Run};
use super::segment::Segment;
use crate::workers::logs::event::{Event, EventId, Table};
use crate::workers::logs::fuzz::run;
use crate::workers::logs::parse::push_json_event;
use crate::workers::logs::search::mapping::{FILE, HOST, TRUNCATED};

/// Each value of an event under its dotted path, by which a search finds it.
fn leaves(path: &str, value: &Value, out: &mut Vec<(String, String)>) {
    match value {
        Value::Object(members) => members.iter().for_each(|(key, value)| leaves(&format!("{path}.{key}"), value, out)),
        Value::Array(items) => items.iter().for_each(|item| leaves(path, item, out)),
        Value::Null => {}
        // A column of both kinds of number gives `1` for `1.0`.
        Value::Number(number) if let Some(whole) = number.as_f64().filter(|float| float.abs() <= 9e15) => {
            out.push((path.to_owned(), (whole + 0.0).to_string()));
        }
        other => out.push((path.to_owned(), other.to_string())),
    }
}

fn events(table: &Table) -> Vec<Vec<(String, String)>> {
    let event = |row| {
        let mut values = Vec::new();
        leaves("", &columns::event(table, row).into(), &mut values);
        values.sort();
        values
    };
    table.rows.iter().map(event).collect()
}

/// A batch of any events is read back whole, and is refused if a bit of it has changed.
#[test]
fn fuzz_wal() {
    let seeds = [
        "{\"@raw\":\"a 1\",\"n\":1,\"s\":\"a\",\"d\":\"2026-03-01T10:00:00.000001Z\"}\n{\"n\":1.5,\"s\":[true,{\"b\":null}]}",
        "{\"a\":{\"b\":1},\"a.b\":\"é\",\"a\":9007199254740993}\n{\"@extra\":{\"a\":{}},\"@host\":\"web1\",\"a\":-0.5}",
    ];
    run(&seeds, |input| {
        let mut table = Table::default();
        for (position, line) in (0..).zip(input.split(|byte| *byte == b'\n')) {
            let timestamp = Timestamp::new(position as i64 - 1, 123_456_789).unwrap();
            let event =
                Event { id: EventId { source: u64::MAX, position, ordinal: 1 }, timestamp, json: 0..line.len() };
            push_json_event(&mut table, &event, line, &|path| path == "d");
        }
        // A node writes these keys itself, once, and moves a log's own to `@extra`.
        let has_twice = |row, key| table.values(row).filter(|(field, _)| &*table.paths()[*field] == key).count() > 1;
        let is_impossible = table.rows.iter().any(|row| [HOST, FILE, TRUNCATED].iter().any(|key| has_twice(row, *key)));
        if table.rows.is_empty() || is_impossible {
            return;
        }
        let mut bytes = Vec::new();
        let columns =
            encode::write(&[Run { table: &table, rows: &table.rows, arrival: 1 }], false, &mut bytes).unwrap();
        let (length, checksums) = (bytes.len(), checksums(&bytes));
        let read = |bytes: &[u8]| {
            let reader = CheckedReader::new(Content::Memory(bytes.to_vec().into()), length as u64, checksums.clone());
            Segment::open(reader, columns.clone()).and_then(|segment| segment.events(&segment.all_rows()))
        };
        assert_eq!(events(&read(&bytes).unwrap().table), events(&table), "{}", String::from_utf8_lossy(input));
        bytes[xxhash_rust::xxh3::xxh3_64(input) as usize % length] ^= 1;
        assert!(read(&bytes).is_err());
    });
}
