//! A versioned SQLite file, used from async code.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, Transaction};

use super::blocking;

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
        let found = connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed)?;
        if found > format {
            return Err(DatabaseError::Newer { path: path.to_owned(), found, known: format });
        }
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL").map_err(failed)?;
        if found == 0 {
            let create = format!("BEGIN; {tables}; PRAGMA user_version = {format}; COMMIT");
            connection.execute_batch(&create).map_err(failed)?;
        }
        Ok(Self { path: path.into(), connection: Arc::new(Mutex::new(connection)) })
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
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}
