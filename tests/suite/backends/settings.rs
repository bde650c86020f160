use super::*;

#[tokio::test]
async fn bad_settings_name_the_key_and_no_secret() {
    let scratch = Scratch::new();
    let not_pem = scratch.write("ca.pem", "hello");
    let local = "opensearch.urls = ['http://127.0.0.1:9']";
    for (settings, words) in [
        ("rabbitmq.url = 'http://me:hunter2@127.0.0.1:9'", ["rabbitmq.url", "amqp://"]),
        ("rabbitmq = { url = 'amqp://127.0.0.1:9', prefix = 'a b' }", ["rabbitmq.prefix", "letters"]),
        (&format!("rabbitmq = {{ url = 'amqps://127.0.0.1:9', caFile = '{not_pem}' }}"), ["caFile", "not a PEM"]),
        (
            &format!("rabbitmq = {{ url = 'amqp://127.0.0.1:9', prefix = '{}' }}", "a".repeat(51)),
            ["prefix", "at most 50"],
        ),
        (&format!("{local}\nopensearch.prefix = '{}'", "a".repeat(31)), ["opensearch.prefix", "up to 30"]),
        ("rabbitmq.urls = ['amqp://127.0.0.1:9', 'http://me:hunter2@127.0.0.1:9']", ["rabbitmq.urls", "amqp://"]),
        ("rabbitmq.urls = []", ["rabbitmq.url", "exactly one of"]),
        ("streams.maxMegabytes = 1", ["streams.maxMegabytes", "at least 20"]),
        ("search.retention = '1h'", ["search.retention", "at least 1d"]),
        ("opensearch.urls = []", ["opensearch.urls", "at least one"]),
        ("opensearch.urls = ['localhost:9']", ["opensearch.urls", "https://"]),
        ("opensearch.urls = ['http://me:hunter2@127.0.0.1:9']", ["opensearch.urls", "user and password"]),
        (&format!("{local}\nopensearch.password = 'hunter2'"), ["opensearch.password", "needs a user"]),
        (&format!("{local}\nopensearch.prefix = 'a-b'"), ["opensearch.prefix", "small letters"]),
    ] {
        let ran = doctor(&scratch, settings).await;
        ran.refused(2, &words);
        assert!(!ran.stderr.contains("hunter2"), "{ran:?}");
    }
}

#[tokio::test]
async fn a_node_without_opensearch_takes_no_seat_in_the_mappings_group() {
    let scratch = Scratch::new();
    let node = Node::builder(&scratch, "a").start().await;
    let nodes = eventually("it is listed", async || node.get("/api/nodes").await, |nodes| nodes[0].is_object()).await;
    let groups = nodes[0]["groups"].as_array().unwrap();
    assert!(groups.contains(&"etl".into()) && !groups.contains(&"mappings".into()), "{groups:?}");
}
