use std::io;

use futures_util::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

/// Listens from this call on, and resolves at the first signal that asks a process to stop.
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = SignalKind>> {
    let mut kinds = vec![SignalKind::terminate(), SignalKind::interrupt(), SignalKind::quit()];
    kinds.extend((!is_under_nohup()).then(SignalKind::hangup));
    let mut signals = kinds.iter().copied().map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(async move { kinds[select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await.1] })
}

/// SIGHUP is the lowest bit in the mask of ignored signals.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 == 1)
}
