//! Calls to a node's API.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use reqwest::{Certificate, Method, RequestBuilder, StatusCode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use url::Url;

use crate::config::{DataDir, Error, Secret, default_data_dir, read_text, with_causes};

const DEFAULT_URL: &str = "http://127.0.0.1:7480";

/// The flags that tell a command which node to call. Add them to your command with `#[command(flatten)]`.
#[derive(Args, Clone, Debug)]
#[group(skip)]
pub struct Connection {
    /// The node to ask; any one answers for the cluster, but searches only its own embedded index. Its token is read from HOTSEAT_TOKEN [default: the local node]
    #[arg(long, global = true, env = "HOTSEAT_NODE", value_name = "URL", help_heading = "Node")]
    node: Option<String>,
    /// The data directory of a local node, which holds its address and token
    #[arg(long, global = true, env = "HOTSEAT_DATA_DIR", value_name = "DIR", help_heading = "Node")]
    data_dir: Option<PathBuf>,
    /// A PEM file with the authority that signed the node's certificate
    #[arg(long, global = true, env = "HOTSEAT_CA", value_name = "FILE", help_heading = "Node")]
    ca: Option<PathBuf>,
}

impl Connection {
    /// The node's data directory, or `None` if the flags give only the node's address.
    pub fn data_dir(&self) -> Option<PathBuf> {
        self.data_dir.clone().or_else(|| self.node.is_none().then(default_data_dir))
    }

    /// The node's data directory, if no node is running in it and the flags give no address.
    pub fn stopped_data_dir(&self) -> Option<PathBuf> {
        self.data_dir().filter(|directory| self.node.is_none() && !DataDir::is_in_use(directory))
    }

    /// Finds the node's address and token, and returns a client. It does not call the node.
    pub fn client(&self) -> Result<Client, Error> {
        let (local_url, local_token) = DataDir::url_and_token(&self.data_dir.clone().unwrap_or_else(default_data_dir));
        let url = parse_url(self.node.as_deref().or(local_url.as_deref()).unwrap_or(DEFAULT_URL))?;
        // A token found on disk goes only to the node that left it there.
        let local_token = local_token
            .filter(|_| local_url.is_some_and(|local| parse_url(&local).is_ok_and(|local| is_same_node(&local, &url))));
        let token = std::env::var("HOTSEAT_TOKEN")
            .ok()
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty())
            .map(Secret::new);

        let mut http = reqwest::Client::builder().no_proxy().connect_timeout(Duration::from_secs(5));
        if let Some(ca) = &self.ca {
            let bad = |cause: String| Error::usage(format!("--ca {}: {cause}", ca.display()));
            let pem = read_text(ca).map_err(|error| bad(error.to_string()))?;
            let authorities = Certificate::from_pem_bundle(pem.as_bytes()).map_err(|error| bad(with_causes(&error)))?;
            if authorities.is_empty() {
                return Err(bad("it holds no PEM certificate".to_owned()));
            }
            http = http.tls_certs_only(authorities);
        } else if url.scheme() == "http" {
            // Spares every command the loading of the system's certificates.
            http = http.tls_certs_only([]);
        }
        Ok(Client { http: http.timeout(Duration::from_mins(10)).build()?, url, token: token.or(local_token) })
    }
}

fn parse_url(text: &str) -> Result<Url, Error> {
    let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") });
    url.ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| Error::usage(format!("`{text}` is not a node's URL; write it like {DEFAULT_URL}")))
}

fn is_same_node(local: &Url, url: &Url) -> bool {
    let is_loopback = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    local.port_or_known_default() == url.port_or_known_default() && (is_loopback || local.host() == url.host())
}

/// A client for one node's API. Give each path as its segments below `/api`, and the client escapes them.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: Option<Secret>,
}

/// A request that has not been sent yet.
#[must_use]
pub struct Call<'a> {
    client: &'a Client,
    request: RequestBuilder,
}

impl Client {
    /// Begins a `GET` request.
    pub fn get(&self, path: &[&str]) -> Call<'_> {
        self.call(Method::GET, path)
    }

    /// Begins a `POST` request.
    pub fn post(&self, path: &[&str]) -> Call<'_> {
        self.call(Method::POST, path)
    }

    /// Begins a `PUT` request.
    pub fn put(&self, path: &[&str]) -> Call<'_> {
        self.call(Method::PUT, path)
    }

    /// Begins a `DELETE` request.
    pub fn delete(&self, path: &[&str]) -> Call<'_> {
        self.call(Method::DELETE, path)
    }

    fn call(&self, method: Method, path: &[&str]) -> Call<'_> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("api").extend(path);
        }
        let request = self.http.request(method, url);
        let request = match &self.token {
            Some(token) => request.bearer_auth(token.expose()),
            None => request,
        };
        Call { client: self, request }
    }
}

impl Call<'_> {
    /// Adds query parameters, from a struct or a list of pairs.
    pub fn query(self, parameters: &impl Serialize) -> Self {
        Self { request: self.request.query(parameters), ..self }
    }

    /// Sets the body, as JSON.
    pub fn json(self, body: &impl Serialize) -> Self {
        Self { request: self.request.json(body), ..self }
    }

    /// Sends the request and deserializes its JSON reply. An error response becomes an error with the node's message.
    pub async fn send<T: DeserializeOwned>(self) -> Result<T, Error> {
        #[derive(Deserialize)]
        struct Refusal {
            error: String,
        }

        let node = self.client.url.origin().ascii_serialization();
        let unreachable = |error: reqwest::Error| {
            let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
            let cause = cause.map(ToString::to_string).unwrap_or_default();
            let advice = match &cause {
                _ if error.is_builder() => "HOTSEAT_TOKEN may hold only ASCII letters, digits and signs",
                cause if cause.contains("UnknownIssuer") => "give --ca the authority that signed its certificate",
                cause if cause.contains("certificate") => {
                    "renew its certificate, or use a name that the certificate has"
                }
                cause if cause.contains("invalid HTTP version") => "if it has TLS, begin --node with https://",
                _ => "start one with `run`, or name one with --node",
            };
            Error::failed(format!("no answer from a node at {node}: {cause}; {advice}"))
        };
        let response = self.request.send().await.map_err(unreachable)?;
        let (status, body) = (response.status(), response.text().await.map_err(unreachable)?);
        if status.is_success() {
            let unexpected = |error| Error::failed(format!("{node} does not answer as a hotseat node would: {error}"));
            return serde_json::from_str(if body.is_empty() { "null" } else { &body }).map_err(unexpected);
        }
        let refusal = serde_json::from_str(&body).map(|Refusal { error }| error);
        let message =
            refusal.unwrap_or_else(|_| format!("{node} answered {status}: {}", crate::config::shorten(&body, 300)));
        Err(match status {
            StatusCode::UNAUTHORIZED => Error::usage(format!(
                "{node}: {message}; set HOTSEAT_TOKEN or, if the node made its own token, name its --data-dir"
            )),
            StatusCode::BAD_REQUEST
            | StatusCode::NOT_FOUND
            | StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNPROCESSABLE_ENTITY => Error::usage(message),
            _ => Error::failed(message),
        })
    }
}
