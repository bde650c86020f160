//! The time zone of the host that read a text.

use jiff::Timestamp;
use jiff::fmt::temporal::{DateTimeParser, DateTimePrinter};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

/// The zone of times that name none: an IANA name, a POSIX rule or an offset. The default is UTC.
///
/// It is committed and sent with the text, so that every node and every replay gives an event the same time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Zone(String);

impl Zone {
    /// This host's zone.
    pub fn of_host() -> Self {
        Self::named(&TimeZone::system())
    }

    /// A zone that has no name, as when `/etc/localtime` is a copy, is known by its present offset.
    fn named(zone: &TimeZone) -> Self {
        let name = |zone: &TimeZone| DateTimePrinter::new().time_zone_to_string(zone).ok();
        let name = name(zone).or_else(|| name(&TimeZone::fixed(zone.to_offset(Timestamp::now()))));
        Self(name.filter(|name| !matches!(&**name, "UTC" | "Etc/UTC" | "Etc/Unknown")).unwrap_or_default())
    }

    pub fn is_utc(&self) -> bool {
        self.0.is_empty()
    }

    /// The zone's rules. A name that this node does not know counts as UTC.
    pub fn rules(&self) -> TimeZone {
        DateTimeParser::new().parse_time_zone(&self.0).unwrap_or(TimeZone::UTC)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_keeps_its_rules_however_the_host_spells_it() {
        let summer: Timestamp = "2026-07-01T00:00:00Z".parse().unwrap();
        let (berlin, posix) = (TimeZone::get("Europe/Berlin"), TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3"));
        for zone in [berlin.unwrap(), posix.unwrap(), TimeZone::fixed(jiff::tz::offset(2))] {
            assert_eq!(Zone::named(&zone).rules().to_offset(summer), jiff::tz::offset(2), "{zone:?}");
        }
        assert!(Zone::named(&TimeZone::UTC).is_utc() && Zone::named(&TimeZone::unknown()).is_utc());
    }
}
