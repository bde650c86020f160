//! The cluster under test, and what can be done to it.

use std::{collections::HashSet, time::Duration};

use reqwest::Method;
use rustix::{
    process::{Pid, Signal, kill_process, kill_process_group},
    time::{ClockId, clock_gettime},
};
use serde_json::{Value, json};

use super::{
    NOTIFIER,
    history::{Excuse, History},
    insist,
    unfenced::Unfenced,
};
use crate::{
    framework::lab::{Lab, seats_of},
    support::{self, Node, Proxy, Tree, ZooKeeper, eventually},
};

const TASKS: usize = 4;

/// The tasks from this one on have partitions.
const FIRST_PARTITIONED: usize = 2;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillHost,
    KillChild,
    FreezeNode,
    Link(support::Fault),
    CutLink,
    DeleteSeatsOfASlowNode,
    KillServer,
    KillLeader,
    FreezeLeader,
    RestartEnsemble,
    Edit,
    PauseAndResume,
    Handover,
    RemoveAndCreate,
    Repartition,
    Drain,
}

impl Fault {
    pub const ALL: [Self; 19] = [
        Self::KillHost,
        Self::KillChild,
        Self::FreezeNode,
        Self::Link(support::Fault::BlackHole),
        Self::Link(support::Fault::Deaf),
        Self::Link(support::Fault::Refuse),
        Self::Link(support::Fault::Delay(Duration::from_millis(200))),
        Self::CutLink,
        Self::DeleteSeatsOfASlowNode,
        Self::KillServer,
        Self::KillLeader,
        Self::FreezeLeader,
        Self::RestartEnsemble,
        Self::Edit,
        Self::PauseAndResume,
        Self::Handover,
        Self::RemoveAndCreate,
        Self::Repartition,
        Self::Drain,
    ];
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    /// For each node, one for each server.
    links: Vec<Vec<Proxy>>,
    servers: Vec<ZooKeeper>,
    _unfenced: Vec<Unfenced>,
    edits: usize,
    partitions: [usize; TASKS],
    /// How much of the journal has been read.
    journal_offset: u64,
    excuses: Vec<Excuse>,
    lab: Lab,
}

/// On the journal's clock.
fn now() -> f64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap().as_secs_f64()
}

/// A task's parts, or the task itself.
fn parts(task: &Value) -> &[Value] {
    task["parts"].as_array().map_or(std::slice::from_ref(task), Vec::as_slice)
}

/// A request to a node that may be frozen or cut off. Returns whether it was acknowledged in time.
pub async fn attempt(node: &Node, method: Method, path: &str, body: Option<Value>) -> bool {
    tokio::time::timeout(Duration::from_secs(1), node.call(method, path, body)).await.is_ok_and(|reply| reply.0 == 200)
}

impl Cluster {
    pub async fn start(lab: Lab, fenced: bool, more_settings: &str) -> Self {
        let servers = ZooKeeper::ensemble(&lab.scratch).await;
        let (mut nodes, mut links, mut unfenced) = (Vec::new(), Vec::new(), Vec::new());
        for name in ["a", "b", "c"] {
            let mut proxies = Vec::new();
            for server in &servers {
                let relay = if fenced { None } else { Some(Unfenced::start(&server.address).await) };
                proxies.push(Proxy::start(relay.as_ref().map_or(&server.address, |relay| &relay.address)).await);
                unfenced.extend(relay);
            }
            let connect = proxies.iter().map(|proxy| &*proxy.address).collect::<Vec<_>>().join(",");
            let settings = "zookeeper.sessionTimeout = '3s'\nbalance.after = '100ms'\nworker.stopGrace = '2s'";
            let node = lab.node(name).env("PROBE_WITH_FAMILIES", "1").args(&["-z", &connect]);
            nodes.push(node.settings(settings).settings(more_settings).supervised().spawn());
            links.push(proxies);
        }
        let (partitions, excuses) = ([1, 1, 2, 3], Vec::new());
        let mut cluster =
            Self { nodes, links, servers, _unfenced: unfenced, edits: 0, partitions, journal_offset: 0, excuses, lab };
        let tree = cluster.tree().await;
        for task in 0..TASKS {
            tree.put(&format!("/ledger/t{task}"), "").await;
        }
        cluster.mend().await;
        cluster
    }

    /// Requests to a node may fail, since other faults are still in force.
    pub async fn inject(&mut self, fault: Fault, target: usize) {
        let task = (self.edits + target) % TASKS;
        if matches!(fault, Fault::FreezeNode | Fault::DeleteSeatsOfASlowNode) {
            self.excuses.push(Excuse { node: self.nodes[target].name.clone(), during: now()..f64::INFINITY });
        }
        match fault {
            Fault::KillHost => self.nodes[target].respawn(),
            Fault::KillChild => drop(self.nodes[target].process.child().map(|child| kill_process(child, Signal::KILL))),
            Fault::FreezeNode => self.signal_node(target, Signal::STOP),
            Fault::Link(fault) => self.links[target].iter().for_each(|link| link.set(fault)),
            Fault::CutLink => self.links[target].iter().for_each(Proxy::cut),
            Fault::DeleteSeatsOfASlowNode => {
                self.links[target].iter().for_each(|link| link.set(support::Fault::Delay(Duration::from_millis(300))));
                let _ = tokio::time::timeout(Duration::from_secs(3), self.delete_seats(target)).await;
            }
            Fault::KillServer => self.servers[target].process.kill(),
            Fault::KillLeader => {
                let leader = self.leader().await.unwrap_or(target);
                self.servers[leader].respawn();
            }
            Fault::FreezeLeader => {
                let leader = self.leader().await.unwrap_or(target);
                self.signal_server(leader, Signal::STOP);
            }
            Fault::RestartEnsemble => self.servers.iter_mut().for_each(ZooKeeper::respawn),
            Fault::Edit => {
                self.edits += 1;
                self.request(target, Method::PUT, task, "", Some(self.table(task))).await;
            }
            Fault::PauseAndResume => {
                self.request(target, Method::POST, task, "/pause", None).await;
                self.request(target, Method::POST, task, "/resume", None).await;
            }
            Fault::Handover => {
                let action = if self.partitions[task] > 1 { ":1/handover" } else { "/handover" };
                self.request(target, Method::POST, task, action, None).await;
            }
            Fault::Repartition => {
                let task = FIRST_PARTITIONED + task % (TASKS - FIRST_PARTITIONED);
                self.partitions[task] = 1 + (self.partitions[task] + target) % 4;
                self.request(target, Method::PUT, task, "", Some(self.table(task))).await;
            }
            Fault::Drain => {
                let path = format!("/api/nodes/{}/drain", self.nodes[target].name);
                attempt(&self.nodes[target], Method::POST, &path, None).await;
            }
            // Always the same task, so that for the others a count that starts over is a violation.
            Fault::RemoveAndCreate => {
                self.request(target, Method::DELETE, 0, "", None).await;
                self.request(target, Method::PUT, 0, "", Some(self.table(0))).await;
            }
        }
    }

    /// Ends every fault, and waits until every part of every task has all its workers and commits again.
    pub async fn mend(&mut self) {
        for index in 0..3 {
            self.links[index].iter().for_each(|link| link.set(support::Fault::None));
            self.signal_node(index, Signal::CONT);
            self.signal_server(index, Signal::CONT);
            if self.servers[index].process.has_exited() {
                self.servers[index].respawn();
            }
        }
        futures_util::future::join_all((0..TASKS).map(|task| self.restore(task))).await;
        self.lab.journal_from(&mut self.journal_offset);
        let mut parts = HashSet::new();
        let committing = async || {
            let events = self.lab.journal_from(&mut self.journal_offset).into_iter();
            let commits = events.filter(|event| event.event == "committed");
            parts.extend(commits.map(|event| (event.task, event.partitions, event.partition)));
            let has_all = |task: &String, count| (0..count).all(|index| parts.contains(&(task.clone(), count, index)));
            let complete = parts.iter().filter(|(task, count, _)| has_all(task, *count));
            complete.map(|(task, ..)| task.clone()).collect::<HashSet<_>>()
        };
        eventually("every task is led again", committing, |tasks| tasks.len() == TASKS).await;
        self.excuses.iter_mut().for_each(|excuse| excuse.during.end = excuse.during.end.min(now()));
    }

    /// Stops the tasks, so that the ledgers grow no more.
    pub async fn pause(&self) {
        for task in (0..TASKS).map(|task| format!("probe/t{task}")) {
            insist(&self.nodes[0], Method::POST, &format!("/api/tasks/{task}/pause"), None).await;
            let has_stopped = |detail: &Value| {
                detail["state"] == "paused" && parts(detail).iter().all(|part| part["workers"] == json!([]))
            };
            self.nodes[0].task_where(&task, "it has stopped", has_stopped).await;
        }
    }

    pub async fn history(&self) -> History {
        // The journal is read first, so that everything in it has had time to reach the ledger.
        let (journal, tree, mut ledgers) = (self.lab.journal(), self.tree().await, Vec::new());
        tree.0.sync("/").await.unwrap();
        for task in (0..TASKS).map(|task| format!("t{task}")) {
            ledgers.push((task.clone(), tree.0.list_children(&format!("/ledger/{task}")).await.unwrap()));
        }
        History::new(journal, ledgers, "t0", self.excuses.clone())
    }

    async fn restore(&self, task: usize) {
        let (node, path) = (&self.nodes[task % 3], format!("/api/tasks/probe/t{task}"));
        let look = async || {
            let (status, detail) = node.call(Method::GET, &path, None).await;
            if status == 404 || detail["state"] == "paused" {
                node.call(Method::PUT, &path, Some(self.table(task))).await;
            }
            // In each pass, because a request to drain may have waited in a frozen node.
            for peer in node.get("/api/nodes").await.as_array().into_iter().flatten() {
                if let Some(name) = peer["node"].as_str().filter(|_| peer["draining"] == true) {
                    node.call(Method::DELETE, &format!("/api/nodes/{name}/drain"), None).await;
                }
            }
            detail
        };
        let is_whole = |detail: &Value| {
            parts(detail).iter().all(|part| self.nodes.iter().all(|node| seats_of(part, &node.name) > 0))
        };
        eventually("the task is defined and has workers on every node", look, is_whole).await;
    }

    fn table(&self, task: usize) -> Value {
        let (ledger, workers) = (format!("/ledger/t{task}"), 1 + self.edits % 3);
        self.lab.task(json!({
            "ledger": ledger, "notify": [NOTIFIER], "label": self.edits.to_string(),
            "workers": workers, "partitions": self.partitions[task], "paused": false,
        }))
    }

    async fn request(&self, node: usize, method: Method, task: usize, action: &str, body: Option<Value>) {
        attempt(&self.nodes[node], method, &format!("/api/tasks/probe/t{task}{action}"), body).await;
    }

    async fn delete_seats(&self, node: usize) -> Result<(), zookeeper_client::Error> {
        let tree = Tree(zookeeper_client::Client::connect(&self.connect_string()).await?);
        let own = format!(r#""node":"{}""#, self.nodes[node].name);
        let mut directories = Vec::new();
        for task in 0..TASKS {
            let parts = format!("/hotseat/part-seats/probe/t{task}");
            directories.extend(tree.children(&parts).await.iter().map(|part| format!("{parts}/{part}")));
            directories.push(format!("/hotseat/seats/probe/t{task}"));
        }
        directories
            .extend(["jobs/admin", "alerts/watch", "notifiers/ops"].map(|task| format!("/hotseat/seats/{task}")));
        for directory in directories {
            for seat in tree.children(&directory).await.iter().rev().map(|seat| format!("{directory}/{seat}")) {
                if tree.get(&seat).await.is_some_and(|value| value.contains(&own)) {
                    tree.0.delete(&seat, None).await?;
                }
            }
        }
        Ok(())
    }

    async fn leader(&self) -> Option<usize> {
        let modes = futures_util::future::join_all(self.servers.iter().map(|server| server.ask("srvr"))).await;
        modes.iter().position(|mode| mode.contains("Mode: leader"))
    }

    pub async fn tree(&self) -> Tree {
        Tree::connect(&self.connect_string()).await
    }

    fn connect_string(&self) -> String {
        self.servers.iter().map(|server| &*server.address).collect::<Vec<_>>().join(",")
    }

    fn signal_node(&self, index: usize, signal: Signal) {
        let group = Pid::from_raw(self.nodes[index].process.pid().cast_signed()).unwrap();
        kill_process_group(group, signal).unwrap();
    }

    fn signal_server(&mut self, index: usize, signal: Signal) {
        if !self.servers[index].process.has_exited() {
            self.servers[index].process.signal(signal);
        }
    }
}
