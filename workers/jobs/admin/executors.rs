//! The executors that the admin can choose from.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    NodeInfo,
    workers::jobs::registration::{Availability, Registration},
};

#[derive(Default)]
pub(super) struct Executors {
    /// By application and address, each with the time of its last renewal.
    apps: HashMap<String, BTreeMap<String, (Registration, Timestamp)>>,
    seen: HashMap<String, Timestamp>,
    nodes: Vec<NodeInfo>,
    /// Those that a call failed to reach, with the registration that they had then. The next one clears them.
    unreachable: HashMap<String, Timestamp>,
}

impl Executors {
    pub(super) fn replace(
        &mut self,
        registrations: impl IntoIterator<Item = (Registration, Timestamp)>,
        nodes: Vec<NodeInfo>,
    ) {
        self.apps.clear();
        self.seen.clear();
        for (registration, seen) in registrations {
            let (app, address) = (registration.app.clone(), registration.address.clone());
            self.seen.entry(address.clone()).and_modify(|latest| *latest = seen.max(*latest)).or_insert(seen);
            self.apps.entry(app).or_default().insert(address, (registration, seen));
        }
        // A node that declined runs may have stopped draining.
        self.unreachable.retain(|address, seen| self.seen.get(address) == Some(seen) && self.nodes == nodes);
        self.nodes = nodes;
    }

    /// Sorted by address. While some of the application's nodes have the handler, as during a deploy, the others do not
    /// count. If none has it, any will do, so that the run fails with the cause.
    pub(super) fn available(&self, app: &str, handler: &str, now: Timestamp, expiry: Duration) -> Vec<String> {
        let (registered, handler) = (self.apps.get(app).into_iter().flat_map(BTreeMap::values), handler.to_lowercase());
        let none_has_it = !registered.clone().any(|(executor, _)| executor.handlers.contains(&handler));
        registered
            .filter(|(executor, _)| none_has_it || executor.owner.is_none() || executor.handlers.contains(&handler))
            .filter(|(executor, seen)| {
                executor.availability(&self.nodes, *seen + expiry, now) == Availability::Available
            })
            .map(|(executor, _)| executor.address.clone())
            .collect()
    }

    /// The process at `address`, if it is a node of this cluster.
    pub(super) fn owner(&self, app: &str, address: &str) -> Option<&str> {
        self.apps.get(app)?.get(address)?.0.owner.as_deref()
    }

    /// Whether nodes of this cluster serve the application, even if none does at the moment.
    pub(super) fn is_served_by_nodes(&self, app: &str) -> bool {
        self.apps.get(app).is_some_and(|executors| executors.values().any(|(executor, _)| executor.owner.is_some()))
    }

    pub(super) fn is_in_cluster(&self, owner: &str) -> bool {
        self.nodes.iter().any(|node| node.owner == owner)
    }

    pub(super) fn last_seen(&self, address: &str) -> Option<Timestamp> {
        self.seen.get(address).copied()
    }

    pub(super) fn is_unreachable(&self, address: &str) -> bool {
        self.unreachable.contains_key(address)
    }

    pub(super) fn mark_unreachable(&mut self, address: &str) {
        self.unreachable.extend(self.last_seen(address).map(|seen| (address.to_owned(), seen)));
    }

    pub(super) fn mark_reachable(&mut self, address: &str) {
        self.unreachable.remove(address);
    }
}
