//! Network inputs: listeners that append what senders push to a stream.
//!
//! A listener is not elected, since its input cannot be read again. Each node gives every line an id, appends it to a
//! stream, and only then acknowledges it. Elected etl tasks parse the stream.

mod appender;
mod http;
mod lines;
mod masks;
mod settings;
mod syslog;

use self::settings::InputSettings;
use crate::{Error, Finding, Node, Registry, Settings};

pub(super) fn register(registry: &mut Registry) {
    registry.settings::<InputSettings>().open(http::routes()).open_operations("Ingest", http::operations());
}

/// Opens the inputs. A writer needs the definitions, to know its stream's readers.
pub(super) fn join(node: &Node) -> Result<(), Error> {
    let Some(InputSettings { syslog, http }) = node.settings().get() else { return Ok(()) };
    if let Some(settings) = syslog {
        node.provide(syslog::Syslog::listen(node, settings)?);
    }
    if let Some(settings) = http {
        node.provide(http::Ingest::new(settings)?);
    }
    Ok(())
}

/// Waits until all that was received is in its stream.
pub(super) async fn stop(node: &Node) {
    if let Some(ingest) = node.state::<http::Ingest>() {
        ingest.flush().await;
    }
    if let Some(syslog) = node.state::<syslog::Syslog>() {
        syslog.flush().await;
    }
}

pub(super) fn diagnose(settings: &Settings) -> Vec<Finding> {
    let http = settings.get::<InputSettings>().and_then(|inputs| inputs.http.as_ref());
    let shared = http.filter(|http| settings.is_api_token(&http.token));
    Vec::from_iter(shared.map(|_| {
        Finding::problem("inputs.http.token also opens the API, to every sender", "give it a value of its own")
    }))
}

/// The stream that a node with these settings writes syslog messages to.
pub(super) fn syslog_stream(settings: &Settings) -> Option<&str> {
    Some(&settings.get::<InputSettings>()?.syslog.as_ref()?.stream)
}
