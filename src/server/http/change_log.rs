//! Logs who asks for each change. History has only edits, and goes with its definition.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use axum::extract::{OriginalUri, Request};
use parking_lot::Mutex;

use crate::config::shorten;

/// The query parameters that say what is changed. Others may hold text that is private, or is being erased.
const LOGGED_PARAMETERS: [&str; 5] = ["tasks", "member", "action", "to", "dryRun"];
const LONGEST_REQUEST: usize = 500;

/// A program may trigger one job thousands of times a second.
const MOST_REPEATS: u32 = 10;
const PERIOD: Duration = Duration::from_secs(60);
const MOST_COUNTED: usize = 1_000;

/// How often each token has sent each request, in the period that began at the given time.
#[derive(Default)]
pub(super) struct ChangeLog(Mutex<HashMap<(String, String), (u32, Instant)>>);

impl ChangeLog {
    /// Call it before the request is carried out, since its sender can hang up before the end.
    pub(super) fn record(&self, by: &str, request: &Request) {
        let uri = request.extensions().get::<OriginalUri>().map_or(request.uri(), |original| &original.0);
        let is_logged = |pair: &&str| pair.split_once('=').is_some_and(|(name, _)| LOGGED_PARAMETERS.contains(&name));
        let query = uri.query().unwrap_or_default().split('&').filter(is_logged).collect::<Vec<_>>().join("&");
        let line = format!("{} {}{}{query}", request.method(), uri.path(), if query.is_empty() { "" } else { "?" });
        let line = shorten(&line, LONGEST_REQUEST);
        match self.count(by, &line) {
            ..MOST_REPEATS => tracing::info!("{by} asks for {line}"),
            MOST_REPEATS => tracing::info!("{by} asks for {line}; further repeats within this minute are not logged"),
            _ => {}
        }
    }

    fn count(&self, by: &str, line: &str) -> u32 {
        let mut counts = self.0.lock();
        if counts.len() >= MOST_COUNTED {
            counts.clear();
        }
        let (count, since) = counts.entry((by.to_owned(), line.to_owned())).or_insert_with(|| (0, Instant::now()));
        if since.elapsed() >= PERIOD {
            (*count, *since) = (0, Instant::now());
        }
        *count += 1;
        *count
    }
}
