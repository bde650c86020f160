//! Tells when every log task on a node has read to the end, for `--until-idle`.

use std::collections::HashMap;

use parking_lot::{Mutex, MutexGuard};

use crate::workers::logs::stream::Full;

/// One task's output may be another's input, so a task is idle only if it found nothing *after* the last time that any
/// task wrote.
#[derive(Default)]
pub(crate) struct IdleWatch(Mutex<State>);

#[derive(Default)]
struct State {
    /// How many rounds have moved events.
    writes: u64,
    /// For each task whose last round found nothing: `writes` as that round began, and the files that it cannot read.
    idle: HashMap<String, (u64, Vec<String>)>,
    failures: HashMap<String, String>,
    /// The tasks that wait for room in their streams.
    blocked: HashMap<String, Full>,
    /// The last input that each task found gone.
    losses: HashMap<String, String>,
}

impl State {
    /// Whether `task` waits for a reader that will not read, itself or through the tasks after it.
    fn is_blocked_for_good(&self, task: &str, halted: &[String]) -> bool {
        let mut task = task;
        for _ in 0..=self.blocked.len() {
            let Some(full) = self.blocked.get(task) else { return false };
            match &full.slowest {
                Some(reader) if !halted.contains(&reader.task) && !self.failures.contains_key(&reader.task) => {
                    task = &reader.task;
                }
                _ => return true,
            }
        }
        // The tasks wait for each other in a circle.
        true
    }
}

/// A round under way.
pub(super) struct Round<'a> {
    watch: &'a IdleWatch,
    task: String,
    writes: u64,
}

impl IdleWatch {
    pub(super) fn begin_round(&self, task: &str) -> Round<'_> {
        Round { watch: self, task: task.to_owned(), writes: self.state().writes }
    }

    /// Notes that a term of `task` ended in an error.
    pub fn failed(&self, task: &str, reason: String) {
        self.state().failures.insert(task.to_owned(), reason);
    }

    pub(super) fn set_blocked(&self, task: &str, full: Option<&Full>) {
        match full {
            Some(full) => self.state().blocked.insert(task.to_owned(), full.clone()),
            None => self.state().blocked.remove(task),
        };
    }

    pub(super) fn lost(&self, task: &str, loss: String) {
        self.state().losses.insert(task.to_owned(), loss);
    }

    /// `None` while one of `tasks` may have more to do; else what they could not do. `halted` tasks will not run.
    pub fn outcome(&self, tasks: &[String], halted: &[String]) -> Option<Vec<String>> {
        let (state, mut troubles) = (self.state(), Vec::new());
        for task in tasks {
            let idle = state.idle.get(task).filter(|(writes, _)| *writes == state.writes).map(|(_, files)| &files[..]);
            let blocked = state.blocked.get(task).filter(|_| state.is_blocked_for_good(task, halted));
            let stopped = state.failures.get(task).cloned().or(blocked.map(Full::to_string));
            let own = stopped.as_ref().map(std::slice::from_ref).or(idle)?;
            troubles.extend(own.iter().chain(state.losses.get(task)).map(|trouble| format!("{task}: {trouble}")));
        }
        Some(troubles)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl Round<'_> {
    pub fn end(self, moved: bool, drained: bool, unreadable: &[String]) {
        let mut state = self.watch.state();
        state.failures.remove(&self.task);
        state.writes += u64::from(moved);
        if drained && !moved {
            state.idle.insert(self.task, (self.writes, unreadable.to_vec()));
        } else {
            state.idle.remove(&self.task);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workers::logs::stream::{Position, ReadingTask};

    #[test]
    fn a_task_that_looked_before_another_wrote_is_not_idle() {
        let (watch, tasks) = (IdleWatch::default(), ["collect/a".to_owned(), "etl/a".to_owned()]);
        let early_look = watch.begin_round("etl/a");
        watch.begin_round("collect/a").end(true, true, &[]);
        watch.begin_round("collect/a").end(false, true, &[]);
        early_look.end(false, true, &[]);
        assert_eq!(watch.outcome(&tasks, &[]), None);
        watch.begin_round("etl/a").end(false, true, &[]);
        assert_eq!(watch.outcome(&tasks, &[]), Some(Vec::new()));
    }

    #[test]
    fn a_blocked_task_is_given_up_only_if_the_reader_at_the_end_of_the_chain_will_not_run() {
        let (watch, tasks) = (IdleWatch::default(), ["collect/a".to_owned(), "etl/a".to_owned()]);
        for (writer, reader) in [("collect/a", "etl/a"), ("etl/a", "index/a")] {
            let slowest = Some(ReadingTask { task: reader.into(), paused: false, position: Position::default() });
            watch.set_blocked(writer, Some(&Full { stream: "s".into(), slowest }));
        }
        assert_eq!(watch.outcome(&tasks, &[]), None);
        assert_eq!(watch.outcome(&tasks, &["index/a".into()]).unwrap().len(), 2);
    }
}
