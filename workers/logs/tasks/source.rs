//! Opens what a task reads.

use super::Flags;
use super::route::{InputSpec, Route};
use crate::workers::logs::files::{Format, MOST_LOGS, OpenFiles, Options, Reader, StoredFollower};
use crate::workers::logs::parse::{Boundary, Compiled};
use crate::workers::logs::pipeline::{Checkpoint, Destination, FromFiles, FromStream, Payload, Source, stream_start};
use crate::workers::logs::{search, stream};
use crate::{DefinitionId, Failure, Node, Term};

/// When `ending`, the node stops at the end of its input.
pub(super) async fn open(
    route: &Route,
    (log_type, compiled): (&str, &Compiled),
    group: &str,
    term: &Term<Checkpoint>,
    ending: bool,
) -> Result<Box<dyn Source>, Failure> {
    let (node, checkpoint) = (term.node(), term.checkpoint());
    let (host, format) = (node.host().to_owned(), format(compiled, route.event_bytes));
    let (name, payload) = match &route.from {
        InputSpec::Files { patterns, start_at_end } => {
            let task = format!("{group}/{}", term.name());
            let options = Options {
                patterns: patterns.clone(),
                files: node.state::<OpenFiles>().as_deref().cloned().expect("the pipeline has started"),
                log_type: log_type.to_owned(),
                format,
                start_at_end: *start_at_end,
                host,
                reader: reader(node, &task, &route.to),
                most_logs: MOST_LOGS,
            };
            let follower = StoredFollower::load(node, &task, options, checkpoint.files()).await?;
            let flags = node.flags::<Flags>().map_err(Failure::permanent)?;
            return Ok(Box::new(FromFiles::new(follower, ending, flags.globs())));
        }
        InputSpec::Text(name) => (name, Payload::Text(format)),
        InputSpec::Events(name) => (name, Payload::Events),
    };
    let defined_at = node.catalog().read(&DefinitionId::task(group, term.name())).await?.written_at;
    let start = (stream_start(term, group, name).await?, term.partition());
    Ok(Box::new(FromStream::new(&*stream::of(node), name, start, payload, host, defined_at)))
}

fn format(log_type: &Compiled, event_bytes: usize) -> Format {
    let boundary = log_type.boundary();
    let timeout = boundary.as_ref().map(Boundary::timeout).unwrap_or_default();
    Format { charset: log_type.charset(), boundary, timeout, event_bytes }
}

/// Tasks share a position only if their events end up in the very same place.
fn reader(node: &Node, task: &str, to: &Destination) -> Reader {
    let owner = |is_embedded| if is_embedded { node.name() } else { "" };
    match to {
        Destination::File(path) => Reader::new(task, &format!("file {}", path.display()), false),
        Destination::RawStream(name) | Destination::Stream(name) => {
            Reader::new(task, &format!("stream {name} {}", owner(stream::is_embedded(node.settings()))), true)
        }
        Destination::Index => {
            let is_embedded = search::is_embedded(node.settings());
            Reader::new(task, &format!("index {}", owner(is_embedded)), !is_embedded)
        }
    }
}
