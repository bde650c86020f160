//! The elected task that checks every alert. A change of state and its notifications are one transaction.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep_until, timeout};

use super::definition::{Alert, Alerts};
use super::measure::Measurer;
use super::pipeline::{Health, Pipelines};
use super::state::{AlertState, CHANGES_AT_ONCE, Change, Phase, STATES, StoredAlert, Values};
use super::wording;
use crate::shorten;
use crate::store::{Entries, Op};
use crate::{Failure, Node, Problem, Report, Term, Worker};

pub(super) const TASK: &str = "watch";

const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// How long a doubt may last before it is told of, unless half the alert's period is shorter.
const PATIENCE: Duration = Duration::from_mins(1);
/// Events can be on their way though no task shows a lag: OpenSearch finds one only a second after taking it. So a change
/// that rests on the absence of events is made only if a second check, this much later, agrees.
const CONFIRM_AFTER: Duration = Duration::from_secs(2);
/// Alerts that fall due close together are checked together.
const LEAST_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Watcher;

/// Checks the alerts. Nodes make its one task once there is an alert.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Config {}

/// The last measures of each alert that this node checks, for its metrics.
#[derive(Default)]
pub(super) struct Gauges(pub(super) Mutex<BTreeMap<String, (Values, AlertState)>>);

/// Takes the gauges away when the term ends, however it ends.
struct GaugesOfTerm(Arc<Gauges>);

impl Drop for GaugesOfTerm {
    fn drop(&mut self) {
        self.0.0.lock().clear();
    }
}

struct TrackedAlert {
    revision: u64,
    alert: Result<Alert, Problem>,
    stored: StoredAlert,
    is_stored: bool,
    due: Instant,
    doubted_since: Option<Instant>,
    /// When a change that is to be confirmed was first seen.
    unconfirmed_since: Option<Instant>,
    measurer: Measurer,
}

/// Why a check cannot be trusted.
struct UnknownCause {
    cause: String,
    /// What it affects.
    subject: String,
    patience: Duration,
}

struct CheckLoop {
    term: Term<()>,
    node: Node,
    pipelines: Pipelines,
    /// How many alerts are unknown, by subject and notifier. Only the first and the last of them is told of.
    unknown: HashMap<(String, String), usize>,
    gauges: GaugesOfTerm,
}

impl Worker for Watcher {
    const GROUP: &'static str = "alerts";
    type Config = Config;
    type Checkpoint = ();

    async fn run(&self, _: Config, term: Term<()>) -> Result<(), Failure> {
        if term.name() != TASK {
            return Err(Failure::permanent(format!("alerts/{TASK} checks every alert; remove this task")));
        }
        let (node, handle) = (term.node().clone(), term.handle());
        let gauges = GaugesOfTerm(node.state().unwrap_or_default());
        let watch = CheckLoop { term, node, pipelines: Pipelines::default(), unknown: HashMap::new(), gauges };
        handle.until_stopped(watch.run()).await.unwrap_or(Ok(()))
    }
}

impl CheckLoop {
    async fn run(mut self) -> Result<(), Failure> {
        let (store, mut definitions) = (self.node.store().clone(), self.node.catalog().follow::<Alerts>());
        store.ensure(STATES).await?;
        store.sync().await?;
        let stored = store.list(STATES).await?.into_iter();
        let mut all: BTreeMap<_, _> =
            stored.map(|(name, entry)| (name, TrackedAlert::new(Some(entry.json().unwrap_or_default())))).collect();
        for watched in all.values().filter(|watched| watched.stored.state.unknown.is_some()) {
            self.notifiers_of(Phase::Unknown, &watched.stored);
        }
        definitions.loaded().await;
        self.define(&mut all, &definitions.entries()).await?;
        loop {
            let began = Instant::now();
            self.pipelines.begin_round();
            for (name, watched) in all.iter_mut().filter(|(_, watched)| watched.due <= began) {
                self.check(name, watched).await?;
            }
            let notes = all.iter().filter_map(|(name, watched)| {
                let note = watched.stored.state.unknown.as_ref().or(watched.measurer.warnings.first())?;
                Some(format!("{name}: {note}"))
            });
            let mut report = Report::default();
            report.notes.extend(notes.take(10));
            self.term.report(report);
            let next = all.values().map(|watched| watched.due).min().unwrap_or(began + PATIENCE);
            tokio::select! {
                () = definitions.changed() => self.define(&mut all, &definitions.entries()).await?,
                () = sleep_until(next.max(began + LEAST_PAUSE).into()) => {}
            }
        }
    }

    async fn define(&mut self, all: &mut BTreeMap<String, TrackedAlert>, entries: &Entries) -> Result<(), Failure> {
        for (name, mut watched) in all.extract_if(.., |name, _| !entries.contains_key(name)).collect::<Vec<_>>() {
            self.end(&name, &mut watched, "the alert was removed").await?;
            if watched.is_stored {
                self.term.commit_with((), vec![Op::delete(format!("{STATES}/{name}"))]).await?;
            }
            self.gauges.0.0.lock().remove(&name);
        }
        for (name, entry) in entries.iter().filter(|(name, _)| crate::check_name(name).is_ok()) {
            let watched = all.entry(name.clone()).or_insert_with(|| TrackedAlert::new(None));
            if watched.revision == entry.revision {
                continue;
            }
            let Some(alert) = self.node.catalog().get::<Alerts>(name).transpose() else { continue };
            if let Ok(alert) = &alert {
                let mut notifiers: Vec<_> = alert.notify.iter().map(|name| name.to_lowercase()).collect();
                notifiers.sort();
                notifiers.dedup();
                if (&notifiers, &alert.by) != (&watched.stored.notified.notifiers, &watched.stored.notified.by) {
                    self.end(name, watched, "the alert was edited, and starts afresh").await?;
                    (watched.stored.notified.notifiers, watched.stored.notified.by) = (notifiers, alert.by.clone());
                }
            }
            (watched.revision, watched.alert) = (entry.revision, alert);
            (watched.due, watched.measurer) = (Instant::now(), Measurer::default());
        }
        Ok(())
    }

    /// Whoever was told that an alert fires must not be left to think that it still does.
    async fn end(&mut self, name: &str, watched: &mut TrackedAlert, reason: &str) -> Result<(), Failure> {
        while let changes @ [_, ..] = &watched.stored.state.endings(reason, Timestamp::now())[..] {
            self.store(name, watched, None, changes).await?;
        }
        Ok(())
    }

    async fn check(&mut self, name: &str, watched: &mut TrackedAlert) -> Result<(), Failure> {
        let (now, alert) = (Timestamp::now(), watched.alert.clone());
        watched.due = Instant::now() + alert.as_ref().map_or(PATIENCE, Alert::interval);
        let (values, doubt) = self.read(name, watched).await;

        watched.doubted_since = doubt.as_ref().map(|_| watched.doubted_since.unwrap_or_else(Instant::now));
        let mut changes = Vec::new();
        if doubt.as_ref().zip(watched.doubted_since).is_none_or(|(doubt, since)| since.elapsed() >= doubt.patience) {
            let cause = doubt.as_ref().map(|doubt| shorten(&doubt.cause, 500));
            changes.extend(watched.stored.state.change_of_doubt(cause, now));
        }
        if let Some(doubt) = doubt.as_ref().filter(|_| !changes.is_empty()) {
            watched.stored.notified.unknown_subject.clone_from(&doubt.subject);
        }
        if let Ok(alert) = &alert {
            changes.extend(watched.confirmed_changes(alert, &values, doubt.is_none(), now));
        }
        if changes.len() >= CHANGES_AT_ONCE {
            watched.due = Instant::now();
        }
        if !changes.is_empty() {
            self.store(name, watched, alert.as_ref().ok(), &changes).await?;
        }
        let AlertState { firing, unknown, .. } = &watched.stored.state;
        let state = AlertState { firing: firing.clone(), unknown: unknown.clone(), history: Vec::new() };
        self.gauges.0.0.lock().insert(name.to_owned(), (if doubt.is_none() { values } else { Values::new() }, state));
        Ok(())
    }

    async fn read(&mut self, name: &str, watched: &mut TrackedAlert) -> (Values, Option<UnknownCause>) {
        let own = |cause, patience| Some(UnknownCause { cause, subject: format!("alert {name}"), patience });
        let alert = match &watched.alert {
            Ok(alert) => alert,
            Err(problem) => return (Values::new(), own(problem.to_string(), Duration::ZERO)),
        };
        let patience = PATIENCE.min(*alert.over / 2);
        let shared = |cause| UnknownCause { cause, subject: format!("alerts on {}", alert.log_type), patience };
        let confirming_since = watched.unconfirmed_since.map(|time| time + CONFIRM_AFTER / 2);
        let obstacle = match self.pipelines.health(&self.node, alert, confirming_since).await {
            Health::Complete => None,
            Health::Incomplete(cause) => Some(cause),
            Health::Unreadable(cause) => return (Values::new(), Some(shared(cause))),
        };
        let cause = match timeout(ANSWER_WITHIN, watched.measurer.read(&self.node, alert)).await {
            Ok(Ok((values, damage))) => return (values, obstacle.or(damage).map(shared)),
            Ok(Err(error)) if error.status().is_client_error() => {
                return (Values::new(), own(error.to_string(), Duration::ZERO));
            }
            Ok(Err(error)) => format!("the index cannot be read: {error}"),
            Err(_) => format!("the index gave no answer within {} s", ANSWER_WITHIN.as_secs()),
        };
        // The whole index may have failed since its health was last looked at.
        self.pipelines.forget(alert);
        match self.pipelines.health(&self.node, alert, None).await {
            Health::Unreadable(cause) => (Values::new(), Some(shared(cause))),
            _ => (Values::new(), own(cause, patience)),
        }
    }

    async fn store(
        &mut self,
        name: &str,
        watched: &mut TrackedAlert,
        alert: Option<&Alert>,
        changes: &[Change],
    ) -> Result<(), Failure> {
        let (stored, mut ops) = (&mut watched.stored, Vec::new());
        for change in changes {
            stored.state.apply(change.clone());
            let notifiers = self.notifiers_of(change.to, stored);
            if !notifiers.is_empty() {
                let notification = wording::notification(&self.node, name, alert, &stored.notified, change).await;
                ops.extend(notification.store_for(&notifiers));
            }
        }
        let (path, value) = (format!("{STATES}/{name}"), json!(stored).to_string());
        ops.push(if watched.is_stored { Op::set(path, value) } else { Op::create(path, value) });
        self.term.commit_with((), ops).await?;
        watched.is_stored = true;
        Ok(())
    }

    /// Counts a change of an alert, and returns the notifiers to which it is news.
    fn notifiers_of(&mut self, phase: Phase, StoredAlert { notified, .. }: &StoredAlert) -> Vec<String> {
        let is_news = |notifier: &&String| {
            if matches!(phase, Phase::Firing | Phase::Resolved) {
                return true;
            }
            let key = (notified.unknown_subject.clone(), (*notifier).clone());
            let before = self.unknown.remove(&key).unwrap_or(0);
            let after = if phase == Phase::Unknown { before + 1 } else { before.saturating_sub(1) };
            self.unknown.extend((after > 0).then_some((key, after)));
            before == 0 || after == 0
        };
        notified.notifiers.iter().filter(is_news).cloned().collect()
    }
}

impl TrackedAlert {
    fn new(stored: Option<StoredAlert>) -> Self {
        Self {
            revision: 0,
            alert: Err(Problem::new("", "its definition has not been read")),
            is_stored: stored.is_some(),
            stored: stored.unwrap_or_default(),
            due: Instant::now(),
            doubted_since: None,
            unconfirmed_since: None,
            measurer: Measurer::default(),
        }
    }

    /// See [`CONFIRM_AFTER`].
    fn confirmed_changes(&mut self, alert: &Alert, values: &Values, is_complete: bool, now: Timestamp) -> Vec<Change> {
        let [certain, all] = [false, is_complete].map(|it| self.stored.state.changes(alert, values, it, now));
        let since = self.unconfirmed_since.take().unwrap_or_else(Instant::now);
        if all == certain {
            return all;
        }
        let is_confirmed = since.elapsed() >= CONFIRM_AFTER;
        if !is_confirmed || all.len() == CHANGES_AT_ONCE {
            (self.unconfirmed_since, self.due) = (Some(since), since + CONFIRM_AFTER);
        }
        if is_confirmed { all } else { certain }
    }
}
