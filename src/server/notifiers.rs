//! Adds notifications to a program: their settings, their tasks, and `hotseat notifier test`.

use async_trait::async_trait;
use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use clap::{Parser, Subcommand};

use crate::{
    config::{Error, TokenRole},
    extension::{
        ApiError, Extension, Registry,
        cli::{Cli, Connection, print},
        openapi::Operation,
    },
    runtime::{
        Node, Notification,
        notifications::{self, Message, Notifiers, Sender},
    },
};

pub(crate) struct Notifications;

#[async_trait]
impl Extension for Notifications {
    fn register(&self, registry: &mut Registry) {
        registry.settings::<Notifiers>().worker(Sender).command(notifier);
        let test = Operation::post("/notifiers/{name}/test", send_test)
            .role(TokenRole::Operator)
            .about("testNotifier", "Sends a test message from this node.")
            .refuses(StatusCode::BAD_GATEWAY, "The message could not be delivered.");
        registry.operations("Notifications", [test]);
    }

    async fn join(&self, node: &Node) -> Result<(), Error> {
        Ok(notifications::join(node).await?)
    }
}

/// Straight from this node and not through the queue, so that the answer can say what went wrong.
async fn send_test(State(node): State<Node>, Path(name): Path<String>) -> Result<Json<()>, ApiError> {
    let missing = || ApiError::new(StatusCode::NOT_FOUND, format!("node {} has no [notifiers.{name}]", node.name()));
    let notifier = Notifiers::find(node.settings(), &name).ok_or_else(missing)?;
    let test = Notification::event("test", &name, &format!("a test of the notifier {name}, from node {}", node.name()));
    let delivered = notifier.deliver(&Message::of(test.link("/")), node.url()).await;
    delivered.map(Json).map_err(|cause| ApiError::new(StatusCode::BAD_GATEWAY, format!("cannot deliver: {cause}")))
}

/// Try the webhooks and e-mail addresses in a node's settings
#[derive(Parser)]
#[command(name = "notifier", after_help = "Example:\n  hotseat notifier test ops")]
struct NotifierCommand {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Verb {
    /// Have the node send a test message
    #[command(after_help = "Example:\n  hotseat notifier test ops")]
    Test {
        /// The notifier
        name: String,
    },
}

async fn notifier(
    NotifierCommand { verb: Verb::Test { name }, connection }: NotifierCommand,
    _: Cli,
) -> Result<(), Error> {
    connection.client()?.post(&["notifiers", &name, "test"]).send::<()>().await?;
    print("The test message was delivered.\n")
}
