//! Looks through a log for what its times leave open: the order of day and month, and the meaning of a zone.

use std::ops::Range;
use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::json::lossy;
use super::recognize::SAMPLE_BYTES;
use super::regex::{Dialect, Mode, Regex, Spans, Subject};
use super::time::{AMBIGUOUS_ABBREVIATIONS, NumericDate, OrderFinding, guessed_offset};
use crate::workers::logs::event::{DateOrder, Zone};

/// A long log is judged by this many blocks, evenly spread.
const BLOCKS: u64 = 16;
const BLOCK_BYTES: u64 = 16 << 10;

/// Only the first time in a line counts. A later one is part of its message.
const BEFORE_TIME: &str = r"\A(?:(?!\d:\d\d).){0,160}?";

static DATE: LazyLock<Regex> = LazyLock::new(|| {
    after_prefix(
        r"(?<![\d/.-])(\d\d?([-/.])\d\d?(?:\2(?:\d{4}|\d\d))?)(?:T|,? {1,2}|[:_-]| - )\d\d?(?::\d\d|[.-]\d\d[.-]\d\d)",
    )
});

static ABBREVIATION: LazyLock<Regex> =
    LazyLock::new(|| after_prefix(&format!(r"\d:\d\d[\d:.,]*(?: ?[AaPp][Mm])? \(?({AMBIGUOUS_ABBREVIATIONS})\b")));

fn after_prefix(source: &str) -> Regex {
    Regex::new(&[BEFORE_TIME, source].concat(), Dialect::Ruby, Mode::Replace).expect("the pattern is valid")
}

/// How one log type reads times.
#[derive(Clone)]
pub(crate) struct TimeSurvey {
    /// The log type's own zone.
    pub(super) zone: Option<TimeZone>,
    /// Whether its formats leave the order of a date's numbers open.
    pub(super) takes_any_order: bool,
}

/// What is known of one log's times.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TimeFindings {
    #[serde(skip_serializing_if = "Option::is_none")]
    dates: Option<OrderFinding>,
    /// An abbreviation that names several zones, and the offset that it is read as.
    #[serde(skip_serializing_if = "Option::is_none")]
    guessed_zone: Option<(String, String)>,
}

impl TimeSurvey {
    /// Adds to `findings` what some lines show, which were all `written` by some time.
    pub fn examine<'a>(
        &self,
        lines: impl IntoIterator<Item = &'a [u8]>,
        (host, written): (&Zone, Timestamp),
        findings: &mut TimeFindings,
    ) {
        let (home, mut dates) = (self.zone.clone().unwrap_or_else(|| host.rules()), Vec::new());
        let mut spans = Spans::default();
        for line in lines {
            let line = lossy(&line[..line.len().min(256)]);
            let mut capture = |regex: &Regex| {
                let is_found = regex.find(Subject::new(&line), &mut spans) == Ok(true);
                is_found.then(|| line.get(spans.get(1)?))?
            };
            dates.extend(self.takes_any_order.then(|| NumericDate::with_open_order(capture(&DATE)?)).flatten());
            if findings.guessed_zone.is_none()
                && let Some(word) = capture(&ABBREVIATION)
            {
                findings.guessed_zone = guessed_offset(word, &home).map(|offset| (word.to_owned(), offset.to_string()));
            }
        }
        dates.dedup();
        findings.dates = match (findings.dates, OrderFinding::of(&dates, &home, written)) {
            (known @ Some(OrderFinding::Settled(_)), _) => known,
            (_, settled @ Some(OrderFinding::Settled(_))) => settled,
            // One guess must not replace another, or the log would be read in both ways.
            (known @ Some(OrderFinding::Guessed(_)), _) => known,
            (known, new) => new.or(known),
        };
    }

    /// The same for some bytes of a file, which begin with a line. `read` fills a buffer from an offset, if it can.
    pub fn examine_file(
        &self,
        Range { start, end }: Range<u64>,
        mut read: impl FnMut(u64, &mut [u8]) -> bool,
        context: (&Zone, Timestamp),
        findings: &mut TimeFindings,
    ) {
        let mut read_block = |at: u64, length: u64| {
            let mut block = vec![0; length.min(end - at) as usize];
            let is_read = read(at, &mut block);
            // Without its zeros, UTF-16 shows its digits.
            block.retain(|byte| is_read && *byte != 0);
            block
        };
        let (mut text, mut first_look) = (read_block(start, BLOCK_BYTES), findings.clone());
        self.examine(text.split(|byte| *byte == b'\n'), context, &mut first_look);
        if first_look.dates.is_none() || end - start <= BLOCK_BYTES {
            return *findings = first_look;
        }
        if end - start <= BLOCKS * BLOCK_BYTES {
            text = read_block(start, end - start);
        } else {
            for number in 1..BLOCKS {
                let block = read_block(start + (end - start - BLOCK_BYTES) / (BLOCKS - 1) * number, BLOCK_BYTES);
                text.extend(block.into_iter().skip_while(|byte| *byte != b'\n'));
            }
        }
        self.examine(text.split(|byte| *byte == b'\n'), context, findings);
    }
}

impl TimeFindings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the text from this offset on could add to them.
    pub fn need_text_at(&self, offset: u64) -> bool {
        self.dates.map_or(offset < SAMPLE_BYTES as u64, |dates| !matches!(dates, OrderFinding::Settled(_)))
    }

    /// The zone in which to parse the log's text.
    pub fn zone(&self, host: &Zone) -> Zone {
        host.with_date_order(self.dates.and_then(OrderFinding::order))
    }

    /// What has been guessed, for the user to confirm.
    pub fn warnings(&self) -> impl Iterator<Item = String> + use<> {
        let order = match self.dates {
            Some(OrderFinding::Guessed(DateOrder::Dmy)) => Some("day"),
            Some(OrderFinding::Guessed(DateOrder::Mdy)) => Some("month"),
            Some(OrderFinding::Guessed(DateOrder::Ymd)) => Some("year"),
            _ => None,
        };
        let order = order.map(|first| {
            format!(
                "its dates do not show whether the day or the month comes first, and are read {first} first; to settle \
                 that, give its log type a format such as timestamp.formats = [\"dd/MM/yyyy HH:mm:ss\"]"
            )
        });
        let zone = self.guessed_zone.as_ref().map(|(word, offset)| {
            format!("{word} names several time zones, and is read as UTC{offset}; to settle that, set its log type's timestamp.zone")
        });
        order.into_iter().chain(zone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workers::logs::event::DateOrder::*;
    use OrderFinding::*;

    const WRITTEN: &str = "2026-06-03T12:00:00Z";

    fn examine(log: &str, findings: &mut TimeFindings) {
        let read = |at: u64, block: &mut [u8]| {
            block.copy_from_slice(&log.as_bytes()[at as usize..][..block.len()]);
            true
        };
        let context = (&Zone::default(), WRITTEN.parse().unwrap());
        TimeSurvey { zone: None, takes_any_order: true }.examine_file(0..log.len() as u64, read, context, findings);
    }

    fn dated(dates: &str) -> String {
        dates.split(' ').map(|date| format!("INFO [{date} 10:00:00] paid until 01/31/2027 10:00\n")).collect()
    }

    #[test]
    fn a_logs_own_dates_settle_their_order() {
        for (dates, expected) in [
            ("13/03/2026 01/04/2026", Some(Settled(Dmy))),
            ("01/04/2026 01/13/2026", Some(Settled(Mdy))),
            ("12/03/2025 01/04/2025", Some(Settled(Dmy))),
            ("07/01/2026", Some(Settled(Dmy))),
            ("02/06/2026", Some(Settled(Dmy))),
            ("26/06/02", Some(Settled(Ymd))),
            ("13/03/26 01/04/26", Some(Settled(Dmy))),
            ("13/03 01/04", Some(Settled(Dmy))),
            ("04/04/2026", Some(Open)),
            ("01/04/2025", Some(Guessed(Mdy))),
            ("01/04/2025 02/04/2025", Some(Guessed(Dmy))),
            ("13/03/24 14/03/24", Some(Guessed(Dmy))),
            ("26/03/25", Some(Guessed(Ymd))),
            ("2026/03/05 2026-03-05 05.03.2026 05/Mar/2026", None),
        ] {
            let mut findings = TimeFindings::default();
            examine(&dated(dates), &mut findings);
            assert_eq!(findings.dates, expected, "{dates}");
            assert_eq!(findings.warnings().count(), usize::from(matches!(expected, Some(Guessed(_)))), "{dates}");
        }
    }

    #[test]
    fn a_date_far_into_a_log_or_written_later_settles_it_too() {
        for lines in [1000, 20_000] {
            let mut findings = TimeFindings::default();
            examine(&(dated("01/04/2025").repeat(lines) + &dated("13/04/2025").repeat(2)), &mut findings);
            assert_eq!(findings.dates, Some(Settled(Dmy)));
        }
        let mut findings = TimeFindings::default();
        for (dates, expected) in
            [("01/04/2025", Guessed(Mdy)), ("02/04/2025 03/04/2025", Guessed(Mdy)), ("13/04/2025", Settled(Dmy))]
        {
            assert!(findings.need_text_at(0));
            examine(&dated(dates), &mut findings);
            assert_eq!(findings.dates, Some(expected));
        }
        assert!(!findings.need_text_at(0));
    }
}
