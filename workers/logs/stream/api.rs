//! `hotseat stream`, and the routes below `/api/streams`.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use clap::{Parser, Subcommand};
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Size, StreamError, StreamTasks, Streams, Topology, check_name};
use crate::cli::{Cli, Connection, Table, print, print_json};
use crate::openapi::Operation;
use crate::{ApiError, Error, Node};

/// On RabbitMQ, each size takes a connection.
const SIZES_AT_ONCE: usize = 8;

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Stream")]
struct Listed {
    name: String,
    #[serde(flatten)]
    size: Size,
    #[serde(flatten)]
    tasks: StreamTasks,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Deletion {
    /// Deletes it even though tasks use it.
    #[serde(default)]
    force: bool,
}

pub(super) fn operations() -> [Operation; 2] {
    [
        Operation::get("/streams", list).about("listStreams", "Lists streams, with their writers and readers."),
        Operation::delete("/streams/{name}", remove)
            .about("deleteStream", "Deletes a stream and its messages, read or not.")
            .refuses(StatusCode::CONFLICT, "Tasks use the stream, and `force` is not set."),
    ]
}

type Parts = (Arc<dyn Streams>, Arc<dyn Topology>);

fn parts(node: &Node) -> Result<Parts, ApiError> {
    let starting = || ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the node is starting");
    Ok((super::of(node), super::topology(node).ok_or_else(starting)?))
}

async fn list(State(node): State<Node>) -> Result<Json<Vec<Listed>>, ApiError> {
    let (streams, topology) = parts(&node)?;
    let mut known = topology.streams();
    for name in streams.names().await? {
        known.entry(name).or_default();
    }
    let describe = |(name, tasks): (String, StreamTasks)| {
        let streams = streams.clone();
        async move {
            let (size, is_used) = (streams.size(&name).await?, tasks.readers.len() + tasks.writers.len() > 0);
            Ok::<_, StreamError>((size.is_some() || is_used).then(|| Listed {
                name,
                size: size.unwrap_or_default(),
                tasks,
            }))
        }
    };
    let listed: Vec<_> = stream::iter(known).map(describe).buffered(SIZES_AT_ONCE).try_collect().await?;
    Ok(Json(listed.into_iter().flatten().collect()))
}

async fn remove(node: State<Node>, Path(name): Path<String>, deletion: Query<Deletion>) -> Result<Json<()>, ApiError> {
    check_name(&name).map_err(|why| ApiError::new(StatusCode::BAD_REQUEST, why))?;
    let (streams, topology) = parts(&node)?;
    if let Some(StreamTasks { writers, readers }) = topology.streams().remove(&name).filter(|_| !deletion.force) {
        let users = [writers, readers].concat().join(", ");
        let message = format!("the stream `{name}` is used by {users}; remove those first, or use --force to empty it");
        return Err(ApiError::new(StatusCode::CONFLICT, message));
    }
    if streams.delete(&name).await? {
        Ok(Json(()))
    } else {
        Err(ApiError::new(StatusCode::NOT_FOUND, format!("there is no stream `{name}`")))
    }
}

impl From<StreamError> for ApiError {
    fn from(error: StreamError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

/// List or delete streams
#[derive(Parser)]
#[command(name = "stream", after_help = "Example:\n  hotseat stream list\n  hotseat stream delete shop-raw")]
pub(super) struct StreamCommand {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Show each stream's size, and the tasks that write and read it
    #[command(after_help = "Example:\n  hotseat stream list --json")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a stream and its messages, read or not
    #[command(after_help = "Example:\n  hotseat stream delete shop-raw")]
    Delete {
        /// The stream's name
        name: String,
        /// Delete it even though tasks use it. They carry on with an empty stream
        #[arg(long)]
        force: bool,
    },
}

pub(super) async fn command(StreamCommand { action, connection }: StreamCommand, _: Cli) -> Result<(), Error> {
    let client = connection.client()?;
    match action {
        Action::List { json } => {
            let streams: Vec<Listed> = client.get(&["streams"]).send().await?;
            if json { print_json(&streams) } else { print(table(streams)) }
        }
        Action::Delete { name, force } => {
            client.delete(&["streams", &name]).query(&Deletion { force }).send::<()>().await?;
            print(format_args!("deleted the stream {name}\n"))
        }
    }
}

fn table(streams: Vec<Listed>) -> Table<5> {
    let mut table = Table::new(["STREAM", "MESSAGES", "MEGABYTES", "WRITERS", "READERS"]);
    let names = |tasks: Vec<String>| match &tasks[..] {
        [] => "-".to_owned(),
        [first, second, _, _, ..] => format!("{first}, {second} and {} more", tasks.len() - 2),
        few => few.join(", "),
    };
    for Listed { name, size, tasks } in streams {
        let megabytes = size.bytes.map_or("-".to_owned(), |bytes| format!("{:.1}", bytes as f64 / 1e6));
        table.row([name, size.messages.to_string(), megabytes, names(tasks.writers), names(tasks.readers)]);
    }
    table
}
