//! What executors call. Every node answers, since all of it goes to the store.

use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    routing::post,
};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    Node,
    workers::jobs::{
        inbox::{Inbox, Message},
        protocol::{
            Answer, Authorized, Callback, Callbacks, ExecutorClient, LARGEST_CALLBACK, Refused, RegistryRequest,
        },
        registration::Registration,
    },
};

const CALLBACKS_AT_ONCE: usize = 256;

pub(crate) fn routes() -> Router<Node> {
    Router::new()
        .route("/xxl-job-admin/api/registry", post(register))
        .route("/xxl-job-admin/api/registryRemove", post(deregister))
        .route("/xxl-job-admin/api/callback", post(call_back).layer(DefaultBodyLimit::max(LARGEST_CALLBACK)))
}

async fn register(
    State(node): State<Node>,
    Authorized(request): Authorized<RegistryRequest>,
) -> Result<Answer, Refused> {
    let client = node.state::<ExecutorClient>().ok_or_else(|| Refused::because("the node is stopping"))?;
    let renewed = registration(request)?.renew(node.store(), &client).await;
    renewed
        .map(Answer)
        .inspect_err(|error| tracing::warn!(%error, "an executor cannot register"))
        .map_err(Refused::because)
}

async fn deregister(
    State(node): State<Node>,
    Authorized(request): Authorized<RegistryRequest>,
) -> Result<Answer, Refused> {
    registration(request)?.remove(node.store()).await.map(Answer).map_err(Refused::because)
}

/// Answers only once the results are stored, so that the executor keeps them otherwise.
async fn call_back(State(node): State<Node>, Authorized(results): Authorized<Callbacks>) -> Result<Answer, Refused> {
    let message =
        |result: Callback| Message::Callback { run: result.log_id, state: result.state(), message: result.message() };
    let (Callbacks::List(results) | Callbacks::Wrapped { results }) = results;
    let posts = stream::iter(results).map(|result| Inbox::post(&node, message(result)));
    posts.buffered(CALLBACKS_AT_ONCE).try_collect().await.map(Answer).map_err(Refused::because)
}

fn registration(request: RegistryRequest) -> Result<Registration, Refused> {
    if !request.registry_group.eq_ignore_ascii_case("EXECUTOR") {
        return Err(Refused::because("registryGroup must be EXECUTOR"));
    }
    Ok(Registration {
        app: request.registry_key.trim().to_owned(),
        address: request.registry_value.trim().to_owned(),
        owner: None,
        handlers: Vec::new(),
        is_busy: false,
    })
}
