//! Charts of the last minutes of a task's rate and lag.

use maud::Markup;

use crate::{
    extension::console::sparkline,
    runtime::{
        Node, TaskStatus,
        status::{SAMPLES, Sample},
    },
};

/// Charts of a task's rate and of its lag, which end at its present values.
pub(super) fn charts(node: &Node, task: &TaskStatus) -> (Markup, Markup) {
    let earlier = node.status_poller().trend(&task.id());
    let padding = std::iter::repeat_n(Sample::of(None), SAMPLES.saturating_sub(earlier.len()));
    let samples = padding.chain(earlier).chain([Sample::of(Some(&task.report))]);
    let (rates, lags): (Vec<_>, Vec<_>) =
        samples.map(|sample| (Some(f64::from(sample.rate)), Some(f64::from(sample.lag)))).unzip();
    (sparkline("rate", &rates), sparkline("lag", &lags))
}
