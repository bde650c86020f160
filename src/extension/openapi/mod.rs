//! Routes that describe themselves in the node's OpenAPI document, `/api/openapi.json`.
//!
//! An [`Operation`] is a method, a path and an axum handler. The schemas of its parameters, body and reply are taken
//! from the handler's signature, so they change when the handler does. The schema names `Task`, `Definitions` and
//! `ApiError` are taken, so give such a type another with `#[schemars(rename = "…")]`.
//!
//! ```
//! use hotseat::{ApiError, Registry, axum::{Json, extract::Path}, openapi::Operation};
//!
//! #[derive(serde::Serialize, schemars::JsonSchema)]
//! struct Queue {
//!     /// How many orders are waiting.
//!     length: usize,
//! }
//!
//! async fn get_queue(Path(name): Path<String>) -> Result<Json<Queue>, ApiError> {
//!     Ok(Json(Queue { length: name.len() }))
//! }
//!
//! fn register(registry: &mut Registry) {
//!     registry.operations("Shop", [Operation::get("/queues/{name}", get_queue).about("getQueue", "Gives one queue.")]);
//! }
//! ```

mod json_body;
mod signature;

use axum::{
    handler::Handler,
    http::{Method, StatusCode},
    routing::{self, MethodRouter},
};
use serde_json::{Value, json};

pub use self::{
    json_body::JsonBody,
    signature::{DescribedHandler, Extractor, Reply, Signature},
};
pub use crate::config::schema::DateTime;
use crate::{config::TokenRole, runtime::Node};

/// One method of one route, with its description.
#[derive(Clone)]
#[must_use]
pub struct Operation {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) handler: Option<MethodRouter<Node>>,
    pub(crate) signature: Signature,
    pub(crate) role: TokenRole,
    pub(crate) refusals: Vec<(StatusCode, String)>,
    /// Parts of OpenAPI's Operation Object, to merge into what the signature gives.
    pub(crate) additions: Vec<Value>,
    /// Whether its path starts at the root, where the API's token is not needed.
    pub(crate) is_open: bool,
}

impl Operation {
    /// Answers `GET` at `path`, which is written as for axum.
    pub fn get<H: Handler<T, Node> + DescribedHandler<A>, T: 'static, A>(path: &str, handler: H) -> Self {
        Self::new(Method::GET, path, Some(routing::get(handler)), H::signature())
    }

    /// Answers `POST`.
    pub fn post<H: Handler<T, Node> + DescribedHandler<A>, T: 'static, A>(path: &str, handler: H) -> Self {
        Self::new(Method::POST, path, Some(routing::post(handler)), H::signature())
    }

    /// Answers `PUT`.
    pub fn put<H: Handler<T, Node> + DescribedHandler<A>, T: 'static, A>(path: &str, handler: H) -> Self {
        Self::new(Method::PUT, path, Some(routing::put(handler)), H::signature())
    }

    /// Answers `DELETE`.
    pub fn delete<H: Handler<T, Node> + DescribedHandler<A>, T: 'static, A>(path: &str, handler: H) -> Self {
        Self::new(Method::DELETE, path, Some(routing::delete(handler)), H::signature())
    }

    /// Only describes a route that a plain router serves. Give its body and reply through [`Operation::with`].
    pub fn served_elsewhere(method: Method, path: &str) -> Self {
        Self::new(method, path, None, Signature::default())
    }

    fn new(method: Method, path: &str, handler: Option<MethodRouter<Node>>, signature: Signature) -> Self {
        let (refusals, additions) = Default::default();
        Self {
            method,
            path: path.to_owned(),
            handler,
            signature,
            role: TokenRole::Admin,
            refusals,
            additions,
            is_open: false,
        }
    }

    /// Gives it a unique id, after which generated clients name their function, and says what it does. The first
    /// sentence is its summary.
    pub fn about(self, id: &str, description: &str) -> Self {
        let summary = description.split(". ").next().unwrap_or_default().trim_end_matches('.');
        self.with(json!({ "operationId": id, "summary": summary, "description": description }))
    }

    /// Sets the least role that a token needs, in place of admin. Every role may call a `GET`.
    pub fn role(self, role: TokenRole) -> Self {
        Self { role, ..self }
    }

    /// Describes an error. Below `/api`, those for a bad request, token or name are described already.
    pub fn refuses(mut self, status: StatusCode, cause: &str) -> Self {
        self.refusals.push((status, cause.to_owned()));
        self
    }

    /// Merges keys of OpenAPI's Operation Object into the description, for what a signature does not show, such as a
    /// header. Objects are merged, and lists are extended.
    pub fn with(mut self, keys: Value) -> Self {
        self.additions.push(keys);
        self
    }

    /// Changes the handler's route, for example to add a layer.
    pub fn map_route(self, change: impl FnOnce(MethodRouter<Node>) -> MethodRouter<Node>) -> Self {
        Self { handler: self.handler.map(change), ..self }
    }

    pub(crate) fn tagged(self, tag: &str, is_open: bool) -> Self {
        Self { is_open, ..self }.with(json!({ "tags": [tag] }))
    }
}
