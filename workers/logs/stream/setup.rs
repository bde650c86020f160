//! Choosing a node's streams from its settings.

use std::sync::Arc;

use futures_util::future::join_all;
use lapin::uri::{AMQPScheme, AMQPUri};
use schemars::JsonSchema;
use serde::Deserialize;

use super::database::Database;
use super::embedded::{EmbeddedStreams, FORMAT};
use super::rabbitmq::{self, Brokers, RabbitMqStreams};
use super::{Streams, Topology, api, check_name, declare_metrics};
use crate::workers::logs::backend::{CaCertificates, Outage};
use crate::{Error, Finding, Node, Problem, Registry, Reloading, Secret, Section, Settings};

const FILE: &str = "streams.sqlite";
const LEAST_MEGABYTES: u32 = 20;
const LONGEST_PREFIX: usize = 50;

/// Streams, wherever they are kept.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct StreamSettings {
    /// How much each stream holds. Its writers wait once that much is unread.
    max_megabytes: u32,
}

impl Default for StreamSettings {
    fn default() -> Self {
        Self { max_megabytes: 4000 }
    }
}

impl Section for StreamSettings {
    const KEY: &'static str = "streams";

    fn check(&self) -> Result<(), Problem> {
        if self.max_megabytes < LEAST_MEGABYTES {
            return Err(Problem::new("maxMegabytes", format!("must be at least {LEAST_MEGABYTES}")));
        }
        Ok(())
    }
}

/// The broker that keeps the streams. Without it they are embedded.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RabbitMqSettings {
    /// Such as `amqps://mq1:5671/vhost`.
    url: Option<Secret>,
    /// Instead of `url`: the members of a cluster. When one fails, the next is tried.
    #[serde(default)]
    urls: Vec<Secret>,
    /// Replaces the user in the URL.
    user: Option<String>,
    /// Replaces the password in the URL.
    password: Option<Secret>,
    /// PEM certificates to trust besides the system's.
    ca_file: Option<CaCertificates>,
    /// Goes before every stream's name, to keep two installations apart.
    #[serde(default)]
    prefix: String,
}

impl Section for RabbitMqSettings {
    const KEY: &'static str = "rabbitmq";

    fn check(&self) -> Result<(), Problem> {
        if self.prefix.len() > LONGEST_PREFIX {
            return Err(Problem::new("prefix", format!("must be at most {LONGEST_PREFIX} characters")));
        }
        check_name(&format!("{}x", self.prefix)).map_err(|why| Problem::new("prefix", why))?;
        if self.url.is_some() != self.urls.is_empty() {
            return Err(Problem::new("url", "give exactly one of `url` and `urls`"));
        }
        let is_plain = self.uris()?.iter().any(|uri| uri.scheme == AMQPScheme::AMQP);
        if is_plain && self.ca_file.is_some() {
            return Err(Problem::new("caFile", "has no effect on a plain connection; begin the url with amqps://"));
        }
        Ok(())
    }
}

impl RabbitMqSettings {
    fn uris(&self) -> Result<Vec<AMQPUri>, Problem> {
        self.url.iter().chain(&self.urls).map(|url| self.uri(url)).collect()
    }

    fn uri(&self, url: &Secret) -> Result<AMQPUri, Problem> {
        let key = if self.url.is_some() { "url" } else { "urls" };
        // The parser's own message might quote the password.
        let bad = |_| Problem::new(key, "is not an AMQP URL; write it like amqp://mq1:5672 or amqps://mq1:5671/vhost");
        let mut uri: AMQPUri = url.expose().parse().map_err(bad)?;
        if let Some(user) = &self.user {
            uri.authority.userinfo.username = user.clone();
        }
        if let Some(password) = &self.password {
            uri.authority.userinfo.password = password.expose().to_owned();
        }
        // Strictly, a lone slash names the empty virtual host, which nobody has.
        if uri.vhost.is_empty() {
            uri.vhost.push('/');
        }
        Ok(uri)
    }
}

fn max_bytes(settings: &Settings) -> i64 {
    i64::from(settings.get().unwrap_or(&StreamSettings::default()).max_megabytes) * 1_000_000
}

fn brokers(settings: &Settings, rabbitmq: &RabbitMqSettings) -> Result<Brokers, Problem> {
    let follow = |file: CaCertificates| Reloading::new([file.path.clone()], move || file.read_pem());
    let (ca_certificates, copy) = (rabbitmq.ca_file.clone().map(follow).transpose(), rabbitmq.clone());
    Ok(Brokers {
        uris: rabbitmq.uris().map_err(|problem| problem.within("rabbitmq"))?,
        reread_uri: Box::new(move |index| copy.uris().ok()?.into_iter().nth(index)),
        ca_certificates: ca_certificates.map_err(|cause| Problem::new("rabbitmq.caFile", cause))?,
        prefix: rabbitmq.prefix.clone(),
        max_bytes: max_bytes(settings).cast_unsigned(),
        preferred: 0.into(),
    })
}

pub(crate) fn register(registry: &mut Registry) {
    registry.settings::<StreamSettings>().settings::<RabbitMqSettings>();
    registry.operations("Streams", api::operations()).command(api::command);
}

/// Opens the node's streams. RabbitMQ need not be up yet.
pub(crate) fn start(node: &Node, topology: Arc<dyn Topology>) -> Result<(), Error> {
    Outage::describe_metrics();
    declare_metrics();
    let settings = node.settings();
    let streams: Arc<dyn Streams> = if let Some(rabbitmq) = settings.get() {
        let brokers = brokers(settings, rabbitmq).map_err(Error::usage)?;
        Arc::new(RabbitMqStreams { brokers: brokers.into(), topology, counts: Arc::new(node.store().clone()) })
    } else {
        let streams = EmbeddedStreams::open(&settings.data_dir().join(FILE), max_bytes(settings), topology)?;
        node.provide(streams.clone());
        Arc::new(streams)
    };
    node.provide(streams);
    Ok(())
}

/// Begins what may remove messages, which is safe only once the definitions are loaded.
pub(crate) fn join(node: &Node, topology: Arc<dyn Topology>) {
    node.provide(topology);
    if let Some(streams) = node.state::<EmbeddedStreams>() {
        node.spawn(Arc::unwrap_or_clone(streams).watch_disk(node.settings().data_dir().to_owned()));
    }
}

/// The streams of a node that has started.
pub(crate) fn of(node: &Node) -> Arc<dyn Streams> {
    Arc::unwrap_or_clone(node.state().expect("streams are opened as the node starts"))
}

/// `None` until the node has loaded the definitions.
pub(crate) fn topology(node: &Node) -> Option<Arc<dyn Topology>> {
    node.state().map(Arc::unwrap_or_clone)
}

/// Whether a node with these settings keeps streams on its own disk.
pub(crate) fn is_embedded(settings: &Settings) -> bool {
    settings.get::<RabbitMqSettings>().is_none()
}

pub(crate) async fn diagnose(settings: &Settings) -> Vec<Finding> {
    let Some(rabbitmq) = settings.get() else {
        let unreadable = Database::check_format(&settings.data_dir().join(FILE), FORMAT).err();
        let remedy = "run the release that wrote this file, or a later one";
        return Vec::from_iter(unreadable.map(|error| Finding::problem(error.to_string(), remedy)));
    };
    let brokers = match brokers(settings, rabbitmq) {
        Ok(brokers) => brokers,
        Err(problem) => return vec![Finding::problem(problem.to_string(), "mend that setting")],
    };
    let findings = brokers.iter().map(async |broker| {
        if let Err(error) = broker.connect().await {
            let remedy = "start that broker, or mend url, user, password and caFile under [rabbitmq]";
            return Finding::problem(broker.failed(error).to_string(), remedy);
        }
        match rabbitmq::try_out(broker).await {
            Ok(()) => {
                Finding::ok(format!("RabbitMQ at {} lets this node make a stream and write to it", broker.address()))
            }
            Err(error) => Finding::problem(
                broker.failed(error).to_string(),
                format!(
                    "grant the user configure, write and read on the queues `{}*`, and write on amq.default",
                    brokers.prefix
                ),
            ),
        }
    });
    join_all(findings).await
}
