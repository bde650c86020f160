//! An axum service that takes orders, and relays them from a SQLite table to an HTTP sink in partitions.
//!
//! Run `cargo run --example outbox -- --data-dir /tmp/outbox --database /tmp/orders.sqlite --sink URL`, and post any text
//! to `/orders/CUSTOMER`. Start more copies with `--settings`, naming one ZooKeeper, and they share the partitions.
//! The console is at `/hotseat`.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, post},
};
use clap::Parser;
use hotseat::{App, Error, Failure, Partition, Problem, TaskOptions, Term, Worker};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone)]
struct Database(Arc<Mutex<rusqlite::Connection>>);

#[derive(Serialize)]
struct Order {
    id: i64,
    customer: String,
    body: String,
}

impl Database {
    fn open(path: &std::path::Path) -> rusqlite::Result<Self> {
        let connection = rusqlite::Connection::open(path)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL;
             CREATE TABLE IF NOT EXISTS outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, customer TEXT, body TEXT)",
        )?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    async fn call<T: Send + 'static>(
        &self,
        query: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let connection = self.0.clone();
        Ok(tokio::task::spawn_blocking(move || query(&connection.lock().expect("no query panics"))).await??)
    }

    async fn orders_after(&self, id: i64) -> Result<Vec<Order>, Failure> {
        self.call(move |connection| {
            let mut query =
                connection.prepare("SELECT id, customer, body FROM outbox WHERE id > ? ORDER BY id LIMIT 500")?;
            query
                .query_map([id], |row| Ok(Order { id: row.get(0)?, customer: row.get(1)?, body: row.get(2)? }))?
                .collect()
        })
        .await
    }
}

/// Sends each order to the sink. One customer's orders share a partition, so they arrive in order.
struct Outbox {
    database: Database,
    http: reqwest::Client,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Config {
    /// The URL that gets each order as a POST.
    sink: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    /// Every order of this partition up to here has been sent.
    id: i64,
    /// The earlier partitions that had got further, as index, count and id. What they sent is not sent again.
    ahead: Vec<(u32, u32, i64)>,
}

impl Position {
    fn has_sent(&self, order: &Order) -> bool {
        self.ahead.iter().any(|&(index, count, id)| order.id <= id && Partition { index, count }.owns(&order.customer))
    }

    fn at(&self, id: i64) -> Self {
        Self { id, ahead: self.ahead.iter().copied().filter(|(.., further)| *further > id).collect() }
    }
}

impl Worker for Outbox {
    const GROUP: &'static str = "outbox";
    const PARTITIONS: bool = true;
    type Config = Config;
    type Checkpoint = Position;

    async fn run(&self, config: Config, mut term: Term<Position>) -> Result<(), Failure> {
        while !term.is_stopping() {
            let orders = self.database.orders_after(term.checkpoint().id).await?;
            let Some(last) = orders.last().map(|order| order.id) else {
                term.until_stopped(tokio::time::sleep(Duration::from_millis(100))).await;
                continue;
            };
            for order in orders {
                if term.is_stopping() {
                    return Ok(());
                }
                let is_due = term.partition().owns(&order.customer) && !term.checkpoint().has_sent(&order);
                if is_due {
                    self.http.post(&config.sink).json(&order).send().await?.error_for_status()?;
                }
                // A crash between the two sends this one order again, so the sink should go by its id.
                if is_due || order.id == last {
                    term.commit(term.checkpoint().at(order.id)).await?;
                }
            }
        }
        Ok(())
    }

    /// Every new partition starts where the slowest old one stopped, and skips what the others had sent beyond that.
    fn repartition(&self, _: &Config, old: Vec<Position>, count: u32) -> Result<Vec<Position>, Problem> {
        let own = (0..).zip(&old).map(|(index, position)| (index, old.len() as u32, position.id));
        let mut ahead: Vec<_> = own.chain(old.iter().flat_map(|position| position.ahead.clone())).collect();
        ahead.sort_unstable();
        ahead.dedup();
        let slowest = old.iter().map(|position| position.id).min().unwrap_or(0);
        Ok(vec![Position { id: 0, ahead }.at(slowest); count as usize])
    }
}

async fn take_order(
    State(database): State<Database>,
    Path(customer): Path<String>,
    body: String,
) -> Result<StatusCode, (StatusCode, String)> {
    let insert = database
        .call(|connection| connection.execute("INSERT INTO outbox (customer, body) VALUES (?, ?)", [customer, body]));
    insert.await.map(|_| StatusCode::CREATED).map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string()))
}

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    #[arg(long)]
    data_dir: String,
    #[arg(long)]
    database: PathBuf,
    #[arg(long)]
    sink: String,
    #[arg(long, default_value_t = 4)]
    partitions: u32,
    /// A TOML file with more of hotseat's settings
    #[arg(long)]
    settings: Option<PathBuf>,
}

async fn serve(arguments: Arguments) -> Result<(), Error> {
    let metrics = metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder()?;
    let database = Database::open(&arguments.database)?;
    let text = arguments.settings.map(std::fs::read_to_string).transpose()?;
    let mut settings: toml::Table = text.unwrap_or_default().parse()?;
    settings.insert("dataDir".to_owned(), arguments.data_dir.into());
    settings.entry("advertise").or_insert(format!("http://{}/hotseat", arguments.listen).into());

    let http = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(5)).build()?;
    let options = TaskOptions::default().partitions(arguments.partitions);
    let node = App::new()
        .version("1.4.0")
        .worker(Outbox { database: database.clone(), http })
        .task_with::<Outbox>("orders", Config { sink: arguments.sink }, options)
        .start(settings)
        .await?;

    let routes = Router::new()
        .route("/orders/{customer}", post(take_order))
        .route("/metrics", get(async move || metrics.render()))
        .nest("/hotseat", node.router())
        .with_state(database);
    let mut terminated = signal(SignalKind::terminate())?;
    tokio::select! {
        served = axum::serve(tokio::net::TcpListener::bind(arguments.listen).await?, routes) => served?,
        _ = terminated.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
        () = node.stopping() => {}
    }
    node.shutdown().await
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    serve(Arguments::parse()).await
}
