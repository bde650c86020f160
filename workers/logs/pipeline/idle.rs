//! Tells when every log task on a node has read to the end, for `--until-idle`.

use std::collections::HashMap;

use parking_lot::{Mutex, MutexGuard};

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

    /// `None` while one of `tasks` may have more to do; else what they could not do.
    pub fn outcome(&self, tasks: &[String]) -> Option<Vec<String>> {
        let (state, mut troubles) = (self.state(), Vec::new());
        for task in tasks {
            let idle = state.idle.get(task).filter(|(writes, _)| *writes == state.writes).map(|(_, files)| &files[..]);
            let own = state.failures.get(task).map(std::slice::from_ref).or(idle)?;
            troubles.extend(own.iter().map(|trouble| format!("{task}: {trouble}")));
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

    #[test]
    fn a_task_that_looked_before_another_wrote_is_not_idle() {
        let (watch, tasks) = (IdleWatch::default(), ["collect/a".to_owned(), "etl/a".to_owned()]);
        let early_look = watch.begin_round("etl/a");
        watch.begin_round("collect/a").end(true, true, &[]);
        watch.begin_round("collect/a").end(false, true, &[]);
        early_look.end(false, true, &[]);
        assert_eq!(watch.outcome(&tasks), None);
        watch.begin_round("etl/a").end(false, true, &[]);
        assert_eq!(watch.outcome(&tasks), Some(Vec::new()));
    }
}
