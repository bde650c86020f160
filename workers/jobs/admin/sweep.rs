//! Removing registrations and keys that have expired. Each delete names a version, so it needs no fence.

use std::{collections::HashMap, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use tokio::time::sleep;

use crate::{
    store::{Mirror, Op, Store, StoreError},
    workers::jobs::{
        registration::Registration,
        znodes::{EXECUTORS, KEYS, KeyClaim, READS_AT_ONCE},
    },
};

/// Until then, a silent executor is listed as unavailable.
const EXPIRIES_LISTED: u32 = 10;
/// An application's last node stays on record this long, so that its runs wait for the next one.
const AWAIT_NODES_FOR: Duration = Duration::from_hours(24);
const SWEEP_KEYS_EVERY: Duration = Duration::from_mins(1);

pub(super) async fn registrations(store: Store, registrations: Mirror, expiry: Duration) {
    loop {
        sleep(expiry).await;
        let mut entries: Vec<_> = registrations.entries().into_iter().collect();
        entries.sort_by_key(|(_, entry)| entry.written_at);
        let read = entries.iter().filter_map(|(name, entry)| Some((entry.json::<Registration>().ok()?, name)));
        let newest: HashMap<_, _> = read.map(|(it, name)| (it.app, it.owner.map(|_| name))).collect();
        for (name, entry) in &entries {
            let is_last_node = newest.values().any(|newest| *newest == Some(name));
            let listed_for =
                (expiry * EXPIRIES_LISTED).max(if is_last_node { AWAIT_NODES_FOR } else { Duration::ZERO });
            if entry.written_at + listed_for < Timestamp::now()
                && let Err(error) =
                    store.transact(&[Op::delete(format!("{EXECUTORS}/{name}")).at_version(entry.version)]).await
            {
                report(&error, "an old registration stays for now");
            }
        }
    }
}

pub(super) async fn keys(store: Store) {
    let mut claims = HashMap::new();
    loop {
        sleep(SWEEP_KEYS_EVERY).await;
        match sweep_keys(&store, &claims).await {
            Ok(remaining) => claims = remaining,
            Err(error) => report(&error, "expired keys stay for now"),
        }
    }
}

fn report(error: &StoreError, consequence: &str) {
    if error.is_transient() || error.refusal().is_some() {
        tracing::debug!(%error, "{consequence}");
    } else {
        tracing::warn!(%error, "{consequence}");
    }
}

/// Reads only the keys that are new or due, and returns the claims that remain.
async fn sweep_keys(store: &Store, known: &HashMap<String, KeyClaim>) -> Result<HashMap<String, KeyClaim>, StoreError> {
    let sweep = async |name: String| {
        if let Some(claim) = known.get(&name).filter(|claim| !claim.has_expired()) {
            return Ok(Some((name, *claim)));
        }
        let path = format!("{KEYS}/{name}");
        let Some(entry) = store.get(&path).await? else { return Ok(None) };
        let claim = entry.json::<KeyClaim>().ok();
        if !claim.is_some_and(KeyClaim::has_expired) {
            return Ok(claim.map(|claim| (name, claim)));
        }
        match store.transact(&[Op::delete(path).at_version(entry.version)]).await {
            Err(error) if error.refusal().is_none() => Err(error),
            _ => Ok(None),
        }
    };
    let swept = stream::iter(store.children(KEYS).await?).map(sweep).buffer_unordered(READS_AT_ONCE);
    Ok(swept.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}
