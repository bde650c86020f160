//! The `[search]` and `[opensearch]` tables.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::HeaderValue;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::opensearch::{Client, Cluster};
use crate::workers::logs::backend::CaCertificates;
use crate::{Period, Problem, Secret, Section};

const LONGEST_PREFIX: usize = 30;

/// The search index, wherever it is kept.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct SearchSettings {
    /// How long events and dead letters are kept, such as `30d`. The default is for ever.
    pub retention: Option<Period>,
    /// The same for single log types, in place of `retention`.
    #[serde(default)]
    pub retention_by_log_type: BTreeMap<String, Period>,
    /// The most that the embedded index may take on disk. Beyond it the oldest events are deleted.
    pub max_megabytes: Option<NonZeroU32>,
}

impl Section for SearchSettings {
    const KEY: &'static str = "search";

    fn check(&self) -> Result<(), Problem> {
        let own = self
            .retention_by_log_type
            .iter()
            .map(|(name, retention)| (format!("retentionByLogType.{name}"), *retention));
        for (key, retention) in own.chain(self.retention.map(|retention| ("retention".to_owned(), retention))) {
            if *retention < Duration::from_hours(24) {
                return Err(Problem::new(key, "must be at least 1d; leave it out to keep everything"));
            }
        }
        Ok(())
    }
}

/// The OpenSearch or Elasticsearch cluster that keeps the index. Without it the index is embedded.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct OpenSearchSettings {
    /// Nodes of one cluster. The next is tried when one fails.
    urls: Vec<String>,
    /// For Basic credentials.
    user: Option<String>,
    /// For Basic credentials.
    password: Option<Secret>,
    /// An API key in its encoded form.
    api_key: Option<Secret>,
    /// PEM certificates to trust besides the system's.
    ca_file: Option<CaCertificates>,
    /// Begins the name of every index and template, to keep two installations apart.
    #[serde(default = "default_prefix")]
    prefix: String,
    /// Of each new index.
    shards: Option<NonZeroU16>,
    /// Of each new index. The default is one, or none on a single node.
    replicas: Option<u8>,
}

fn default_prefix() -> String {
    "hotseat".into()
}

impl Section for OpenSearchSettings {
    const KEY: &'static str = "opensearch";

    fn check(&self) -> Result<(), Problem> {
        let is_plain = self.prefix.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
        if !is_plain || !(1..=LONGEST_PREFIX).contains(&self.prefix.len()) || self.prefix.starts_with('_') {
            let rule = format!("must be up to {LONGEST_PREFIX} small letters, digits and `_`, and not begin with `_`");
            return Err(Problem::new("prefix", rule));
        }
        if self.ca_file.is_some() && self.urls()?.iter().all(|url| url.scheme() == "http") {
            return Err(Problem::new("caFile", "has no effect on a plain connection; begin the urls with https://"));
        }
        self.urls().and(self.authorization()).map(drop)
    }
}

impl OpenSearchSettings {
    pub fn cluster(&self) -> Result<Cluster, Problem> {
        let settings = self.clone();
        let client = Client::new(self.urls()?, move || settings.authorization().ok().flatten(), self.ca_file.clone());
        let client = client.map_err(|cause| Problem::new("opensearch.caFile", cause))?;

        let mut index_settings = match self.replicas {
            Some(replicas) => json!({"number_of_replicas": replicas}),
            None => json!({"auto_expand_replicas": "0-1"}),
        };
        if let Some(shards) = self.shards {
            index_settings["number_of_shards"] = json!(shards);
        }
        Ok(Cluster::new(client, self.prefix.clone(), index_settings))
    }

    /// No message quotes a URL, since a mistaken one may hold a password.
    fn urls(&self) -> Result<Vec<Url>, Problem> {
        let parse = |text: &String| match Url::parse(text) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                Err(Problem::new("urls", "must hold no credentials; set user and password"))
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none() => Ok(url),
            _ => Err(Problem::new("urls", "each must be written like https://search1:9200")),
        };
        if self.urls.is_empty() {
            return Err(Problem::new("urls", "name at least one, or leave [opensearch] out to use the embedded index"));
        }
        self.urls.iter().map(parse).collect()
    }

    fn authorization(&self) -> Result<Option<HeaderValue>, Problem> {
        let header = match (&self.user, &self.password, &self.api_key) {
            (None, None, None) => return Ok(None),
            (Some(user), Some(password), None) => {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", password.expose())))
            }
            (None, None, Some(key)) => format!("ApiKey {}", key.expose()),
            (_, _, Some(_)) => return Err(Problem::new("apiKey", "give it, or user and password, but not both")),
            (Some(_), None, None) => return Err(Problem::new("user", "needs a password")),
            (None, Some(_), None) => return Err(Problem::new("password", "needs a user")),
        };
        let mut header =
            HeaderValue::try_from(header).map_err(|_| Problem::new("apiKey", "must be one line of text"))?;
        header.set_sensitive(true);
        Ok(Some(header))
    }
}
