//! Deleting the checkpoints that `everyNode` tasks keep for nodes that have gone for good.
//!
//! The first node to find another gone notes the time in each of its records. A return takes the note out again.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    election::{CheckpointRecord, Part, SeatQueue, TaskId, delete_part, node_parts},
    runtime::Node,
    store::{Session, StoreError},
};

const LONGEST_PAUSE: Duration = Duration::from_hours(1);

impl Node {
    /// Runs for ever.
    pub(crate) async fn forget_absent_nodes(self) {
        let forget_after = *self.settings().node.worker.forget_node_after;
        // The first pass deletes nothing: after an outage of the whole cluster, the other nodes are still to start.
        let mut limit = Duration::MAX;
        loop {
            if let Err(error) = self.sweep_parts(limit).await {
                error.log("cannot look for", "nodes that have gone");
            }
            tokio::time::sleep(LONGEST_PAUSE.min(forget_after / 4)).await;
            limit = forget_after;
        }
    }

    async fn sweep_parts(&self, limit: Duration) -> Result<(), StoreError> {
        let session = self.store().session().await?;
        let (parts, nodes) = (node_parts(&session).await?, self.nodes().await?);
        let live: Vec<_> = nodes.iter().map(|node| &*node.peer.process.node).chain([self.name()]).collect();
        for part in &parts {
            let is_live = matches!(part.part(), Some(Part::OnNode(name)) if live.contains(&name));
            if let Err(error) = self.sweep_part(&session, part, is_live, limit).await {
                error.log("cannot check the node of", &part.to_string());
            }
        }
        Ok(())
    }

    async fn sweep_part(
        &self,
        session: &Session,
        part: &TaskId,
        is_live: bool,
        limit: Duration,
    ) -> Result<(), StoreError> {
        // The record is read first, so a term that opens after the look at the queue makes the write fail.
        let mut record = CheckpointRecord::read(session, part).await?;
        let is_present = is_live || !SeatQueue::read(session, part).await?.seats().is_empty();
        let is_old = |since| Duration::try_from(Timestamp::now().duration_since(since)).is_ok_and(|age| age >= limit);
        match (is_present, record.absent_since) {
            (true, None) => return Ok(()),
            (true, Some(_)) => record.absent_since = None,
            (false, None) if record.version.is_none() => return delete_part(session, part, None).await,
            (false, None) => {
                self.end_lost_term(&mut record);
                record.absent_since = Some(Timestamp::now());
            }
            (false, Some(since)) if is_old(since) => {
                delete_part(session, part, record.version).await?;
                tracing::info!(task = %part, "deleted the checkpoint of a node that has been gone since {since:.0}");
                return Ok(());
            }
            (false, Some(_)) => return Ok(()),
        }
        record.write(session, part, None).await
    }
}
