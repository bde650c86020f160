//! The name of what is elected, and where its znodes are.

use std::{fmt, sync::Arc};

pub(crate) const TASKS: &str = "/hotseat/tasks";
pub(super) const SEATS: &str = "/hotseat/seats";
pub(super) const CHECKPOINTS: &str = "/hotseat/checkpoints";

/// Parts have trees of their own. In the others, the first release would delete them as traces of removed tasks.
pub(super) const PART_SEATS: &str = "/hotseat/part-seats";
pub(super) const PART_CHECKPOINTS: &str = "/hotseat/part-checkpoints";

/// A task, as `group/name`, or one part of a split task, as `group/name:3` or `group/name@node`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TaskId(Arc<str>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part<'a> {
    Partition(u32),
    OnNode(&'a str),
}

impl TaskId {
    pub(crate) fn new(group: &str, name: &str) -> Self {
        Self(format!("{group}/{name}").into())
    }

    pub(crate) fn with_part(&self, part: Part<'_>) -> Self {
        Self(match part {
            Part::Partition(index) => format!("{self}:{index}").into(),
            Part::OnNode(node) => format!("{self}@{node}").into(),
        })
    }

    pub(crate) fn group(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    /// The name within the group, with the part if there is one.
    pub(crate) fn name(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().1
    }

    /// The name of the task's definition.
    pub(crate) fn whole_name(&self) -> &str {
        self.split().map_or(self.name(), |(whole, _)| whole)
    }

    pub(crate) fn whole(&self) -> Self {
        Self::new(self.group(), self.whole_name())
    }

    pub(crate) fn part(&self) -> Option<Part<'_>> {
        self.split().map(|(_, part)| part)
    }

    pub(crate) fn definition_path(&self) -> String {
        format!("{TASKS}/{}/{}", self.group(), self.whole_name())
    }

    pub(crate) fn seat_path(&self, seat: &str) -> String {
        format!("{}/{seat}", self.seats_path())
    }

    pub(super) fn seats_path(&self) -> String {
        self.path_below(SEATS, PART_SEATS)
    }

    pub(super) fn record_path(&self) -> String {
        self.path_below(CHECKPOINTS, PART_CHECKPOINTS)
    }

    /// A part's znode is named by what follows the task's name, such as `:3`, in a directory for the task.
    fn path_below(&self, tasks: &str, parts: &str) -> String {
        match self.name().split_at(self.whole_name().len()) {
            (_, "") => format!("{tasks}/{self}"),
            (whole, part) => format!("{parts}/{}/{whole}/{part}", self.group()),
        }
    }

    fn split(&self) -> Option<(&str, Part<'_>)> {
        let name = self.name();
        let (whole, part) = name.split_at(name.rfind([':', '@']).filter(|at| *at > 0)?);
        match part.split_at(1) {
            (":", index) => Some((whole, Part::Partition(index.parse().ok()?))),
            (_, node) => Some((whole, Part::OnNode(node))),
        }
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

pub(super) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(parent, _)| parent)
}
