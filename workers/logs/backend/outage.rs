//! Riding out a server's short absence.

use std::cell::RefCell;
use std::fmt::Display;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::Backoff;

/// Past this the task fails, so that another node can get a turn. It then resumes from its checkpoint.
const GIVE_UP_AFTER: Duration = Duration::from_secs(20);

/// A write that takes this long counts as stalled.
const STALL_AFTER: Duration = Duration::from_secs(2);

tokio::task_local! {
    static STALL_REASON: RefCell<Option<String>>;
}

/// Runs `work`. While it is stalled, `tell` is given the last [reason](set_stall_reason) every few seconds.
pub(crate) async fn report_stalls<T>(work: impl Future<Output = T>, mut tell: impl FnMut(Option<String>)) -> T {
    let watch = async {
        let mut work = pin!(work);
        loop {
            match timeout(STALL_AFTER, &mut work).await {
                Ok(outcome) => return outcome,
                Err(_) => tell(STALL_REASON.with(|reason| reason.borrow().clone())),
            }
        }
    };
    STALL_REASON.scope(RefCell::default(), watch).await
}

/// Tells the enclosing [`report_stalls`] what the caller is waiting for.
pub(crate) fn set_stall_reason(what: impl Display) {
    STALL_REASON.try_with(|reason| reason.replace(Some(what.to_string()))).ok();
}

/// A run of failures with no progress between them.
pub(crate) struct Outage {
    server: &'static str,
    began: Option<Instant>,
    backoff: Backoff,
}

impl Outage {
    pub fn describe_metrics() {
        metrics::describe_counter!("hotseat_backend_retries_total", "Failed calls to a server that were tried again.");
    }

    pub fn new(server: &'static str) -> Self {
        Self { server, began: None, backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(3)) }
    }

    /// Waits before the next attempt, or hands the error back once the outage has lasted too long.
    pub async fn wait<E: Display>(&mut self, error: E) -> Result<(), E> {
        if self.began.is_none() {
            tracing::warn!(server = self.server, %error, "trying again");
        }
        if self.began.get_or_insert_with(Instant::now).elapsed() > GIVE_UP_AFTER {
            return Err(error);
        }
        set_stall_reason(error);
        metrics::counter!("hotseat_backend_retries_total", "server" => self.server).increment(1);
        self.backoff.wait().await;
        Ok(())
    }

    /// Notes progress, after which a failure begins a new outage.
    pub fn end(&mut self) {
        *self = Self::new(self.server);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_ridden_out_for_twenty_seconds_from_the_last_progress() {
        let mut outage = Outage::new("test");
        for _ in 0..2 {
            let (began, mut attempts) = (Instant::now(), 0);
            while outage.wait("down").await.is_ok() {
                attempts += 1;
            }
            assert!((20..26).contains(&began.elapsed().as_secs()) && attempts < 40, "{attempts} attempts");
            outage.end();
        }
    }
}
