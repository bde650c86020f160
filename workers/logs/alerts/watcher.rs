//! The elected task that checks every alert. A change of state and its notifications are one transaction.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout};

use super::definition::{Alert, Alerts};
use super::measure::{self, ExpectedGroups, Pipelines};
use super::state::{AlertState, CHANGES_AT_ONCE, Change, STATES, Values};
use super::wording;
use crate::store::{Entries, Op};
use crate::workers::text::shorten;
use crate::{ApiError, Failure, Node, Problem, Report, Term, Worker};

pub(super) const TASK: &str = "watch";

const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// How long a doubt may last before it is told of, unless half the alert's period is shorter.
const PATIENCE: Duration = Duration::from_mins(1);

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

struct Watched {
    revision: u64,
    alert: Result<Alert, Problem>,
    state: AlertState,
    is_stored: bool,
    due: Instant,
    doubted_since: Option<Instant>,
    expected: ExpectedGroups,
}

struct Watch {
    term: Term<()>,
    node: Node,
    pipelines: Pipelines,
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
        handle
            .until_stopped(Watch { term, node, pipelines: Pipelines::default(), gauges }.run())
            .await
            .unwrap_or(Ok(()))
    }
}

impl Watch {
    async fn run(mut self) -> Result<(), Failure> {
        let (store, mut definitions) = (self.node.store().clone(), self.node.catalog().follow::<Alerts>());
        store.ensure(STATES).await?;
        store.sync().await?;
        let stored = store.list(STATES).await?.into_iter();
        let mut all: BTreeMap<_, _> = stored
            .map(|(name, entry)| (name, Watched::new(entry.json().ok().or(Some(AlertState::default())))))
            .collect();
        definitions.loaded().await;
        self.define(&mut all, &definitions.entries()).await?;
        loop {
            let began = Instant::now();
            for (name, watched) in all.iter_mut().filter(|(_, watched)| watched.due <= began) {
                self.check(name, watched).await?;
            }
            let unknown =
                all.iter().filter_map(|(name, watched)| Some(format!("{name}: {}", watched.state.unknown.as_ref()?)));
            let mut report = Report::default();
            report.notes.extend(unknown.take(10));
            self.term.report(report);
            let next = all.values().map(|watched| watched.due).min().unwrap_or(began + PATIENCE);
            tokio::select! {
                () = definitions.changed() => self.define(&mut all, &definitions.entries()).await?,
                // Alerts that fall due close together are checked together.
                () = sleep_until(next.max(began + Duration::from_millis(200))) => {}
            }
        }
    }

    async fn define(&mut self, all: &mut BTreeMap<String, Watched>, entries: &Entries) -> Result<(), Failure> {
        for (name, mut watched) in all.extract_if(.., |name, _| !entries.contains_key(name)).collect::<Vec<_>>() {
            // Whoever was told that it fires must not be left to think that it still does.
            while let Ok(alert) = watched.alert.clone()
                && !watched.state.firing.is_empty()
            {
                let changes = watched.state.apply(&alert, &Values::new(), true, Timestamp::now());
                self.store(&name, &mut watched, Some(&alert), &changes).await?;
            }
            if watched.is_stored {
                self.term.commit_with((), vec![Op::delete(format!("{STATES}/{name}"))]).await?;
            }
            self.gauges.0.0.lock().remove(&name);
        }
        for (name, entry) in entries.iter().filter(|(name, _)| crate::check_name(name).is_ok()) {
            let watched = all.entry(name.clone()).or_insert_with(|| Watched::new(None));
            if watched.revision != entry.revision
                && let Some(alert) = self.node.catalog().get::<Alerts>(name).transpose()
            {
                (watched.revision, watched.alert) = (entry.revision, alert);
                (watched.due, watched.expected) = (Instant::now(), ExpectedGroups::default());
            }
        }
        Ok(())
    }

    async fn check(&mut self, name: &str, watched: &mut Watched) -> Result<(), Failure> {
        let (now, alert) = (Timestamp::now(), watched.alert.clone());
        watched.due = Instant::now() + alert.as_ref().map_or(PATIENCE, Alert::interval);
        let read = async {
            let alert = alert.as_ref().map_err(|problem| ApiError::from(problem.clone()))?;
            let doubt = self.pipelines.doubt(&self.node, alert).await?;
            Ok((measure::values(&self.node, alert, &mut watched.expected).await?, doubt))
        };
        let silent = || Err(ApiError::new(StatusCode::GATEWAY_TIMEOUT, "no answer within 30 s"));
        let patience = alert.as_ref().map_or(Duration::ZERO, |alert| PATIENCE.min(*alert.over / 2));
        let (values, doubt, patience) = match timeout(ANSWER_WITHIN, read).await.unwrap_or_else(|_| silent()) {
            Ok((values, doubt)) => (values, doubt, patience),
            Err(error) if error.status().is_client_error() => (Values::new(), Some(error.to_string()), Duration::ZERO),
            Err(error) => (Values::new(), Some(format!("the index cannot be read: {error}")), patience),
        };

        watched.doubted_since = doubt.as_ref().map(|_| watched.doubted_since.unwrap_or_else(Instant::now));
        let mut changes = Vec::new();
        if watched.doubted_since.is_none_or(|since| since.elapsed() >= patience) {
            changes.extend(watched.state.set_unknown(doubt.as_ref().map(|cause| shorten(cause, 500)), now));
        }
        changes.extend(alert.iter().flat_map(|alert| watched.state.apply(alert, &values, doubt.is_none(), now)));
        if changes.len() >= CHANGES_AT_ONCE {
            watched.due = Instant::now();
        }
        if !changes.is_empty() {
            self.store(name, watched, alert.as_ref().ok(), &changes).await?;
        }
        let state = AlertState {
            firing: watched.state.firing.clone(),
            unknown: watched.state.unknown.clone(),
            history: Vec::new(),
        };
        self.gauges.0.0.lock().insert(name.to_owned(), (if doubt.is_none() { values } else { Values::new() }, state));
        Ok(())
    }

    async fn store(
        &mut self,
        name: &str,
        watched: &mut Watched,
        alert: Option<&Alert>,
        changes: &[Change],
    ) -> Result<(), Failure> {
        let (path, value) = (format!("{STATES}/{name}"), json!(watched.state).to_string());
        let mut ops = vec![if watched.is_stored { Op::set(path, value) } else { Op::create(path, value) }];
        for (alert, change) in alert.filter(|alert| !alert.notify.is_empty()).into_iter().cycle().zip(changes) {
            ops.extend(wording::notification(&self.node, name, alert, change).await.store_for(&alert.notify));
        }
        self.term.commit_with((), ops).await?;
        watched.is_stored = true;
        Ok(())
    }
}

impl Watched {
    fn new(stored: Option<AlertState>) -> Self {
        Self {
            revision: 0,
            alert: Err(Problem::new("", "its definition has not been read")),
            is_stored: stored.is_some(),
            state: stored.unwrap_or_default(),
            due: Instant::now(),
            doubted_since: None,
            expected: ExpectedGroups::default(),
        }
    }
}
