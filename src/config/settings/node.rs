//! The framework's own settings.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error as _};
use tracing::metadata::LevelFilter;
use tracing_subscriber::EnvFilter;
use url::Url;

use super::{ApiSettings, ZooKeeperSettings, zookeeper::default_session_timeout};
use crate::config::{Period, Problem, check_name};

const MOST_WORKERS: usize = 16;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeSettings {
    pub(crate) name: String,
    pub(crate) data_dir: PathBuf,
    #[schemars(with = "String")]
    #[serde(deserialize_with = "socket_address")]
    pub(crate) listen: SocketAddr,
    #[schemars(with = "Option<String>")]
    pub(crate) advertise: Option<Url>,
    pub(crate) groups: Option<Vec<String>>,
    pub(crate) worker: WorkerSettings,
    pub(crate) balance: BalanceSettings,
    pub(crate) failover: FailoverSettings,
    pub(crate) zookeeper: Option<ZooKeeperSettings>,
    pub(crate) api: ApiSettings,
    pub(crate) log: LogSettings,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WorkerSettings {
    pub(crate) minimum_num_per_task: usize,
    pub(crate) threads_per_group: usize,
    pub(crate) stop_grace: Period,
    pub(crate) stuck_after: Period,
    pub(crate) forget_node_after: Period,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BalanceSettings {
    pub(crate) enabled: bool,
    pub(crate) after: Period,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct FailoverSettings {
    pub(crate) detect_after: Option<Period>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct LogSettings {
    pub(crate) level: String,
    pub(crate) format: LogFormat,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    Text,
    Json,
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self {
            name: host_name(),
            data_dir: default_data_dir(),
            listen: SocketAddr::from(([127, 0, 0, 1], 7480)),
            advertise: None,
            groups: None,
            worker: WorkerSettings::default(),
            balance: BalanceSettings::default(),
            failover: FailoverSettings::default(),
            zookeeper: None,
            api: ApiSettings::default(),
            log: LogSettings::default(),
        }
    }
}

impl Default for WorkerSettings {
    fn default() -> Self {
        Self {
            minimum_num_per_task: 2,
            threads_per_group: std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8)),
            stop_grace: Period::from_secs(10),
            stuck_after: Period::from_secs(30),
            forget_node_after: Period::from_secs(30 * 24 * 60 * 60),
        }
    }
}

impl Default for BalanceSettings {
    fn default() -> Self {
        Self { enabled: true, after: Period::from_secs(10) }
    }
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { level: "info".to_owned(), format: LogFormat::Text }
    }
}

fn socket_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let advice = |_| D::Error::custom("write an IP address and a port, like 127.0.0.1:7480 or 0.0.0.0:7480");
    String::deserialize(deserializer)?.parse().map_err(advice)
}

pub(crate) fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

pub(crate) fn default_data_dir() -> PathBuf {
    let state = std::env::var_os("XDG_STATE_HOME").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    let state = state.or_else(|| std::env::home_dir().map(|home| home.join(".local/state")));
    state.as_deref().unwrap_or(Path::new(".")).join("hotseat")
}

impl NodeSettings {
    pub(super) fn check(&self) -> Result<(), Problem> {
        let require = |holds: bool, key: &str, fix: &str| if holds { Ok(()) } else { Err(Problem::new(key, fix)) };
        let worker = &self.worker;
        check_name(&self.name).map_err(|problem| problem.within("name"))?;
        check_worker_count(worker.minimum_num_per_task)
            .map_err(|problem| problem.within("worker.minimumNumPerTask"))?;
        require((1..=256).contains(&worker.threads_per_group), "worker.threadsPerGroup", "must be from 1 to 256")?;
        require(*worker.stuck_after >= Duration::from_secs(1), "worker.stuckAfter", "must be at least 1s")?;
        require(worker.forget_node_after.as_secs() >= 1, "worker.forgetNodeAfter", "must be at least 1s")?;
        let is_web_url = |url: &Url| matches!(url.scheme(), "http" | "https");
        require(self.advertise.as_ref().is_none_or(is_web_url), "advertise", "must begin with http:// or https://")?;
        let has_no_credentials = |url: &Url| url.username().is_empty() && url.password().is_none();
        require(
            self.advertise.as_ref().is_none_or(has_no_credentials),
            "advertise",
            "is public; remove the user and password",
        )?;
        require(!self.data_dir.as_os_str().is_empty(), "dataDir", "name a directory")?;
        require(!self.data_dir.starts_with("~"), "dataDir", "write the whole path; only a shell expands `~`")?;
        require(self.log.has_a_valid_level(), "log.level", "write it like `info` or `warn,hotseat=debug`")?;
        self.api.check()?;
        let has_comment = self.zookeeper.as_ref().is_some_and(|settings| settings.connect.contains(" #"));
        require(!has_comment, "zookeeper.connect", "put the comment on a line of its own")?;
        let timeout = self.zookeeper.as_ref().map_or_else(default_session_timeout, |settings| settings.session_timeout);
        require((1..=3600).contains(&timeout.as_secs()), "zookeeper.sessionTimeout", "must be from 1s to 1h")?;
        let is_sensible = |after: Period| *after >= Duration::from_millis(200) && after < timeout;
        let rule = "must be at least 200ms, and less than zookeeper.sessionTimeout";
        require(self.failover.detect_after.is_none_or(is_sensible), "failover.detectAfter", rule)
    }
}

impl LogSettings {
    fn has_a_valid_level(&self) -> bool {
        let is_level = |part: &str| part.contains('=') || (!part.is_empty() && part.parse::<LevelFilter>().is_ok());
        self.level.split(',').all(is_level) && EnvFilter::try_new(&self.level).is_ok()
    }
}

pub(crate) fn check_worker_count(count: usize) -> Result<(), Problem> {
    match count {
        1..=MOST_WORKERS => Ok(()),
        _ => Err(Problem::new("", format!("must be from 1 to {MOST_WORKERS}"))),
    }
}
