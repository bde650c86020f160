//! A flow, drawn from left to right. Each job is one column past the last of those that it waits for.

use maud::{Markup, html};

use crate::{
    console::Tone,
    shorten,
    workers::jobs::run::{Run, State},
};

const WIDTH: usize = 150;
const HEIGHT: usize = 48;
const COLUMN: usize = WIDTH + 50;
const ROW: usize = HEIGHT + 16;
const LONGEST_NAME: usize = 17;

pub(super) struct Vertex<'a> {
    pub(super) job: &'a str,
    pub(super) after: Vec<&'a str>,
    pub(super) run: Option<&'a Run>,
    pub(super) link: String,
}

/// `vertices` lists each job after all that it waits for. `here` is the job that the page is about.
pub(super) fn draw(vertices: &[Vertex<'_>], here: &str, without_a_run: &str) -> Markup {
    let mut places: Vec<(usize, usize)> = Vec::new();
    let earlier = |vertex: &Vertex<'_>, places: &[(usize, usize)]| -> Vec<(usize, usize)> {
        let placed = vertices.iter().zip(places);
        placed.filter(|(other, _)| vertex.after.contains(&other.job)).map(|(_, place)| *place).collect()
    };
    for vertex in vertices {
        let x = earlier(vertex, &places).iter().map(|(x, _)| x + COLUMN).max().unwrap_or(2);
        places.push((x, 2 + ROW * places.iter().filter(|(other, _)| *other == x).count()));
    }
    let width = places.iter().map(|(x, _)| x + WIDTH + 2).max().unwrap_or_default();
    let height = places.iter().map(|(_, y)| y + ROW - 4).max().unwrap_or_default();
    html! {
        .flow {
            svg width=(width) height=(height) role="group" aria-label="The jobs of the flow" {
                @for (vertex, to) in vertices.iter().zip(&places) {
                    @for from in earlier(vertex, &places) { path d=(arrow(from, *to)) {} }
                }
                @for (vertex, (x, y)) in vertices.iter().zip(&places) {
                    @let state = vertex.run.map_or_else(|| without_a_run.to_owned(), Run::describe_state);
                    a class=(class(vertex.run)) href=(vertex.link) aria-current=[(vertex.job == here).then_some("true")] {
                        title { (vertex.job) ": " (state) @if !vertex.after.is_empty() { "; after " (vertex.after.join(", ")) } }
                        rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="8" {}
                        text x=(x + 12) y=(y + 20) { (shorten(vertex.job, LONGEST_NAME)) }
                        text.state x=(x + 12) y=(y + 38) { (state) }
                    }
                }
            }
        }
    }
}

fn arrow(from: (usize, usize), to: (usize, usize)) -> String {
    let ((x1, y1), (x2, y2)) = ((from.0 + WIDTH, from.1 + HEIGHT / 2), (to.0, to.1 + HEIGHT / 2));
    // An edge that passes other columns runs in the gap below their boxes.
    let (gap, below) = ((COLUMN - WIDTH) / 2, from.1 + (HEIGHT + ROW) / 2);
    let curve = if to.0 - from.0 > COLUMN {
        format!("Q{} {below} {} {below} H{} Q{} {y2} {x2} {y2}", x1 + gap / 2, x1 + gap, x2 - 2 * gap, x2 - gap)
    } else {
        format!("C{} {y1} {} {y2} {x2} {y2}", x1 + gap, x2 - gap)
    };
    format!("M{x1} {y1} {curve} m-7 -4 l7 4 l-7 4")
}

pub(super) fn tone_of(run: &Run) -> Tone {
    match run.state {
        State::Queued if run.attempt > 1 => Tone::Warning,
        State::Queued | State::Skipped | State::Killed => Tone::Plain,
        State::Sending | State::Running => Tone::Busy,
        State::Succeeded => Tone::Good,
        State::Unknown | State::Misfired => Tone::Warning,
        State::Failed | State::TimedOut | State::Lost => Tone::Bad,
    }
}

fn class(run: Option<&Run>) -> &'static str {
    match run.map(tone_of) {
        Some(Tone::Busy) => "is-busy",
        Some(Tone::Good) => "is-good",
        Some(Tone::Warning) => "is-warning",
        Some(Tone::Bad) => "is-bad",
        _ => "is-plain",
    }
}
