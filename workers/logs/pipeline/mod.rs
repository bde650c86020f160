//! The loop that `collect`, `etl` and `index` share: plan, commit, read, convert, write, flush.
//!
//! Each commit does two jobs. It records what the last round delivered, and it fixes what the next round will read, so
//! that a replay after a crash makes the same events with the same ids.

mod checkpoint;
mod convert;
mod from_files;
mod from_stdin;
mod from_stream;
mod idle;
mod log_types;
mod output_file;
mod parse_failures;
mod partitions;
mod scheduler;
mod sink;
mod task_metrics;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep_until};

use self::checkpoint::Place;
use self::convert::{Converter, Form, Output};
use self::scheduler::Schedule;
use self::sink::Sink;
use self::task_metrics::{Tally, TaskMetrics};
pub(super) use self::{
    checkpoint::Checkpoint,
    from_files::FromFiles,
    from_stdin::{FromStdin, StandardInput},
    from_stream::{FromStream, Payload},
    idle::IdleWatch,
    log_types::TaskLogTypes,
    partitions::{MOST_PARTITIONS, repartition, stream_start},
    scheduler::Scheduler,
    sink::Destination,
    task_metrics::describe_metrics,
};
use super::backend::report_stalls;
use super::event::{AddedFields, Batch, RawBatch};
use super::files::transactions;
use super::stream::Gap;
use crate::store::Op;
use crate::workers::logs::backend::Blocking;
use crate::{Failure, Term};

/// How often a source that has run dry is looked at.
const POLL: Duration = Duration::from_millis(200);

/// How long a round may go on before it is flushed and committed. This bounds what a crash repeats.
const ROUND: Duration = Duration::from_secs(1);

/// A term's first round is one read, and each round may be this many times longer than the last. So a task that keeps
/// failing at one place commits its way up to it, rather than write all that comes before it again and again.
/// The embedded index ignores repeats, so its tasks start at full length.
const ROUND_GROWTH: usize = 8;

/// Where a task's events come from.
#[async_trait]
pub(crate) trait Source: Send {
    /// Decides what to read next. Nothing of that is read until the plan's place is committed, and that happens
    /// only once all that was read before is delivered.
    async fn plan(&mut self) -> Result<ReadPlan, Failure>;

    /// The next of what was planned, or `None` when it is time to plan again.
    async fn read(&mut self) -> Result<Option<Input>, Failure>;

    /// Whether there was nothing more to read when it last looked.
    fn is_drained(&self) -> bool;

    /// The node is stopping. Says whether it holds input that cannot be read again, which it then brings to an end.
    async fn close(&mut self) -> bool {
        false
    }

    /// Whether more input is known to wait than one read takes.
    fn has_backlog(&self) -> bool {
        false
    }
}

/// A source's position and state.
#[derive(Default)]
pub(crate) struct ReadPlan {
    place: Option<Place>,
    /// The part of the position that is too large for a checkpoint.
    writes: Vec<Op>,
    /// Bytes of files, or messages of a stream. `None` until it is known.
    lag: Option<u64>,
    unreadable: Vec<String>,
    remarks: Vec<String>,
    /// Bytes of files, by name, or 0 if it is not known how many.
    lost: Vec<(String, u64)>,
    gap: Option<Gap>,
}

/// What one read gives.
#[derive(Default)]
pub(crate) struct Input {
    raw: Vec<RawBatch>,
    parsed: Batch,
    /// Needed only if the task names none.
    log_type: Option<String>,
}

/// One term of a log task.
pub(crate) struct Pipeline {
    term: Term<Checkpoint>,
    source: Box<dyn Source>,
    converters: Vec<Blocking<Converter>>,
    sink: Sink,
    metrics: TaskMetrics,
    /// How many reads the next round may take.
    most_reads: usize,
    /// Only tasks that write to the embedded index have one.
    schedule: Option<Schedule>,
    /// Whether the term is asked to stop, but must first deliver what its source holds.
    is_draining: bool,
}

impl Pipeline {
    pub async fn new(
        term: Term<Checkpoint>,
        group: &'static str,
        source: Box<dyn Source>,
        log_types: Arc<TaskLogTypes>,
        add: &AddedFields,
        destination: Destination,
        threads: usize,
    ) -> Result<Self, Failure> {
        let metrics = TaskMetrics::new(group, term.id(), term.checkpoint());
        let sink = Sink::open(term.handle(), metrics.task(), destination, log_types.clone()).await?;
        let converter = |_| Blocking::new(Converter::new(log_types.clone(), add.clone(), sink.form));
        let converters = (0..log_types.threads(threads)).map(converter).collect();
        let schedule = term.node().state().filter(|_| matches!(sink.form, Form::Table)).map(Schedule::new);
        let most_reads = if schedule.is_some() { usize::MAX } else { 1 };
        Ok(Self { term, source, converters, sink, metrics, most_reads, schedule, is_draining: false })
    }

    /// Runs until the term is asked to stop, and tells `idle` of each round.
    pub async fn run(mut self, idle: Option<&IdleWatch>) -> Result<(), Failure> {
        loop {
            let (began, round) = (Instant::now(), idle.map(|watch| watch.begin_round(self.metrics.task())));
            let mut plan = match &mut self.schedule {
                Some(schedule) => schedule.keep_place_during(self.source.plan()).await?,
                None => self.source.plan().await?,
            };
            plan.remarks.extend(self.sink.notes());
            let looked = began.elapsed();
            self.term.report(self.metrics.report(&plan, self.sink.waiting_for()));
            if let Some((watch, loss)) = idle.zip(self.metrics.take_new_loss()) {
                watch.lost(self.metrics.task(), loss);
            }
            self.commit(self.metrics.checkpoint(plan.place), plan.writes).await?;
            if self.term.is_stopping() {
                let is_node_stopping = self.term.node().stopping().now_or_never().is_some();
                self.is_draining = self.is_draining || (is_node_stopping && self.source.close().await);
                if !self.is_draining || self.source.is_drained() {
                    return Ok(());
                }
            }
            let (moved, drained) = (self.scheduled_round().await?, self.source.is_drained());
            round.into_iter().for_each(|round| round.end(moved, drained, &plan.unreadable));
            let pause = self.schedule.as_mut().map_or(POLL, |schedule| schedule.pause_after(moved));
            if self.is_draining && !moved {
                sleep_until(began + POLL).await;
            } else if drained || !moved {
                // Looking at very many files is spaced out, to a tenth of the time.
                self.term.until_stopped(sleep_until(began + (10 * looked).clamp(pause, ROUND))).await;
            }
        }
    }

    /// Writes that do not fit in the checkpoint's transaction go before it. Each is valid without the others.
    async fn commit(&mut self, checkpoint: Checkpoint, writes: Vec<Op>) -> Result<(), Failure> {
        let mut transactions = transactions(writes);
        let last = transactions.pop();
        for writes in transactions {
            self.term.commit_with(self.term.checkpoint().clone(), writes).await?;
        }
        if last.is_some() || checkpoint != *self.term.checkpoint() {
            self.term.commit_with(checkpoint, last.unwrap_or_default()).await?;
        }
        Ok(())
    }

    /// Runs a round, unless the task has a backlog and it is not yet its turn.
    async fn scheduled_round(&mut self) -> Result<bool, Failure> {
        let Some(schedule) = &mut self.schedule else { return self.round(true).await };
        if !self.source.has_backlog() {
            schedule.leave_queue();
            return self.round(false).await;
        }
        match self.term.until_stopped(schedule.turn()).await.flatten() {
            Some(turn) => turn.run(self.round(true)).await,
            None => Ok(false),
        }
    }

    /// Delivers what was planned, or a round's worth of it, and says whether there was anything.
    async fn round(&mut self, may_read_backlog: bool) -> Result<bool, Failure> {
        let (deadline, mut converting, mut reads) = (Instant::now() + ROUND, VecDeque::new(), 0);
        while reads < self.most_reads && Instant::now() < deadline && (self.is_draining || !self.term.is_stopping()) {
            if !may_read_backlog && self.source.has_backlog() {
                break;
            }
            // Waiting between rounds, rather than in one, lets the task commit, look at its input and stop.
            let has_room = self.sink.has_room(!self.source.is_drained());
            if !report_stalls(has_room, |why| self.term.report(self.metrics.stalled(why))).await? {
                break;
            }
            let Some(input) = self.source.read().await? else { break };
            self.metrics.parse_failures.count_lines(&input.raw);
            // Converters take turns and are awaited in turn, which keeps the order.
            let converter = &self.converters[reads % self.converters.len()];
            let oldest = if converting.len() == self.converters.len() { converting.pop_front() } else { None };
            let converted = OptionFuture::from(oldest).await;
            converting.push_back(converter.run(|converter: &mut Converter| converter.convert(input)));
            reads += 1;
            if let Some(output) = converted {
                self.deliver(output).await?;
            }
        }
        for output in converting {
            self.deliver(output.await).await?;
        }
        if reads > 0 {
            report_stalls(self.sink.flush(), |why| self.term.report(self.metrics.stalled(why))).await?;
            self.most_reads = self.most_reads.saturating_mul(ROUND_GROWTH);
        }
        Ok(reads > 0)
    }

    /// Writes an output, and then whatever is left of its input, a part at a time.
    async fn deliver(&mut self, mut output: Output) -> Result<(), Failure> {
        loop {
            let (raw, log_type) = (std::mem::take(&mut output.rest), Some(output.log_type.clone()));
            let rest = Input { raw, log_type, ..Input::default() };
            self.write(output).await?;
            if rest.raw.is_empty() {
                return Ok(());
            }
            output = self.converters[0].run(|converter: &mut Converter| converter.convert(rest)).await;
        }
    }

    async fn write(&mut self, output: Output) -> Result<(), Failure> {
        let tally = output.tally;
        self.metrics.parse_failures.count_letters(&output.batch.dead_letters);
        let rejected =
            report_stalls(self.sink.write(output), |why| self.term.report(self.metrics.stalled(why))).await?;
        self.metrics.count(Tally {
            events: tally.events - rejected,
            dead_letters: tally.dead_letters + rejected,
            ..tally
        });
        Ok(())
    }
}
