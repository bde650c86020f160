//! Clears from the store what no follower will need again.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::history::History;
use super::patterns::neighbours;
use super::sharded_map::transactions;
use super::storage::{HOSTS, TASKS, host_name};
use crate::store::{Op, Store, StoreError};
use crate::workers::logs::backend::blocking;
use crate::{CatalogError, DefinitionId, Node};

const CHECK_EVERY: Duration = Duration::from_secs(3600);
const SWEEP_EVERY: SignedDuration = SignedDuration::from_hours(24);

/// How long the history keeps a log after its last line, if its file is gone. An archive of it may yet be read.
const KEEP_LOG: SignedDuration = SignedDuration::from_hours(7 * 24);

/// How long it keeps a host that has no node.
const KEEP_HOST: SignedDuration = SignedDuration::from_hours(30 * 24);

/// Sweeps once a day for each host. The time of the last sweep is that of the host's znode.
pub(crate) async fn sweep_daily(node: Node) {
    loop {
        match sweep(&node, Timestamp::now()).await {
            Err(error) if !error.is_transient() => tracing::warn!(%error, "cannot clear old records of log files"),
            _ => {}
        }
        tokio::time::sleep(CHECK_EVERY).await;
    }
}

async fn sweep(node: &Node, now: Timestamp) -> Result<(), StoreError> {
    let (store, own) = (node.store(), format!("{HOSTS}/{}", host_name(node)));
    let due = store.get(&own).await?.filter(|entry| now.duration_since(entry.written_at) >= SWEEP_EVERY);
    let Some(entry) = due else { return Ok(()) };
    store.transact(&[Op::set(&own, "").at_version(entry.version)]).await?;

    let hosts = store.children(HOSTS).await?;
    for path in hosts.iter().map(|host| format!("{HOSTS}/{host}")).filter(|path| *path != own) {
        if let Some(entry) = store.get(&path).await?.filter(|entry| now.duration_since(entry.written_at) > KEEP_HOST) {
            delete_tables(store, &path, entry.version, &[format!("{path}/files"), format!("{path}/logs")]).await?;
        }
    }
    for group in store.children(TASKS).await? {
        for (task, entry) in store.list(&format!("{TASKS}/{group}")).await? {
            if let Err(CatalogError::NotFound(_)) = node.catalog().read(&DefinitionId::task(&group, &task)).await {
                let path = format!("{TASKS}/{group}/{task}");
                delete_tables(store, &path, entry.version, std::slice::from_ref(&path)).await?;
            }
        }
    }

    let mut history = History::new(&own);
    history.files.load_all(store).await?;
    history.records.load_all(store).await?;
    let writes = blocking(move || {
        forget_old_logs(&mut history, now);
        history.take_writes()
    });
    for transaction in transactions(writes.await) {
        match store.transact(&transaction).await {
            // A task wrote one of these shards meanwhile. The next sweep will see to them.
            Err(error) if error.refusal().is_some() => {}
            outcome => _ = outcome?,
        }
    }
    Ok(())
}

/// Deletes `root` and the tables in it, unless `root` is written meanwhile.
async fn delete_tables(store: &Store, root: &str, version: i32, tables: &[String]) -> Result<(), StoreError> {
    let mut deletes = Vec::new();
    for table in tables {
        deletes.extend(store.children(table).await?.iter().map(|shard| Op::delete(format!("{table}/{shard}"))));
    }
    deletes.extend(tables.iter().filter(|table| *table != root).map(Op::delete).chain([Op::delete(root)]));
    for mut transaction in transactions(deletes) {
        transaction.insert(0, Op::check(root).at_version(version));
        store.transact(&transaction).await?;
    }
    Ok(())
}

pub(super) fn forget_old_logs(history: &mut History, now: Timestamp) {
    let identities = |directory: &Path| neighbours(directory).map(|file| file.stat.key.identity).collect();
    let mut present: HashMap<PathBuf, HashSet<u64>> = HashMap::new();
    history.records.retain(|_, record| {
        let written = Timestamp::from_nanosecond(record.seen.modified.into()).unwrap_or(now);
        now.duration_since(written) <= KEEP_LOG
            || record.directory().is_some_and(|directory| {
                present.entry(directory.into()).or_insert_with(|| identities(directory)).contains(&record.seen.identity)
            })
    });
    history.files.retain(|_, record| history.records.get(*record).is_some());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Harness;
    use crate::{Failure, Term, Worker};

    struct Idle;

    impl Worker for Idle {
        const GROUP: &'static str = "idle";
        type Config = HashMap<String, String>;
        type Checkpoint = ();

        async fn run(&self, _: Self::Config, term: Term<()>) -> Result<(), Failure> {
            term.stopped().await;
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_sweep_clears_removed_tasks_and_absent_hosts_and_nothing_else() {
        let harness = Harness::start(Idle, serde_json::json!({})).await.unwrap();
        let (node, task) = (harness.node(), harness.status_where(|_| true).await.unwrap().name);
        for directory in [format!("{TASKS}/idle/{task}"), format!("{TASKS}/idle/removed")] {
            node.store().ensure(&format!("{directory}/7")).await.unwrap();
        }
        for table in [format!("{}/logs", host_name(node)), "host-gone/logs/7".into(), "host-gone/files".into()] {
            node.store().ensure(&format!("{HOSTS}/{table}")).await.unwrap();
        }
        for (days, tasks, hosts) in [(0, 2, 2), (2, 1, 2), (31, 1, 1)] {
            sweep(node, Timestamp::now() + SignedDuration::from_hours(24 * days)).await.unwrap();
            let count = async |path: &str| node.store().children(path).await.unwrap().len();
            assert_eq!((count(&format!("{TASKS}/idle")).await, count(HOSTS).await), (tasks, hosts), "{days} days");
            assert_eq!(count(&format!("{TASKS}/idle/{task}")).await, 1);
        }
        harness.stop().await.unwrap();
    }
}
