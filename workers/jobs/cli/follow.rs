//! Commands that stay with a run.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use jiff::Timestamp;

use crate::{
    Backoff, Error,
    cli::{Client, print, printable},
    workers::jobs::{
        operations::{LogPage, without_colours},
        run::{Run, RunRef, State},
    },
};

/// Long enough for a supervised node to restart, or for ZooKeeper to elect a leader.
const OUTAGE: Duration = Duration::from_secs(20);

/// Waits for a run with its shards and retries, and then for each later job of its flow. Succeeds if all of them do.
pub(super) async fn outcome(client: &Client, first: RunRef) -> Result<(), Error> {
    // A flow's ids rise from each job to those that wait for it.
    let (mut jobs, mut has_succeeded) = (BTreeMap::from([(first.run, first.job)]), true);
    while let Some((first, job)) = jobs.pop_first() {
        let (mut ahead, mut last_attempts) = (VecDeque::from([first]), BTreeMap::new());
        while let Some(id) = ahead.pop_front() {
            let run = ending(client, &job, id).await?;
            eprintln!("{}", summary(&run));
            ahead.extend(&run.followers);
            jobs.extend(run.next.into_iter().map(|next| (next.run, next.job)));
            // An attempt that found no executor was never split, and its retry's first shard stands for it.
            last_attempts.insert(run.shard.map_or(0, |shard| shard.index), run.state);
        }
        has_succeeded &= last_attempts.values().all(|state| *state == State::Succeeded);
    }
    if has_succeeded { Ok(()) } else { Err(Error::failed("")) }
}

async fn ending(client: &Client, job: &str, id: u64) -> Result<Run, Error> {
    let (mut pace, mut answered, mut said) = (pace(), Instant::now(), None);
    loop {
        match client.get(&["runs", &id.to_string()]).query(&[("job", job)]).send::<Run>().await {
            Ok(run) if !run.state.is_open() => return Ok(run),
            Ok(run) => {
                if note(&run).is_some() && note(&run) != said {
                    eprintln!("{}", summary(&run));
                }
                (answered, said) = (Instant::now(), note(&run));
            }
            Err(error) if answered.elapsed() > OUTAGE => {
                return Err(Error::failed(format!("the outcome of run {id} is not known: {error}")));
            }
            Err(_) => {}
        }
        pace.wait().await;
    }
}

fn note(run: &Run) -> Option<String> {
    let retry_at = run.not_before.filter(|time| run.state == State::Queued && *time > Timestamp::now());
    run.note().or(retry_at.map(|time| format!("attempt {} is due at {time:.0}", run.attempt)))
}

pub(super) fn summary(run: &Run) -> String {
    let note = note(run).map(|note| format!(": {}", printable(&note))).unwrap_or_default();
    let job = if run.flow.is_some() { format!("{}: ", run.job) } else { String::new() };
    format!("{job}run {} {}{note}", run.id, run.state)
}

pub(super) async fn log(client: &Client, run: &Run, follow: bool) -> Result<(), Error> {
    let (mut line, mut pace) = (1, pace());
    loop {
        let query = [("job", run.job.clone()), ("fromLine", line.to_string())];
        let page: LogPage = client.get(&["runs", &run.id.to_string(), "log"]).query(&query).send().await?;
        let text = without_colours(&page.text);
        let lines = text.lines().map(|line| line.split('\t').map(printable).collect::<Vec<_>>().join("\t") + "\n");
        print(lines.collect::<String>())?;
        if page.next_line > line {
            line = page.next_line;
            pace.reset();
        } else if follow && !page.ended {
            pace.wait().await;
        } else {
            if page.expired {
                eprintln!("the log of run {} is no longer kept", run.id);
            } else if line == 1 && page.text.is_empty() {
                eprintln!("run {} has no log{}", run.id, if page.ended { "" } else { " yet; --follow waits for it" });
            }
            return Ok(());
        }
    }
}

fn pace() -> Backoff {
    Backoff::new(Duration::from_millis(20), Duration::from_millis(500))
}
