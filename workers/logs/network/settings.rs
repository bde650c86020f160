//! The `[inputs]` table of a node's settings.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::workers::logs::log_type::MaskRule;
use crate::workers::logs::parse::Mask;
use crate::workers::logs::stream::check_name;
use crate::{Period, Problem, Secret, Section};

const MOST_CONNECTIONS: u32 = 50_000;

/// Listeners for senders on the network. Each is off until it is set.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct InputSettings {
    pub syslog: Option<SyslogSettings>,
    pub http: Option<HttpSettings>,
}

/// Syslog over UDP, TCP and TLS.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct SyslogSettings {
    /// The address for UDP and plain TCP, such as `0.0.0.0:5514`.
    pub listen: Option<SocketAddr>,
    pub tls: Option<SyslogTls>,
    /// The stream that the messages go to.
    pub stream: String,
    /// Secrets to hide before a message is stored.
    #[serde(default)]
    pub mask: Vec<MaskRule>,
    /// How many connections each address serves at once.
    #[serde(default = "default_connections")]
    pub max_connections: u32,
    /// How long a connection may be silent before it is closed.
    #[serde(default = "default_idle_timeout")]
    pub idle_timeout: Period,
}

/// A listener for syslog over TLS.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SyslogTls {
    /// Such as `0.0.0.0:6514`.
    pub listen: SocketAddr,
    /// A PEM file.
    pub certificate: PathBuf,
    /// A PEM file.
    pub key: PathBuf,
}

/// The routes below `/ingest`, on the node's own listener.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct HttpSettings {
    /// Opens `/ingest`, and nothing else.
    pub token: Secret,
    /// Secrets to hide before an event is stored.
    #[serde(default)]
    pub mask: Vec<MaskRule>,
}

fn default_connections() -> u32 {
    2048
}

fn default_idle_timeout() -> Period {
    Duration::from_hours(1).into()
}

impl Section for InputSettings {
    const KEY: &'static str = "inputs";

    fn check(&self) -> Result<(), Problem> {
        self.syslog.as_ref().map_or(Ok(()), SyslogSettings::check).map_err(|problem| problem.within("syslog"))?;
        self.http
            .as_ref()
            .map_or(Ok(()), |http| Mask::new(&http.mask).map(drop))
            .map_err(|problem| problem.within("http"))
    }
}

impl SyslogSettings {
    fn check(&self) -> Result<(), Problem> {
        if self.listen.is_none() && self.tls.is_none() {
            return Err(Problem::new("listen", "give `listen`, `tls` or both"));
        }
        if !(1..=MOST_CONNECTIONS).contains(&self.max_connections) {
            return Err(Problem::new("maxConnections", format!("must be from 1 to {MOST_CONNECTIONS}")));
        }
        if *self.idle_timeout < Duration::from_secs(1) {
            return Err(Problem::new("idleTimeout", "must be at least 1s"));
        }
        check_name(&self.stream).map_err(|why| Problem::new("stream", why))?;
        Mask::new(&self.mask).map(drop)
    }
}
