//! Choosing a node's streams from its settings.

use std::sync::Arc;

use lapin::uri::{AMQPScheme, AMQPUri};
use schemars::JsonSchema;
use serde::Deserialize;

use super::embedded::EmbeddedStreams;
use super::rabbitmq::{Broker, RabbitMqStreams};
use super::{Streams, check_name, declare_metrics};
use crate::workers::logs::backend::{CaCertificates, Outage};
use crate::{Error, Finding, Node, Problem, Registry, Secret, Section, Settings};

const LEAST_MEGABYTES: u32 = 20;
const LONGEST_PREFIX: usize = 50;

/// Streams, wherever they are kept.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct StreamSettings {
    /// How much each stream keeps. The oldest messages go first.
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
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RabbitMqSettings {
    /// Such as `amqps://mq1:5671/vhost`.
    url: Secret,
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
        if self.ca_file.is_some() && self.uri()?.scheme == AMQPScheme::AMQP {
            return Err(Problem::new("caFile", "has no effect on a plain connection; begin the url with amqps://"));
        }
        self.uri().map(drop)
    }
}

impl RabbitMqSettings {
    fn uri(&self) -> Result<AMQPUri, Problem> {
        // The parser's own message might quote the password.
        let bad =
            |_| Problem::new("url", "is not an AMQP URL; write it like amqp://mq1:5672 or amqps://mq1:5671/vhost");
        let mut uri: AMQPUri = self.url.expose().parse().map_err(bad)?;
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

fn broker(settings: &Settings) -> Option<Broker> {
    let rabbitmq = settings.get::<RabbitMqSettings>()?;
    Some(Broker {
        uri: rabbitmq.uri().expect("the URL was checked with the settings"),
        ca_certificates: rabbitmq.ca_file.clone().map(|ca_certificates| ca_certificates.pem),
        prefix: rabbitmq.prefix.clone(),
        max_bytes: max_bytes(settings),
    })
}

pub(crate) fn register(registry: &mut Registry) {
    registry.settings::<StreamSettings>().settings::<RabbitMqSettings>();
}

/// Opens the node's streams. RabbitMQ need not be up yet.
pub(crate) async fn start(node: &Node) -> Result<(), Error> {
    Outage::describe_metrics();
    declare_metrics();
    let settings = node.settings();
    let streams: Arc<dyn Streams> = match broker(settings) {
        Some(broker) => Arc::new(RabbitMqStreams::new(broker)),
        None => Arc::new(EmbeddedStreams::open(&settings.data_dir().join("streams.sqlite"), max_bytes(settings))?),
    };
    node.provide(streams);
    Ok(())
}

/// The streams of a node that has started.
pub(crate) fn of(node: &Node) -> Arc<dyn Streams> {
    Arc::unwrap_or_clone(node.state().expect("streams are opened as the node starts"))
}

/// Whether a node with these settings keeps streams on its own disk.
pub(crate) fn is_embedded(settings: &Settings) -> bool {
    broker(settings).is_none()
}

pub(crate) async fn diagnose(settings: &Settings) -> Vec<Finding> {
    let Some(broker) = broker(settings) else { return Vec::new() };
    vec![match broker.connect().await {
        Ok(_) => Finding::ok(format!("RabbitMQ at {} accepts this node", broker.address())),
        Err(error) => Finding::problem(
            broker.error(error).to_string(),
            "start that broker, or mend url, user, password and caFile under [rabbitmq]",
        ),
    }]
}
