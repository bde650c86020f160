use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::support::{Certificates, Fault, Process, Proxy, free_port, server, until};

const THROUGH_A_STREAM: &str = r#"
[tasks.collect.shop]
logType = "shop"
from.files = ["shop.log"]
to.stream = "shop-raw"

[tasks.etl.shop]
logType = "shop"
from.stream = "shop-raw"
to.index = true
"#;

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn lost_confirms_and_a_broken_connection_lose_and_double_nothing() {
    let url = std::env::var("TEST_RABBITMQ").expect("tests/run sets TEST_RABBITMQ");
    let (scratch, proxy) = (Scratch::new(), Proxy::start(url.trim_start_matches("amqp://")).await);
    let prefix = unique("suite");
    let settings = |url: &str| format!("rabbitmq = {{ url = '{url}', prefix = '{prefix}.' }}");
    append(&scratch, lines(0..100));
    let builder = |name, group| shop_node(&scratch, name, THROUGH_A_STREAM).args(&["--groups", group]);
    let collector = builder("a", "collect").settings(&settings(&format!("amqp://{}/", proxy.address))).start().await;
    let indexer = builder("b", "etl").settings(&settings(&url)).start().await;
    counts(&indexer, "", 100).await;

    // The broker takes these, and the collector never hears so.
    proxy.set(Fault::Deaf);
    append(&scratch, lines(100..200));
    counts(&indexer, "", 200).await;
    proxy.set(Fault::Refuse);
    proxy.cut();
    until("the collector retries", async || collector.metric("hotseat_backend_retries_total", &[]).await >= 2.0).await;
    proxy.set(Fault::None);
    append(&scratch, lines(200..300));
    counts(&indexer, "took:299", 1).await;
    counts(&indexer, "", 300).await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn a_broker_with_tls_and_a_password_carries_events_and_a_refusal_is_explained() {
    let (scratch, port) = (Scratch::new(), free_port());
    let Certificates { ca, certificate, key } = Certificates::new(&scratch, "broker");
    let tls = format!(
        "listeners.ssl.default = 127.0.0.1:{port}\nssl_options.cacertfile = {ca}\nssl_options.certfile = {certificate}
ssl_options.keyfile = {key}\nssl_options.verify = verify_none\ndefault_user = ops\ndefault_pass = hunter2
default_permissions.configure = ^(shop|hotseat|unreadable)\ndefault_permissions.write = ^(shop|hotseat|amq)
default_permissions.read = ^(shop|hotseat|amq)\n"
    );
    scratch.write("broker/extra.conf", tls);
    let ports = [(); 3].map(|()| free_port().to_string());
    let _broker = Process::spawn(server("rabbitmq").arg(scratch.join("broker")).args(ports), &scratch.join("output"));

    let untrusting = format!("rabbitmq.url = 'amqps://ops:hunter3@localhost:{port}'\n");
    let trusting = format!("{untrusting}rabbitmq.caFile = '{ca}'\n");
    let right = format!("{trusting}rabbitmq.password = 'hunter2'");
    until("the broker is up", async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
    eventually("it accepts us", async || doctor(&scratch, &right).await, |ran| ran.stdout.contains("ok    RabbitMQ"))
        .await;
    let [unreadable, forbidden] =
        ["unreadable.", "other."].map(|prefix| format!("{right}\nrabbitmq.prefix = '{prefix}'"));
    for (settings, finding) in [
        (&trusting, "refused"),
        (&untrusting, "certificate"),
        (&forbidden, "configure access to queue"),
        (&unreadable, "read access to queue"),
    ] {
        let ran = doctor(&scratch, settings).await;
        assert!(ran.status == 1 && ran.stdout.contains(finding) && !ran.stdout.contains("hunter"), "{ran:#?}");
    }

    append(&scratch, lines(0..100));
    let (other_ca, password) = (Certificates::new(&scratch, "other").ca, scratch.write("password", "outdated"));
    let files = format!("{untrusting}rabbitmq.caFile = '{other_ca}'\nrabbitmq.password.file = '{password}'");
    let node = shop_node(&scratch, "a", THROUGH_A_STREAM).settings(&files).start().await;
    std::fs::copy(&ca, other_ca).unwrap();
    scratch.write("password", "hunter2");
    counts(&node, "", 100).await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn a_task_that_is_removed_closes_its_connection() {
    let url = std::env::var("TEST_RABBITMQ").expect("tests/run sets TEST_RABBITMQ");
    let (scratch, front) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let settings =
        format!("rabbitmq = {{ url = 'amqp://{}', prefix = '{}.' }}", front.local_addr().unwrap(), unique("suite"));
    let relay = tokio::spawn(async move {
        let (mut node, _) = front.accept().await?;
        copy_bidirectional(&mut node, &mut TcpStream::connect(url.trim_start_matches("amqp://")).await?).await
    });
    append(&scratch, lines(0..1));
    let node =
        shop_node(&scratch, "a", THROUGH_A_STREAM).args(&["--groups", "collect"]).settings(&settings).start().await;
    node.task_where("collect/shop", "it has published", |task| task["lag"] == 0).await;
    assert!(!relay.is_finished());
    node.cli(&["task", "remove", "collect/shop"]).await.ok();
    until("the connection is closed", async || relay.is_finished()).await;
}
