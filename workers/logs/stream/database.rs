//! A versioned SQLite file, used from async code.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, Transaction};

use crate::workers::logs::backend::blocking;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DatabaseError {
    #[error("{path}: {source}")]
    Sqlite { path: PathBuf, source: rusqlite::Error },
    #[error("{path} has format {found}, and this hotseat reads up to {known}: upgrade it")]
    Newer { path: PathBuf, found: u32, known: u32 },
}

/// Clones share one connection.
#[derive(Clone)]
pub(crate) struct Database {
    path: Arc<Path>,
    connection: Arc<Mutex<Connection>>,
}

impl Database {
    /// Opens the file, creating `tables` in a new one. A file of a later `format` is left untouched.
    pub fn open(path: &Path, format: u32, tables: &str) -> Result<Self, DatabaseError> {
        let failed = |source| DatabaseError::Sqlite { path: path.to_owned(), source };
        let connection = Connection::open(path).map_err(failed)?;
        let found = readable_format(&connection, path, format)?;
        // The first of these works only on a new file, and lets `shrink` give space back.
        let pragmas = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";
        connection.execute_batch(pragmas).map_err(failed)?;
        if found == 0 {
            let create = format!("BEGIN; {tables}; PRAGMA user_version = {format}; COMMIT");
            connection.execute_batch(&create).map_err(failed)?;
        }
        Ok(Self { path: path.into(), connection: Arc::new(Mutex::new(connection)) })
    }

    /// Checks, without writing, that the file is missing or no later than `format`.
    pub fn check_format(path: &Path, format: u32) -> Result<(), DatabaseError> {
        if !path.exists() {
            return Ok(());
        }
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY);
        let connection = connection.map_err(|source| DatabaseError::Sqlite { path: path.to_owned(), source })?;
        readable_format(&connection, path, format).map(drop)
    }

    /// Runs `work` in one transaction, which is on disk when this returns.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, DatabaseError> {
        let connection = self.connection.clone();
        let outcome = blocking(move || {
            // A panic rolls its transaction back, so the connection stays sound.
            let mut connection = connection.lock();
            let transaction = connection.transaction()?;
            let value = work(&transaction)?;
            transaction.commit().map(|()| value)
        });
        outcome.await.map_err(|source| DatabaseError::Sqlite { path: self.path.to_path_buf(), source })
    }

    /// Returns the space of deleted rows to the file system.
    pub async fn shrink(&self) -> Result<(), DatabaseError> {
        let connection = self.connection.clone();
        let outcome = blocking(move || {
            let connection = connection.lock();
            connection.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
            connection.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()))
        });
        outcome.await.map_err(|source| DatabaseError::Sqlite { path: self.path.to_path_buf(), source })
    }
}

fn readable_format(connection: &Connection, path: &Path, known: u32) -> Result<u32, DatabaseError> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0)) {
        Ok(found) if found > known => Err(DatabaseError::Newer { path: path.to_owned(), found, known }),
        found => found.map_err(|source| DatabaseError::Sqlite { path: path.to_owned(), source }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused_and_left_untouched() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.db");
        drop(Database::open(&path, 2, "CREATE TABLE later (x)").unwrap());
        let before = std::fs::read(&path).unwrap();

        let error = Database::open(&path, 1, "CREATE TABLE earlier (x)").err().unwrap();
        assert!(error.to_string().contains("has format 2"), "{error}");
        assert!(Database::check_format(&path, 1).is_err() && Database::check_format(&path, 2).is_ok());
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}
