//! Slows down the addresses that send wrong tokens.

use std::{
    hash::{BuildHasher, RandomState},
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::{extract::ConnectInfo, http::Extensions};
use metrics::counter;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::listener::{Activity, Wait};

pub(crate) const WRONG_TOKENS: &str = "hotseat_wrong_tokens_total";

const FREE_FAILURES: u32 = 10;
const FIRST_DELAY: Duration = Duration::from_millis(125);
const LONGEST_DELAY: Duration = Duration::from_secs(1);
const FORGOTTEN_AFTER: Duration = Duration::from_mins(10);
const SLOTS: usize = 4096;

static THROTTLE: LazyLock<Mutex<Throttle>> = LazyLock::new(|| Mutex::new(Throttle::new()));

/// Waits for up to a second if the request's address has been sending wrong tokens. A route that checks a token of its own
/// awaits this before it answers, whether `offered` was right or not.
///
/// A right token waits too, until it has been accepted once from that address. Otherwise a guesser could take the
/// silence for a refusal, and would not have to wait. Nothing is ever refused.
pub fn throttle_wrong_tokens(request: &Extensions, offered: &str, is_right: bool) -> impl Future<Output = ()> + use<> {
    let peer = request.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip());
    let delay = THROTTLE.lock().delay(peer, offered, is_right);
    let connection = request.get::<Arc<Activity>>().cloned();
    async move {
        if !delay.is_zero() {
            // The listener may close a connection that waits, so guessers cannot fill it.
            connection.iter().for_each(|connection| connection.set(Wait::Throttle, true));
            sleep(delay).await;
            connection.iter().for_each(|connection| connection.set(Wait::Throttle, false));
        }
    }
}

/// Two tables of a fixed size, indexed by hash. Addresses that collide share their count, which only slows them.
struct Throttle {
    hasher: RandomState,
    /// How many wrong tokens an address has sent, and when it sent the last.
    failures: Vec<Option<(u32, Instant)>>,
    /// The hash of an address together with a right token that it has sent, and when the first such request is answered.
    accepted: Vec<Option<(u64, Instant)>>,
}

impl Throttle {
    fn new() -> Self {
        Self { hasher: RandomState::new(), failures: vec![None; SLOTS], accepted: vec![None; SLOTS] }
    }

    fn delay(&mut self, peer: Option<IpAddr>, offered: &str, is_right: bool) -> Duration {
        let source = peer.map(source_of);
        let (address, pair) = (self.hasher.hash_one(source), self.hasher.hash_one((source, offered)));
        let failures = &mut self.failures[address as usize % SLOTS];
        let count = failures.filter(|(_, last)| last.elapsed() < FORGOTTEN_AFTER).map_or(0, |(count, _)| count);
        let doubled = |times| FIRST_DELAY.saturating_mul(2_u32.saturating_pow(times)).min(LONGEST_DELAY);
        let delay = count.checked_sub(FREE_FAILURES).map_or(Duration::ZERO, doubled);
        if !is_right {
            *failures = Some((count.saturating_add(1), Instant::now()));
            counter!(WRONG_TOKENS).increment(1);
            if count == FREE_FAILURES {
                let address = peer.map(tracing::field::display);
                tracing::warn!(
                    address,
                    "more than {FREE_FAILURES} wrong tokens came from one address; slowing it down"
                );
            }
            return delay;
        }
        // A second request must not be answered before the first, or a guesser would send each guess twice.
        let slot = &mut self.accepted[pair as usize % SLOTS];
        let accepted = slot.filter(|(known, _)| *known == pair).unwrap_or((pair, Instant::now() + delay));
        *slot = Some(accepted);
        accepted.1.saturating_duration_since(Instant::now())
    }
}

/// One machine commonly has all the IPv6 addresses of a /64.
fn source_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn wrong_tokens_slow_their_address_but_not_a_token_that_it_has_used() {
        let mut throttle = Throttle::new();
        let mut delay =
            |address: &str, token| throttle.delay(address.parse().ok(), token, token != "wrong").as_millis();
        assert_eq!(delay("2001:db8::1", "in use"), 0);
        let delays: Vec<_> = (0..100).map(|host| delay(&format!("2001:db8::{host}"), "wrong")).collect();
        assert_eq!(delays[..15], [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 125, 250, 500, 1000, 1000]);
        assert_eq!(delay("2001:db8::1", "in use"), 0);
        assert_eq!(["new", "new", "wrong"].map(|token| delay("2001:db8::1", token)), [1000; 3]);
        tokio::time::advance(LONGEST_DELAY).await;
        assert_eq!(["new", "wrong"].map(|token| delay("2001:db8::1", token)), [0, 1000]);
        // Any one address may share the guesser's slot.
        assert!((1..5).any(|host| delay(&format!("192.0.2.{host}"), "wrong") == 0));
        tokio::time::advance(FORGOTTEN_AFTER).await;
        assert_eq!(delay("2001:db8::1", "wrong"), 0);
    }
}
