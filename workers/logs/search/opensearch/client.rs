//! HTTP to the cluster: addresses, credentials and errors.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Certificate, Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::workers::logs::backend::CaCertificates;
use crate::workers::logs::search::find::MAX_RESULT_BYTES;
use crate::{Reloading, with_causes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the minute for which the server itself waits for a shard.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ServerError {
    #[error("opensearch at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("opensearch at {url} answered {status}: {reason}")]
    Refused { url: String, status: StatusCode, reason: String },
    #[error("opensearch answered with more than {} MiB: ask for fewer events", MAX_RESULT_BYTES >> 20)]
    TooMuch,
    #[error("opensearch gave an answer that cannot be understood: {0}")]
    Garbled(String),
    #[error("opensearch cannot do that yet: {0}")]
    NotYet(String),
    #[error("opensearch holds `{0}` in a later format than this hotseat knows: upgrade it")]
    Newer(String),
}

impl ServerError {
    /// Whether the server is away or busy, rather than opposed to the request.
    pub(crate) fn is_outage(&self) -> bool {
        let is_transient = |status: StatusCode| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        matches!(self, Self::Unreachable { .. }) || self.status().is_some_and(is_transient)
    }

    pub(super) fn status(&self) -> Option<StatusCode> {
        if let Self::Refused { status, .. } = self { Some(*status) } else { None }
    }
}

pub(crate) struct Client {
    http: Reloading<reqwest::Client>,
    /// Called for each request, since a password in a file may change.
    authorization: Box<dyn Fn() -> Option<HeaderValue> + Send + Sync>,
    urls: Vec<Url>,
    /// Counts failures. The URL in use moves on with it.
    failures: AtomicUsize,
}

fn http_client(has_tls: bool, authorities: &str) -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REQUEST_TIMEOUT);
    let authorities = Certificate::from_pem_bundle(authorities.as_bytes())?;
    // Plain HTTP must work on a host that has no system certificates to load.
    if has_tls { builder.tls_certs_merge(authorities) } else { builder.tls_certs_only([]) }.build()
}

impl Client {
    /// `urls` is not empty. `authorities` are trusted besides the system's.
    pub fn new(
        urls: Vec<Url>,
        authorization: impl Fn() -> Option<HeaderValue> + Send + Sync + 'static,
        authorities: Option<CaCertificates>,
    ) -> Result<Self, String> {
        let has_tls = urls.iter().any(|url| url.scheme() == "https");
        let http = Reloading::new(authorities.clone().map(|authorities| authorities.path), move || {
            let pem = authorities.as_ref().map(CaCertificates::read_pem).transpose()?;
            http_client(has_tls, &pem.unwrap_or_default()).map_err(|error| with_causes(&error))
        })?;
        Ok(Self { http, authorization: Box::new(authorization), urls, failures: AtomicUsize::new(0) })
    }

    pub fn urls(&self) -> &[Url] {
        &self.urls
    }

    /// `path` has no leading slash, and holds only names of our own making.
    pub(super) async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, ServerError> {
        self.send(method, path, |request| if let Some(body) = body { request.json(body) } else { request }).await
    }

    pub(super) async fn post_lines<T: DeserializeOwned>(&self, path: &str, lines: &[u8]) -> Result<T, ServerError> {
        self.send(Method::POST, path, |request| {
            request.header(CONTENT_TYPE, "application/x-ndjson").body(lines.to_vec())
        })
        .await
    }

    /// Tries each URL once, from the one that last worked. Every request that we make is safe to repeat.
    pub(super) async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, ServerError> {
        let mut turn = self.failures.load(Ordering::Relaxed);
        let last_turn = turn + self.urls.len() - 1;
        loop {
            let outcome = self.send_to(&self.urls[turn % self.urls.len()], method.clone(), path, &fill).await;
            if turn == last_turn || !outcome.as_ref().is_err_and(ServerError::is_outage) {
                return outcome;
            }
            turn += 1;
            self.failures.store(turn, Ordering::Relaxed);
        }
    }

    pub(super) async fn send_to<T: DeserializeOwned>(
        &self,
        url: &Url,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, ServerError> {
        let url = url.as_str().trim_end_matches('/');
        let unreachable = |error: reqwest::Error| ServerError::Unreachable {
            url: url.to_owned(),
            cause: with_causes(&error.without_url()),
        };
        let mut request = self.http.get().request(method, format!("{url}/{path}"));
        if let Some(authorization) = (self.authorization)() {
            request = request.header(AUTHORIZATION, authorization);
        }
        let mut response = fill(request).send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_RESULT_BYTES {
                return Err(ServerError::TooMuch);
            }
        }
        match response.status() {
            status if status.is_success() => {
                serde_json::from_slice(&body).map_err(|error| ServerError::Garbled(error.to_string()))
            }
            status => Err(ServerError::Refused { url: url.to_owned(), status, reason: reason(status, &body) }),
        }
    }
}

fn reason(status: StatusCode, body: &[u8]) -> String {
    if status == StatusCode::UNAUTHORIZED {
        return "check `user` and `password`, or `apiKey`, under [opensearch]".into();
    }
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    let error = &reply["error"];
    let reason = [&error["root_cause"][0]["reason"], &error["reason"], error].into_iter().find_map(Value::as_str);
    reason.unwrap_or("no reason given").to_owned()
}
