//! Reading a run's log from its executor.

use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ApiError, Node,
    workers::jobs::{
        protocol::{ExecutorClient, LogRequest, Target, with_line_breaks},
        run::Run,
        znodes::{self, Cursor},
    },
};

/// How far an executor that cannot be asked for its last page is followed towards it.
const MOST_PAGES_SKIPPED: usize = 100;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LogPage {
    pub(crate) text: String,
    pub(crate) first_line: u64,
    pub(crate) next_line: u64,
    /// Whether the run has ended and no lines remain.
    pub(crate) ended: bool,
    /// Whether the log is older than those that its executor keeps.
    pub(crate) expired: bool,
}

/// The page that begins with `from_line`, which counts from 1.
pub(crate) async fn log(node: &Node, run: &Run, from_line: u64) -> Result<LogPage, ApiError> {
    read(node, run, from_line, false).await
}

pub(crate) async fn last_log_page(node: &Node, run: &Run) -> Result<LogPage, ApiError> {
    let mut page = read(node, run, 1, true).await?;
    for _ in (0..MOST_PAGES_SKIPPED).take_while(|_| run.owner.is_none()) {
        match log(node, run, page.next_line).await? {
            next if next.next_line > page.next_line => page = next,
            _ => break,
        }
    }
    Ok(page)
}

async fn read(node: &Node, run: &Run, from_line: u64, last_page: bool) -> Result<LogPage, ApiError> {
    let (from_line, has_ended) = (from_line.clamp(1, u32::MAX.into()), !run.state.is_open());
    let (Some(address), Some(sent_at)) = (&run.executor, run.sent_at.map(|time| time.as_millisecond())) else {
        return Ok(LogPage { first_line: from_line, next_line: from_line, ended: has_ended, ..LogPage::default() });
    };
    let no_token = || ApiError::new(StatusCode::CONFLICT, "this node has no executors.token; ask one that has");
    let cursor = node.store().get(&znodes::job(&run.job)).await?.and_then(|entry| entry.json::<Cursor>().ok());
    let request = LogRequest {
        job_id: cursor.unwrap_or_default().number,
        log_id: run.id,
        log_date_tim: sent_at,
        log_date_time: sent_at,
        from_line_num: from_line,
        last_page,
    };
    let target = Target { address: address.clone(), app: run.app.clone().unwrap_or_default() };
    let reply = node.state::<ExecutorClient>().ok_or_else(no_token)?.log(&target, &request).await;
    let reply = reply.map_err(|error| ApiError::new(StatusCode::BAD_GATEWAY, format!("{address} {error}")))?;

    // Executors disagree on what `toLineNum` is when there are no new lines.
    let text = reply.log_content.unwrap_or_default();
    let has_lines = !text.is_empty() && reply.to_line_num >= from_line;
    // They answer for a missing log with a notice, which has no line end. It may only mean that the run is queued.
    let has_lines = has_lines && (text.contains('\n') || reply.to_line_num > from_line);
    let is_a_node = address.ends_with("/executor/");
    Ok(LogPage {
        first_line: if is_a_node { reply.from_line_num } else { from_line },
        next_line: if has_lines { reply.to_line_num.saturating_add(1) } else { from_line },
        ended: has_ended && !has_lines,
        expired: reply.is_expired,
        text: match (has_lines || has_ended, is_a_node) {
            (false, _) => String::new(),
            (true, true) => text,
            (true, false) => with_line_breaks(&text),
        },
    })
}

/// Removes the terminal's control sequences, such as those for colours.
pub(crate) fn without_colours(text: &str) -> String {
    let mut parts = text.split("\u{1b}[");
    let first = parts.next().unwrap_or_default();
    let after_sequence = |part| {
        let rest = str::trim_start_matches(part, |letter| matches!(letter, ' '..='?'));
        rest.strip_prefix(|letter| matches!(letter, '@'..='~')).unwrap_or(rest)
    };
    std::iter::once(first).chain(parts.map(after_sequence)).collect()
}
