//! When a notifier sends.

use std::time::Duration;

use tokio::time::Instant;

use super::Message;

/// How long the first notification after a quiet time waits for others that have the same cause.
const GATHER: Duration = Duration::from_millis(500);
const LONGEST_GAP: Duration = Duration::from_mins(5);

/// The gap between messages doubles for as long as each is followed by more, so a storm makes only a few.
pub(super) struct SendSchedule {
    least_gap: Duration,
    gap: Duration,
    sent_at: Option<Instant>,
    /// When the pending message is due.
    pub(super) due_at: Option<Instant>,
}

impl SendSchedule {
    pub(super) fn new(gap: Duration) -> Self {
        Self { least_gap: gap, gap, sent_at: None, due_at: None }
    }

    pub(super) fn is_due(&mut self, pending: &Message) -> bool {
        let now = Instant::now();
        if self.due_at.is_none() && !pending.is_empty() {
            let gap_ends = self.sent_at.map(|time| time + self.gap).filter(|time| *time > now);
            self.due_at = Some(gap_ends.unwrap_or(now + GATHER.min(self.least_gap)));
            self.gap = if gap_ends.is_some() { LONGEST_GAP.min(self.gap * 2) } else { self.least_gap };
        }
        // Waiting longer would not make a full message say more.
        let cannot_grow = pending.is_full() && self.sent_at.is_none_or(|time| time + self.least_gap <= now);
        self.due_at.take_if(|time| *time <= now || cannot_grow).is_some()
    }

    pub(super) fn on_sent(&mut self) {
        self.sent_at = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;
    use crate::runtime::Notification;

    #[tokio::test(start_paused = true)]
    async fn an_hours_storm_makes_a_few_messages_and_the_next_after_a_quiet_time_is_prompt() {
        let (mut schedule, message) =
            (SendSchedule::new(Duration::from_secs(10)), Message::of(Notification::event("", "", "")));
        let mut sent = 0;
        for _ in 0..3_600 {
            if schedule.is_due(&message) {
                schedule.on_sent();
                sent += 1;
            }
            sleep(Duration::from_secs(1)).await;
        }
        assert!((12..20).contains(&sent), "{sent}");
        sleep(LONGEST_GAP).await;
        assert!(schedule.is_due(&message));
        schedule.on_sent();
        sleep(LONGEST_GAP).await;
        assert!(!schedule.is_due(&message));
        sleep(GATHER).await;
        assert!(schedule.is_due(&message));
    }
}
