//! Deleting what is past its retention, and the other work that an embedded index needs from its node.

use std::time::Duration;

use jiff::Timestamp;
use metrics::{describe_gauge, gauge};
use tokio::time::{Instant, sleep};

use super::embedded::Embedded;
use super::settings::SearchSettings;
use super::{SearchError, of};
use crate::{Backoff, Node};

pub(super) const INTERVAL: Duration = Duration::from_hours(1);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
const DAY_SECONDS: i64 = 86_400;

const BYTES: &str = "hotseat_index_bytes";
const SEGMENTS: &str = "hotseat_index_segments";
const DAMAGED: &str = "hotseat_index_damaged_files";

/// Deletes the days that lie wholly beyond their log type's retention, if it has one.
pub(super) async fn apply(node: &Node) -> Result<(), SearchError> {
    let Some(settings) = node.settings().get::<SearchSettings>() else { return Ok(()) };
    let search = of(node);
    for log_type in search.log_types().await? {
        if let Some(retention) = settings.retention_by_log_type.get(&log_type).or(settings.retention.as_ref()) {
            let oldest = Timestamp::now().as_second() - retention.as_secs().cast_signed();
            let midnight = Timestamp::from_second(oldest - oldest.rem_euclid(DAY_SECONDS)).unwrap_or(Timestamp::MIN);
            search.expire(&log_type, midnight).await?;
        }
    }
    Ok(())
}

/// An embedded index is its own node's to look after, so this is not elected.
pub(super) async fn keep_applying(node: Node) {
    loop {
        if let Err(error) = apply(&node).await {
            tracing::error!(%error, "cannot apply search.retention; trying again in an hour");
        }
        sleep(INTERVAL).await;
    }
}

/// Merges and mends an embedded index, holds it within `limit` bytes, and keeps its notes and metrics up to date.
pub(super) async fn keep_maintaining(index: Embedded, limit: Option<u64>) {
    describe_gauge!(BYTES, "The size of this node's embedded index.");
    describe_gauge!(SEGMENTS, "Segments in the embedded index. Merges keep their number down.");
    describe_gauge!(DAMAGED, "Files of the embedded index that were set aside as damaged.");
    let (mut backoff, mut deletions) = (None, (Vec::new(), Instant::now()));
    loop {
        let step = async {
            let deleted = if let Some(limit) = limit { index.cap(limit).await? } else { Vec::new() };
            deleted.iter().for_each(|deleted| tracing::warn!("{deleted}"));
            if !deleted.is_empty() || deletions.1.elapsed() > 24 * INTERVAL {
                deletions = (deleted, Instant::now());
            }
            let (damage, (bytes, segments)) = (index.damage().await?, index.size().await?);
            gauge!(BYTES).set(bytes as f64);
            gauge!(SEGMENTS).set(segments);
            gauge!(DAMAGED).set(damage.len() as f64);
            index.set_notes([damage, deletions.0.clone()].concat());
            index.maintain().await
        };
        match step.await {
            Ok(true) => backoff = None,
            Ok(false) => sleep(MAINTENANCE_INTERVAL).await,
            Err(error) => {
                tracing::error!(%error, "cannot maintain the index; trying again");
                backoff.get_or_insert_with(|| Backoff::new(MAINTENANCE_INTERVAL, Duration::from_mins(1))).wait().await;
            }
        }
    }
}
