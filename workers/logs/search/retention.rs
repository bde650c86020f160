//! Deleting what is past its retention.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use super::settings::SearchSettings;
use super::{SearchError, of};
use crate::Node;

pub(super) const INTERVAL: Duration = Duration::from_hours(1);
const DAY_SECONDS: i64 = 86_400;

/// Deletes the days that lie wholly beyond their log type's retention, if it has one. One that fails does not hold
/// up the others.
async fn apply(node: &Node) -> Result<(), SearchError> {
    let Some(settings) = node.settings().get::<SearchSettings>() else { return Ok(()) };
    let (search, mut outcome) = (of(node), Ok(()));
    for log_type in search.log_types().await? {
        if let Some(retention) = settings.retention_by_log_type.get(&log_type).or(settings.retention.as_ref()) {
            let oldest = Timestamp::now().as_second() - retention.as_secs().cast_signed();
            let midnight = Timestamp::from_second(oldest - oldest.rem_euclid(DAY_SECONDS)).unwrap_or(Timestamp::MIN);
            outcome = outcome.and(search.expire(&log_type, midnight).await);
        }
    }
    outcome
}

/// Returns what it has logged, if it failed.
pub(super) async fn apply_or_log(node: &Node) -> Option<String> {
    let failure = format!("cannot apply search.retention; trying again in an hour: {}", apply(node).await.err()?);
    tracing::error!("{failure}");
    Some(failure)
}

/// An embedded index is its own node's to look after, so this is not elected.
pub(super) async fn keep_applying(node: Node) {
    loop {
        apply_or_log(&node).await;
        sleep(INTERVAL).await;
    }
}
