//! The work that an embedded index needs from its node for as long as it runs.

use std::time::Duration;

use metrics::{describe_gauge, gauge};
use tokio::time::{Instant, sleep};

use super::Embedded;
use crate::Backoff;

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
const DELETIONS_SHOWN_FOR: Duration = Duration::from_hours(24);

const BYTES: &str = "hotseat_index_bytes";
const SEGMENTS: &str = "hotseat_index_segments";
const DAMAGED: &str = "hotseat_index_damaged_files";

/// Merges and mends an embedded index, holds it within `limit` bytes, and keeps its notes and metrics up to date.
pub(crate) async fn keep_maintaining(index: Embedded, limit: Option<u64>) {
    describe_gauge!(BYTES, "The size of this node's embedded index.");
    describe_gauge!(SEGMENTS, "Segments in the embedded index. Merges keep their number down.");
    describe_gauge!(DAMAGED, "Files of the embedded index that were set aside as damaged.");
    let (mut backoff, mut deletions) = (None, (Vec::new(), Instant::now()));
    loop {
        let step = async {
            let deleted = if let Some(limit) = limit { index.cap(limit).await? } else { Vec::new() };
            deleted.iter().for_each(|deleted| tracing::warn!("{deleted}"));
            if !deleted.is_empty() || deletions.1.elapsed() > DELETIONS_SHOWN_FOR {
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
