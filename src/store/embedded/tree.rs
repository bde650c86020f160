//! Znodes as rows, and the watches on them.

use std::{collections::HashMap, path::Path, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Params, params};
use tokio::sync::oneshot;

use crate::store::{Entry, Mode, Op, Outcome, Refusal, StoreError, op::Action};

const FORMAT: i64 = 1;

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    BEGIN;
    CREATE TABLE IF NOT EXISTS znodes (
        path TEXT PRIMARY KEY, parent TEXT, data BLOB NOT NULL, version INTEGER NOT NULL DEFAULT 0,
        created INTEGER NOT NULL, revision INTEGER NOT NULL, written_at INTEGER NOT NULL,
        next_child INTEGER NOT NULL DEFAULT 0, session INTEGER);
    CREATE INDEX IF NOT EXISTS znodes_by_parent ON znodes (parent);
    CREATE TABLE IF NOT EXISTS clock (revision INTEGER NOT NULL);
    INSERT INTO clock SELECT 0 WHERE NOT EXISTS (SELECT * FROM clock);
    INSERT OR IGNORE INTO znodes (path, data, created, revision, written_at) VALUES ('/', x'', 0, 0, 0);
    DELETE FROM znodes WHERE session IS NOT NULL;
    PRAGMA user_version = 1;
    COMMIT;";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Watched {
    Value,
    Children,
}

/// Fires by being dropped.
struct Watcher {
    session: i64,
    fire: oneshot::Sender<()>,
}

pub(super) struct Tree {
    database: Connection,
    revision: i64,
    watchers: HashMap<(String, Watched), Vec<Watcher>>,
    /// What the transaction under way has changed.
    touched: Vec<(String, Watched)>,
    /// SQLite may have rolled back the whole batch, so none of it may be acknowledged.
    spoiled: Option<StoreError>,
    /// Whether the batch has changed anything.
    dirty: bool,
    /// What spoiled the last batch, until one that changes something is committed.
    pub(super) write_fault: Arc<Mutex<Option<StoreError>>>,
}

/// Not a `From`, which would make rusqlite's version part of the public API.
pub(super) fn failed(error: rusqlite::Error) -> StoreError {
    StoreError::Failed(error.to_string())
}

pub(super) fn check_format(database: &Connection) -> Result<i64, StoreError> {
    let format = database.query_row("PRAGMA user_version", [], |row| row.get(0)).map_err(failed)?;
    if format > FORMAT { Err(crate::store::newer_format(format, FORMAT)) } else { Ok(format) }
}

impl Tree {
    pub(super) fn open(file: &Path) -> Result<Self, StoreError> {
        let database = Connection::open(file).map_err(failed)?;
        check_format(&database)?;
        database.execute_batch(SCHEMA).map_err(failed)?;
        database.set_prepared_statement_cache_capacity(32);
        let revision = database.query_row("SELECT revision FROM clock", [], |row| row.get(0)).map_err(failed)?;
        Ok(Self {
            database,
            revision,
            watchers: HashMap::new(),
            touched: Vec::new(),
            spoiled: None,
            dirty: false,
            write_fault: Arc::default(),
        })
    }

    pub(super) fn get(&self, path: &str) -> Result<Option<Entry>, StoreError> {
        let query = "SELECT data, version, created, revision, written_at, session FROM znodes WHERE path = ?";
        let entry = self.database.prepare_cached(query).map_err(failed)?.query_row([path], |row| {
            Ok(Entry {
                data: row.get(0)?,
                version: row.get(1)?,
                created: row.get::<_, i64>(2)?.cast_unsigned(),
                revision: row.get::<_, i64>(3)?.cast_unsigned(),
                written_at: Timestamp::from_millisecond(row.get(4)?).unwrap_or_default(),
                session: row.get(5)?,
            })
        });
        entry.optional().map_err(failed)
    }

    pub(super) fn children(&self, path: &str) -> Result<Option<Vec<String>>, StoreError> {
        if self.get(path)?.is_none() {
            return Ok(None);
        }
        let paths = self.paths("SELECT path FROM znodes WHERE parent = ?", [path])?;
        Ok(Some(paths.iter().map(|path| split(path).1.to_owned()).collect()))
    }

    pub(super) fn watch(&mut self, path: String, watched: Watched, session: i64) -> oneshot::Receiver<()> {
        let (fire, fired) = oneshot::channel();
        let watchers = self.watchers.entry((path, watched)).or_default();
        watchers.retain(|watcher| !watcher.fire.is_closed());
        watchers.push(Watcher { session, fire });
        fired
    }

    /// Applies every step or none. They last once [`Tree::commit`] succeeds.
    pub(super) fn transact(&mut self, ops: &[Op], session: i64) -> Result<Vec<Outcome>, StoreError> {
        if self.database.is_autocommit() {
            self.execute("BEGIN", [])?;
        }
        self.execute("SAVEPOINT steps", [])?;
        self.revision += 1;
        self.touched.clear();
        let outcomes = (0..ops.len()).map(|index| self.apply(ops, index, session)).collect::<Result<Vec<_>, _>>();
        if outcomes.is_err() {
            self.touched.clear();
            self.execute("ROLLBACK TO steps", [])?;
        }
        if !self.touched.is_empty() {
            self.dirty = true;
            self.execute("UPDATE clock SET revision = ?", [self.revision])?;
        }
        self.execute("RELEASE steps", [])?;
        for key in self.touched.drain(..) {
            self.watchers.remove(&key);
        }
        outcomes
    }

    pub(super) fn end_session(&mut self, session: i64) -> Result<(), StoreError> {
        self.watchers.retain(|_, watchers| {
            watchers.retain(|watcher| watcher.session != session);
            !watchers.is_empty()
        });
        let paths = self.paths("SELECT path FROM znodes WHERE session = ?", [session])?;
        self.transact(&paths.into_iter().map(Op::delete).collect::<Vec<_>>(), session).map(drop)
    }

    /// Makes the transactions since the last commit durable, or undoes them all.
    pub(super) fn commit(&mut self) -> Result<(), StoreError> {
        if self.spoiled.is_none() && !self.database.is_autocommit() {
            self.spoiled = self.execute("COMMIT", []).err();
        }
        if std::mem::take(&mut self.dirty) || self.spoiled.is_some() {
            self.write_fault.lock().clone_from(&self.spoiled);
        }
        let Some(error) = self.spoiled.take() else { return Ok(()) };
        if !self.database.is_autocommit() {
            self.database.execute_batch("ROLLBACK").map_err(failed)?;
        }
        Err(error)
    }

    fn apply(&mut self, ops: &[Op], index: usize, session: i64) -> Result<Outcome, StoreError> {
        let Op { path, action, version, .. } = &ops[index];
        let refused = |refusal| StoreError::refused(ops, index, refusal);
        let existing = |tree: &Self| match tree.get(path)? {
            None => Err(refused(Refusal::Missing)),
            Some(entry) if version.is_some_and(|version| version != entry.version) => Err(refused(Refusal::Changed)),
            Some(entry) => Ok(entry),
        };
        match action {
            Action::Check => existing(self).map(|_| Outcome::Done),
            Action::Create { data, mode } => self.create(path, data, *mode, session)?.map_err(refused),
            Action::Set { data } => {
                let version = existing(self)?.version.wrapping_add(1);
                let revision = self.revision;
                let update = "UPDATE znodes SET data = ?, version = ?, revision = ?, written_at = ? WHERE path = ?";
                self.execute(update, params![data, version, revision, Timestamp::now().as_millisecond(), path])?;
                self.touched.push((path.clone(), Watched::Value));
                Ok(Outcome::Written { version, revision: revision.cast_unsigned() })
            }
            Action::Delete => {
                existing(self)?;
                if !self.paths("SELECT path FROM znodes WHERE parent = ? LIMIT 1", [path])?.is_empty() {
                    return Err(refused(Refusal::NotEmpty));
                }
                self.execute("DELETE FROM znodes WHERE path = ?", [path])?;
                self.touched.extend([Watched::Value, Watched::Children].map(|watched| (path.clone(), watched)));
                self.touched.push((split(path).0.to_owned(), Watched::Children));
                Ok(Outcome::Done)
            }
        }
    }

    fn create(
        &mut self,
        path: &str,
        data: &[u8],
        mode: Mode,
        session: i64,
    ) -> Result<Result<Outcome, Refusal>, StoreError> {
        let parent = split(path).0;
        let query = "SELECT next_child FROM znodes WHERE path = ?";
        let number =
            self.database.prepare_cached(query).map_err(failed)?.query_row([parent], |row| row.get::<_, i64>(0));
        let Some(number) = number.optional().map_err(failed)? else { return Ok(Err(Refusal::Missing)) };
        let path = match mode {
            Mode::Sequential | Mode::EphemeralSequential => format!("{path}{number:010}"),
            Mode::Persistent | Mode::Ephemeral => path.to_owned(),
        };
        if self.get(&path)?.is_some() {
            return Ok(Err(Refusal::Exists));
        }
        let revision = self.revision;
        let session = matches!(mode, Mode::Ephemeral | Mode::EphemeralSequential).then_some(session);
        self.execute("UPDATE znodes SET next_child = next_child + 1 WHERE path = ?", [parent])?;
        self.execute(
            "INSERT INTO znodes (path, parent, data, created, revision, written_at, session)
             VALUES (?1, ?2, ?3, ?4, ?4, ?5, ?6)",
            params![path, parent, data, revision, Timestamp::now().as_millisecond(), session],
        )?;
        self.touched.push((parent.to_owned(), Watched::Children));
        Ok(Ok(Outcome::Created(path)))
    }

    fn execute(&mut self, statement: &str, values: impl Params) -> Result<(), StoreError> {
        let executed = self.database.prepare_cached(statement).and_then(|mut statement| statement.execute(values));
        executed.map(drop).map_err(|error| self.spoiled.get_or_insert(failed(error)).clone())
    }

    fn paths(&self, query: &str, values: impl Params) -> Result<Vec<String>, StoreError> {
        let mut statement = self.database.prepare_cached(query).map_err(failed)?;
        statement.query_map(values, |row| row.get(0)).and_then(Iterator::collect).map_err(failed)
    }
}

/// A path's parent and its last name.
fn split(path: &str) -> (&str, &str) {
    match path.rsplit_once('/') {
        Some(("", name)) => ("/", name),
        Some(parts) => parts,
        None => ("", path),
    }
}
