//! The routes below `/ingest`: plain lines, Elasticsearch's bulk API and OTLP.

mod body;
mod bulk;
mod openapi;
mod otlp;
mod plain;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::BodyDataStream;
use axum::extract::{ConnectInfo, Path, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use metrics::{counter, describe_counter};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Semaphore;

use self::body::{BodyReader, Decoded, Encoding, bad_request, in_turn};
pub(super) use self::openapi::operations;
use super::appender::{Appender, Refusal, WhenBlocked, stopping};
use super::settings::{HttpSettings, InputSettings};
use crate::workers::logs::backend::blocking;
use crate::workers::logs::parse::Mask;
use crate::workers::logs::stream::{self, check_name};
use crate::{ApiError, Error, Node, Secret, throttle_wrong_tokens};

const REFUSED: &str = "hotseat_input_refused_requests_total";

/// Bodies are unpacked only this many at once, since each can be much larger than what was sent.
const DECODERS: usize = 2;

/// Bounds the disk that senders can fill by naming new streams.
const MOST_UNREAD_STREAMS: usize = 16;

pub(super) struct Ingest {
    token: Secret,
    mask: Mask,
    bodies: BodyReader,
    decoders: Arc<Semaphore>,
    appenders: Mutex<HashMap<String, Appender>>,
}

#[derive(Deserialize)]
struct Target {
    stream: String,
    #[serde(default)]
    rest: String,
}

enum Protocol {
    Plain { is_json: bool },
    Bulk { default_index: String },
    Otlp { is_json: bool },
}

pub(super) fn routes() -> Router<Node> {
    let paths = ["/ingest/{stream}", "/ingest/{stream}/", "/ingest/{stream}/{*rest}"];
    paths.into_iter().fold(Router::new(), |routes, path| routes.route(path, any(answer)))
}

async fn answer(State(node): State<Node>, Path(target): Path<Target>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let mut body = body.into_data_stream();
    let mut response = route(&node, target, &parts, &mut body).await.unwrap_or_else(refuse);
    body::discard(body).await;
    // Elastic's clients talk to no server that leaves this out.
    response.headers_mut().insert("x-elastic-product", HeaderValue::from_static("Elasticsearch"));
    response
}

fn refuse(error: ApiError) -> Response {
    counter!(REFUSED, "status" => error.status().as_u16().to_string()).increment(1);
    match error.status() {
        StatusCode::UNAUTHORIZED => ([(header::WWW_AUTHENTICATE, r#"Basic realm="hotseat""#)], error).into_response(),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            ([(header::RETRY_AFTER, "1")], error).into_response()
        }
        _ => error.into_response(),
    }
}

async fn route(node: &Node, target: Target, parts: &Parts, body: &mut BodyDataStream) -> Result<Response, ApiError> {
    let ingest = node.state::<Ingest>().ok_or_else(|| match node.settings().get::<InputSettings>() {
        Some(inputs) if inputs.http.is_some() => ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the node is starting"),
        _ => ApiError::new(StatusCode::NOT_FOUND, "/ingest is off; set inputs.http.token in the node's settings"),
    })?;
    let offered = offered_token(&parts.headers);
    let is_right = offered.as_ref().is_some_and(|token| ingest.token.matches(token));
    if let Some(offered) = &offered {
        throttle_wrong_tokens(&parts.extensions, offered, is_right).await;
    }
    if !is_right {
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, "give inputs.http.token as a bearer token or a password"));
    }
    check_name(&target.stream).map_err(bad_request)?;
    let path: Vec<_> = target.rest.split('/').filter(|part| !part.is_empty()).collect();
    let content_type = header_text(&parts.headers, header::CONTENT_TYPE).to_ascii_lowercase();
    let is_json = content_type.split(';').next().is_some_and(|kind| kind.trim() == "application/json");
    let protocol = match (&parts.method, &path[..]) {
        (&Method::POST | &Method::PUT, []) => Protocol::Plain { is_json },
        (&Method::POST | &Method::PUT, [index @ .., "_bulk"]) => {
            Protocol::Bulk { default_index: index.first().copied().unwrap_or_default().to_owned() }
        }
        (&Method::POST, ["v1", "logs"]) => Protocol::Otlp { is_json },
        (method, path) => return bulk::answer_setup_call(method, path),
    };
    ingest.receive(node, target.stream, protocol, parts, body).await
}

fn header_text(headers: &HeaderMap, name: header::HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn offered_token(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = header_text(headers, header::AUTHORIZATION).split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
        return Some(pair.split_once(':')?.1.to_owned());
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().to_owned())
}

impl Ingest {
    pub fn new(settings: &HttpSettings) -> Result<Self, Error> {
        describe_counter!(REFUSED, "Requests to /ingest that were refused.");
        Ok(Self {
            token: settings.token.clone(),
            mask: Mask::new(&settings.mask).map_err(Error::usage)?,
            bodies: BodyReader::new(),
            decoders: Arc::new(Semaphore::new(DECODERS)),
            appenders: Mutex::default(),
        })
    }

    pub async fn flush(&self) {
        let appenders: Vec<_> = self.appenders.lock().values().cloned().collect();
        futures_util::future::join_all(appenders.iter().map(Appender::flush)).await;
    }

    /// Each stage's share of memory is given up only once the next one's is held.
    async fn receive(
        &self,
        node: &Node,
        stream: String,
        protocol: Protocol,
        parts: &Parts,
        body: &mut BodyDataStream,
    ) -> Result<Response, ApiError> {
        let encoding = Encoding::named(header_text(&parts.headers, header::CONTENT_ENCODING))?;
        let appender = self.appender(node, &stream)?;
        let refusal = || appender.refusal().or(node.stopping().now_or_never().map(|()| stopping())).map_or(Ok(()), Err);
        refusal()?;
        let length = header_text(&parts.headers, header::CONTENT_LENGTH).parse().ok();
        let (sent, memory) = self.bodies.read(body, length).await?;

        let decoder = in_turn(self.decoders.clone().acquire_owned()).await?;
        refusal()?;
        let decode = move || match (encoding.unpack(sent)?, protocol) {
            (text, Protocol::Plain { is_json }) => plain::decode(text, is_json),
            (text, Protocol::Bulk { default_index }) => bulk::decode(text, &stream, &default_index),
            (text, Protocol::Otlp { is_json }) => otlp::decode(&text, is_json),
        };
        // The decoding goes on if the sender hangs up, so it holds the permit.
        let (decoded, decoder) = blocking(move || (decode(), decoder)).await;
        let Decoded { lines, reply } = decoded?;
        let reservation = in_turn(appender.reserve(lines.memory())).await?;
        drop((memory, decoder));

        // A service that embeds the node may not note the peer.
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>().map_or([0_u8; 4].into(), |peer| peer.ip());
        refusal()?;
        appender.append(reservation, peer.to_canonical(), lines).await?;
        Ok(reply)
    }

    fn appender(&self, node: &Node, stream: &str) -> Result<Appender, ApiError> {
        let mut appenders = self.appenders.lock();
        if let Some(appender) = appenders.get(stream) {
            return Ok(appender.clone());
        }
        let streams = stream::topology(node).map(|topology| topology.streams()).unwrap_or_default();
        if let Some(task) = streams.get(stream).and_then(|tasks| tasks.of_parsed_events()) {
            return Err(bad_request(format!("{task} uses the stream `{stream}` for parsed events; name another")));
        }
        let is_unread = |name: &str| streams.get(name).is_none_or(|tasks| tasks.readers.is_empty());
        if is_unread(stream) && appenders.keys().filter(|name| is_unread(name)).count() >= MOST_UNREAD_STREAMS {
            let message =
                format!("no task reads `{stream}`, and this node already writes {MOST_UNREAD_STREAMS} such streams");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        if is_unread(stream) {
            tracing::warn!(
                stream,
                "no task reads the stream that a sender writes to; add an etl task with `from.stream`"
            );
        }
        let appender = Appender::start(node, "http", stream, self.mask.clone(), WhenBlocked::Refuse);
        Ok(appenders.entry(stream.to_owned()).or_insert(appender).clone())
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full(_) => Self::new(StatusCode::TOO_MANY_REQUESTS, refusal),
            Refusal::Unavailable(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, refusal),
        }
    }
}
