//! Opens what a task reads.

use std::sync::Arc;

use super::Flags;
use super::route::{InputSpec, Route};
use crate::workers::logs::files::{MOST_LOGS, OpenFiles, Options, StoredFollower, TaskIdentity};
use crate::workers::logs::frame::Framing;
use crate::workers::logs::pipeline::{
    Checkpoint, Destination, FromFiles, FromStdin, FromStream, Payload, Source, StandardInput, TaskLogTypes,
    stream_start,
};
use crate::workers::logs::{search, stream};
use crate::{DefinitionId, Failure, Node, Term};

/// When `ending`, the node stops at the end of its input.
pub(super) async fn open(
    route: &Route,
    log_types: Arc<TaskLogTypes>,
    group: &str,
    term: &Term<Checkpoint>,
    ending: bool,
) -> Result<Box<dyn Source>, Failure> {
    let (node, checkpoint) = (term.node(), term.checkpoint());
    let (host, event_bytes) = (node.host().to_owned(), route.event_bytes);
    let (name, payload) = match &route.from {
        InputSpec::Files { patterns, start_at_end, path_pattern } => {
            let task = format!("{group}/{}", term.name());
            let options = Options {
                patterns: patterns.clone(),
                files: node.state::<OpenFiles>().as_deref().cloned().expect("the pipeline has started"),
                log_type: log_types.named().map(str::to_owned),
                framing_of: Box::new(move |name| Framing::of(log_types.get(name), event_bytes)),
                path_pattern: path_pattern.clone(),
                start_at_end: *start_at_end,
                host,
                reader: reader(node, &task, &route.to),
                most_logs: MOST_LOGS,
            };
            let follower = StoredFollower::load(node, &task, options, checkpoint.files()).await?;
            let flags = node.flags::<Flags>().map_err(Failure::permanent)?;
            return Ok(Box::new(FromFiles::new(follower, ending, flags.globs())));
        }
        InputSpec::Stdin => {
            let input = node.state::<StandardInput>().filter(|input| input.task == term.name());
            return Ok(Box::new(FromStdin::new(input, log_types, event_bytes)));
        }
        InputSpec::Text(name) => {
            (name, Payload::Text(Framing::of(log_types.get(log_types.default_name()), event_bytes)))
        }
        InputSpec::Events(name) => (name, Payload::Events),
    };
    let defined_at = node.catalog().read(&DefinitionId::task(group, term.name())).await?.written_at;
    let start = (stream_start(term, group, name).await?, term.partition());
    Ok(Box::new(FromStream::new(&*stream::of(node), name, start, payload, host, defined_at)))
}

/// Tasks share a position only if their events end up in the very same place.
fn reader(node: &Node, task: &str, to: &Destination) -> TaskIdentity {
    let owner = |is_embedded| if is_embedded { node.name() } else { "" };
    match to {
        Destination::File(path) => TaskIdentity::new(task, &format!("file {}", path.display()), false),
        Destination::RawStream(name) | Destination::Stream(name) => {
            TaskIdentity::new(task, &format!("stream {name} {}", owner(stream::is_embedded(node.settings()))), true)
        }
        Destination::Index => {
            let is_embedded = search::is_embedded(node.settings());
            TaskIdentity::new(task, &format!("index {}", owner(is_embedded)), !is_embedded)
        }
    }
}
