//! How jobs follow one another, through `after` and `onSuccess`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::validation::require;
use crate::Problem;

/// All the runs of a flow are stored in one transaction.
pub(super) const MOST_JOBS_IN_A_FLOW: usize = 32;

/// The edges between jobs, by name.
#[derive(Default)]
pub(super) struct Graph {
    after: BTreeMap<String, BTreeSet<String>>,
    /// The reverse of `after`.
    before: BTreeMap<String, BTreeSet<String>>,
    on_success: BTreeMap<String, BTreeSet<String>>,
}

impl Graph {
    pub(super) fn add(&mut self, name: &str, after: &[String], on_success: &[String]) {
        for earlier in after {
            self.after.entry(name.to_owned()).or_default().insert(earlier.clone());
            self.before.entry(earlier.clone()).or_default().insert(name.to_owned());
        }
        if !on_success.is_empty() {
            self.on_success.insert(name.to_owned(), on_success.iter().cloned().collect());
        }
    }

    /// The jobs that `name` waits for.
    pub(super) fn after(&self, name: &str) -> impl Iterator<Item = &str> {
        targets(&self.after, name)
    }

    /// The jobs that wait for `name`.
    pub(super) fn before(&self, name: &str) -> impl Iterator<Item = &str> {
        targets(&self.before, name)
    }

    /// The jobs whose `onSuccess` names `name`.
    pub(super) fn triggered_by(&self, name: &str) -> impl Iterator<Item = &str> {
        self.on_success.iter().filter(move |(_, children)| children.contains(name)).map(|(parent, _)| parent.as_str())
    }

    /// The jobs that follow a run of `start`: those that wait for nothing but it and each other. Each is listed after
    /// all that it waits for.
    pub(super) fn flow<'a>(&'a self, start: &'a str) -> Vec<&'a str> {
        let (mut flow, mut ahead) = (Vec::new(), VecDeque::from([start]));
        let mut members = BTreeSet::from([start]);
        while let Some(job) = ahead.pop_front() {
            for next in self.before(job) {
                if self.after(next).all(|earlier| members.contains(earlier)) && members.insert(next) {
                    flow.push(next);
                    ahead.push_back(next);
                }
            }
        }
        flow
    }

    /// The jobs that `name` waits for, however indirectly, and that wait for none. It is its own if it waits for none.
    pub(super) fn starts<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        let earlier = reachable(name, |job| self.after(job)).into_iter().chain([name]);
        earlier.filter(|job| !self.after.contains_key(*job)).collect()
    }

    pub(super) fn check_cycles(&self, name: &str) -> Result<(), Problem> {
        let key = if self.after.contains_key(name) { "after" } else { "onSuccess" };
        let later = reachable(name, |job| self.before(job).chain(targets(&self.on_success, job)));
        require(!later.contains(name), key, "leads back to this job, which would then wait or run for ever")
    }

    /// Refuses a flow through `name` that has several starts or too many jobs.
    pub(super) fn check_flow(&self, name: &str) -> Result<(), Problem> {
        for job in [name].into_iter().chain(reachable(name, |job| self.before(job))) {
            if let [one, other, ..] = self.starts(job)[..] {
                let rule = format!(
                    "`{job}` would wait for both `{one}` and `{other}`, which start apart; put them after one job"
                );
                return Err(Problem::new("after", rule));
            }
        }
        let fits = self.starts(name).iter().all(|start| self.flow(start).len() < MOST_JOBS_IN_A_FLOW);
        require(fits, "after", &format!("a flow may have at most {MOST_JOBS_IN_A_FLOW} jobs"))
    }
}

fn targets<'a>(edges: &'a BTreeMap<String, BTreeSet<String>>, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    edges.get(name).into_iter().flatten().map(String::as_str)
}

/// `start` is among them only if it is on a cycle.
fn reachable<'a, I: Iterator<Item = &'a str>>(start: &'a str, next: impl Fn(&'a str) -> I) -> BTreeSet<&'a str> {
    let (mut seen, mut ahead) = (BTreeSet::new(), vec![start]);
    while let Some(job) = ahead.pop() {
        ahead.extend(next(job).filter(|job| seen.insert(*job)));
    }
    seen
}
