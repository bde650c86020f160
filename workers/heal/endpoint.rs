//! A supervisor's manager endpoint: Tomcat's text protocol, with the node as the only application.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, Query, State},
    http::{Extensions, HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;
use serde::Deserialize;
use tokio::time::timeout;

use super::settings::{HealSettings, ManagerSettings};
use crate::{Error, Listener, Secret, Settings, Supervisor, cli::printable, throttle_wrong_tokens};

/// A node's context path.
pub(super) const WEB_APP: &str = "/hotseat";

/// A node that is not ready by then counts as running, so that a reload replaces it.
const STARTS_WITHIN: Duration = Duration::from_secs(30);

/// How long a `start` or `reload` waits for the node to be ready. Callers wait a minute longer.
const ANSWER_WITHIN: Duration = Duration::from_mins(4);

#[derive(Args)]
pub(super) struct ManagerFlags {
    /// Under supervise: serve Tomcat's manager protocol here, so that the cluster can replace this node
    #[arg(long, value_name = "ADDRESS")]
    pub(super) manager_listen: Option<SocketAddr>,
}

/// The entry of `heal.managers` that stands for this node's own endpoint, and so gives it its URL and credentials.
pub(super) fn own_entry(address: SocketAddr, settings: &Settings) -> Result<&ManagerSettings, Error> {
    let socket = address.to_string();
    let ip = socket.rsplit_once(':').map(|(ip, _)| ip.to_owned()).filter(|_| !address.ip().is_unspecified());
    let mut hosts: Vec<_> = ip.into_iter().chain([settings.advertised_host()]).collect();
    hosts.push(gethostname::gethostname().to_string_lossy().into_owned());
    hosts.extend(address.ip().is_loopback().then(|| "localhost".to_owned()));

    let managers = &HealSettings::of(settings).managers;
    let on_port =
        || managers.iter().filter(|manager| manager.url.parsed.port_or_known_default() == Some(address.port()));
    let is_at = |manager: &ManagerSettings, host: &str| {
        manager.url.parsed.host_str().is_some_and(|named| named.eq_ignore_ascii_case(host))
    };
    hosts.iter().find_map(|host| on_port().find(|manager| is_at(manager, host))).ok_or_else(|| {
        Error::usage(format!(
            "--manager-listen {address} needs credentials; add a [[heal.managers]] table to the settings, with \
             url = \"http://{}:{}\", a user and a password",
            hosts[0],
            address.port()
        ))
    })
}

pub(super) async fn serve(supervisor: &Supervisor) -> Result<(), Error> {
    let Some(address) = supervisor.flags::<ManagerFlags>()?.manager_listen else { return Ok(()) };
    let ManagerSettings { url, user, password, .. } = own_entry(address, supervisor.settings())?;
    let listener = Listener::bind(address, supervisor.settings()).await?;
    if !listener.url("").starts_with(&format!("{}:", url.parsed.scheme())) {
        return Err(Error::usage(format!(
            "heal.managers: {} must be https if api.tls is set, and only then",
            url.text
        )));
    }
    let endpoint =
        Arc::new(Endpoint { supervisor: supervisor.clone(), user: user.clone(), password: password.clone() });
    tokio::spawn(listener.serve(Router::new().route("/manager/text/{command}", get(answer)).with_state(endpoint)));
    tracing::info!("the manager endpoint is at {}", url.text);
    Ok(())
}

struct Endpoint {
    supervisor: Supervisor,
    user: String,
    password: Secret,
}

#[derive(Deserialize)]
struct CommandQuery {
    #[serde(default)]
    path: String,
}

async fn answer(
    State(endpoint): State<Arc<Endpoint>>,
    Path(command): Path<String>,
    Query(query): Query<CommandQuery>,
    headers: HeaderMap,
    request: Extensions,
) -> Response {
    let offered = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let offered = offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic")).map(|(_, text)| text);
    let credentials = Secret::new(BASE64_STANDARD.encode(format!("{}:{}", endpoint.user, endpoint.password.expose())));
    let is_right = offered.is_some_and(|text| credentials.matches(text));
    if let Some(offered) = offered {
        throttle_wrong_tokens(&request, offered, is_right).await;
    }
    if !is_right {
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="hotseat""#)];
        return (StatusCode::UNAUTHORIZED, challenge, "the user or password is missing or wrong\n").into_response();
    }
    (endpoint.carry_out(&command, &query.path).await + "\n").into_response()
}

impl Endpoint {
    async fn carry_out(&self, command: &str, path: &str) -> String {
        let done = match command {
            "list" => return self.list(),
            "start" | "stop" | "reload" if path != WEB_APP => {
                return format!("FAIL - No context exists named [{}]", printable(path));
            }
            "start" => {
                self.supervisor.start().await;
                "Started"
            }
            "stop" => {
                self.supervisor.stop().await;
                "Stopped"
            }
            "reload" => {
                self.supervisor.restart().await;
                "Reloaded"
            }
            _ => return format!("FAIL - Unknown command [/{}]", printable(command)),
        };
        tracing::info!("carried out a {command} for the manager endpoint");
        if command != "stop" {
            let started = timeout(ANSWER_WITHIN, self.supervisor.ready()).await;
            if let Err(cause) = started.unwrap_or_else(|_| Err(Error::failed("the node is still not ready"))) {
                return format!("FAIL - [{WEB_APP}] could not be started: {}", printable(&cause.to_string()));
            }
        }
        format!("OK - {done} application at context path [{WEB_APP}]")
    }

    /// A node that is still starting is listed as stopped: a healer then sends `start`, which leaves it alone.
    fn list(&self) -> String {
        let is_running =
            self.supervisor.child().is_some_and(|child| child.ready || child.since.elapsed() > STARTS_WITHIN);
        let (state, name) = (if is_running { "running" } else { "stopped" }, self.supervisor.settings().name());
        format!("OK - Listed applications for virtual host [localhost]\n{WEB_APP}:{state}:0:{name}")
    }
}
