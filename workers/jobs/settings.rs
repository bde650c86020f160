//! The `[executors]` and `[jobs]` tables of a node's settings.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::PathBuf,
    time::Duration,
};

use ipnet::{IpNet, Ipv4Net};
use reqwest::header::HeaderValue;
use schemars::JsonSchema;
use serde::Deserialize;

use super::validation::{check_label, require};
use crate::{Period, Problem, Secret, Section, Settings};

/// Each is a znode, which ZooKeeper keeps in memory.
const LONGEST_HISTORY: usize = 30_000;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ExecutorSettings {
    pub(super) token: Secret,
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub(super) allow: Networks,
    pub(super) ca: Option<PathBuf>,
    #[serde(default = "seconds::<30>")]
    pub(super) heartbeat: Period,
    #[serde(default = "three")]
    missed_heartbeats: u32,
    #[serde(default = "seconds::<3>")]
    pub(super) call_timeout: Period,
    #[serde(default = "own_app")]
    pub(super) app: String,
    #[serde(default)]
    pub(super) commands: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    pub(super) allow_options: Vec<String>,
    #[serde(default = "seconds::<{ 7 * 24 * 3600 }>")]
    pub(super) keep_logs: Period,
}

pub(super) fn seconds<const SECONDS: u64>() -> Period {
    Period::from_secs(SECONDS)
}

fn three() -> u32 {
    3
}

pub(super) fn own_app() -> String {
    "hotseat".to_owned()
}

impl ExecutorSettings {
    /// How long an executor may be silent before it is unavailable.
    pub(super) fn expiry(&self) -> Duration {
        *self.heartbeat * self.missed_heartbeats
    }
}

impl Section for ExecutorSettings {
    const KEY: &'static str = "executors";

    fn check(&self) -> Result<(), Problem> {
        let token = self.token.expose();
        let fits_a_header = token.is_ascii() && token.trim() == token && HeaderValue::from_str(token).is_ok();
        require(fits_a_header, "token", "must be printable ASCII, with no space at either end")?;
        for (key, period) in [("heartbeat", self.heartbeat), ("callTimeout", self.call_timeout)] {
            require((100..=3_600_000).contains(&period.as_millis()), key, "must be from 100ms to 1h")?;
        }
        require((2..=1_000).contains(&self.missed_heartbeats), "missedHeartbeats", "must be from 2 to 1000")?;
        check_label("app", &self.app)?;
        for name in &self.allow_options {
            let is_known = self.commands.keys().any(|command| command.eq_ignore_ascii_case(name));
            require(is_known, "allowOptions", &format!("there is no command `{name}` in executors.commands"))?;
        }
        self.commands.iter().try_for_each(|(name, words)| {
            let names_a_program = words.first().is_some_and(|program| !program.is_empty());
            require(names_a_program, &format!("commands.{name}"), "must list a program and then its arguments")
        })
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct JobSettings {
    /// How many finished runs are kept, over all jobs.
    pub(super) history: usize,
}

impl Default for JobSettings {
    fn default() -> Self {
        Self { history: 10_000 }
    }
}

impl JobSettings {
    pub(super) fn of(settings: &Settings) -> Self {
        settings.get().copied().unwrap_or_default()
    }
}

impl Section for JobSettings {
    const KEY: &'static str = "jobs";

    fn check(&self) -> Result<(), Problem> {
        let rule = format!("must be from 10 to {LONGEST_HISTORY}");
        require((10..=LONGEST_HISTORY).contains(&self.history), "history", &rule)
    }
}

/// Where executors may be.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(super) struct Networks(Vec<IpNet>);

impl Networks {
    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address.to_canonical()))
    }
}

impl Default for Networks {
    fn default() -> Self {
        Self(vec![Ipv4Net::new_assert(Ipv4Addr::LOCALHOST, 8).into(), IpAddr::from(Ipv6Addr::LOCALHOST).into()])
    }
}

impl TryFrom<Vec<String>> for Networks {
    type Error = String;

    fn try_from(networks: Vec<String>) -> Result<Self, String> {
        let parse = |text: &String| {
            let network = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
            network.map_err(|_| format!("`{text}` is not a network; write it like \"10.0.0.0/8\""))
        };
        networks.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }
}
