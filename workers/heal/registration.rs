//! A node's own membership.

use std::{
    fs,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use backon::Retryable;
use tokio::time::{Instant, timeout};

use super::{
    endpoint::{ManagerFlags, WEB_APP, own_entry},
    member::{ADMIN_PREFIX, HA, Member, MemberId},
    records::{BOARD, Intent, MemberRecords, ROSTER, Recovery, RosterEntry, board_entry, to_json},
    settings::HealSettings,
};
use crate::{
    Backoff, Error, Node, Period, read_text,
    store::{Entry, Mode, Op, Outcome, Refusal, Store, StoreError},
};

/// How often a wait for another session's end checks that the store can still be heard.
const CHECK_CONNECTION_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
enum JoinError {
    #[error(
        "this node is a duplicate: the member {0} is alive, as {1}; stop that one, or use another --manager-listen"
    )]
    Duplicate(MemberId, String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub(super) struct NodeMember {
    member: Member,
    /// Holds the owner tag of the last node to register from this data directory. Since this node has the
    /// directory's lock, that one is dead, and its znode need not be waited out.
    owner_file: PathBuf,
    is_enrolled: AtomicBool,
}

impl NodeMember {
    pub(super) fn new(node: &Node) -> Result<Self, Error> {
        let address = node.flags::<ManagerFlags>()?.manager_listen;
        if address.is_some() && !node.is_supervised() {
            return Err(Error::usage("--manager-listen needs a supervisor; use `supervise` in place of `run`"));
        }
        let manager = address.map(|address| own_entry(address, node.settings())).transpose()?;
        let member = Member {
            ip: node.settings().advertised_host().replace(['[', ']'], ""),
            catalina: manager.map(|manager| manager.url.text.clone()),
            web_app: manager.map(|_| WEB_APP.to_owned()),
            node: Some(node.name().to_owned()),
            url: Some(node.url().to_owned()),
            session_timeout: None,
        };
        Ok(Self { member, owner_file: node.settings().data_dir().join("member"), is_enrolled: AtomicBool::new(false) })
    }

    /// Returns the path of the node's znode. Only a duplicate or an unusable store makes it fail.
    async fn register(&self, node: &Node) -> Result<String, Error> {
        let is_transient = |error: &JoinError| matches!(error, JoinError::Store(error) if error.is_transient());
        (|| self.try_register(node)).retry(Backoff::default()).when(is_transient).await.map_err(|error| match error {
            JoinError::Duplicate(..) => Error::usage(error),
            JoinError::Store(error) => error.into(),
        })
    }

    async fn try_register(&self, node: &Node) -> Result<String, JoinError> {
        let member =
            Member { session_timeout: node.store().session_timeout().map(Period::from), ..self.member.clone() };
        let path = self.create(node, &member).await?;
        if let Some(identity) = member.identity() {
            wait_for_duplicates(node.store(), &path, &identity).await?;
            enroll(node, &identity, member).await?;
            self.is_enrolled.store(true, Ordering::Release);
        }
        Ok(path)
    }

    /// Replaces whatever an earlier try, session or start left. In one step, so that the member is never seen gone.
    async fn create(&self, node: &Node, member: &Member) -> Result<String, StoreError> {
        let (store, predecessor) = (node.store(), read_text(&self.owner_file).unwrap_or_default());
        store.ensure(HA).await?;
        let names = store.children(HA).await?;
        let stale =
            names.iter().filter(|name| is_owned_by(name, node.owner()) || is_owned_by(name, predecessor.trim()));
        let mut ops: Vec<_> = stale.map(|name| Op::delete(format!("{HA}/{name}"))).collect();
        let name = format!("{}-{}", member.ip, node.owner());
        ops.push(if node.runs("jobs") {
            Op::create_as(Mode::Ephemeral, format!("{HA}/{ADMIN_PREFIX}{name}"), to_json(member))
        } else {
            Op::create_as(Mode::EphemeralSequential, format!("{HA}/{name}-"), to_json(member))
        });
        let Some(Outcome::Created(path)) = store.transact(&ops).await?.pop() else {
            return Err(StoreError::Failed("a create was answered without its path".to_owned()));
        };
        if let Err(error) = fs::write(&self.owner_file, node.owner()) {
            tracing::warn!(%error, "cannot write {}; a restart may wait out this session", self.owner_file.display());
        }
        Ok(path)
    }

    /// Registers again whenever the znode goes.
    async fn keep_registered(&self, node: &Node, mut path: String) -> Error {
        let mut backoff = Backoff::default();
        loop {
            match node.store().watch(&path).await {
                Ok(Some((entry, changed))) if node.store().owns(&entry) => {
                    changed.await;
                    backoff.reset();
                    continue;
                }
                Ok(_) => match self.register(node).await {
                    Ok(new) => path = new,
                    Err(error) => return error,
                },
                Err(error) => tracing::debug!(%error, "cannot watch {path}"),
            }
            backoff.wait().await;
        }
    }
}

pub(super) async fn join(node: &Node) -> Result<(), Error> {
    let Some(registration) = node.state::<NodeMember>() else { return Ok(()) };
    let (path, keeper) = (registration.register(node).await?, node.clone());
    node.spawn(async move {
        tokio::select! {
            biased;
            () = keeper.stopping() => {}
            error = registration.keep_registered(&keeper, path) => keeper.fail(error),
        }
    });
    Ok(())
}

/// Tells the healer that the node is stopping in order, before its znode goes.
pub(super) async fn leave(node: &Node) -> Result<(), StoreError> {
    let enrolled = node.state::<NodeMember>().filter(|registration| registration.is_enrolled.load(Ordering::Acquire));
    let Some(identity) = enrolled.and_then(|registration| registration.member.identity()) else { return Ok(()) };
    let write = || async {
        let records = MemberRecords::read(node.store(), &identity.key(), HealSettings::of(node.settings())).await?;
        // On the board, this stop is the first half of a reload.
        let wanted = records.record().filter(|record| record.intent == Intent::Run && records.board.is_none());
        let Some(record) = wanted else { return Ok(()) };
        let stopped = RosterEntry { intent: Intent::Stopped, recovery: None, ..record.clone() };
        node.store().transact(&records.rewrite(Some(&stopped))).await.map(drop)
    };
    write.retry(Backoff::default()).when(StoreError::is_transient).await
}

/// Removes a dead child's znode. The same step puts it on the board, so the healer leaves its restart alone.
pub(super) async fn reap(store: &Store, owner: &str, start_within: Period) -> Result<(), StoreError> {
    for name in store.children(HA).await?.iter().filter(|name| is_owned_by(name, owner)) {
        let path = format!("{HA}/{name}");
        let member = store.get(&path).await?.and_then(|entry| Member::read(&entry).ok()).unwrap_or_default();
        let mut ops = vec![Op::delete(path)];
        ops.extend(member.identity().map(|identity| {
            let entry = board_entry(&member, &Recovery::begun_by("its supervisor", start_within));
            Op::create(format!("{BOARD}/{}", identity.key()), entry)
        }));
        let removed = match store.transact(&ops).await {
            Err(StoreError::Refused { index: 1, .. }) => store.transact(&ops[..1]).await,
            removed => removed,
        };
        removed
            .map(drop)
            .or_else(|error| if error.refusal() == Some(Refusal::Missing) { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

fn is_owned_by(name: &str, owner: &str) -> bool {
    !owner.is_empty() && name.split('-').any(|part| part == owner)
}

/// Waits for each earlier znode of the same identity to go, as that of a dead session will.
async fn wait_for_duplicates(store: &Store, own: &str, identity: &MemberId) -> Result<(), JoinError> {
    let created = store.get(own).await?.ok_or(StoreError::SessionEnded)?.created;
    let duplicate =
        |entry: &Entry| Member::read(entry).ok().filter(|member| member.identity().as_ref() == Some(identity));
    for (name, entry) in store.list(HA).await? {
        let Some(member) = duplicate(&entry).filter(|_| entry.created < created) else { continue };
        let session = member.session_timeout.map(|period| *period).or(store.session_timeout()).unwrap_or_default();
        // A session outlives its timeout by up to a tick, which is at most half of it.
        let (path, patience) = (format!("{HA}/{name}"), session * 3 / 2 + Duration::from_secs(1));
        tracing::info!("{path} has this node's identity; waiting up to {patience:.1?} for its session to expire");
        if !goes_within(store, &path, patience).await? {
            return Err(JoinError::Duplicate(identity.clone(), path));
        }
    }
    Ok(())
}

async fn goes_within(store: &Store, path: &str, patience: Duration) -> Result<bool, StoreError> {
    let began = Instant::now();
    while let Some((_, mut changed)) = store.watch(path).await? {
        while timeout(CHECK_CONNECTION_EVERY, &mut changed).await.is_err() {
            // Sessions do not expire during an outage, so the wait must start over.
            if !store.is_connected() {
                return Err(StoreError::SessionEnded);
            }
            if began.elapsed() > patience {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Puts the node on the roster, even if no healer runs yet, and takes it off the board.
async fn enroll(node: &Node, identity: &MemberId, member: Member) -> Result<(), StoreError> {
    let (store, key) = (node.store(), identity.key());
    tokio::try_join!(store.ensure(ROSTER), store.ensure(BOARD))?;
    let records = MemberRecords::read(store, &key, HealSettings::of(node.settings())).await?;
    let known = records.record().cloned().unwrap_or_default();
    let intent = if known.intent == Intent::Maintenance { known.intent } else { Intent::Run };
    // The record keeps the recovery, for the healer to add to the history.
    let record = RosterEntry { member, intent, recovery: records.board().cloned().or(known.recovery), ..known };
    store.transact(&records.rewrite_with(Some(&record), None)).await.map(drop)
}
