use std::sync::Arc;

use reqwest::Method;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::support::{Certificates, Fault, Proxy, until};

fn address() -> String {
    opensearch_url().trim_start_matches("http://").to_owned()
}

async fn call(method: Method, path: &str) -> Value {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    client.request(method, format!("{}/{path}", opensearch_url())).send().await.unwrap().json().await.unwrap()
}

/// Stands in for the security plugin: TLS, and one of two `Authorization` headers on a connection's first request.
async fn guarded_front(certificates: &Certificates) -> String {
    let chain = vec![CertificateDer::from_pem_file(&certificates.certificate).unwrap()];
    let key = PrivateKeyDer::from_pem_file(&certificates.key).unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let tls =
        tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap();
    let (tls, listener) = (TlsAcceptor::from(Arc::new(tls)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(guard(tls.clone(), client));
        }
    });
    url
}

async fn guard(tls: TlsAcceptor, client: TcpStream) -> std::io::Result<()> {
    let (mut client, mut head) = (BufReader::new(tls.accept(client).await?), String::new());
    while client.read_line(&mut head).await? > "\r\n".len() {}
    let known = ["Basic b3BzOmh1bnRlcjI=", "ApiKey a2V5"];
    if !known.iter().any(|credentials| head.contains(&format!("authorization: {credentials}\r\n"))) {
        client.write_all(b"HTTP/1.1 401 Unauthorized\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").await?;
        return client.shutdown().await;
    }
    let mut server = TcpStream::connect(address()).await?;
    server.write_all(head.as_bytes()).await?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn tls_works_with_a_password_or_an_api_key_and_a_refusal_is_explained() {
    let scratch = Scratch::new();
    let certificates = Certificates::new(&scratch, "search");
    let untrusting = opensearch_settings(&guarded_front(&certificates).await, &unique_prefix());
    let trusting = format!("{untrusting}opensearch.caFile = '{}'\n", certificates.ca);
    let password =
        format!("opensearch.user = 'ops'\nopensearch.password.file = '{}'", scratch.write("pw", "hunter2\n"));

    append(&scratch, lines(0..3));
    let writer = shop_node(&scratch, "a", FILE_TO_INDEX).settings(&trusting).settings(&password).start().await;
    counts(&writer, "", 3).await;
    let reader = shop_node(&scratch, "b", "").settings(&trusting).settings("opensearch.apiKey = 'a2V5'").start().await;
    counts(&reader, "", 3).await;
    let (ca, key) = (Certificates::new(&scratch, "other").ca, scratch.write("key", "outdated"));
    let files = format!("opensearch.caFile = '{ca}'\nopensearch.apiKey.file = '{key}'");
    let renewed = shop_node(&scratch, "c", "").settings(&untrusting).settings(&files).start().await;
    std::fs::copy(&certificates.ca, ca).unwrap();
    scratch.write("key", "a2V5");
    counts(&renewed, "", 3).await;

    for (settings, finding) in [
        (format!("{trusting}{password}"), "ok    opensearch 3."),
        (format!("{trusting}opensearch.apiKey = 'hunter3'"), "401 Unauthorized: check `user` and `password`"),
        (format!("{untrusting}{password}"), "certificate"),
    ] {
        let ran = doctor(&scratch, &settings).await;
        assert!(ran.stdout.contains(finding) && !ran.stdout.contains("hunter"), "{ran:#?}");
    }
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_log_type_has_its_template_before_any_event_and_its_indices_follow_it() {
    let (scratch, prefix) = (Scratch::new(), unique_prefix());
    let node = shop_node(&scratch, "a", "").settings(&opensearch_settings(&opensearch_url(), &prefix)).start().await;
    let template =
        async || call(Method::GET, &format!("_index_template/{prefix}-shop")).await["index_templates"][0].clone();
    let template = eventually("the template exists", template, Value::is_object).await;
    assert_eq!(template["index_template"]["template"]["mappings"]["dynamic"], "strict");

    let index = format!("{prefix}-shop@2026.03.01");
    assert_eq!(call(Method::PUT, &index).await["acknowledged"], true);
    let wider = SHOP.replace("took=", "%{IP:client} took=").replace("fields = {", "fields = { client = 'ip',");
    node.cli(&["apply", &scratch.write("wider.toml", &wider)]).await.ok();
    let field = async || {
        call(Method::GET, &format!("{index}/_mapping")).await[&index]["mappings"]["properties"]["client"].clone()
    };
    eventually("the index has the new field", field, |field| *field == json!({"type": "ip"})).await;

    let changed = scratch.write("changed.toml", wider.replace(r#"took = "long""#, r#"took = "keyword""#));
    node.cli(&["apply", &changed]).await.ok();
    let retyped = async || {
        let template = call(Method::GET, &format!("_index_template/{prefix}-shop")).await;
        template["index_templates"][0]["index_template"]["template"]["mappings"]["properties"]["took"]["type"].clone()
    };
    eventually("later indices get the new type", retyped, |kind| kind == "keyword").await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn an_outage_drops_nothing_and_dead_letters_outlive_their_node() {
    let (scratch, prefix, proxy) = (Scratch::new(), unique_prefix(), Proxy::start(&address()).await);
    let through_proxy = opensearch_settings(&format!("http://{}", proxy.address), &prefix);
    append(&scratch, lines(0..100));
    let mut node = shop_node(&scratch, "a", FILE_TO_INDEX).settings(&through_proxy).start().await;
    counts(&node, "", 100).await;

    proxy.set(Fault::Refuse);
    proxy.cut();
    append(&scratch, format!("junk\n{}", lines(100..200)));
    until("the node retries", async || node.metric("hotseat_backend_retries_total", &[]).await >= 2.0).await;
    node.cli(&["search", "shop"]).await.refused(1, &[&proxy.address]);
    proxy.set(Fault::None);
    counts(&node, "", 201).await;
    node.stop().await;

    let other = shop_node(&scratch, "b", "").settings(&opensearch_settings(&opensearch_url(), &prefix)).start().await;
    let letters = async || other.get("/api/dead-letters/shop").await;
    eventually("the letter shows", letters, |reply| reply["letters"][0]["raw"] == "junk").await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_node_migrates_an_index_of_the_first_release_by_itself() {
    let (scratch, prefix) = (Scratch::new(), unique_prefix());
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let put = async |path: &str, body: Value| {
        let url = format!("{}/{prefix}-shop@2026.03.01{path}", opensearch_url());
        client.put(url).json(&body).send().await.unwrap().error_for_status().unwrap();
    };
    let text = json!({"type": "text", "analyzer": "words", "norms": false});
    let properties =
        json!({"@raw": text, "@timestamp": {"type": "date"}, "@position": {"type": "long", "index": false}});
    let analysis = json!({"tokenizer": {"words": {"type": "pattern", "pattern": r"\S+", "group": 0}},
        "analyzer": {"words": {"tokenizer": "words"}}});
    put("", json!({"settings": {"analysis": analysis}, "mappings": {"dynamic": "strict", "properties": properties}}))
        .await;
    let event =
        json!({"@position": 0, "@timestamp": "2026-03-01T10:00:00Z", "@raw": r#"{"m":"결제가 실패\nTimeout"}"#});
    put("/_doc/0000000000000007-0-0?refresh=true", event).await;

    let node = shop_node(&scratch, "a", "").settings(&opensearch_settings(&opensearch_url(), &prefix)).start().await;
    counts(&node, "결제 timeout", 1).await;
    assert!(node.process.output().contains("migrating an earlier release's events: 0 of 1"));
}
