//! A node inside a service of its own.

use std::{
    collections::BTreeMap,
    process::Command,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    routing::{get, post},
};
use hotseat::{App, Error, Extension, Failure, Registry, TaskState, Term, Worker};
use reqwest::{Method, header};
use rustix::process::Signal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::{Node, Scratch, TOKEN, eventually, example, free_port, hotseat, shared_zookeeper, until};

struct Greeter;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Config {
    name: String,
}

impl Worker for Greeter {
    const GROUP: &'static str = "greeter";
    type Config = Config;
    type Checkpoint = String;

    async fn run(&self, config: Config, term: Term<String>) -> Result<(), Failure> {
        Ok(term.finish(format!("hello, {}", config.name)).await?)
    }
}

/// The same runtime spawns it, which shows that a start can be sent between threads.
async fn start(app: App, settings: Value) -> Result<hotseat::EmbeddedNode, Error> {
    tokio::spawn(app.start(settings)).await.unwrap()
}

#[tokio::test]
async fn the_api_and_the_console_work_under_a_prefix() -> Result<(), Error> {
    let scratch = Scratch::new();
    let app = || App::new().version("9.9.9").worker(Greeter).task::<Greeter>("ann", Config { name: "Ann".into() });
    let settings = json!({"dataDir": scratch.join("data"), "api": {"token": TOKEN}});
    let node = start(app(), settings.clone()).await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let origin = format!("http://{}", listener.local_addr()?);
    let routes = Router::new().nest("/ops/hotseat", node.router());
    let server = tokio::spawn(async { axum::serve(listener, routes).await });

    let url = format!("{origin}/ops/hotseat");
    hotseat(&["task", "wait", "greeter/ann", "--node", &url]).await.ok();
    assert!(hotseat(&["node", "list", "--node", &url]).await.ok().contains("9.9.9"));
    let http =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none()).build()?;
    assert_eq!(http.get(&url).send().await?.headers()[header::LOCATION], "/ops/hotseat/sign-in");
    let sign_in =
        http.post(format!("{url}/sign-in")).header("origin", &origin).form(&[("token", TOKEN)]).send().await?;
    let cookie = sign_in.headers()[header::SET_COOKIE].to_str()?;
    assert!(cookie.contains("Path=/ops/hotseat;") && sign_in.headers()[header::LOCATION] == "/ops/hotseat", "{cookie}");
    let fetch = |path: &str| {
        http.get(format!("{origin}{path}")).header(header::COOKIE, cookie.split(';').next().unwrap()).send()
    };
    let page = fetch("/ops/hotseat/tasks/greeter/ann").await?.text().await?;
    let links: Vec<_> =
        page.split("=\"/").skip(1).map(|rest| format!("/{}", rest.split('"').next().unwrap())).collect();
    assert!(page.contains("hello, Ann") && links.len() > 8, "{page}");
    for link in links {
        assert!(link.starts_with("/ops/hotseat") && fetch(&link).await?.status() != 404, "{link}");
    }

    server.abort();
    node.shutdown().await?;
    let node = start(app(), settings).await?;
    assert_eq!(node.task("greeter", "ann").await?.unwrap().state, TaskState::Done);
    node.shutdown().await
}

struct Routes(&'static str);

impl Extension for Routes {
    fn register(&self, registry: &mut Registry) {
        registry.api(Router::new().route(self.0, get("")));
    }
}

#[tokio::test]
async fn a_mistake_in_the_program_or_its_settings_is_an_error() {
    let scratch = Scratch::new();
    let settings = || json!({"dataDir": scratch.path()});
    for (app, settings, cause) in [
        (App::new().with(Routes("/tasks")), settings(), "`GET /tasks` already exists"),
        (App::new().with(Routes("/own")).with(Routes("/own")), settings(), "`GET /own` already exists"),
        (App::new().task::<Greeter>("ann", Config { name: "Ann".into() }), settings(), "knows no `tasks/greeter`"),
        (App::new(), json!({}), "dataDir: name a directory"),
        (App::new(), json!({"dataDir": scratch.path(), "wroker": {}}), "did you mean `worker`?"),
    ] {
        let error = start(app, settings).await.err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// How often the sink has got each order, by id.
type Received = Arc<Mutex<BTreeMap<u64, usize>>>;

struct Shop {
    scratch: Scratch,
    zookeeper: String,
    sink: String,
    received: Received,
    orders: u64,
}

impl Shop {
    async fn open() -> Self {
        let (listener, received) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Received::default());
        let (sink, counts) = (format!("http://{}/", listener.local_addr().unwrap()), received.clone());
        let receive = async move |Json(order): Json<Value>| {
            *counts.lock().unwrap().entry(order["id"].as_u64().unwrap()).or_default() += 1;
            // So that a backlog builds, and the partitions stop at different places.
            tokio::time::sleep(std::time::Duration::from_millis(40)).await;
        };
        tokio::spawn(async { axum::serve(listener, Router::new().route("/", post(receive))).await });
        Self { scratch: Scratch::new(), zookeeper: shared_zookeeper(), sink, received, orders: 0 }
    }

    async fn node(&self, name: &str, partitions: u32) -> Node {
        let settings = format!(
            "name = '{name}'\napi.token = '{TOKEN}'\nbalance.after = '0s'\nfailover.detectAfter = '4s'\n\
             zookeeper = {{ connect = '{}', sessionTimeout = '40s' }}",
            self.zookeeper
        );
        let (mut command, listen) = (Command::new(example("outbox")), format!("127.0.0.1:{}", free_port()));
        command.args(["--listen", &listen, "--sink", &self.sink, "--partitions", &partitions.to_string()]);
        command.args(["--settings", &self.scratch.write(&format!("{name}.toml"), settings)]);
        command
            .arg("--data-dir")
            .arg(self.scratch.join(name))
            .arg("--database")
            .arg(self.scratch.join("orders.sqlite"));
        let mut node = Node::builder(&self.scratch, name).spawn_as(&mut command);
        node.url = format!("http://{listen}/hotseat");
        node.ready().await;
        node
    }

    async fn order(&mut self, node: &Node, count: u64) {
        for _ in 0..count {
            self.orders += 1;
            let order = node.request(Method::POST, &format!("/../orders/customer-{}", self.orders % 29)).body("tea");
            assert_eq!(order.send().await.unwrap().status(), 201);
        }
    }

    /// Waits until every order has arrived, and returns how many arrivals were repeats.
    async fn repeats(&self) -> usize {
        let received = async || self.received.lock().unwrap().clone();
        let all = eventually("every order arrives", received, |all| all.keys().copied().eq(1..=self.orders)).await;
        all.values().map(|times| times - 1).sum()
    }
}

async fn spread(node: &Node, shares: &[usize]) {
    let is_so = |task: &Value| {
        let mut counts = BTreeMap::new();
        for part in task["parts"].as_array().into_iter().flatten().filter(|part| part["misplaced"].is_null()) {
            *counts.entry(part["active"]["node"].as_str()).or_insert(0) += 1;
        }
        let mut found: Vec<usize> = counts.values().copied().collect();
        found.sort_unstable();
        found == shares && !counts.contains_key(&None)
    };
    node.task_where("outbox/orders", &format!("it is spread as {shares:?}"), is_so).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn the_outbox_goes_from_four_to_eight_partitions_and_only_a_kill_or_a_freeze_repeats_an_order() {
    let mut shop = Shop::open().await;
    let (mut a, mut b, mut c) = (shop.node("a", 4).await, shop.node("b", 4).await, shop.node("c", 4).await);
    spread(&a, &[1, 1, 2]).await;
    shop.order(&a, 300).await;
    // A deploy: the new version declares eight, and a restart of the old one does not go back to four.
    b.stop().await;
    b = shop.node("b", 8).await;
    shop.order(&b, 100).await;
    c.stop().await;
    c = shop.node("c", 4).await;
    spread(&b, &[2, 3, 3]).await;
    assert_eq!(shop.repeats().await, 0);

    shop.order(&b, 150).await;
    a.process.kill();
    spread(&b, &[4, 4]).await;
    let after_kill = shop.repeats().await;
    shop.order(&b, 150).await;
    c.process.signal(Signal::STOP);
    spread(&b, &[8]).await;
    c.process.signal(Signal::CONT);
    shop.order(&b, 50).await;
    spread(&b, &[4, 4]).await;
    let after_freeze = shop.repeats().await - after_kill;
    assert!(after_kill <= 3 && after_freeze <= 4, "at most one for each partition: {after_kill}, {after_freeze}");

    let own_metrics = async || b.request(Method::GET, "/../metrics").send().await.unwrap().text().await.unwrap();
    let series = [r#"hotseat_workers{group="outbox",role="active"} 4"#, r#"version="1.4.0""#, "hotseat_commits_total{"];
    until("the service's own recorder has them", async || {
        let text = own_metrics().await;
        series.iter().all(|series| text.contains(series))
    })
    .await;
}
