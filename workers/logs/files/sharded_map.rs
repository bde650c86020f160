//! A map in the store that is too large for one znode. Its rows are spread over many, so a change rewrites only a few.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::{Op, Store, StoreError};

/// Few enough to list in one reply, and enough that each holds about five rows of a table of 20,000.
const SHARDS: u64 = 4096;

const READS_AT_ONCE: usize = 128;

/// How large a transaction is, about. It leaves room for a checkpoint, and for one shard more.
const TRANSACTION_BYTES: usize = 200_000;

/// The shards of a table that have been loaded. A shard that has not been is taken to be empty. Keys must be hashes.
pub(super) struct ShardedMap<T> {
    directory: String,
    shards: BTreeMap<u64, Shard<T>>,
    changed: BTreeSet<u64>,
}

struct Shard<T> {
    /// `None` if it has no znode.
    version: Option<i32>,
    rows: BTreeMap<u64, T>,
}

impl<T: Clone + PartialEq + Serialize + DeserializeOwned> ShardedMap<T> {
    pub fn new(directory: String) -> Self {
        Self { directory, shards: BTreeMap::new(), changed: BTreeSet::new() }
    }

    pub fn directory(&self) -> &str {
        &self.directory
    }

    /// Loads the shards that hold `keys`, unless they are loaded.
    pub async fn load(&mut self, store: &Store, keys: Vec<u64>) -> Result<(), StoreError> {
        let wanted: BTreeSet<u64> =
            keys.iter().map(|key| key % SHARDS).filter(|shard| !self.shards.contains_key(shard)).collect();
        let directory = &self.directory;
        let read = |number: u64| async move {
            let path = format!("{directory}/{number}");
            let entry = store.get(&path).await?;
            let rows = entry.as_ref().map_or(Ok(BTreeMap::new()), |entry| entry.json());
            let rows = rows.map_err(|error| StoreError::Unusable(format!("cannot read {path}: {error}")))?;
            Ok::<_, StoreError>((number, Shard { version: entry.map(|entry| entry.version), rows }))
        };
        let loaded: Vec<_> = stream::iter(wanted).map(read).buffered(READS_AT_ONCE).try_collect().await?;
        self.shards.extend(loaded);
        Ok(())
    }

    pub async fn load_all(&mut self, store: &Store) -> Result<(), StoreError> {
        let names = store.children(&self.directory).await?;
        self.load(store, names.iter().filter_map(|name| name.parse().ok()).collect()).await
    }

    pub fn get(&self, key: u64) -> Option<&T> {
        self.shards.get(&(key % SHARDS))?.rows.get(&key)
    }

    pub fn rows(&self) -> impl Iterator<Item = (u64, &T)> {
        self.shards.values().flat_map(|shard| &shard.rows).map(|(key, row)| (*key, row))
    }

    /// The rows that are written together with that of `key`.
    pub fn neighbours(&self, key: u64) -> impl Iterator<Item = (u64, &T)> {
        self.shards.get(&(key % SHARDS)).into_iter().flat_map(|shard| &shard.rows).map(|(key, row)| (*key, row))
    }

    pub fn put(&mut self, key: u64, row: &T) {
        if self.get(key) != Some(row) {
            let shard = self.shards.entry(key % SHARDS).or_insert(Shard { version: None, rows: BTreeMap::new() });
            shard.rows.insert(key, row.clone());
            self.changed.insert(key % SHARDS);
        }
    }

    pub fn remove(&mut self, key: u64) {
        if self.shards.get_mut(&(key % SHARDS)).and_then(|shard| shard.rows.remove(&key)).is_some() {
            self.changed.insert(key % SHARDS);
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(u64, &T) -> bool) {
        let unwanted: Vec<u64> = self.rows().filter(|(key, row)| !keep(*key, row)).map(|(key, _)| key).collect();
        unwanted.into_iter().for_each(|key| self.remove(key));
    }

    /// The writes that store what has changed. If one is refused, the table must be loaded anew.
    pub fn take_writes(&mut self) -> Vec<Op> {
        let mut writes = Vec::new();
        for number in std::mem::take(&mut self.changed) {
            let Some(Shard { version, rows }) = self.shards.get_mut(&number) else { continue };
            let path = format!("{}/{number}", self.directory);
            let json = serde_json::to_vec(rows).expect("rows are plain data");
            // An empty shard stays, so that its version only rises.
            writes.push(match *version {
                Some(version) => Op::set(path, json).at_version(version),
                None => Op::create(path, json),
            });
            *version = Some(version.map_or(0, |version| version.wrapping_add(1)));
        }
        writes
    }
}

/// Splits `writes` into transactions that the store takes, in their order.
pub(crate) fn transactions(writes: Vec<Op>) -> Vec<Vec<Op>> {
    let (mut all, mut size) = (Vec::<Vec<Op>>::new(), 0);
    for write in writes {
        size += write.size();
        match all.last_mut() {
            Some(last) if size <= TRANSACTION_BYTES => last.push(write),
            _ => (size, _) = (write.size(), all.push(vec![write])),
        }
    }
    all
}
