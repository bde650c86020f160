//! The embedded back end's dead letters, in SQLite.

use std::path::Path;

use jiff::Timestamp;
use rusqlite::types::Type;
use rusqlite::{Row, params};

use crate::workers::logs::backend::{Database, DatabaseError};
use crate::workers::logs::event::DeadLetter;
use crate::workers::logs::search::dead_letters::{MAX_REASONS, Page, Reason};

const FORMAT: u32 = 1;
const TABLES: &str = "
    CREATE TABLE letters (
        log_type TEXT NOT NULL, id TEXT NOT NULL, cursor TEXT NOT NULL, read_at INTEGER NOT NULL, cause TEXT NOT NULL,
        reason TEXT NOT NULL, host TEXT NOT NULL, file TEXT NOT NULL, decoded INTEGER NOT NULL,
        truncated INTEGER NOT NULL, raw BLOB NOT NULL,
        PRIMARY KEY (log_type, id)
    );
    CREATE INDEX letters_in_order ON letters (log_type, cursor)";

#[derive(Clone)]
pub(super) struct Letters(Database);

impl Letters {
    pub fn open(path: &Path) -> Result<Self, DatabaseError> {
        Database::open(path, FORMAT, TABLES).map(Self)
    }

    /// A letter replaces an earlier one with its id, so a replay brings its reason up to date.
    pub async fn put(&self, log_type: &str, letters: Vec<DeadLetter>) -> Result<(), DatabaseError> {
        let log_type = log_type.to_owned();
        let put = self.0.transact(move |transaction| {
            let mut put =
                transaction.prepare_cached("REPLACE INTO letters VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
            for letter in &letters {
                let DeadLetter { id, read_at, raw, decoded, truncated, host, file, .. } = letter;
                let (id, cursor, read_at) = (id.to_string(), letter.cursor(), read_at.as_millisecond());
                let (cause, reason) = (letter.cause(), letter.short_reason());
                put.execute(params![
                    log_type, id, cursor, read_at, cause, reason, host, file, decoded, truncated, raw
                ])?;
            }
            Ok(())
        });
        put.await
    }

    pub async fn page(&self, log_type: &str, after: Option<&str>, limit: usize) -> Result<Page, DatabaseError> {
        // Cursors are hexadecimal, so every one sorts below this.
        let (log_type, after) = (log_type.to_owned(), after.unwrap_or("g").to_owned());
        let page = self.0.transact(move |transaction| {
            let mut select = transaction
                .prepare_cached("SELECT * FROM letters WHERE log_type = ? AND cursor < ? ORDER BY cursor DESC")?;
            let mut page = Page::default();
            for letter in select.query_map([log_type, after], letter)?.take(Page::clamp(limit)) {
                if !page.push(letter?) {
                    break;
                }
            }
            Ok(page)
        });
        page.await
    }

    pub async fn in_file_order(&self, log_type: &str, after: Option<&str>) -> Result<Page, DatabaseError> {
        let (log_type, after) = (log_type.to_owned(), after.unwrap_or_default().to_owned());
        let page = self.0.transact(move |transaction| {
            let mut select = transaction.prepare_cached(
                "SELECT * FROM letters WHERE log_type = ? AND (substr(id, 1, 16), cursor) > (?, ?)
                 ORDER BY substr(id, 1, 16), cursor LIMIT ?",
            )?;
            let (mut page, limit) = (Page::default(), Page::clamp(usize::MAX) as u32);
            for letter in select.query_map(params![log_type, DeadLetter::source_in(&after), after, limit], letter)? {
                let letter = letter?;
                if page.letters.first().is_some_and(|first| first.id.source != letter.id.source) || !page.push(letter) {
                    break;
                }
            }
            Ok(page)
        });
        page.await
    }

    pub async fn reasons(&self, log_type: &str) -> Result<(Vec<Reason>, u64), DatabaseError> {
        let log_type = log_type.to_owned();
        let reasons = self.0.transact(move |transaction| {
            let mut select = transaction.prepare_cached(
                "SELECT cause, count(*), sum(count(*)) OVER () FROM letters WHERE log_type = ?
                 GROUP BY cause ORDER BY count(*) DESC, cause",
            )?;
            let mut total = 0;
            let reasons = select.query_map([log_type], |row| {
                total = row.get::<_, i64>(2)?.cast_unsigned();
                Ok(Reason { reason: row.get(0)?, count: row.get::<_, i64>(1)?.cast_unsigned() })
            })?;
            Ok((reasons.take(MAX_REASONS).collect::<Result<_, _>>()?, total))
        });
        reasons.await
    }

    pub async fn remove(&self, log_type: &str, letters: &[DeadLetter]) -> Result<(), DatabaseError> {
        let (log_type, ids) = (log_type.to_owned(), Vec::from_iter(letters.iter().map(|letter| letter.id.to_string())));
        let remove = self.0.transact(move |transaction| {
            let mut remove = transaction.prepare_cached("DELETE FROM letters WHERE log_type = ? AND id = ?")?;
            ids.iter().try_for_each(|id| remove.execute([&log_type, id]).map(drop))
        });
        remove.await
    }

    pub async fn expire(&self, before: i64) -> Result<(), DatabaseError> {
        self.0
            .transact(move |transaction| {
                transaction.execute("DELETE FROM letters WHERE read_at < ?", [before]).map(drop)
            })
            .await
    }
}

fn letter(row: &Row) -> rusqlite::Result<DeadLetter> {
    fn damaged(error: impl std::error::Error + Send + Sync + 'static) -> rusqlite::Error {
        rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into())
    }
    Ok(DeadLetter {
        id: row.get::<_, String>("id")?.parse().map_err(damaged)?,
        read_at: Timestamp::from_millisecond(row.get("read_at")?).map_err(damaged)?,
        raw: row.get("raw")?,
        decoded: row.get("decoded")?,
        truncated: row.get("truncated")?,
        host: row.get("host")?,
        file: row.get("file")?,
        zone: Default::default(),
        added: Default::default(),
        reason: row.get("reason")?,
    })
}
