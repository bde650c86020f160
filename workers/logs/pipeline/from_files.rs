//! Reads files, on the threads that may block.

use std::time::Instant;

use async_trait::async_trait;

use super::checkpoint::Place;
use super::{Input, ReadPlan, Source};
use crate::Failure;
use crate::workers::logs::files::{Glob, READ_BYTES, ScanReport, StoredFollower};

pub(crate) struct FromFiles {
    follower: StoredFollower,
    /// Whether the node stops at the end of its input, so that nothing unfinished is worth waiting for.
    ending: bool,
    /// The globs that must match a file by then.
    required: Vec<Glob>,
    has_work: bool,
    undecided: bool,
    /// Bytes that were undelivered at the last plan.
    lag: u64,
}

impl FromFiles {
    pub fn new(follower: StoredFollower, ending: bool, required: Vec<Glob>) -> Self {
        Self { follower, ending, required, has_work: false, undecided: false, lag: 0 }
    }
}

#[async_trait]
impl Source for FromFiles {
    async fn plan(&mut self) -> Result<ReadPlan, Failure> {
        let ending = self.ending;
        let report = self.follower.run(move |follower| follower.plan(Instant::now(), ending)).await;
        let ScanReport { mut unreadable, mut remarks, unmatched, lost, undecided } = report;
        self.undecided = self.follower.share().await? || undecided;
        let (progress, writes) = self.follower.progress().await?;
        (self.lag, self.has_work) = self.follower.run(|follower| (follower.backlog(), follower.has_work())).await;
        for glob in unmatched {
            if ending && self.required.iter().any(|required| required.as_str() == glob) {
                unreadable.push(format!("no file matches {glob}"));
            } else {
                remarks.push(format!("no file matches {glob} yet"));
            }
        }
        let (place, lag) = (progress.map(Place::Files), Some(self.lag));
        Ok(ReadPlan { place, writes, lag, unreadable, remarks, lost, ..ReadPlan::default() })
    }

    async fn read(&mut self) -> Result<Option<Input>, Failure> {
        if !self.has_work {
            return Ok(None);
        }
        let (log_type, raw);
        ((log_type, raw), self.has_work) = self.follower.run(|follower| (follower.read(), follower.has_work())).await;
        Ok(Some(Input { raw, log_type, ..Input::default() }))
    }

    fn is_drained(&self) -> bool {
        !self.has_work && !self.undecided
    }

    fn has_backlog(&self) -> bool {
        self.has_work && self.lag > READ_BYTES as u64
    }
}
