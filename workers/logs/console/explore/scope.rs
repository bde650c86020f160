//! A view with its times resolved, so that every part of a page asks about the same events.

use axum::http::StatusCode;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::view::View;
use crate::workers::logs::search::operations::{self, SearchReply, SearchRequest, StatsReply, StatsRequest};
use crate::{ApiError, Node, Period};

#[derive(Clone)]
pub(super) struct Scope {
    pub node: Node,
    pub view: View,
    pub zone: TimeZone,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

fn refused(message: String) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, message)
}

impl Scope {
    pub fn new(node: &Node, view: &View) -> Result<Self, ApiError> {
        let zone = match view.zone.as_str() {
            "" => TimeZone::UTC,
            name => TimeZone::get(name).map_err(|_| refused(format!("`{name}` is not a time zone")))?,
        };
        let (since, until) = (read_time(&view.since, &zone)?, read_time(&view.until, &zone)?);
        let scope = Self { node: node.clone(), view: view.clone(), zone, since, until };
        match since.zip(until) {
            Some((since, until)) if since >= until => {
                let (since, until) = (scope.seconds(since), scope.seconds(until));
                Err(refused(format!("Since ({since}) must be before Until ({until})")))
            }
            _ => Ok(scope),
        }
    }

    pub async fn search(&self, limit: usize, buckets: Option<u32>, after: &str) -> Result<SearchReply, ApiError> {
        let request = SearchRequest {
            q: self.view.query.clone(),
            since: self.since.map(|time| time.to_string()),
            until: self.until.map(|time| time.to_string()),
            limit: Some(limit),
            buckets,
            oldest_first: self.view.oldest_first,
            after: Some(after.to_owned()),
        };
        operations::search(&self.node, &self.view.types(), &request).await
    }

    /// `seconds` is the width of time buckets.
    pub async fn stats(&self, by: &str, show: &str, top: usize, seconds: Option<i64>) -> Result<StatsReply, ApiError> {
        let request = StatsRequest {
            q: self.view.query.clone(),
            since: self.since.map(|time| time.to_string()),
            until: self.until.map(|time| time.to_string()),
            by: by.to_owned(),
            every: seconds.map(|seconds| format!("{seconds}s")),
            show: show.to_owned(),
            top: Some(top),
        };
        operations::stats(&self.node, &self.view.types(), &request).await
    }

    pub fn seconds(&self, time: Timestamp) -> String {
        self.zone.to_datetime(time).strftime("%F %T").to_string()
    }

    pub fn milliseconds(&self, time: Timestamp) -> String {
        self.zone.to_datetime(time).strftime("%F %T%.3f").to_string()
    }

    /// With its offset, so that it means the same in any zone.
    pub fn exact(&self, time: Timestamp) -> String {
        time.display_with_offset(self.zone.to_offset(time)).to_string()
    }
}

/// The time in an event's or a row's cell.
pub(super) fn time_of(cell: Option<&Value>) -> Option<Timestamp> {
    cell?.as_str()?.parse().ok()
}

/// Takes a period ago, and every spelling of a time that the console prints.
fn read_time(text: &str, zone: &TimeZone) -> Result<Option<Timestamp>, ApiError> {
    let (clock, zone) = text.strip_suffix(" UTC").map_or((text, zone.clone()), |clock| (clock, TimeZone::UTC));
    let time = match (text, text.parse::<Timestamp>(), clock.parse::<DateTime>()) {
        ("", ..) => return Ok(None),
        ("now", ..) => Ok(Timestamp::now()),
        (_, Ok(time), _) => Ok(time),
        (_, _, Ok(clock)) => zone.to_timestamp(clock),
        _ => {
            let unknown = |cause| refused(format!("write a time like `2026-03-01 10:00`, or a period ago; {cause}"));
            Timestamp::now().checked_sub(*text.trim_start_matches("now-").parse::<Period>().map_err(unknown)?)
        }
    };
    time.map(Some).map_err(|_| refused(format!("`{text}` is out of the range of times")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_that_the_console_prints_reads_back_as_the_same_instant() {
        let paris = TimeZone::get("Europe/Paris").unwrap();
        for text in
            ["2026-03-01 01:00:00", "2026-03-01 01:00:00.000", "2026-03-01T01:00:00+01:00", "2026-03-01 00:00:00 UTC"]
        {
            assert_eq!(read_time(text, &paris).unwrap(), "2026-03-01T00:00:00Z".parse().ok(), "{text}");
        }
        assert_eq!(read_time("2026-03-01", &paris).unwrap(), "2026-02-28T23:00:00Z".parse().ok());
        assert!(read_time("yesterday", &paris).is_err());
    }
}
