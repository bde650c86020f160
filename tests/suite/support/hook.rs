//! A webhook that keeps what it is sent.

use std::sync::Arc;

use axum::{Json, Router, http::StatusCode};
use parking_lot::Mutex;
use serde_json::Value;

use super::eventually;

pub struct Hook {
    url: String,
    calls: Arc<Mutex<Calls>>,
}

#[derive(Default)]
struct Calls {
    is_refusing: bool,
    accepted: Vec<Value>,
    refused: Vec<Value>,
}

impl Hook {
    /// The token in its address, which a refusal repeats.
    pub const SECRET: &str = "a-secret-in-the-address";

    /// It refuses a message that has this text, as a firewall or a chat service's filter would.
    pub const FORBIDDEN: &str = "forbidden-text";

    pub async fn start() -> Self {
        let (listener, calls) =
            (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Calls>>::default());
        let (url, own) = (format!("http://{}/{}", listener.local_addr().unwrap(), Self::SECRET), calls.clone());
        let take = async move |Json(message): Json<Value>| {
            let mut calls = own.lock();
            if calls.is_refusing {
                calls.refused.push(message);
                return (StatusCode::SERVICE_UNAVAILABLE, Self::SECRET);
            }
            if message.to_string().contains(Self::FORBIDDEN) {
                return (StatusCode::FORBIDDEN, "blocked");
            }
            calls.accepted.push(message);
            (StatusCode::OK, "")
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(take)).into_future());
        Self { url, calls }
    }

    /// The settings of a notifier that calls it.
    pub fn settings(&self, name: &str) -> String {
        format!("notifiers.{name}.url = '{}'\nnotifiers.{name}.gap = '100ms'", self.url)
    }

    pub fn refuse(&self, is_refusing: bool) {
        self.calls.lock().is_refusing = is_refusing;
    }

    pub fn refused(&self) -> Vec<Value> {
        self.calls.lock().refused.clone()
    }

    /// The notifications of every message that it has accepted, repeats included.
    pub fn accepted(&self) -> Vec<Value> {
        let calls = self.calls.lock();
        calls.accepted.iter().flat_map(|message| message["notifications"].as_array().unwrap().clone()).collect()
    }

    /// Waits until it has accepted notifications that stand for at least `count` events, and returns them all.
    pub async fn notifications(&self, count: u64) -> Vec<Value> {
        let is_enough = |all: &Vec<Value>| all.iter().filter_map(|it| it["count"].as_u64()).sum::<u64>() >= count;
        eventually("the webhook is called", async || self.accepted(), is_enough).await
    }
}
