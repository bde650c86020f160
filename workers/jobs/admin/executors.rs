//! The executors that the admin can choose from.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use jiff::Timestamp;

use crate::workers::jobs::registration::Registration;

#[derive(Default)]
pub(super) struct Executors {
    /// When each address of each application last registered.
    apps: HashMap<String, BTreeMap<String, Timestamp>>,
    seen: HashMap<String, Timestamp>,
    /// Those that a call failed to reach, with the registration that they had then. The next one clears them.
    unreachable: HashMap<String, Timestamp>,
}

impl Executors {
    pub(super) fn replace(&mut self, registrations: impl IntoIterator<Item = (Registration, Timestamp)>) {
        self.apps.clear();
        self.seen.clear();
        for (Registration { app, address }, seen) in registrations {
            self.seen.entry(address.clone()).and_modify(|latest| *latest = seen.max(*latest)).or_insert(seen);
            self.apps.entry(app).or_default().insert(address, seen);
        }
        self.unreachable.retain(|address, seen| self.seen.get(address) == Some(seen));
    }

    /// Sorted by address.
    pub(super) fn available(&self, app: &str, now: Timestamp, expiry: Duration) -> Vec<String> {
        let registered = self.apps.get(app).into_iter().flatten();
        registered.filter(|(_, seen)| **seen + expiry > now).map(|(address, _)| address.clone()).collect()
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
