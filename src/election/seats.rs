//! One node's seats in one task's queue.

use std::sync::Arc;

use super::{ProcessInfo, TaskId, refusal, task_id::parent, to_json};
use crate::store::{Mode, Op, Outcome, Refusal, Session, StoreError};

const SEATS_PER_RESERVED_PATH: usize = 3;

/// Who contends for a task.
#[derive(Debug, Default)]
pub(crate) struct SeatQueue {
    /// Lowest first. Each is named `<owner>-<sequence>`.
    seats: Vec<String>,
    /// The owner tags of the nodes that refuse the task, and so hold no seat.
    refusers: Vec<String>,
}

/// The tag of the process that made a seat.
pub(crate) fn owner_of(seat: &str) -> &str {
    split(seat).map_or("", |(owner, _)| owner)
}

fn split(seat: &str) -> Option<(&str, u64)> {
    let (owner, sequence) = seat.rsplit_once('-')?;
    Some((owner, sequence.parse().ok().filter(|_| sequence.len() == 10)?))
}

impl SeatQueue {
    pub(crate) async fn read(session: &Session, task: &TaskId) -> Result<Self, StoreError> {
        Ok(Self::new(session.children(&task.seats_path()).await?))
    }

    /// Leaves out what is not a seat, so that a stray znode cannot block the election.
    fn new(mut names: Vec<String>) -> Self {
        let refusers = names.iter().filter_map(|name| refusal::owner_of(name)).map(str::to_owned).collect();
        names.retain(|name| split(name).is_some());
        names.sort_by_cached_key(|name| split(name).map(|(_, sequence)| sequence));
        Self { seats: names, refusers }
    }

    pub(crate) fn refusers(&self) -> &[String] {
        &self.refusers
    }

    pub(crate) fn seats(&self) -> &[String] {
        &self.seats
    }

    pub(crate) fn has(&self, owner: &str) -> bool {
        self.seats.iter().any(|seat| owner_of(seat) == owner)
    }

    pub(crate) fn has_other_than(&self, owner: &str) -> bool {
        self.seats.iter().any(|seat| owner_of(seat) != owner)
    }

    /// The seat just ahead of `owner`'s first. Its later seats wait behind that one, so they need no watch.
    pub(crate) fn ahead_of(&self, owner: &str) -> Option<&str> {
        self.seats.iter().map(String::as_str).take_while(|seat| owner_of(seat) != owner).last()
    }
}

pub(crate) struct Seats {
    task: TaskId,
    owner: Arc<str>,
    session: Option<Arc<Session>>,
    /// The seats known to belong to `session`.
    held: Vec<String>,
    /// Whether `held` is all that bears the owner's tag. A lost reply or a lost session leaves that in doubt.
    certain: bool,
}

impl Seats {
    pub(crate) fn new(task: TaskId, owner: Arc<str>) -> Self {
        Self { task, owner, session: None, held: Vec::new(), certain: true }
    }

    /// The room that `count` seats need in a session, as a number of paths and their length.
    pub(crate) fn room(task: &TaskId, owner: &str, count: usize) -> (usize, usize) {
        // One path is watched. More are reserved for many seats, because closing a session lists them all at once.
        (count.div_ceil(SEATS_PER_RESERVED_PATH), task.seat_path(owner).len() + "-0000000000".len())
    }

    pub(crate) fn held(&self) -> usize {
        self.held.len()
    }

    /// Whether nothing is left to vacate.
    pub(crate) fn is_vacant(&self) -> bool {
        self.certain && self.held.is_empty()
    }

    /// Comes to hold exactly `count` seats in `session`, and returns the queue with them in it.
    pub(crate) async fn take(
        &mut self,
        session: &Arc<Session>,
        count: usize,
        process: &ProcessInfo,
    ) -> Result<SeatQueue, StoreError> {
        self.enter(session);
        if self.is_vacant() {
            self.create(session, count, process).await?;
        }
        loop {
            let queue = self.refresh(session).await?;
            match count.checked_sub(self.held.len()) {
                Some(0) => return Ok(queue),
                Some(missing) => self.create(session, missing, process).await?,
                None => self.delete_from(session, count).await?,
            }
        }
    }

    /// Gives up every seat at once, so that no local standby inherits the task.
    pub(crate) async fn release_all(&mut self, session: &Arc<Session>) -> Result<(), StoreError> {
        self.enter(session);
        while !self.is_vacant() {
            if !self.certain {
                self.refresh(session).await?;
            }
            self.delete_from(session, 0).await?;
        }
        Ok(())
    }

    /// Stops counting on the seats, whose session has ended.
    pub(crate) fn forget(&mut self) {
        self.certain = self.is_vacant();
        self.held.clear();
        self.session = None;
    }

    fn enter(&mut self, session: &Arc<Session>) {
        if !self.session.as_ref().is_some_and(|current| Arc::ptr_eq(current, session)) {
            self.forget();
            self.session = Some(session.clone());
        }
    }

    /// Lists the queue. Adopts a seat whose creation went unanswered, and removes one that an earlier session left.
    async fn refresh(&mut self, session: &Session) -> Result<SeatQueue, StoreError> {
        if !self.certain {
            session.sync().await?;
        }
        let SeatQueue { seats: listed, refusers } = SeatQueue::read(session, &self.task).await?;
        let (mut queue, mut held) = (Vec::new(), Vec::new());
        for seat in listed {
            if owner_of(&seat) == &*self.owner {
                if !self.held.contains(&seat) && !self.adopt(session, &seat).await? {
                    continue;
                }
                held.push(seat.clone());
            }
            queue.push(seat);
        }
        held.shrink_to_fit();
        (self.held, self.certain) = (held, true);
        Ok(SeatQueue { seats: queue, refusers })
    }

    async fn adopt(&self, session: &Session, seat: &str) -> Result<bool, StoreError> {
        let path = self.task.seat_path(seat);
        if session.get(&path).await?.is_some_and(|entry| session.owns(&entry)) {
            return Ok(true);
        }
        match session.transact(&[Op::delete(path)]).await {
            Err(error) if error.refusal() != Some(Refusal::Missing) => Err(error),
            _ => Ok(false),
        }
    }

    async fn create(&mut self, session: &Session, count: usize, process: &ProcessInfo) -> Result<(), StoreError> {
        let prefix = self.task.seat_path(&format!("{}-", self.owner));
        let seats = vec![Op::create_as(Mode::EphemeralSequential, prefix, to_json(process)); count];
        let with_directory = [&[Op::create(self.task.seats_path(), "")], &seats[..]].concat();
        self.certain = false;
        let mut make_directory = false;
        let outcomes = loop {
            match session.transact(if make_directory { &with_directory } else { &seats }).await {
                Err(StoreError::Refused { refusal: Refusal::Missing, .. }) if make_directory => {
                    session.ensure(parent(&self.task.seats_path())).await?;
                }
                Err(StoreError::Refused { .. }) => make_directory = !make_directory,
                outcomes => break outcomes?,
            }
        };
        for outcome in outcomes.iter().skip(make_directory.into()) {
            if let Outcome::Created(path) = outcome {
                self.held.extend(path.rsplit('/').next().map(str::to_owned));
            }
        }
        self.certain = true;
        Ok(())
    }

    async fn delete_from(&mut self, session: &Session, first: usize) -> Result<(), StoreError> {
        let deletes: Vec<_> = self.held[first..].iter().map(|seat| Op::delete(self.task.seat_path(seat))).collect();
        let held = self.held.len();
        self.certain = false;
        match session.transact(&deletes).await {
            Ok(_) => {
                self.held.truncate(first);
                self.certain = true;
                Ok(())
            }
            // One may have been deleted by hand. If all are still listed, this server disagrees with its ensemble, and
            // trying again at once would not help.
            Err(error) if error.refusal() == Some(Refusal::Missing) => {
                self.refresh(session).await?;
                if self.held.len() < held { Ok(()) } else { Err(error) }
            }
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seats_are_ordered_by_sequence_and_other_znodes_are_ignored() {
        let names = ["a-0000000011", "notes", "z-0000000002", "a-0000000003", "b-7", "m-0000000010"];
        let queue = SeatQueue::new(names.map(String::from).to_vec());
        assert_eq!(queue.seats(), ["z-0000000002", "a-0000000003", "m-0000000010", "a-0000000011"]);
        assert_eq!(
            ["z", "a", "m"].map(|owner| queue.ahead_of(owner)),
            [None, Some("z-0000000002"), Some("a-0000000003")]
        );
    }
}
