//! Tells when every log task on a node has read to the end, for `--until-idle`.

use std::collections::HashMap;

use parking_lot::{Mutex, MutexGuard};

/// One task's output may be another's input, so a task is idle only if it found nothing *after* the last time that any
/// task wrote.
#[derive(Default)]
pub(crate) struct IdleWatch(Mutex<Board>);

#[derive(Default)]
struct Board {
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
        Round { watch: self, task: task.to_owned(), writes: self.board().writes }
    }

    /// Notes that a term of `task` ended in an error.
    pub fn failed(&self, task: &str, reason: String) {
        self.board().failures.insert(task.to_owned(), reason);
    }

    /// `None` while one of `tasks` may have more to do; else what they could not do.
    pub fn outcome(&self, tasks: &[String]) -> Option<Vec<String>> {
        let (board, mut troubles) = (self.board(), Vec::new());
        for task in tasks {
            let idle = board.idle.get(task).filter(|(writes, _)| *writes == board.writes).map(|(_, files)| &files[..]);
            let own = board.failures.get(task).map(std::slice::from_ref).or(idle)?;
            troubles.extend(own.iter().map(|trouble| format!("{task}: {trouble}")));
        }
        Some(troubles)
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.0.lock()
    }
}

impl Round<'_> {
    pub fn end(self, moved: bool, drained: bool, unreadable: &[String]) {
        let mut board = self.watch.board();
        board.failures.remove(&self.task);
        board.writes += u64::from(moved);
        if drained && !moved {
            board.idle.insert(self.task, (self.writes, unreadable.to_vec()));
        } else {
            board.idle.remove(&self.task);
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
