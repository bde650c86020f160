use std::time::Duration;

/// Exponential backoff: delays that double up to a limit, with jitter so that retries spread out.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    /// Creates a backoff whose delays start at `first` and never exceed `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    /// Returns the next delay. Jitter shortens it by up to a quarter.
    pub fn next_delay(&mut self) -> Duration {
        let step = self.next.min(self.longest);
        self.next = step.saturating_mul(2);
        step.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    /// Sleeps for the next delay.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    /// Returns to the first delay. Call it after a success.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

/// The delays, without end. This is how retry crates such as `backon` take a backoff.
impl Iterator for Backoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(self.next_delay())
    }
}

impl Default for Backoff {
    /// From 50 ms to 5 s.
    fn default() -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(5))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_longest_and_start_over_after_a_reset() {
        let mut backoff = Backoff::new(Duration::from_secs(4), Duration::from_secs(20));
        for step in [4.0, 8.0, 16.0, 20.0, 20.0] {
            assert!((step * 0.75..=step).contains(&backoff.next_delay().as_secs_f64()));
        }
        backoff.reset();
        assert!(backoff.next_delay() <= Duration::from_secs(4));
    }
}
