//! Choosing an executor for a run.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::workers::jobs::job::Routing;

/// What one job's routing remembers. A new admin starts afresh.
#[derive(Default)]
pub(super) struct Router {
    turn: usize,
    /// By address.
    usage: HashMap<String, Usage>,
}

#[derive(Clone, Copy)]
struct Usage {
    runs: usize,
    last_turn: usize,
}

impl Router {
    /// `candidates` are sorted. The routings that spread runs pass over a full executor, and the others wait for theirs.
    pub(super) fn choose<'a>(
        &mut self,
        job: &str,
        routing: Routing,
        candidates: &'a [String],
        has_room: impl Fn(&str) -> bool,
    ) -> Option<&'a String> {
        let chosen = match routing {
            Routing::First | Routing::Failover | Routing::BusyOver | Routing::Broadcast => candidates.first(),
            Routing::Last => candidates.last(),
            // Rendezvous hashing: only the jobs of an executor that comes or goes are moved.
            Routing::ConsistentHash => {
                candidates.iter().max_by_key(|address| xxh3_64(format!("{job}\n{address}").as_bytes()))
            }
            Routing::RoundRobin | Routing::Random => {
                let start = if routing == Routing::Random { fastrand::usize(..candidates.len()) } else { self.turn };
                let mut places = (start..start + candidates.len()).map(|place| place % candidates.len());
                let place = places.find(|place| has_room(&candidates[*place]))?;
                self.turn = place + 1;
                candidates.get(place)
            }
            Routing::LeastFrequentlyUsed => self.least_used(candidates, &has_room, |usage| usage.runs),
            Routing::LeastRecentlyUsed => self.least_used(candidates, &has_room, |usage| usage.last_turn),
        };
        chosen.filter(|address| has_room(address))
    }

    fn least_used<'a>(
        &mut self,
        candidates: &'a [String],
        has_room: impl Fn(&str) -> bool,
        measure: fn(Usage) -> usize,
    ) -> Option<&'a String> {
        self.usage.retain(|address, _| candidates.binary_search(address).is_ok());
        // A newcomer starts level with the least used, or it would get every run until it had caught up.
        let fewest = self.usage.values().map(|usage| usage.runs).min().unwrap_or_default();
        for address in candidates {
            self.usage.entry(address.clone()).or_insert(Usage { runs: fewest, last_turn: 0 });
        }
        let chosen = candidates.iter().filter(|address| has_room(address)).min_by_key(|it| measure(self.usage[*it]))?;
        self.turn += 1;
        self.usage.insert(chosen.clone(), Usage { runs: self.usage[chosen].runs + 1, last_turn: self.turn });
        Some(chosen)
    }
}
