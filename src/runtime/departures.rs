//! When nodes were lost, which is when the terms that they left open ended.

use std::collections::{HashSet, VecDeque};

use jiff::Timestamp;

use crate::{
    election::{CheckpointRecord, owner_of},
    runtime::Node,
};

const KEPT: usize = 256;

#[derive(Default)]
pub(super) struct Departures {
    live: HashSet<String>,
    /// Owner tags, newest first.
    gone: VecDeque<(String, Timestamp)>,
}

impl Node {
    /// Notes when each node leaves the list of live ones, for ever.
    pub(crate) async fn note_departures(self) {
        let mut peers = self.peers().clone();
        loop {
            {
                let (live, mut departures) = (peers.entries().into_keys().collect(), self.departures());
                let was_live = std::mem::replace(&mut departures.live, live);
                let Departures { live, gone } = &mut *departures;
                was_live.difference(live).for_each(|owner| gone.push_front((owner.clone(), Timestamp::now())));
                gone.truncate(KEPT);
            }
            peers.changed().await;
        }
    }

    /// Ends the open term of `record`, whose seat is gone, at the time when that most likely happened.
    pub(super) fn end_lost_term(&self, record: &mut CheckpointRecord) {
        let Some(term) = &record.term else { return };
        let (owner, departures) = (owner_of(&term.seat), self.departures());
        let seen_to_go = departures.gone.iter().find(|(gone, at)| gone == owner && *at >= record.written_at);
        let was_this_node = term.node == self.name() && owner != self.owner();
        let lost_at = match (seen_to_go, self.launch().last_alive) {
            (_, Some(last_alive)) if was_this_node => last_alive,
            (Some((_, at)), _) => *at,
            _ if owner == self.owner() || departures.live.contains(owner) => {
                return record.end_term("its seat was lost", Timestamp::now());
            }
            _ => record.written_at,
        };
        record.end_term("its node was lost", lost_at.max(record.written_at));
    }
}
