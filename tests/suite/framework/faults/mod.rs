//! Three nodes and a three-server ensemble under a seeded mix of faults. `FAULTS` and `FAULT_SEED` set the run.

mod cluster;
mod history;
mod unfenced;

use std::time::Duration;

use self::cluster::{Cluster, Fault};
use crate::support;

/// Faults overlap within a round. Between rounds everything is mended, and every task must commit again.
const FAULTS_PER_ROUND: usize = 5;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn no_mix_of_faults_lets_a_stale_commit_in_or_loses_an_acknowledged_one() {
    survive(setting("FAULTS", 35) as usize, "").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn no_mix_of_faults_breaks_a_guarantee_when_nodes_evict_each_other() {
    survive(setting("FAULTS", Fault::ALL.len() as u64) as usize, "failover.detectAfter = '600ms'").await;
}

async fn survive(faults: usize, settings: &str) {
    let seed = setting("FAULT_SEED", 1);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut cluster = Cluster::start(true, settings).await;
    let mut deck = Vec::new();
    for number in 1..=faults {
        // Dealt from a shuffled deck, so that a short run meets every kind.
        if deck.is_empty() {
            deck = Fault::ALL.to_vec();
            random.shuffle(&mut deck);
        }
        let (fault, target) = (deck.pop().unwrap(), random.usize(..3));
        println!("fault {number}: {fault:?} on {target}");
        cluster.inject(fault, target).await;
        // How long a fault lasts is part of the fault: from a blip to more than a session.
        tokio::time::sleep(Duration::from_millis(random.choice([20, 100, 300, 800, 1_500, 3_500]).unwrap())).await;
        if number % FAULTS_PER_ROUND == 0 || number == faults {
            cluster.mend().await;
        }
    }
    let history = cluster.history().await;
    println!("seed {seed}: {faults} faults, {history}");
    assert_eq!(history.violations(), Vec::<String>::new());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn the_same_check_fails_when_the_fence_is_switched_off() {
    let mut cluster = Cluster::start(false, "").await;
    let mut targets = (0..3).cycle();
    let violations = async || {
        cluster.inject(Fault::DeleteSeatsOfASlowNode, targets.next().unwrap()).await;
        cluster.mend().await;
        cluster.history().await.violations()
    };
    let is_stale = |violation: &String| violation.contains("stale commit");
    support::eventually("a stale commit is caught", violations, |violations| violations.iter().any(is_stale)).await;
}
