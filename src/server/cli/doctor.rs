//! `hotseat doctor`.

use std::{path::Path, time::Duration};

use clap::Parser;
use futures_util::future::join_all;
use rustix::{
    fs::{Access, access, statvfs},
    process::{Resource, getrlimit},
};
use tokio::time::timeout;

use super::node_flags::SettingsFlags;
use crate::{
    config::{DataDir, Error, Settings, ZooKeeperSettings},
    extension::{
        Finding, Listener,
        cli::{Cli, print},
    },
    store::{Backend, EMBEDDED_FILE, Embedded, Op, ROOT, StoreError, ZooKeeper, format_of},
};

const LEAST_FREE_BYTES: u64 = 1 << 30;
const LEAST_OPEN_FILES: u64 = 4_096;

/// Check each server, path and limit that a node's settings name, and say how to mend what is wrong
#[derive(Parser)]
#[command(name = "doctor", after_help = "Example:\n  hotseat doctor --config /etc/hotseat/hotseat.toml")]
pub(super) struct Doctor {
    #[command(flatten)]
    settings: SettingsFlags,
}

pub(super) async fn doctor(Doctor { settings }: Doctor, cli: Cli) -> Result<(), Error> {
    let settings = settings.load(&cli.registry)?;
    let mut findings = vec![Finding::ok("the settings are valid"), data_dir(settings.data_dir()), open_files()];
    findings.extend(api(&settings).await);
    if let Some(ensemble) = &settings.node.zookeeper {
        findings.extend(zookeeper(ensemble).await);
        findings.extend(super::connections::check(&settings, ensemble, &cli.registry).await);
        findings
            .extend(ensemble.open_znodes_warning().map(|open| Finding::warning(open, ZooKeeperSettings::CLOSE_ZNODES)));
    } else {
        findings.extend(embedded_store(&settings.data_dir().join(EMBEDDED_FILE)));
    }
    findings
        .extend(join_all(cli.registry.extensions.iter().map(|extension| extension.diagnose(&settings))).await.concat());

    for Finding { observation, remedy, is_fault } in &findings {
        match remedy {
            None => print(format_args!("ok    {observation}\n"))?,
            Some(remedy) if !is_fault => print(format_args!("warn  {observation}\n      {remedy}\n"))?,
            Some(remedy) => print(format_args!("FAIL  {observation}\n      {remedy}\n"))?,
        }
    }
    match findings.iter().filter(|finding| finding.is_fault).count() {
        0 => Ok(()),
        faults => Err(Error::failed(format!("{faults} of {} checks failed", findings.len()))),
    }
}

fn data_dir(path: &Path) -> Finding {
    let existing = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    let name = format!("the data directory {}", path.display());
    if !existing.is_dir() || access(existing, Access::WRITE_OK | Access::EXEC_OK).is_err() {
        return Finding::problem(format!("{name} cannot be written"), "give this user the directory, or set dataDir");
    }
    let free = statvfs(existing).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    let observation = format!("{name} can be written, with {} MiB free", free >> 20);
    if free < LEAST_FREE_BYTES {
        Finding::problem(observation, "free at least 1 GiB there")
    } else {
        Finding::ok(observation)
    }
}

fn embedded_store(file: &Path) -> Option<Finding> {
    file.exists().then(|| match Embedded::check_format(file) {
        Ok(format) => Finding::ok(format!("{} has format {format}, which this hotseat reads", file.display())),
        Err(error) => Finding::problem(format!("{}: {error}", file.display()), "run the release that last wrote it"),
    })
}

fn open_files() -> Finding {
    let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let observation = format!("a node may open up to {limit} files");
    if limit < LEAST_OPEN_FILES {
        return Finding::problem(
            observation,
            format!("raise the hard limit to {LEAST_OPEN_FILES}: LimitNOFILE under systemd"),
        );
    }
    Finding::ok(observation)
}

async fn api(settings: &Settings) -> Vec<Finding> {
    let (address, tls) = (settings.listen(), settings.node.api.tls.as_ref());
    if let Some(Err(error)) = tls.map(|identity| identity.load("api.tls")) {
        return vec![Finding::problem(error, "name a PEM certificate chain and its private key")];
    }
    let mut findings = vec![match Listener::bind(address, settings).await {
        Ok(_) => Finding::ok(format!("{address} is free to listen on")),
        Err(_) if DataDir::is_in_use(settings.data_dir()) => Finding::ok(format!("this node is running, on {address}")),
        Err(error) => Finding::problem(error.to_string(), "set listen to a free port on an address of this machine"),
    }];
    if !address.ip().is_loopback() && tls.is_none() {
        let observation = format!("the API token crosses the network in the clear, to {address}");
        findings.push(Finding::problem(observation, "set api.tls, or listen on loopback behind a proxy that has TLS"));
    }
    findings
}

async fn zookeeper(settings: &ZooKeeperSettings) -> Vec<Finding> {
    let (hosts, chroot) = settings.hosts_and_chroot();
    let servers = hosts.split(',').map(async |host| {
        let alone = ZooKeeperSettings { connect: format!("{host}{chroot}"), ..settings.clone() };
        let examined = timeout(Duration::from_secs(10), zookeeper_server(&alone)).await;
        match examined.unwrap_or_else(|_| Err(StoreError::Unreachable(format!("ZooKeeper at {host}")))) {
            Ok(finding) => finding,
            Err(error @ StoreError::Unusable(_)) => {
                Finding::problem(error.to_string(), "mend the zookeeper settings, or upgrade what is too old")
            }
            Err(error) => Finding::problem(
                error.to_string(),
                "start that server, or mend zookeeper.connect and zookeeper.tls; if it runs, raise its maxClientCnxns",
            ),
        }
    });
    join_all(servers).await
}

async fn zookeeper_server(settings: &ZooKeeperSettings) -> Result<Finding, StoreError> {
    let server = ZooKeeper::new(settings)?;
    let link = server.connect().await?;
    let readable = link.get(ROOT).await;
    let quorum = link.transact(&[Op::check("/")]).await;
    link.close().await;
    readable?.as_ref().map(format_of).transpose()?;
    quorum?;
    let (name, asked, granted) = (server.address(), settings.session_timeout, link.timeout().into());
    if asked != granted {
        let observation = format!("{name} grants a session timeout of {granted}, not {asked}");
        return Ok(Finding::problem(
            observation,
            "change zookeeper.sessionTimeout, or the server's min and maxSessionTimeout",
        ));
    }
    if settings.has_credentials() {
        let stranger = ZooKeeper::new(&ZooKeeperSettings { digest: None, sasl: None, ..settings.clone() })?;
        if let Ok(link) = stranger.connect().await {
            let is_open = matches!(link.get(ROOT).await, Ok(Some(_)));
            link.close().await;
            if is_open {
                let observation = format!("{name} lets anyone read /hotseat, which was made without credentials");
                return Ok(Finding::problem(
                    observation,
                    format!(
                        "in zkCli, with the node's credentials: setAcl -R {}/hotseat auth::cdrwa",
                        settings.hosts_and_chroot().1
                    ),
                ));
            }
        }
    }
    Ok(Finding::ok(format!("{name} has a quorum and grants a session timeout of {granted}")))
}
