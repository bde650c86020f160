use xxhash_rust::xxh3::xxh3_64;

/// The share of a task that one term works on. A task without `partitions` is partition 0 of 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    /// This partition's number, from 0 to `count - 1`.
    pub index: u32,
    /// The task's number of partitions.
    pub count: u32,
}

impl Partition {
    /// Whether `key` belongs to this partition. Each key belongs to exactly one, which is the same on every node and in
    /// every release.
    pub fn owns(&self, key: impl AsRef<[u8]>) -> bool {
        xxh3_64(key.as_ref()).checked_rem(self.count.into()) == Some(self.index.into())
    }
}
