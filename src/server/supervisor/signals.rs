use std::{
    io,
    time::{Duration, Instant},
};

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

const ECHO: Duration = Duration::from_millis(300);

/// The signals that ask a process to stop. They are heard from the moment that this is made.
pub(crate) struct StopSignals(Vec<(SignalKind, Signal)>);

impl StopSignals {
    pub(crate) fn listen() -> io::Result<Self> {
        let mut kinds = vec![SignalKind::terminate(), SignalKind::interrupt(), SignalKind::quit()];
        kinds.extend((!is_under_nohup()).then(SignalKind::hangup));
        kinds.into_iter().map(|kind| Ok((kind, signal(kind)?))).collect::<io::Result<_>>().map(Self)
    }

    pub(crate) async fn next(&mut self) -> SignalKind {
        let index = select_all(self.0.iter_mut().map(|(_, signal)| Box::pin(signal.recv()))).await.1;
        self.0[index].0
    }

    /// Resolves when the operator asks again. One request often arrives twice, as when a terminal or systemd signals
    /// both a supervisor and its child, so what follows the first signal closely does not count.
    pub(crate) async fn repeated(&mut self) {
        let first = Instant::now();
        loop {
            self.next().await;
            if first.elapsed() >= ECHO {
                return;
            }
        }
    }
}

/// SIGHUP is the lowest bit in the mask of ignored signals.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 == 1)
}
