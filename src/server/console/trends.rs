//! Charts of the last minutes of a task's rate and lag.

use maud::{Markup, html};

use crate::runtime::{
    Node, TaskStatus,
    status::{SAMPLES, Sample},
};

/// The charts' own units. The stylesheet stretches them.
const WIDTH: f32 = 144.0;
const HEIGHT: f32 = 30.0;

/// Charts of a task's rate and of its lag, which end at its present values.
pub(super) fn charts(node: &Node, task: &TaskStatus) -> (Markup, Markup) {
    let samples = node.status_poller().trend(&task.id()).into_iter().chain([Sample::of(Some(&task.report))]);
    let (rates, lags): (Vec<_>, Vec<_>) = samples.map(|sample| (sample.rate, sample.lag)).unzip();
    (sparkline("rate", &rates), sparkline("lag", &lags))
}

fn sparkline(class: &str, values: &[f32]) -> Markup {
    let highest = values.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    let x = |index: usize| index as f32 * WIDTH / SAMPLES as f32;
    let y = |value: f32| HEIGHT - 1.0 - value / highest * (HEIGHT - 3.0);
    let padded = std::iter::repeat_n(&0.0, (SAMPLES + 1).saturating_sub(values.len())).chain(values);
    let points: String =
        padded.enumerate().map(|(index, value)| format!(" {:.0},{:.1}", x(index), y(*value))).collect();
    let line = format!("M{points}");
    html! {
        svg class={ "spark " (class) } viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" aria-hidden="true" {
            path.area d={ (line) " V" (HEIGHT) " H0Z" } {}
            path.line d=(line) {}
        }
    }
}
