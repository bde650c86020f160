//! What completes the times in a text: the zone of the host that read it, and the order of its log's dates.

use std::sync::OnceLock;

use jiff::fmt::temporal::{DateTimeParser, DateTimePrinter};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// The zone of times that name none: an IANA name, a POSIX rule or an offset. The default is UTC.
/// A log whose dates are all numbers adds their order, as in `Europe/Paris;dmy`.
///
/// It is committed and sent with the text, so that every node and every replay gives an event the same time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Zone(String);

/// Which part comes first in a date such as `05/03/26`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

const DATE_ORDERS: [(DateOrder, &str); 3] =
    [(DateOrder::Dmy, ";dmy"), (DateOrder::Mdy, ";mdy"), (DateOrder::Ymd, ";ymd")];

impl Zone {
    /// This host's zone.
    pub fn of_host() -> Self {
        static UNNAMED: OnceLock<Zone> = OnceLock::new();
        let zone = TimeZone::system();
        Self::named(&zone).unwrap_or_else(|| UNNAMED.get_or_init(|| Self::like(&zone)).clone())
    }

    fn named(zone: &TimeZone) -> Option<Self> {
        let name = DateTimePrinter::new().time_zone_to_string(zone).ok()?;
        Some(if matches!(&*name, "UTC" | "Etc/UTC" | "Etc/Unknown") { Self::default() } else { Self(name) })
    }

    /// A zone has no name when `/etc/localtime` is a copy, as in many containers. This finds one whose clocks agree
    /// with it on every day of the last year and the next.
    fn like(zone: &TimeZone) -> Self {
        let now = Timestamp::now();
        let days = (-366..=366).map(|day| now + SignedDuration::from_hours(24 * day));
        let agrees = |other: &TimeZone| days.clone().all(|day| other.to_offset(day) == zone.to_offset(day));
        let fixed = TimeZone::fixed(zone.to_offset(now));
        let known = jiff::tz::db().available().filter_map(|name| TimeZone::get(name.as_str()).ok());
        let found = [TimeZone::UTC, fixed.clone()].into_iter().chain(known).find(agrees);
        Self::named(&found.unwrap_or(fixed)).unwrap_or_default()
    }

    pub fn is_utc(&self) -> bool {
        self.0.is_empty()
    }

    pub fn with_date_order(&self, order: Option<DateOrder>) -> Self {
        let suffix = DATE_ORDERS.iter().find(|(known, _)| Some(*known) == order).map_or("", |(_, suffix)| suffix);
        Self([self.name(), suffix].concat())
    }

    pub fn date_order(&self) -> Option<DateOrder> {
        DATE_ORDERS.iter().find(|(_, suffix)| self.0.ends_with(suffix)).map(|(order, _)| *order)
    }

    fn name(&self) -> &str {
        self.0.split_once(';').map_or(&self.0, |(name, _)| name)
    }

    /// The zone's rules. A name that this node does not know counts as UTC.
    pub fn rules(&self) -> TimeZone {
        DateTimeParser::new().parse_time_zone(self.name()).unwrap_or(TimeZone::UTC)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_keeps_its_rules_however_the_host_spells_it() {
        let summer: Timestamp =
            format!("{}-07-01T00:00:00Z", TimeZone::UTC.to_datetime(Timestamp::now()).year()).parse().unwrap();
        let (berlin, posix) = (TimeZone::get("Europe/Berlin"), TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3"));
        for zone in [berlin.unwrap(), posix.unwrap(), TimeZone::fixed(jiff::tz::offset(2))] {
            for spelt in [Zone::named(&zone).unwrap(), Zone::like(&zone)] {
                let winter = summer + SignedDuration::from_hours(24 * 180);
                assert_eq!(spelt.rules().to_offset(summer), jiff::tz::offset(2), "{spelt:?}");
                assert_eq!(spelt.rules().to_offset(winter), zone.to_offset(winter), "{spelt:?}");
            }
        }
        assert!([TimeZone::UTC, TimeZone::unknown()].iter().all(|zone| Zone::like(zone).is_utc()));
    }
}
