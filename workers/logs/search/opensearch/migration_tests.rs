//! Indices as the first release made and wrote them.

use reqwest::Method;
use serde_json::json;

use super::*;
use crate::workers::logs::event::Batch;
use crate::workers::logs::log_type::FieldType;
use crate::workers::logs::search::contract::{Bench, cluster, id, letter, mapping, positions, push, real_url};
use crate::workers::logs::search::operations::{self, FollowRequest};

const OLD_WORDS: &str = r"[\u3040-\u30FF\u3400-\u9FFF]|[[\p{IsAlphabetic}\p{N}]&&[^\u3040-\u30FF\u3400-\u9FFF]]+";
const ESCAPED: &str = r#"{"m":"failed\nTimeoutError"}"#;

fn notes() -> Mapping {
    mapping("notes", &[("note", FieldType::Text)])
}

struct OldIndex {
    cluster: Arc<Cluster>,
    bench: Bench,
    name: String,
}

impl OldIndex {
    async fn new() -> Self {
        let cluster = cluster(&[&real_url()]);
        let (name, bench) = (cluster.index("notes", jiff::civil::date(2026, 3, 1)), Bench::on(cluster.clone()));
        let text = json!({"type": "text", "analyzer": "words", "norms": false});
        let properties = json!({
            "note": text, "@raw": text, "@timestamp": {"type": "date"}, "@position": {"type": "long", "index": false},
        });
        let mut analysis = indices::analysis();
        analysis["tokenizer"]["words"]["pattern"] = OLD_WORDS.into();
        let body =
            json!({"settings": {"analysis": analysis}, "mappings": {"dynamic": "strict", "properties": properties}});
        let index = Self { cluster, bench, name };
        index.call(Method::PUT, &index.name, Some(body)).await;
        index
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) {
        self.cluster.client.call(method, path, body.as_ref()).await.unwrap();
    }

    async fn write_as_old_node(&self, position: u64, raw: &str) {
        let event = json!({"@position": position, "@timestamp": "2026-03-01T12:00:00Z", "@raw": raw, "note": raw});
        self.call(Method::PUT, &format!("{}/_create/{}?refresh=true", self.name, id(position)), Some(event)).await;
    }

    async fn write(&self, position: u64, raw: &str) {
        let mut batch = Batch::default();
        push(&mut batch, id(position), json!({"@raw": raw, "note": raw}));
        assert_eq!(self.bench.write(&notes(), batch).await, []);
    }

    /// Returns how many documents were written again.
    async fn migrate(&self) -> u64 {
        let mut done = 0;
        for (index, _) in self.cluster.unmigrated().await.unwrap() {
            self.cluster.upgrade_index(&index).await.unwrap();
            self.cluster.rewrite_documents(&index, |events| done += events).await.unwrap();
        }
        done
    }

    /// The positions that a query finds, and whether it warns.
    async fn find(&self, query: &str) -> (Vec<u64>, bool) {
        let reply = self.bench.try_find(&notes(), query).await.unwrap();
        (positions(&reply.events), reply.warnings.iter().any(|warning| warning.contains("being migrated")))
    }
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn old_events_are_migrated_whole_while_old_and_new_nodes_write_and_a_follower_reads() {
    let index = OldIndex::new().await;
    let mut request = FollowRequest::default();
    let mut follow = async || {
        let reply = operations::follow(index.bench.index(&[&notes()]), "notes", &request).await.unwrap();
        request.after = reply.next;
        positions(&reply.events)
    };
    index.write_as_old_node(1, ESCAPED).await;
    follow().await;
    index.write_as_old_node(2, "결제가 실패했습니다").await;
    index.write(3, "ชำระเงินล้มเหลว").await;
    index.write(2, "결제가 실패했습니다").await;
    index.bench.holds(&notes(), 3).await;
    let before = index.bench.find(&notes(), "").await;
    assert_eq!(index.find("TimeoutError OR 실패 OR ล้มเหลว").await, (vec![], true));
    assert_eq!(index.find("@timestamp:2026-03-02").await, (vec![], false));

    assert_eq!(index.migrate().await, 3);
    assert_eq!(index.bench.find(&notes(), "").await, before);
    for (query, position) in [("TimeoutError", 1), ("실패", 2), ("note:결제", 2), ("ล้มเหลว", 3)] {
        assert_eq!(index.find(query).await, (vec![position], false), "{query}");
    }
    assert_eq!(follow().await, [2, 3]);

    index.write_as_old_node(4, ESCAPED).await;
    index.write(5, ESCAPED).await;
    index.bench.holds(&notes(), 5).await;
    assert_eq!((index.find("TimeoutError").await, follow().await), ((vec![5, 1], true), vec![4, 5]));
    assert_eq!((index.migrate().await, index.migrate().await), (1, 0));
    assert_eq!((index.find("TimeoutError").await, follow().await), ((vec![5, 4, 1], false), vec![]));
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_migration_that_died_with_its_index_closed_is_finished_and_an_operators_closed_index_is_left() {
    let index = OldIndex::new().await;
    index.write_as_old_node(1, "결제가 실패").await;
    index.call(Method::POST, &format!("{}/_close", index.name), None).await;
    assert_eq!(index.cluster.unmigrated().await.unwrap(), []);

    index.call(Method::PUT, &format!("{}/_alias/{}@migrating", index.name, index.cluster.prefix), None).await;
    let resume = async {
        index.migrate().await;
        index.find("결제").await
    };
    // A search meanwhile does not pass over the index in silence.
    let notes = notes();
    let (during, after) = tokio::join!(index.bench.try_find(&notes, ""), resume);
    match during {
        Ok(reply) => assert_eq!(reply.count, 1),
        Err(error) => assert!(["is closed", "503"].iter().any(|cause| error.to_string().contains(cause)), "{error}"),
    }
    assert_eq!((after, index.cluster.unmigrated().await.unwrap()), ((vec![1], false), vec![]));
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_node_that_does_not_lead_opens_only_the_index_that_a_migration_left_closed() {
    let index = OldIndex::new().await;
    index.write_as_old_node(1, "paid").await;
    index.call(Method::POST, &format!("{}/_close", index.name), None).await;
    let is_closed_after_a_look = async || {
        index.cluster.reopen_abandoned().await.unwrap();
        let path = format!("_cat/indices/{}?format=json&h=status", index.name);
        index.cluster.client.call(Method::GET, &path, None).await.unwrap()[0]["status"] == "close"
    };
    assert!(is_closed_after_a_look().await);
    index.call(Method::PUT, &format!("{}/_alias/{}@migrating", index.name, index.cluster.prefix), None).await;
    assert!(!is_closed_after_a_look().await);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn many_old_events_are_migrated_in_pages_and_one_that_is_deleted_meanwhile_stays_deleted() {
    let (index, mut lines) = (OldIndex::new().await, String::new());
    for position in 0..1200 {
        let event = json!({"@position": position, "@timestamp": "2026-03-01T12:00:00Z", "@raw": ESCAPED});
        lines += &format!("{}\n{event}\n", json!({"create": {"_index": index.name, "_id": id(position)}}));
    }
    index.cluster.client.post_lines::<Value>("_bulk?refresh=true", lines.as_bytes()).await.unwrap();
    index.cluster.upgrade_index(&index.name).await.unwrap();
    let (first_page, mut written) = tokio::sync::watch::channel(false);
    let delete = async {
        written.changed().await.unwrap();
        index.call(Method::DELETE, &format!("{}/_doc/{}?refresh=true", index.name, id(1199)), None).await;
    };
    let rewrite = index.cluster.rewrite_documents(&index.name, |_| _ = first_page.send_replace(true));
    tokio::join!(rewrite, delete).0.unwrap();
    index.bench.counts(&notes(), "TimeoutError", 1199).await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn old_dead_letters_become_searchable() {
    let index = OldIndex::new().await;
    let old = json!({"logType": "notes", "id": id(2), "part": 0, "parts": 1, "cursor": letter(2, b"", "").cursor(),
        "readAt": "2026-03-01T12:00:00Z", "cause": "no match", "reason": "no match", "host": "a", "file": "b",
        "decoded": false, "truncated": false, "raw": "cGFuaWM="});
    let kind = |key: &str| match key {
        "part" | "parts" => "integer",
        "decoded" | "truncated" => "boolean",
        "readAt" => "date",
        "raw" => "binary",
        _ => "keyword",
    };
    let properties =
        Map::from_iter(old.as_object().unwrap().keys().map(|key| (key.clone(), json!({"type": kind(key)}))));
    let letters = index.cluster.letters_index();
    index.call(Method::PUT, &letters, Some(json!({"mappings": {"dynamic": "strict", "properties": properties}}))).await;
    index.call(Method::PUT, &format!("{letters}/_doc/notes:{}:0?refresh=true", id(2)), Some(old)).await;

    let outdated = async || index.cluster.log_types_with_old_letters().await.unwrap();
    assert_eq!(outdated().await, ["notes"]);
    index.cluster.make_letters_searchable(&notes()).await.unwrap();
    index.call(Method::POST, &format!("{letters}/_refresh"), None).await;
    assert_eq!(outdated().await, [""; 0]);
    index.bench.counts(&notes(), "panic @error:*", 1).await;
    assert_eq!(index.migrate().await, 1);
    assert_eq!(index.find("panic @error:*").await, (vec![2], false));
    assert_eq!(index.bench.letters(&notes(), 1).await[0].raw, b"panic");
}
