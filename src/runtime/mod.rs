//! Turns definitions into running workers: one reconciler for each group, and one contender for each task.

mod absent_nodes;
mod cluster;
mod contender;
pub(crate) mod control;
mod departures;
mod desired_state;
mod group;
mod node;
pub(crate) mod notifications;
mod plan;
mod reconciler;
pub(crate) mod status;
mod term_end;
mod term_runner;
mod threads;
mod worker;
mod worker_type;

pub use self::{
    cluster::{Cluster, NodeInfo},
    node::Node,
    notifications::Notification,
    status::{ActiveTerm, Role, TaskState, TaskStatus, WorkerStatus},
    worker::{Failure, Partition, Term, TermHandle, Worker},
};
pub(crate) use self::{
    group::Group,
    node::{Launch, Source},
    reconciler::reconcile,
    term_end::TERM_END_LABELS,
    threads::Threads,
    worker_type::WorkerType,
};
