//! Which product answers, and whether it lets this node do all that it must.

use std::fmt;

use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

use super::bulk::Bulk;
use super::{Cluster, ServerError};

/// Earlier versions of `flat_object` miss keys that follow a dotted one, and nested keys in an `exists` query.
const SOUND_FLAT_OBJECT: (u32, u32) = (2, 19);

/// The product and version of a server.
pub(crate) struct Product {
    pub is_opensearch: bool,
    number: String,
}

impl Product {
    /// In compatibility mode, OpenSearch 1 and 2 claim Elasticsearch's version, and only their tagline names them.
    fn from_greeting(greeting: &Value) -> Result<Self, ServerError> {
        let number = greeting["version"]["number"].as_str();
        let tagline = greeting["tagline"].as_str().unwrap_or_default();
        Ok(Self {
            is_opensearch: greeting["version"]["distribution"] == "opensearch" || tagline.contains("OpenSearch"),
            number: number.ok_or_else(|| ServerError::Garbled("it names no version".into()))?.to_owned(),
        })
    }

    /// Whether it is known to answer wrongly about undeclared fields.
    pub fn misses_undeclared_fields(&self) -> bool {
        let mut parts = self.number.split('.').map(|part| part.parse().unwrap_or(0));
        self.is_opensearch && (parts.next().unwrap_or(0), parts.next().unwrap_or(0)) < SOUND_FLAT_OBJECT
    }
}

impl fmt::Display for Product {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", if self.is_opensearch { "opensearch" } else { "elasticsearch" }, self.number)
    }
}

impl Cluster {
    pub(super) async fn product(&self) -> Result<Product, ServerError> {
        Product::from_greeting(&self.client.call(Method::GET, "", None).await?)
    }

    /// The product that answers at one of the client's URLs.
    pub async fn product_at(&self, url: &Url) -> Result<Product, ServerError> {
        Product::from_greeting(&self.client.send_to(url, Method::GET, "", |request| request).await?)
    }

    /// Makes each kind of request that a node makes, on a scratch index. An error comes with the step that failed.
    pub async fn try_writing(&self) -> Result<(), (&'static str, ServerError)> {
        let index = format!("{}@doctor-{:x}", self.prefix, fastrand::u32(..));
        let mappings = json!({"properties": {"n": {"type": "long"}}});
        self.put_any_template(&index, &index, mappings).await.map_err(|error| ("store an index template", error))?;
        let used = self.use_index(&index).await;
        let deleted = self.client.call(Method::DELETE, &format!("{index}?ignore_unavailable=true"), None).await;
        let template = self.client.call(Method::DELETE, &format!("_index_template/{index}"), None).await;
        used?;
        deleted.map_err(|error| ("delete an index", error))?;
        template.map(drop).map_err(|error| ("delete an index template", error))
    }

    async fn use_index(&self, index: &str) -> Result<(), (&'static str, ServerError)> {
        let mut bulk = Bulk::default();
        bulk.lines.extend(format!("{}\n{{\"n\":1}}", json!({"create": {"_index": index, "_id": "1"}})).bytes());
        bulk.end_item();
        bulk.send_once(&self.client).await.map_err(|error| ("write a document", error))?;
        for (step, method, path, body) in [
            ("add a field", Method::PUT, "_mapping", Some(json!({"properties": {"m": {"type": "long"}}}))),
            ("refresh an index", Method::POST, "_refresh", None),
            ("search", Method::POST, "_search", None),
            ("fetch a document", Method::POST, "_mget", Some(json!({"ids": ["1"]}))),
            ("read an index's fields", Method::GET, "_field_caps?fields=*", None),
            ("read an index's statistics", Method::GET, "_stats/docs", None),
            ("list indices", Method::GET, "_alias", None),
            ("delete by query", Method::POST, "_delete_by_query", Some(json!({"query": {"match_all": {}}}))),
        ] {
            self.client.call(method, &format!("{index}/{path}"), body.as_ref()).await.map_err(|error| (step, error))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_known_by_its_greeting() {
        let (theirs, ours) = ("You Know, for Search", "The OpenSearch Project: https://opensearch.org/");
        for (version, tagline, name, misses) in [
            (json!({"number": "3.5.0", "distribution": "opensearch"}), ours, "opensearch 3.5.0", false),
            (json!({"number": "2.11.1", "distribution": "opensearch"}), ours, "opensearch 2.11.1", true),
            (json!({"number": "7.10.2"}), ours, "opensearch 7.10.2", false),
            (json!({"number": "7.10.2"}), theirs, "elasticsearch 7.10.2", false),
        ] {
            let product = Product::from_greeting(&json!({"version": version, "tagline": tagline})).unwrap();
            assert_eq!((&*product.to_string(), product.misses_undeclared_fields()), (name, misses));
        }
    }
}
