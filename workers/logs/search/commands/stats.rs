//! `hotseat stats`.

use std::io::IsTerminal;

use clap::Parser;
use jiff::Timestamp;
use serde_json::Value;

use super::output::{Format, Object, Printer};
use super::{SearchClient, TimeRange};
use crate::cli::{Cli, Connection, print, printable};
use crate::shorten;
use crate::workers::logs::log_type::TIMESTAMP;
use crate::workers::logs::search::export::plain;
use crate::workers::logs::search::operations::{StatsReply, StatsRequest};
use crate::{Error, Period};

/// How many groups a terminal shows unless told otherwise.
const SHOWN_GROUPS: usize = 20;
const BAR_WIDTH: usize = 30;
const WIDEST_CELL: usize = 70;
/// A longer gap between time buckets is not drawn.
const LONGEST_GAP: usize = 100;

/// Count and measure events, in groups and over time
#[derive(Parser)]
#[command(
    name = "stats",
    after_help = "Examples:
  hotseat stats nginx-access 'response:>=400' --by request --top 10
  hotseat stats shop --every 5m --by level --show 'count,p99(took)' --since 1h"
)]
pub(super) struct Stats {
    /// A log type such as nginx-access, several with commas between them, or '*' for all
    #[arg(value_name = "TYPES")]
    log_types: String,
    /// Which events to count, as for `search` [default: every event]
    query: Option<String>,
    /// Group by this field; repeatable
    #[arg(long, value_name = "FIELD")]
    by: Vec<String>,
    /// Group by time, in buckets this wide, such as 5m
    #[arg(long, value_name = "PERIOD")]
    every: Option<Period>,
    /// count, sum(F), avg(F), min(F), max(F), distinct(F), and percentiles such as p99(F) [default: count]
    #[arg(long, value_name = "MEASURE,…")]
    show: Vec<String>,
    /// Keep the N groups with the greatest first measure [default: 20 on a terminal, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Print each row as a JSON object
    #[arg(long)]
    json: bool,
    /// Print the rows as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    range: TimeRange,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn stats(stats: Stats, _: Cli) -> Result<(), Error> {
    let Stats { log_types, query, by, every, show, top, json, csv, range: TimeRange { since, until }, connection } =
        stats;
    let format = Format::of(json, csv);
    let is_terminal = format == Format::Text && std::io::stdout().is_terminal();
    let shown = top.or((is_terminal && !by.is_empty()).then_some(SHOWN_GROUPS));
    let (q, width) = (query.unwrap_or_default(), every.map(|every| every.to_string()));
    let request = StatsRequest { q, since, until, by: by.join(","), every: width, show: show.join(","), top: shown };
    let mut reply = SearchClient::new(&connection).await?.stats(&log_types, &request).await?;
    let mut printer = Printer::new(format, [reply.keys.clone(), reply.measures.clone()].concat());
    printer.warn(&reply.warnings);
    if format != Format::Text {
        return printer.print(&reply.rows).map(drop);
    }
    if reply.rows.is_empty() {
        eprintln!("no event matches");
        return Ok(());
    }
    if let Some(every) = every.filter(|_| by.is_empty()) {
        fill_gaps(&mut reply.rows, every);
    }
    print(table(&reply, is_terminal))?;
    if top.is_none() && shown.is_some() && reply.groups > SHOWN_GROUPS as u64 {
        eprintln!("the top {SHOWN_GROUPS} of {} groups; --top shows more", reply.groups);
    }
    Ok(())
}

/// Adds rows for the buckets in which nothing happened, since a silence is worth seeing.
fn fill_gaps(rows: &mut Vec<Object>, every: Period) {
    let start = |row: &Object| row.get(TIMESTAMP)?.as_str()?.parse::<Timestamp>().ok();
    for row in std::mem::take(rows) {
        if let Some((before, next)) = rows.last().and_then(start).zip(start(&row)) {
            let starts = std::iter::successors(Some(before), |time| time.checked_add(*every).ok()).skip(1);
            let gap: Vec<_> = starts.take_while(|time| *time < next).take(LONGEST_GAP + 1).collect();
            let empty = |time: &Timestamp| {
                Object::from_iter([(TIMESTAMP.into(), time.to_string().into()), ("count".into(), 0.into())])
            };
            rows.extend(gap.iter().filter(|_| gap.len() <= LONGEST_GAP).map(empty));
        }
        rows.push(row);
    }
}

fn cell(value: Option<&Value>, is_measure: bool, is_terminal: bool) -> String {
    match value.unwrap_or(&Value::Null) {
        Value::Null => if is_measure { "-" } else { "(none)" }.to_owned(),
        Value::Number(number)
            if is_measure
                && number.is_f64()
                && let Some(number) = number.as_f64()
                && number.abs() >= 1.0 =>
        {
            format!("{number:.2}")
        }
        value if is_terminal => shorten(&printable(&plain(value)), WIDEST_CELL).to_string(),
        value => printable(&plain(value)),
    }
}

/// A terminal gives Chinese, Japanese and Korean characters two columns.
fn width(text: &str) -> usize {
    let is_wide = |c| matches!(c, '\u{1100}'..='\u{115F}' | '\u{2E80}'..='\u{A4CF}' | '\u{AC00}'..='\u{D7A3}' | '\u{FF01}'..='\u{FF60}');
    text.chars().map(|c| 1 + usize::from(is_wide(c))).sum()
}

/// Keys are set to the left and measures to the right. On a terminal, a bar shows the first measure.
fn table(StatsReply { keys, measures, rows, .. }: &StatsReply, is_terminal: bool) -> String {
    let names: Vec<_> = keys.iter().chain(measures).collect();
    let cells = |row: &Object| {
        Vec::from_iter(
            names.iter().enumerate().map(|(place, name)| cell(row.get(*name), place >= keys.len(), is_terminal)),
        )
    };
    let lines: Vec<_> =
        [names.iter().map(|name| printable(name)).collect()].into_iter().chain(rows.iter().map(cells)).collect();
    let widths: Vec<_> = (0..names.len())
        .map(|place| lines.iter().map(|line| width(&line[place])).max().unwrap_or(0).min(200))
        .collect();
    let size = |row: &Object| row.get(&measures[0]).and_then(Value::as_f64).unwrap_or(0.0);
    let greatest = rows.iter().map(size).fold(0.0, f64::max);
    let bars = rows.iter().map(|row| {
        if is_terminal && !keys.is_empty() && greatest > 0.0 { bar(size(row) / greatest) } else { String::new() }
    });

    let mut table = String::new();
    for (line, bar) in lines.iter().zip([String::new()].into_iter().chain(bars)) {
        let padded = line.iter().zip(&widths).enumerate().map(|(place, (cell, room))| {
            let padding = " ".repeat(room.saturating_sub(width(cell)));
            if place < keys.len() { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
        });
        table += Vec::from_iter(padded.chain([bar])).join("  ").trim_end();
        table.push('\n');
    }
    table
}

fn bar(share: f64) -> String {
    let eighths = (share * (BAR_WIDTH * 8) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_terminal_gets_aligned_columns_and_bars() {
        let rows =
            json!([{"verb": "GET", "count": 120, "avg(ms)": 12.3456}, {"verb": "订\u{1b}", "count": 6}, {"count": 1}]);
        let reply = json!({"keys": ["verb"], "measures": ["count", "avg(ms)"], "rows": rows, "groups": 3});
        let lines = [
            "verb      count  avg(ms)",
            &format!("GET         120    12.35  {}", "█".repeat(BAR_WIDTH)),
            r"订\u{1b}      6        -  █▌",
            "(none)        1        -  ▎\n",
        ];
        assert_eq!(table(&serde_json::from_value(reply).unwrap(), true), lines.join("\n"));
    }
}
