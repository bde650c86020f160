//! OpenSearch or Elasticsearch as the search back end.

mod bulk;
mod client;
mod find;
mod indices;
mod letters;
mod server;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::Value;

pub(super) use self::client::Client;
pub(crate) use self::client::ServerError;
use super::dead_letters::{Page, Reason};
use super::find::{Found, Wanted};
use super::query::Query;
use super::{DeadLetter, IndexWriter, Mapping, Search, SearchError};

/// One installation's share of a cluster.
pub(super) struct Cluster {
    pub client: Client,
    /// Begins the name of every index and template. It holds no `-` or `@`, so no prefix can claim another's names.
    pub prefix: String,
    /// The settings of new indices, as an object.
    pub index_settings: Value,
}

impl Cluster {
    async fn put_templates(&self, mapping: &Mapping) -> Result<(), ServerError> {
        self.put_letters_template().await?;
        self.put_template(mapping).await
    }

    /// Brings a log type's template and existing indices up to date.
    pub async fn prepare(&self, mapping: &Mapping) -> Result<(), ServerError> {
        self.put_templates(mapping).await?;
        self.put_fields(mapping, &self.pattern(&mapping.log_type)).await
    }
}

#[async_trait]
impl Search for Arc<Cluster> {
    fn is_embedded(&self) -> bool {
        false
    }

    fn writer(&self, mapping: Mapping) -> Box<dyn IndexWriter> {
        Box::new(writer::Writer::new(self.clone(), mapping))
    }

    async fn find(&self, log_type: &str, query: &Query, wanted: Wanted) -> Result<Found, SearchError> {
        Ok(Cluster::find(self, log_type, query, wanted).await?)
    }

    async fn dead_letters(&self, log_type: &str, after: Option<&str>, limit: usize) -> Result<Page, SearchError> {
        self.letters(log_type, after, limit).await
    }

    async fn dead_letters_in_file_order(&self, log_type: &str, after: Option<&str>) -> Result<Page, SearchError> {
        self.letters_in_file_order(log_type, after).await
    }

    async fn reasons(&self, log_type: &str) -> Result<(Vec<Reason>, u64), SearchError> {
        Ok(Cluster::reasons(self, log_type).await?)
    }

    async fn remove_dead_letters(&self, log_type: &str, letters: &[DeadLetter]) -> Result<(), SearchError> {
        Ok(self.remove_letters(log_type, letters).await?)
    }

    async fn expire(&self, before: Timestamp) -> Result<(), SearchError> {
        self.delete_indices(indices::day_of(before)).await?;
        Ok(self.expire_letters(before).await?)
    }
}
