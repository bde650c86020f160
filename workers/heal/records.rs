//! What the store keeps on one member: its roster entry and, during a recovery, its board entry.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    member::{Malformed, Member},
    settings::HealSettings,
};
use crate::{
    Period,
    openapi::DateTime,
    shorten,
    store::{Entry, Op, Store, StoreError},
};

pub(super) const ROSTER: &str = "/hotseat/members";
pub(super) const BOARD: &str = "/board";

/// Short enough that a full history fits in one write, whatever others have put on the board.
const LONGEST_TEXT: usize = 500;

/// A member that ought to be alive, unless its intent says otherwise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct RosterEntry {
    #[serde(flatten)]
    pub(super) member: Member,
    #[serde(default)]
    pub(super) intent: Intent,
    /// A copy of the board entry, which the member itself deletes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) recovery: Option<Recovery>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) recovered: Option<Recovered>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Intent {
    #[default]
    Run,
    /// Until it registers again.
    Stopped,
    /// Until an operator ends it.
    Maintenance,
    /// To be forgotten when it goes.
    Retired,
}

/// The last success. A member that soon dies again has only the rest of its tries left.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Recovered {
    pub(super) at: Timestamp,
    pub(super) tries: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Recovery {
    #[schemars(with = "DateTime")]
    pub(super) since: Timestamp,
    /// Who made the last try.
    pub(super) by: String,
    /// The healer's tries. Those of a supervisor or an operator do not count.
    pub(super) tries: u32,
    /// Its tries from before an operator's start gave it a fresh count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) earlier_tries: Option<u32>,
    /// Until then the member may still be starting.
    #[schemars(with = "DateTime")]
    pub(super) deadline: Timestamp,
    #[schemars(with = "DateTime")]
    pub(super) next_try: Timestamp,
    pub(super) error: Option<String>,
    pub(super) given_up: bool,
    /// The manager refused the credentials. While this entry stands, the healer does not call it for anyone.
    pub(super) denied: bool,
}

impl Recovery {
    /// A start that someone other than the healer is making now.
    pub(super) fn begun_by(by: &str, start_within: Period) -> Self {
        let since = Timestamp::now();
        let deadline = since + *start_within;
        Self { since, by: by.to_owned(), deadline, next_try: deadline, ..Self::default() }
    }

    /// Makes this part of the `earlier` recovery, so that the history shows the whole outage.
    pub(super) fn continuing(self, earlier: Option<Self>) -> Self {
        let Some(earlier) = earlier else { return self };
        Self { since: earlier.since, earlier_tries: Some(earlier.all_tries()), error: earlier.error, ..self }
    }

    pub(super) fn all_tries(&self) -> u32 {
        self.tries.saturating_add(self.earlier_tries.unwrap_or(0))
    }

    /// Anyone may write to the board, so an entry without a deadline, or without any sense, gets the usual time.
    fn read(entry: &Entry, settings: &HealSettings) -> Self {
        let mut recovery: Self = entry.json().unwrap_or_default();
        if recovery.deadline == Timestamp::UNIX_EPOCH {
            recovery.deadline = entry.written_at + *settings.start_within;
        }
        if recovery.since == Timestamp::UNIX_EPOCH {
            recovery.since = entry.written_at;
        }
        Self { next_try: recovery.next_try.max(recovery.deadline), ..recovery.shortened() }
    }

    fn shortened(self) -> Self {
        let cut = |text: &str| shorten(text, LONGEST_TEXT);
        Self { by: cut(&self.by), error: self.error.as_deref().map(cut), ..self }
    }
}

/// A znode's value, with what a write needs to know about it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Versioned<T> {
    pub(super) value: T,
    pub(super) version: i32,
    pub(super) revision: u64,
    pub(super) written_at: Timestamp,
}

impl<T> Versioned<T> {
    fn new(value: T, entry: &Entry) -> Self {
        Self { value, version: entry.version, revision: entry.revision, written_at: entry.written_at }
    }
}

impl Versioned<RosterEntry> {
    pub(super) fn record(key: &str, entry: &Entry) -> Result<Self, Malformed> {
        let mut record: RosterEntry = entry.json()?;
        record.member.check()?;
        record.recovery = record.recovery.map(Recovery::shortened);
        match record.member.identity().ok_or(Malformed::Lacks("catalina"))?.key() {
            proper if proper == key => Ok(Self::new(record, entry)),
            proper => Err(Malformed::Misnamed(proper)),
        }
    }
}

impl Versioned<Recovery> {
    pub(super) fn recovery(entry: &Entry, settings: &HealSettings) -> Self {
        Self::new(Recovery::read(entry, settings), entry)
    }
}

/// One member's persistent znodes, as they were read.
#[derive(Clone, Debug, Default)]
pub(super) struct MemberRecords {
    pub(super) key: String,
    pub(super) record: Option<Versioned<RosterEntry>>,
    pub(super) board: Option<Versioned<Recovery>>,
    /// The version of a record that cannot be read. It is replaced when the member is next enrolled.
    pub(super) unreadable: Option<i32>,
}

impl MemberRecords {
    pub(super) async fn read(store: &Store, key: &str, settings: &HealSettings) -> Result<Self, StoreError> {
        store.sync().await?;
        let mut records = Self { key: key.to_owned(), ..Self::default() };
        if let Some(entry) = store.get(&format!("{ROSTER}/{key}")).await? {
            records.record = Versioned::record(key, &entry).ok();
            records.unreadable = records.record.is_none().then_some(entry.version);
        }
        records.board = store.get(&format!("{BOARD}/{key}")).await?.map(|entry| Versioned::recovery(&entry, settings));
        Ok(records)
    }

    pub(super) fn record(&self) -> Option<&RosterEntry> {
        self.record.as_ref().map(|stored| &stored.value)
    }

    pub(super) fn board(&self) -> Option<&Recovery> {
        self.board.as_ref().map(|stored| &stored.value)
    }

    /// The steps that store `record`, with its recovery on the board, or that forget the member. They are refused if
    /// either znode has changed since it was read.
    pub(super) fn rewrite(&self, record: Option<&RosterEntry>) -> Vec<Op> {
        self.rewrite_with(record, record.and_then(|record| record.recovery.as_ref()))
    }

    /// The same, but with `board` on the board.
    pub(super) fn rewrite_with(&self, record: Option<&RosterEntry>, board: Option<&Recovery>) -> Vec<Op> {
        let version = self.record.as_ref().map(|stored| stored.version).or(self.unreadable);
        let roster = write(format!("{ROSTER}/{}", self.key), version, record.map(to_json));
        let entry = record.zip(board).map(|(record, recovery)| board_entry(&record.member, recovery));
        let board = write(format!("{BOARD}/{}", self.key), self.board.as_ref().map(|stored| stored.version), entry);
        roster.into_iter().chain(board).collect()
    }
}

fn write(path: String, version: Option<i32>, value: Option<Vec<u8>>) -> Option<Op> {
    match (version, value) {
        (None, None) => None,
        (None, Some(value)) => Some(Op::create(path, value)),
        (Some(version), None) => Some(Op::delete(path).at_version(version)),
        (Some(version), Some(value)) => Some(Op::set(path, value).at_version(version)),
    }
}

pub(super) fn board_entry(member: &Member, recovery: &Recovery) -> Vec<u8> {
    #[derive(Serialize)]
    struct BoardEntry<'a> {
        #[serde(flatten)]
        member: &'a Member,
        #[serde(flatten)]
        recovery: &'a Recovery,
    }

    to_json(&BoardEntry { member, recovery })
}

pub(super) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("plain data is valid JSON")
}
