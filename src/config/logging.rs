use std::io::{IsTerminal, stderr};

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{EnvFilter, fmt};

use crate::config::{LogFormat, Settings};

/// Libraries that log each retry or each merge. hotseat reports their failures itself, once.
const QUIET: &str = "zookeeper_client=error,tantivy=warn,lapin=off,rustls=error,rustls_platform_verifier=off";

/// While nobody reads standard error, lines beyond these are dropped. Waiting instead would cost the node its sessions.
const QUEUED_LINES: usize = 32_768;

/// Sends logs to standard error, unless the program has set a subscriber of its own. Dropping the guard flushes them.
pub(crate) fn init(settings: &Settings) -> WorkerGuard {
    let log = &settings.node.log;
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES).thread_name("log").finish(stderr());
    let filter = EnvFilter::new(format!("{QUIET},{}", log.level));
    let logs = fmt().with_env_filter(filter).with_writer(writer).log_internal_errors(false);
    let _ = match log.format {
        LogFormat::Text => logs.with_ansi(stderr().is_terminal()).with_target(false).try_init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).try_init(),
    };
    guard
}
