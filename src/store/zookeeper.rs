//! The store on a ZooKeeper ensemble.

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use zookeeper_client as zk;

use super::{
    Entry, Mode, Op, Outcome, Refusal, StoreError, Watch,
    backend::{Backend, BackendSession, Health},
    op::Action,
};
use crate::config::{Credentials, Reloading, ZooKeeperSettings, ZooKeeperTls, read_text};

const MOST_ATTEMPTS: u128 = 64;

/// Znodes that a server makes itself.
const SINCE_3_5: &str = "/zookeeper/config";
const IN_EVERY_VERSION: &str = "/zookeeper/quota";

pub(crate) struct ZooKeeper {
    hosts: String,
    chroot: String,
    timeout: Duration,
    acls: zk::Acls<'static>,
    /// Read once, and not again when its file changes: the ACL of every znode holds a hash of it.
    digest: Option<String>,
    sasl: Option<Credentials>,
    tls: Option<Reloading<zk::TlsCerts>>,
    has_connected: AtomicBool,
}

impl ZooKeeper {
    pub(crate) fn new(settings: &ZooKeeperSettings) -> Result<Self, StoreError> {
        let (hosts, chroot) = settings.hosts_and_chroot();
        let tls = settings.tls.clone().map(follow_certificates).transpose();
        Ok(Self {
            hosts,
            chroot,
            timeout: *settings.session_timeout,
            acls: if settings.has_credentials() { zk::Acls::creator_all() } else { zk::Acls::anyone_all() },
            digest: settings.digest.as_ref().map(|digest| format!("{}:{}", digest.user, digest.password.expose())),
            sasl: settings.sasl.clone(),
            tls: tls.map_err(|cause| StoreError::Unusable(format!("zookeeper.tls: {cause}")))?,
            has_connected: AtomicBool::new(false),
        })
    }

    /// The hosts, repeated until one pass over them lasts a session. The client doubles its pause after each pass, and
    /// would sleep through the second half of the session; within a pass, the nth pause is only 50n ms.
    fn attempts(&self) -> String {
        let wanted = (self.timeout.as_millis() / 25).isqrt().min(MOST_ATTEMPTS) as usize;
        vec![&*self.hosts; wanted.div_ceil(self.hosts.split(',').count())].join(",")
    }

    async fn open_client(&self) -> Result<zk::Client, zk::Error> {
        // A silent server must cost little of the session, because the list of attempts names it several times.
        let patience = (self.timeout / 5).max(Duration::from_secs(1).min(self.timeout * 2 / 5));
        let mut connector = zk::Client::connector()
            .with_session_timeout(self.timeout)
            .with_connection_timeout(patience)
            .with_fail_eagerly();
        if let Some(digest) = &self.digest {
            connector = connector.with_auth("digest", digest.as_bytes());
        }
        if let Some(Credentials { user, password }) = self.sasl.clone() {
            let password = off_thread(move || password.expose().to_owned()).await.ok_or(zk::Error::ClientClosed)?;
            connector = connector.with_sasl(zk::SaslOptions::digest_md5(user, password));
        }
        let client = match self.tls.clone() {
            Some(files) => {
                let certificates = zk::TlsDynamicCerts::new(present(&files).await.ok_or(zk::Error::ClientClosed)?);
                let tls = zk::TlsOptions::new().with_certs(certificates.clone());
                let client = connector.with_tls(tls).secure_connect(&self.attempts()).await?;
                tokio::spawn(renew_certificates(client.state_watcher(), files, certificates));
                client
            }
            None => connector.connect(&self.attempts()).await?,
        };
        // A server before 3.5 never says its version. It only drops the connection at each transaction.
        if let (Ok(None), Ok(Some(_))) = tokio::join!(client.check_stat(SINCE_3_5), client.check_stat(IN_EVERY_VERSION))
        {
            return Err(zk::Error::Unimplemented);
        }
        if self.chroot.is_empty() {
            return Ok(client);
        }
        if client.check_stat(&self.chroot).await?.is_none() {
            client.mkdir(&self.chroot, &zk::CreateMode::Persistent.with_acls(self.acls)).await?;
        }
        client.chroot(self.chroot.clone()).map_err(|_| zk::Error::BadArguments(&"the chroot is not a valid path"))
    }
}

fn follow_certificates(tls: ZooKeeperTls) -> Result<Reloading<zk::TlsCerts>, String> {
    let files: Vec<_> = tls.client.iter().flat_map(|client| client.files()).chain([tls.ca.clone()]).collect();
    Reloading::new(files, move || read_certificates(&tls).map_err(|error| error.to_string()))
}

fn read_certificates(tls: &ZooKeeperTls) -> Result<zk::TlsCerts, Box<dyn std::error::Error>> {
    let read = |path: &Path| read_text(path).map_err(|error| format!("cannot read {}: {error}", path.display()));
    let mut certificates = zk::TlsCerts::builder().with_ca(zk::TlsCa::from_pem(&read(&tls.ca)?)?);
    if let Some(client) = &tls.client {
        let identity = zk::TlsIdentity::from_pem(&read(&client.certificate)?, &read(&client.key)?)?;
        // The client would find a key that does not fit its certificate only when it next connects.
        client.load("client")?;
        certificates = certificates.with_identity(identity);
    }
    Ok(certificates.build()?)
}

/// Lets a session reconnect with the present certificates, for as long as it lasts.
async fn renew_certificates(session: zk::StateWatcher, files: Reloading<zk::TlsCerts>, in_use: zk::TlsDynamicCerts) {
    while !session.peek_state().is_terminated() {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if let Some(certificates) = present(&files).await {
            in_use.update(certificates);
        }
    }
}

async fn present(files: &Reloading<zk::TlsCerts>) -> Option<zk::TlsCerts> {
    let files = files.clone();
    off_thread(move || files.get()).await
}

/// A slow disk must not hold up the thread that keeps the sessions. `None` if the runtime is ending.
async fn off_thread<T: Send + 'static>(read: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    tokio::task::spawn_blocking(read).await.ok()
}

#[async_trait]
impl Backend for ZooKeeper {
    fn address(&self) -> String {
        format!("ZooKeeper at {}{}", self.hosts, self.chroot)
    }

    fn chroot_len(&self) -> usize {
        self.chroot.len()
    }

    async fn connect(&self) -> Result<Box<dyn BackendSession>, StoreError> {
        let client = self.open_client().await.map_err(|error| match error {
            zk::Error::BadArguments(cause) => StoreError::Unusable(format!(
                "`{}{}` is not a ZooKeeper address ({cause}); write host:port,host:port/chroot",
                self.hosts, self.chroot
            )),
            zk::Error::Unimplemented => {
                StoreError::Unusable(format!("{} is older than version 3.5, which hotseat needs", self.address()))
            }
            zk::Error::NoAuth => translate(error),
            zk::Error::AuthFailed => {
                let message = format!("{} denies access; check zookeeper.sasl or zookeeper.digest", self.address());
                // While a password is being changed, the servers and its file differ for a time.
                let has_connected = self.has_connected.load(Ordering::Relaxed);
                if has_connected { StoreError::Failed(message) } else { StoreError::Unusable(message) }
            }
            _ => StoreError::Unreachable(self.address()),
        })?;
        self.has_connected.store(true, Ordering::Relaxed);
        let (announce, health) = watch::channel(Health::Connected);
        tokio::spawn(relay_health(client.state_watcher(), announce));
        Ok(Box::new(Session {
            id: client.session_id().0,
            timeout: client.session_timeout(),
            acls: self.acls,
            client: Mutex::new(Some(client)),
            health,
        }))
    }
}

async fn relay_health(mut watcher: zk::StateWatcher, announce: watch::Sender<Health>) {
    let mut state = watcher.state();
    while !state.is_terminated() {
        announce.send_replace(if state == zk::SessionState::SyncConnected {
            Health::Connected
        } else {
            Health::Disconnected
        });
        state = watcher.changed().await;
    }
    announce.send_replace(Health::Ended);
}

/// Uses only one-shot watches: the client's persistent ones go silent after a reconnect.
struct Session {
    id: i64,
    timeout: Duration,
    acls: zk::Acls<'static>,
    /// The client closes its session when its last clone is dropped.
    client: Mutex<Option<zk::Client>>,
    health: watch::Receiver<Health>,
}

impl Session {
    fn client(&self) -> Result<zk::Client, StoreError> {
        self.client.lock().clone().ok_or(StoreError::SessionEnded)
    }

    fn add(&self, writer: &mut zk::MultiWriter<'_>, op: &Op) -> Result<(), zk::Error> {
        match &op.action {
            Action::Check => writer.add_check_version(&op.path, op.version.unwrap_or(-1)),
            Action::Set { data } => writer.add_set_data(&op.path, data, op.version),
            Action::Delete => writer.add_delete(&op.path, op.version),
            Action::Create { data, mode } => {
                let mode = match mode {
                    Mode::Persistent => zk::CreateMode::Persistent,
                    Mode::Sequential => zk::CreateMode::PersistentSequential,
                    Mode::Ephemeral => zk::CreateMode::Ephemeral,
                    Mode::EphemeralSequential => zk::CreateMode::EphemeralSequential,
                };
                let readers = op.readers.iter().filter_map(|reader| reader.split_once(':'));
                let readers =
                    readers.map(|(scheme, id)| zk::Acl::new(zk::Permission::READ, zk::AuthId::new(scheme, id)));
                let acls: Vec<_> = self.acls.iter().cloned().chain(readers).collect();
                writer.add_create(&op.path, data, &mode.with_acls(zk::Acls::new(&acls)))
            }
        }
    }
}

#[async_trait]
impl BackendSession for Session {
    fn id(&self) -> i64 {
        self.id
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }

    fn health(&self) -> watch::Receiver<Health> {
        self.health.clone()
    }

    async fn get(&self, path: &str) -> Result<Option<Entry>, StoreError> {
        Ok(found(self.client()?.get_data(path).await)?.map(|(data, stat)| entry(data, &stat)))
    }

    async fn children(&self, path: &str) -> Result<Option<Vec<String>>, StoreError> {
        found(self.client()?.list_children(path).await)
    }

    async fn watch(&self, path: &str) -> Result<Option<(Entry, Watch)>, StoreError> {
        let read = found(self.client()?.get_and_watch_data(path).await)?;
        Ok(read.map(|(data, stat, watcher)| (entry(data, &stat), watcher.changed().map(drop).boxed())))
    }

    async fn watch_children(&self, path: &str) -> Result<Option<(Vec<String>, Watch)>, StoreError> {
        let read = found(self.client()?.list_and_watch_children(path).await)?;
        Ok(read.map(|(names, watcher)| (names, watcher.changed().map(drop).boxed())))
    }

    async fn transact(&self, ops: &[Op]) -> Result<Vec<Outcome>, StoreError> {
        let client = self.client()?;
        let mut writer = client.new_multi_writer();
        ops.iter().try_for_each(|op| self.add(&mut writer, op)).map_err(translate)?;
        match writer.commit().await {
            Ok(results) => Ok(results.into_iter().map(outcome).collect()),
            Err(zk::MultiWriteError::RequestFailed { source }) => Err(translate(source)),
            Err(zk::MultiWriteError::OperationFailed { index, source }) => Err(match source {
                zk::Error::NoNode => StoreError::refused(ops, index, Refusal::Missing),
                zk::Error::NodeExists => StoreError::refused(ops, index, Refusal::Exists),
                zk::Error::BadVersion => StoreError::refused(ops, index, Refusal::Changed),
                zk::Error::NotEmpty => StoreError::refused(ops, index, Refusal::NotEmpty),
                other => translate(other),
            }),
        }
    }

    async fn sync(&self) -> Result<(), StoreError> {
        self.client()?.sync("/").await.map_err(translate)
    }

    async fn close(&self) {
        drop(self.client.lock().take());
        // Exiting before the server has answered would leave the ephemeral znodes behind.
        let _ = self.health().wait_for(|health| *health != Health::Connected).await;
    }
}

fn entry(data: Vec<u8>, stat: &zk::Stat) -> Entry {
    Entry {
        data,
        version: stat.version,
        created: stat.czxid.cast_unsigned(),
        revision: stat.mzxid.cast_unsigned(),
        written_at: Timestamp::from_millisecond(stat.mtime).unwrap_or_default(),
        session: Some(stat.ephemeral_owner).filter(|owner| *owner != 0),
    }
}

fn outcome(result: zk::MultiWriteResult) -> Outcome {
    match result {
        zk::MultiWriteResult::Create { path, .. } => Outcome::Created(path),
        zk::MultiWriteResult::SetData { stat } => {
            Outcome::Written { version: stat.version, revision: stat.mzxid.cast_unsigned() }
        }
        _ => Outcome::Done,
    }
}

fn found<T>(read: Result<T, zk::Error>) -> Result<Option<T>, StoreError> {
    match read {
        Ok(value) => Ok(Some(value)),
        Err(zk::Error::NoNode) => Ok(None),
        Err(error) => Err(translate(error)),
    }
}

fn translate(error: zk::Error) -> StoreError {
    match error {
        zk::Error::SessionExpired | zk::Error::ClientClosed | zk::Error::AuthFailed => StoreError::SessionEnded,
        zk::Error::NoAuth => StoreError::Unusable(
            "ZooKeeper denies access; check zookeeper.sasl or zookeeper.digest against the tree's ACLs".to_owned(),
        ),
        zk::Error::BadArguments(_)
        | zk::Error::NoChildrenForEphemerals
        | zk::Error::InvalidAcl
        | zk::Error::QuotaExceeded => StoreError::Failed(error.to_string()),
        // A lost connection comes in several guises, so anything else is taken for one.
        _ => StoreError::OutcomeUnknown(error.to_string()),
    }
}
