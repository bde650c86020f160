//! OpenSearch or Elasticsearch as the search back end.

mod bulk;
mod client;
mod document;
mod find;
mod indices;
mod letters;
mod lookups;
mod migration;
#[cfg(test)]
mod migration_tests;
mod scripts;
mod server;
mod stats;
#[cfg(test)]
mod tests;
mod translate;
mod writer;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Map, Value};

pub(super) use self::client::Client;
pub(crate) use self::client::ServerError;
use super::aggregation::{Aggregation, Groups};
use super::dead_letters::{Page, Reason};
use super::find::{Bookmarks, Found, PageOptions, Target};
use super::mapping::ERROR;
use super::{DeadLetter, EventId, IndexWriter, Mapping, Search, SearchError};

/// One installation's share of a cluster.
pub(super) struct Cluster {
    pub client: Client,
    /// Begins the name of every index and template. It holds no `-` or `@`, so no prefix can claim another's names.
    pub prefix: String,
    /// The settings of new indices, as an object.
    index_settings: Value,
    /// Held while a migration has an index closed.
    closing: Arc<tokio::sync::Mutex<()>>,
}

impl Cluster {
    pub fn new(client: Client, prefix: String, index_settings: Value) -> Self {
        Self { client, prefix, index_settings, closing: Arc::default() }
    }

    /// Adds a warning to what was `found`, if its events are being migrated.
    async fn with_warning(
        &self,
        targets: &[Target],
        found: impl Future<Output = Result<Found, SearchError>>,
    ) -> Result<Found, SearchError> {
        let warnings = Vec::from_iter(self.migration_warning(targets).await?);
        Ok(Found { warnings, ..found.await? })
    }

    async fn put_templates(&self, mapping: &Mapping) -> Result<(), ServerError> {
        self.put_letters_template().await?;
        self.put_template(mapping).await
    }

    /// Brings a log type's template and existing indices up to date.
    pub async fn prepare(&self, mapping: &Mapping) -> Result<(), ServerError> {
        self.put_templates(mapping).await?;
        self.put_fields(mapping, &self.pattern(&mapping.log_type), Map::new()).await
    }
}

#[async_trait]
impl Search for Arc<Cluster> {
    fn writer(&self, mapping: Mapping) -> Box<dyn IndexWriter> {
        Box::new(writer::Writer::new(self.clone(), mapping))
    }

    async fn log_types(&self) -> Result<Vec<String>, SearchError> {
        let indices = self.indices(&self.all_patterns()).await?;
        let names =
            indices.iter().filter_map(|index| self.log_type_of(index)).chain(self.log_types_with_letters().await?);
        Ok(BTreeSet::from_iter(names).into_iter().collect())
    }

    async fn fields(&self, log_type: &str) -> Result<BTreeSet<String>, SearchError> {
        Ok(Cluster::fields(self, log_type).await?)
    }

    async fn find(&self, targets: &[Target], wanted: &PageOptions) -> Result<Found, SearchError> {
        self.with_warning(targets, Cluster::find(self, targets, wanted)).await
    }

    async fn around(&self, target: &Target, id: EventId, lines: usize) -> Result<Found, SearchError> {
        self.with_warning(std::slice::from_ref(target), Cluster::around(self, target, id, lines)).await
    }

    async fn follow(&self, target: &Target, bookmarks: &mut Bookmarks, limit: usize) -> Result<Found, SearchError> {
        self.with_warning(std::slice::from_ref(target), Cluster::follow(self, target, bookmarks, limit)).await
    }

    async fn aggregate(&self, targets: &[Target], aggregation: &Aggregation) -> Result<Groups, SearchError> {
        let warning = self.migration_warning(targets).await?;
        let mut groups = Cluster::aggregate(self, targets, aggregation).await?;
        groups.warnings.extend(warning);
        Ok(groups)
    }

    /// The server forgets the id of whatever it deletes.
    async fn delete(&self, targets: &[Target], forget: bool) -> Result<(u64, Vec<String>), SearchError> {
        let warning = "OpenSearch keeps deleted text on its disks until it merges those segments, and takes the lines anew if they are read again";
        let migrating = self.migration_warning(targets).await?;
        let deleted = Cluster::delete(self, targets).await?;
        Ok((deleted, migrating.into_iter().chain((deleted > 0 && !forget).then(|| warning.to_owned())).collect()))
    }

    async fn dead_letters(&self, log_type: &str, after: Option<&str>, limit: usize) -> Result<Page, SearchError> {
        self.letters(log_type, after, limit).await
    }

    async fn dead_letters_in_file_order(&self, log_type: &str, after: Option<&str>) -> Result<Page, SearchError> {
        self.letters_in_file_order(log_type, after).await
    }

    async fn last_dead_letters(&self, log_type: &str, sources: &[u64]) -> Result<HashMap<u64, u64>, SearchError> {
        Ok(self.last_positions(log_type, sources, translate::exists(ERROR)).await?)
    }

    async fn dead_letters_with(&self, log_type: &str, ids: Vec<EventId>) -> Result<Vec<DeadLetter>, SearchError> {
        self.letters_with(log_type, &ids).await
    }

    async fn reasons(&self, log_type: &str) -> Result<(Vec<Reason>, u64), SearchError> {
        Ok(Cluster::reasons(self, log_type).await?)
    }

    async fn remove_dead_letters(&self, log_type: &str, letters: &[DeadLetter]) -> Result<(), SearchError> {
        Ok(self.remove_letters(log_type, letters).await?)
    }

    async fn expire(&self, log_type: &str, before: Timestamp) -> Result<(), SearchError> {
        self.delete_indices(log_type, indices::day_of(before)).await?;
        Ok(self.expire_letters(log_type, before).await?)
    }
}
