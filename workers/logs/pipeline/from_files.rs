//! Reads files, on the threads that may block.

use std::time::Instant;

use async_trait::async_trait;

use super::blocking::Blocking;
use super::checkpoint::Place;
use super::{Input, ReadPlan, Source};
use crate::Failure;
use crate::workers::logs::files::{FileFollower, ScanReport};

pub(crate) struct FromFiles {
    follower: Blocking<FileFollower>,
    /// Whether the node stops at the end of its input, so that nothing unfinished is worth waiting for.
    ending: bool,
    has_work: bool,
    undecided: bool,
}

impl FromFiles {
    pub fn new(follower: FileFollower, ending: bool) -> Self {
        Self { follower: Blocking::new(follower), ending, has_work: false, undecided: false }
    }
}

#[async_trait]
impl Source for FromFiles {
    async fn plan(&mut self) -> ReadPlan {
        let ending = self.ending;
        let planned = self.follower.run(move |follower| {
            (follower.plan(Instant::now(), ending), follower.progress(), follower.backlog(), follower.has_work())
        });
        let (ScanReport { unreadable, remarks, lost, undecided }, progress, lag, has_work) = planned.await;
        (self.has_work, self.undecided) = (has_work, undecided);
        ReadPlan { place: progress.map(Place::Files), lag: Some(lag), unreadable, remarks, lost, gap: None }
    }

    async fn read(&mut self) -> Result<Option<Input>, Failure> {
        if !self.has_work {
            return Ok(None);
        }
        let raw;
        (raw, self.has_work) = self.follower.run(|follower| (follower.read(), follower.has_work())).await;
        Ok(Some(Input { raw, ..Input::default() }))
    }

    fn is_drained(&self) -> bool {
        !self.has_work && !self.undecided
    }
}
