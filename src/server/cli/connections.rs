//! The check of `hotseat doctor` that ZooKeeper allows as many connections as the stored tasks need.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, future::join_all, stream};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{
    config::{Placement, Settings, ZooKeeperSettings, host_name, new_owner_tag},
    election::{NODES, Part, Peer, Seats, TASKS, TaskId},
    extension::{Finding, Registry},
    store::{Backend, BackendSession, Entry, PATH_BYTES_PER_SESSION, PIPELINE, StoreError, ZooKeeper},
};

/// ZooKeeper's default for `maxClientCnxns`, the connections that one server takes from one address.
const DEFAULT_LIMIT: usize = 60;

/// `None` if the store cannot be read, which the checks of its servers report.
pub(super) async fn check(settings: &Settings, ensemble: &ZooKeeperSettings, registry: &Registry) -> Option<Finding> {
    let backend = ZooKeeper::new(ensemble).ok()?;
    let link = timeout(Duration::from_secs(10), backend.connect()).await.ok()?.ok()?;
    let needed = needed(&*link, backend.chroot_len(), settings, registry).await;
    link.close().await;
    let (needed, (hosts, _)) = (needed.ok()?, ensemble.hosts_and_chroot());

    let limits = join_all(hosts.split(',').map(limit_of)).await;
    // The servers that are left when as many as possible are down must take them all.
    let each = needed.div_ceil(limits.len() / 2 + 1);
    let need = format!("the tasks need {needed} connections from this host, and up to {each} to one ZooKeeper server");
    let remedy = format!("set maxClientCnxns to {each} or more in each server's zoo.cfg");
    Some(match limits.iter().flatten().min() {
        Some(limit) if *limit < each => Finding::problem(format!("{need}, but maxClientCnxns is {limit}"), remedy),
        _ if limits.contains(&None) && DEFAULT_LIMIT < each => Finding::warning(
            format!("{need}, but maxClientCnxns is {DEFAULT_LIMIT} unless it has been raised"),
            format!("{remedy}; doctor can read the value if 4lw.commands.whitelist includes conf"),
        ),
        _ => Finding::ok(need),
    })
}

/// Other live nodes on this host are taken to need as many as this one.
async fn needed(
    link: &dyn BackendSession,
    chroot: usize,
    settings: &Settings,
    registry: &Registry,
) -> Result<usize, StoreError> {
    let (owner, mut bytes) = (new_owner_tag(), 0);
    for worker_type in &registry.workers {
        let runs_group = settings.runs(worker_type.group) && worker_type.runs_on(settings);
        for (name, entry) in list(link, &format!("{TASKS}/{}", worker_type.group)).await? {
            let task = TaskId::new(worker_type.group, &name);
            let placement = Placement::of(&entry.data, worker_type.definition_type.splits);
            bytes += chroot + task.definition_path().len();
            if runs_group && placement.admits(settings.name()) {
                let (parts, last) = match placement.partitions {
                    Some(count) => (count as usize, task.with_part(Part::Partition(count - 1))),
                    None if placement.every_node => (1, task.with_part(Part::OnNode(settings.name()))),
                    None => (1, task),
                };
                let workers = placement.workers.unwrap_or(settings.node.worker.minimum_num_per_task);
                let (paths, length) = Seats::room(&last, &owner, workers);
                bytes += parts * paths * (chroot + length);
            }
        }
    }
    let peers = list(link, NODES).await?.into_iter().filter_map(|(_, entry)| entry.json::<Peer>().ok());
    let neighbours = peers.filter(|peer| peer.process.host == host_name() && peer.process.node != settings.name());
    // A node's supervisor has one connection more.
    Ok((bytes.div_ceil(PATH_BYTES_PER_SESSION).max(1) + 1) * (1 + neighbours.count()))
}

async fn list(link: &dyn BackendSession, directory: &str) -> Result<Vec<(String, Entry)>, StoreError> {
    let read = |name: String| async move {
        Ok::<_, StoreError>(link.get(&format!("{directory}/{name}")).await?.map(|entry| (name, entry)))
    };
    let reads = stream::iter(link.children(directory).await?.unwrap_or_default()).map(read).buffered(PIPELINE);
    Ok(reads.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

/// `None` unless the server answers the four-letter word `conf`, which by default it does not.
async fn limit_of(server: &str) -> Option<usize> {
    let mut answer = String::new();
    let ask = async {
        let mut stream = TcpStream::connect(server).await?;
        stream.write_all(b"conf").await?;
        stream.take(64 << 10).read_to_string(&mut answer).await
    };
    timeout(Duration::from_secs(3), ask).await.ok()?.ok()?;
    let limit = answer.lines().find_map(|line| line.strip_prefix("maxClientCnxns=")?.parse().ok())?;
    Some(if limit == 0 { usize::MAX } else { limit })
}
