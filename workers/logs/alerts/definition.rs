//! An alert's definition.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::LogTypes;
use crate::workers::logs::search::operations::{StatsRequest, check_stats};
use crate::{DefinitionId, Kind, Notification, Period, Problem, ValidationContext};

/// Watches a measure of a search, and tells notifiers when it crosses a bound.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Alert {
    /// One log type, several with commas between them, or `*`.
    pub log_type: String,
    /// Which events count. The default is all.
    #[serde(default)]
    pub query: String,
    /// How far back each check looks.
    #[serde(default = "seconds::<300>")]
    pub over: Period,
    /// Fires while the measure is greater than this.
    pub above: Option<f64>,
    /// Fires while the measure is less than this. With 1, it watches for silence.
    pub below: Option<f64>,
    /// The notifiers to tell, from the nodes' settings.
    #[serde(default)]
    pub notify: Vec<String>,
    /// The measure, such as `p99(took)`.
    #[serde(default = "count")]
    pub show: String,
    /// A field, each of whose values is watched apart.
    pub by: Option<String>,
    /// With `by` and `below`: how long a value that has fallen silent is still expected.
    #[serde(default = "seconds::<86_400>")]
    pub forget_after: Period,
    /// How often to check. The default is a fifth of `over`, and at most a minute.
    pub every: Option<Period>,
    /// What the alert means, and what to do about it.
    pub description: Option<String>,
}

fn seconds<const SECONDS: u64>() -> Period {
    Period::from_secs(SECONDS)
}

fn count() -> String {
    "count".to_owned()
}

impl Alert {
    pub(super) fn interval(&self) -> Duration {
        self.every.map_or((*self.over / 5).min(Duration::from_mins(1)), |every| *every).max(Duration::from_millis(200))
    }

    pub(super) fn log_types(&self) -> impl Iterator<Item = &str> {
        self.log_type.split(',').map(str::trim)
    }

    pub(super) fn is_above(&self, value: f64) -> bool {
        self.above.is_some_and(|bound| value > bound)
    }

    pub(super) fn is_crossed_by(&self, value: f64) -> bool {
        self.is_above(value) || self.below.is_some_and(|bound| value < bound)
    }

    /// The measure of no events. An average or a percentile has none.
    pub(super) fn value_of_nothing(&self) -> Option<f64> {
        let measure = self.show.trim().to_lowercase();
        ["count", "sum", "distinct"].iter().any(|name| measure.starts_with(name)).then_some(0.0)
    }

    pub(super) fn request(&self, period: Period) -> StatsRequest {
        StatsRequest {
            q: self.query.clone(),
            since: Some(format!("{}ms", period.as_millis())),
            until: Some("now".to_owned()),
            by: self.by.clone().unwrap_or_default(),
            show: self.show.clone(),
            ..StatsRequest::default()
        }
    }

    /// Such as "count over 5m above 100".
    pub(super) fn condition(&self) -> String {
        let bounds =
            [self.above.map(|bound| format!("above {bound}")), self.below.map(|bound| format!("below {bound}"))];
        format!("{} over {} {}", self.show, self.over, bounds.into_iter().flatten().collect::<Vec<_>>().join(" or "))
    }
}

pub(super) struct Alerts;

impl Kind for Alerts {
    const TABLE: &'static str = "alerts";
    const DIRECTORY: &'static str = "alerts";
    type Definition = Alert;

    fn check(&self, alert: &Alert, context: &ValidationContext<'_>) -> Result<(), Problem> {
        for (key, is_kept, rule) in [
            ("above", alert.above.or(alert.below).is_some(), "give `above`, `below` or both"),
            (
                "below",
                alert.above.zip(alert.below).is_none_or(|(above, below)| below <= above),
                "must not exceed `above`",
            ),
            ("over", alert.over.as_secs() >= 1, "must be at least 1s"),
            (
                "every",
                alert.every.is_none_or(|every| every <= alert.over),
                "must not exceed `over`, or events are missed",
            ),
            ("show", !alert.show.contains(',') && !alert.show.trim().is_empty(), "must be one measure"),
            ("by", alert.by.as_ref().is_none_or(|by| !by.contains(',') && !by.trim().is_empty()), "must be one field"),
        ] {
            is_kept.then_some(()).ok_or_else(|| Problem::new(key, rule))?;
        }
        for name in alert.log_types().filter(|name| *name != "*" && context.catalog().is_some()) {
            let resolved =
                LogType::resolve(name, context.definition::<LogTypes>(name)?, || context.names::<LogTypes>());
            resolved.map_err(|unknown| Problem::new("logType", unknown.to_string()))?;
        }
        check_stats(&alert.request(alert.over))?;
        Notification::check_notifiers(&alert.notify, context)
    }

    fn uses(alert: &Alert) -> Vec<DefinitionId> {
        alert.log_types().filter(|name| LogType::built_in(name).is_none()).map(DefinitionId::of::<LogTypes>).collect()
    }
}
