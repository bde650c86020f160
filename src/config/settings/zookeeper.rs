//! The `[zookeeper]` table.

use std::{net::IpAddr, path::PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{Identity, Period, Secret};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ZooKeeperSettings {
    pub(crate) connect: String,
    #[serde(default = "default_session_timeout")]
    pub(crate) session_timeout: Period,
    pub(crate) digest: Option<Credentials>,
    pub(crate) sasl: Option<Credentials>,
    pub(crate) tls: Option<ZooKeeperTls>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(crate) struct Credentials {
    pub(crate) user: String,
    pub(crate) password: Secret,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(crate) struct ZooKeeperTls {
    pub(crate) ca: PathBuf,
    pub(crate) client: Option<Identity>,
}

pub(super) fn default_session_timeout() -> Period {
    Period::from_secs(10)
}

impl ZooKeeperSettings {
    /// What to do about [`ZooKeeperSettings::open_znodes_warning`].
    pub(crate) const CLOSE_ZNODES: &str = "set zookeeper.sasl or zookeeper.digest";

    /// The hosts, and the chroot with no slash at its end.
    pub(crate) fn hosts_and_chroot(&self) -> (String, String) {
        let connect = self.connect.replace(' ', "");
        let (hosts, chroot) = connect.split_at(connect.find('/').unwrap_or(connect.len()));
        (hosts.to_owned(), chroot.trim_end_matches('/').to_owned())
    }

    /// Without credentials, a node makes znodes that are open to every client.
    pub(crate) fn has_credentials(&self) -> bool {
        self.digest.is_some() || self.sasl.is_some()
    }

    /// The warning for a node that makes open znodes on a server which other machines may reach.
    pub(crate) fn open_znodes_warning(&self) -> Option<String> {
        let (hosts, _) = self.hosts_and_chroot();
        let remote = hosts.split(',').find(|server| !is_loopback(server)).filter(|_| !self.has_credentials())?;
        Some(format!(
            "this node makes open znodes: whoever can reach ZooKeeper at {remote} can read and change every definition"
        ))
    }
}

/// Names are not looked up, so that a node's start does not wait for DNS.
fn is_loopback(server: &str) -> bool {
    let host = server.rsplit_once(':').filter(|_| !server.ends_with(']')).map_or(server, |(host, _)| host);
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn warning(settings: Value) -> Option<String> {
        serde_json::from_value::<ZooKeeperSettings>(settings).unwrap().open_znodes_warning()
    }

    #[test]
    fn open_znodes_are_reported_only_beyond_loopback_and_without_credentials() {
        for local in ["127.0.0.1:2181", "LocalHost/a", "[::1]:2181, 127.8.0.1:1/a", "[::1]", "[::ffff:127.0.0.1]:1"] {
            assert_eq!(warning(json!({ "connect": local })), None, "{local}");
        }
        for remote in ["zk1:2181", "192.0.2.7", "[2001:db8::1]:2181", "localhost.example:2181", "127.0.0.1.example"] {
            let connect = format!("localhost:2181,{remote}/production");
            assert!(warning(json!({ "connect": connect })).unwrap().contains(remote));
            for kind in ["digest", "sasl"] {
                assert_eq!(warning(json!({ "connect": connect, kind: { "user": "a", "password": "b" } })), None);
            }
        }
    }
}
