//! Calls to executors, confined to the networks that the settings allow.

use std::{
    collections::HashSet,
    io,
    net::{IpAddr, SocketAddr},
    path::Path,
    time::Duration,
};

use parking_lot::Mutex;
use reqwest::{
    Certificate, Client, Response,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect, retry,
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use url::{Host, Url};

use super::{
    APP_HEADER, JobRequest, LogReply, LogRequest, Reply, RunRequest, STOPPING, SUCCESS, TOKEN_HEADER,
    native::{KillRuns, StartAnswer, StartRuns},
};
use crate::{
    Problem, Reloading, Secret, read_text, with_causes,
    workers::jobs::settings::{ExecutorSettings, Networks},
};

const LARGEST_REPLY: usize = 32 << 20;
const MOST_REMEMBERED: usize = 10_000;
const LOG_WITHIN: Duration = Duration::from_secs(30);

/// Shorter than any server keeps an idle connection: one that is closed under a request leaves its outcome unknown.
const KEEP_CONNECTIONS: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub(crate) enum AddressError {
    #[error("`{0}` is not an executor's address; write it like http://10.0.0.5:9999/")]
    Malformed(String),
    #[error("cannot resolve {0}: {1}")]
    Unresolved(String, io::Error),
    #[error("{0} is outside the networks in executors.allow")]
    Forbidden(String),
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum CallError {
    /// Nothing was sent, or nothing was begun, so another executor may be tried.
    #[error("cannot be reached: {0}")]
    Unreachable(String),
    /// The executor may or may not have acted.
    #[error("did not answer: {0}")]
    Unanswered(String),
    #[error("refused: {0}")]
    Refused(String),
}

impl CallError {
    /// Whether the host answered that nothing listens on the port.
    pub(crate) fn is_closed_port(&self) -> bool {
        matches!(self, Self::Unreachable(cause) if cause.to_lowercase().contains("connection refused"))
    }
}

/// An executor, and the application that it registered under.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) address: String,
    pub(crate) app: String,
}

pub(crate) struct ExecutorClient {
    /// The addresses that were last found to have `trigger`, which is what version 3.5 calls `run`.
    with_trigger: Mutex<HashSet<String>>,
    http: Reloading<Client>,
    token: Secret,
    allowed: Networks,
    timeout: Duration,
}

fn http_client(allowed: &Networks, timeout: Duration, ca: Option<&Path>) -> Result<Client, String> {
    let mut http = Client::builder()
        .dns_resolver(allowed.clone())
        .no_proxy()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .pool_idle_timeout(KEEP_CONNECTIONS)
        // It must run out before the whole call's limit does, to prove that nothing was sent.
        .connect_timeout(timeout * 2 / 3);
    if let Some(ca) = ca {
        let pem = read_text(ca).map_err(|error| format!("{}: {error}", ca.display()))?;
        let authorities = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
        http = http.tls_certs_only(authorities.ok_or_else(|| format!("{}: holds no PEM certificate", ca.display()))?);
    }
    http.build().map_err(|error| with_causes(&error))
}

impl ExecutorClient {
    pub(crate) fn new(settings: &ExecutorSettings) -> Result<Self, Problem> {
        let (allowed, timeout, ca) = (settings.allow.clone(), *settings.call_timeout, settings.ca.clone());
        let http = Reloading::new(ca.clone(), move || http_client(&allowed, timeout, ca.as_deref()));
        Ok(Self {
            with_trigger: Mutex::default(),
            http: http.map_err(|cause| Problem::new("executors.ca", cause))?,
            token: settings.token.clone(),
            allowed: settings.allow.clone(),
            timeout,
        })
    }

    /// Whether a call to `address` would be allowed. Each call checks again, since a name can move.
    pub(crate) async fn check_address(&self, address: &str) -> Result<(), AddressError> {
        match self.url(address, "beat")?.domain() {
            Some(name) => resolve(&self.allowed, name).await.map(drop),
            None => Ok(()),
        }
    }

    pub(crate) async fn beat(&self, target: &Target) -> Result<(), CallError> {
        self.command(target, "beat", &"").await
    }

    /// Whether the executor has no run of the job.
    pub(crate) async fn is_idle(&self, target: &Target, job_id: i32) -> Result<bool, CallError> {
        match self.command(target, "idleBeat", &JobRequest { job_id }).await {
            // The protocol has one code for being busy and for a wrong token.
            Err(CallError::Refused(cause)) if !cause.starts_with("HTTP") && !cause.to_lowercase().contains("token") => {
                Ok(false)
            }
            answer => answer.map(|()| true),
        }
    }

    /// An executor does not say which version it speaks. One that does not know a route has started nothing, so it is
    /// safe to try the other.
    pub(crate) async fn run(&self, target: &Target, request: &RunRequest) -> Result<(), CallError> {
        let had_trigger = self.with_trigger.lock().contains(&target.address);
        let (likely, other) = if had_trigger { ("trigger", "run") } else { ("run", "trigger") };
        match self.command(target, likely, request).await {
            Err(CallError::Refused(cause)) if cause == STOPPING => Err(CallError::Unreachable(cause)),
            Err(CallError::Refused(cause)) if cause.contains("uri-mapping") || cause.starts_with("HTTP 404") => {
                self.command(target, other, request).await?;
                let mut known = self.with_trigger.lock();
                if had_trigger || known.len() >= MOST_REMEMBERED {
                    known.remove(&target.address);
                } else {
                    known.insert(target.address.clone());
                }
                Ok(())
            }
            answer => answer,
        }
    }

    /// Kills every run of the job on that executor: XXL-JOB's protocol has no way to name one.
    pub(crate) async fn kill(&self, target: &Target, job_id: i32) -> Result<(), CallError> {
        self.command(target, "kill", &JobRequest { job_id }).await
    }

    pub(crate) async fn start_runs(&self, target: &Target, runs: &StartRuns) -> Result<StartAnswer, CallError> {
        let answer = self.call(target, "startRuns", runs, self.timeout).await?;
        answer.ok_or_else(|| CallError::Unanswered("its reply was empty".to_owned()))
    }

    pub(crate) async fn kill_runs(&self, target: &Target, runs: &KillRuns) -> Result<(), CallError> {
        self.command(target, "killRuns", runs).await
    }

    pub(crate) async fn log(&self, target: &Target, lines: &LogRequest) -> Result<LogReply, CallError> {
        self.call(target, "log", lines, LOG_WITHIN).await.map(Option::unwrap_or_default)
    }

    async fn command(&self, target: &Target, verb: &str, body: &impl Serialize) -> Result<(), CallError> {
        self.call::<IgnoredAny>(target, verb, body, self.timeout).await.map(drop)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        target: &Target,
        verb: &str,
        body: &impl Serialize,
        timeout: Duration,
    ) -> Result<Option<T>, CallError> {
        let url = self.url(&target.address, verb).map_err(|error| CallError::Unreachable(error.to_string()))?;
        let request = self.http.get().post(url).header(TOKEN_HEADER, self.token.expose());
        let response = request.header(APP_HEADER, target.app.as_bytes()).json(body).timeout(timeout).send().await?;
        let status = response.status();
        match serde_json::from_slice::<Reply<T>>(&read_body(response).await?) {
            // An executor refuses with HTTP 200. A gateway's error, JSON or not, says nothing of what the executor did.
            _ if status.is_server_error() => Err(CallError::Unanswered(format!("HTTP {status}"))),
            Ok(Reply { code: SUCCESS, content, data, .. }) => Ok(content.or(data)),
            Ok(Reply { code, msg, .. }) => Err(CallError::Refused(msg.unwrap_or_else(|| format!("code {code}")))),
            Err(_) if status.is_client_error() || status.is_redirection() => {
                Err(CallError::Refused(format!("HTTP {status}")))
            }
            Err(error) => Err(CallError::Unanswered(format!("HTTP {status} without the JSON expected: {error}"))),
        }
    }

    /// A name in the URL is left to the resolver.
    fn url(&self, address: &str, verb: &str) -> Result<Url, AddressError> {
        let url = Url::parse(&format!("{}/{verb}", address.trim_end_matches('/'))).ok().filter(|url| {
            let is_plain = url.query().or(url.fragment()).or(url.password()).is_none() && url.username().is_empty();
            is_plain && matches!(url.scheme(), "http" | "https")
        });
        let url = url.ok_or_else(|| AddressError::Malformed(address.to_owned()))?;
        let ip = match url.host() {
            Some(Host::Ipv4(ip)) => IpAddr::from(ip),
            Some(Host::Ipv6(ip)) => IpAddr::from(ip),
            _ => return Ok(url),
        };
        if self.allowed.contains(ip) { Ok(url) } else { Err(AddressError::Forbidden(ip.to_string())) }
    }
}

async fn read_body(mut response: Response) -> Result<Vec<u8>, CallError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_REPLY {
            return Err(CallError::Unanswered(format!("its reply is larger than {} MiB", LARGEST_REPLY >> 20)));
        }
    }
    Ok(body)
}

impl From<reqwest::Error> for CallError {
    fn from(error: reqwest::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let cause = if cause.contains("UnknownIssuer") { format!("{cause}; set executors.ca") } else { cause };
        if error.is_connect() { Self::Unreachable(cause) } else { Self::Unanswered(cause) }
    }
}

async fn resolve(allowed: &Networks, name: &str) -> Result<Vec<SocketAddr>, AddressError> {
    let found = tokio::net::lookup_host((name, 0)).await;
    let found = found.map_err(|error| AddressError::Unresolved(name.to_owned(), error))?;
    let inside: Vec<_> = found.filter(|address| allowed.contains(address.ip())).collect();
    if inside.is_empty() { Err(AddressError::Forbidden(name.to_owned())) } else { Ok(inside) }
}

impl Resolve for Networks {
    fn resolve(&self, name: Name) -> Resolving {
        let allowed = self.clone();
        Box::pin(async move { Ok(Box::new(resolve(&allowed, name.as_str()).await?.into_iter()) as Addrs) })
    }
}
