//! The client of Tomcat's text manager protocol, which a supervisor speaks too.

use std::{path::PathBuf, time::Duration};

use reqwest::{Certificate, Client, Response, StatusCode, header, redirect::Policy};

use super::{metrics, settings::ManagerSettings};
use crate::{Finding, cli::printable, read_text, shorten, with_causes};

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const LIST_WITHIN: Duration = Duration::from_secs(10);

/// A manager answers a `start` only when the application has booted.
const COMMAND_WITHIN: Duration = Duration::from_mins(5);

const LARGEST_REPLY: usize = 1 << 20;
const LONGEST_QUOTATION: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ManagerCommand {
    List,
    Start,
    Stop,
    Reload,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ManagerError {
    #[error("cannot use the authority in {0}: {1}")]
    Authority(PathBuf, String),
    #[error("no answer from the manager: {0}")]
    Unreachable(String),
    /// Not to be retried: a few wrong passwords lock the user out.
    #[error("the manager answered {0}; check {advice}", advice = what_to_check(*.0))]
    Denied(StatusCode),
    #[error("the manager answered {0}, and redirects are not followed")]
    Redirect(StatusCode),
    #[error("the manager answered {0}")]
    Status(StatusCode),
    #[error("the manager's reply is larger than the limit of 1 MiB")]
    TooLarge,
    #[error("the manager said: {0}")]
    Failed(String),
    #[error("the application failed to start after the reload; see Tomcat's log")]
    StoppedByReload,
}

fn what_to_check(refusal: StatusCode) -> &'static str {
    if refusal == StatusCode::FORBIDDEN {
        "that the user has the role manager-script, and that the manager's RemoteAddrValve admits this node"
    } else {
        "the user and password"
    }
}

impl From<reqwest::Error> for ManagerError {
    fn from(error: reqwest::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Self::Unreachable(causes.last().map(ToString::to_string).unwrap_or_default())
    }
}

impl ManagerCommand {
    pub(super) const ALL: [Self; 4] = [Self::List, Self::Start, Self::Stop, Self::Reload];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::List => "list",
            Self::Start => "start",
            Self::Stop => "stop",
            Self::Reload => "reload",
        }
    }
}

/// One deployed version of an application, as a manager lists it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Application {
    path: String,
    /// The `42` of `shop##42.war`. Tomcat finds such an application only by its path and this together.
    version: Option<String>,
    /// `None` if the manager does not list it.
    running: Option<bool>,
    /// The earlier versions that still run, to serve their sessions.
    earlier: Vec<Option<String>>,
}

impl Application {
    pub(super) fn is_running(&self) -> bool {
        self.running == Some(true)
    }

    /// Of several versions at `path`, picks the latest, which is the one that Tomcat gives new requests to.
    fn find(listing: &str, path: &str) -> Self {
        let read = |line: &str| {
            let mut columns = line.strip_prefix(path)?.strip_prefix(':')?.splitn(3, ':');
            let running = match columns.next()? {
                "running" => true,
                "stopped" => false,
                _ => return None,
            };
            let base = columns.nth(1).and_then(|base| base.trim_end_matches('/').rsplit('/').next());
            let version = base.and_then(|base| base.split_once("##")).map(|(_, version)| version);
            Some((version.map(|version| version.strip_suffix(".war").unwrap_or(version).to_owned()), running))
        };
        let mut versions: Vec<_> = listing.lines().filter_map(read).collect();
        versions.sort();
        let (version, running) = versions.pop().unzip();
        let earlier = versions.into_iter().filter_map(|(version, running)| running.then_some(version)).collect();
        Self { path: path.to_owned(), version: version.flatten(), running, earlier }
    }
}

/// A manager that the node's own settings list: there is no way to make one from a member's words.
pub(super) struct Manager<'a> {
    settings: &'a ManagerSettings,
    http: Client,
}

impl<'a> Manager<'a> {
    pub(super) fn new(settings: &'a ManagerSettings) -> Result<Self, ManagerError> {
        let mut http = Client::builder().no_proxy().redirect(Policy::none()).connect_timeout(CONNECT_WITHIN);
        if let Some(ca) = &settings.ca {
            let bad = |cause| ManagerError::Authority(ca.clone(), cause);
            let pem = read_text(ca).map_err(|error| bad(error.to_string()))?;
            let authorities = Certificate::from_pem_bundle(pem.as_bytes()).map_err(|error| bad(with_causes(&error)))?;
            if authorities.is_empty() {
                return Err(bad("it holds no PEM certificate".to_owned()));
            }
            http = http.tls_certs_only(authorities);
        } else if settings.url.parsed.scheme() == "http" {
            http = http.tls_certs_only([]);
        }
        Ok(Self { settings, http: http.build()? })
    }

    /// Asks for the list of applications, and finds the one at `path`.
    pub(super) async fn find(&self, path: &str) -> Result<Application, ManagerError> {
        Ok(Application::find(&self.call(ManagerCommand::List, &[]).await?, path))
    }

    pub(super) async fn send(&self, command: ManagerCommand, application: &Application) -> Result<(), ManagerError> {
        let Application { path, version, earlier, .. } = application;
        // A member is not stopped while any of its versions runs.
        for version in earlier.iter().filter(|_| command == ManagerCommand::Stop).chain([version]) {
            let version = version.as_deref().map(|version| ("version", version));
            self.call(command, &[("path", path.as_str())].into_iter().chain(version).collect::<Vec<_>>()).await?;
        }
        // Tomcat answers a reload with OK even if the application then fails to start.
        if command == ManagerCommand::Reload && self.find(path).await?.running == Some(false) {
            return Err(ManagerError::StoppedByReload);
        }
        Ok(())
    }

    /// Returns the reply if it is a success.
    async fn call(&self, command: ManagerCommand, query: &[(&str, &str)]) -> Result<String, ManagerError> {
        let reply = self.exchange(command, query).await;
        metrics::count_call(command, reply.as_ref().err());
        reply
    }

    async fn exchange(&self, command: ManagerCommand, query: &[(&str, &str)]) -> Result<String, ManagerError> {
        let ManagerSettings { url, user, password, .. } = self.settings;
        let request = self.http.get(format!("{}/manager/text/{}", url.text, command.as_str()));
        let request = match command {
            ManagerCommand::List => request.timeout(LIST_WITHIN),
            _ => request.timeout(COMMAND_WITHIN).query(query),
        };
        let request = request.basic_auth(user, Some(password.expose())).header(header::ACCEPT_LANGUAGE, "en");
        let response = request.send().await?;
        match response.status() {
            StatusCode::OK => check_reply(read_body(response).await?),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(ManagerError::Denied(status)),
            status if status.is_redirection() => Err(ManagerError::Redirect(status)),
            status => Err(ManagerError::Status(status)),
        }
    }
}

async fn read_body(mut response: Response) -> Result<String, ManagerError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_REPLY {
            return Err(ManagerError::TooLarge);
        }
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

/// A failure also comes as a 200, and may be translated, so only `OK -` is a success.
fn check_reply(reply: String) -> Result<String, ManagerError> {
    if reply.starts_with("OK -") {
        return Ok(reply);
    }
    let words = reply.replace("&#47;", "/").lines().take(2).collect::<Vec<_>>().join(" ");
    Err(ManagerError::Failed(shorten(&printable(&words), LONGEST_QUOTATION)))
}

/// One `list`, for `hotseat doctor`.
pub(super) async fn diagnose(settings: &ManagerSettings) -> Finding {
    let url = &settings.url.text;
    match async { Manager::new(settings)?.call(ManagerCommand::List, &[]).await }.await {
        Ok(listing) => {
            let count = listing.lines().skip(1).count();
            Finding::ok(format!("the manager at {url} accepts {}; applications listed: {count}", settings.user))
        }
        Err(error) => {
            let remedy = match error {
                ManagerError::Authority(..) => "name a PEM file as its ca in heal.managers",
                ManagerError::Unreachable(_) => "start that Tomcat or supervisor, or mend its url in heal.managers",
                ManagerError::Denied(_) => {
                    "mend heal.managers before asking again: five wrong passwords lock the user out"
                }
                _ => "deploy Tomcat's manager application there, or mend its url in heal.managers",
            };
            Finding::problem(format!("{url}: {error}"), remedy)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use tokio::{
        io::AsyncReadExt,
        net::TcpListener,
        time::{self, Instant},
    };

    use super::*;

    async fn listen() -> (TcpListener, ManagerSettings) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        (listener, from_value(json!({"url": url, "user": "ops", "password": "sesame"})).unwrap())
    }

    #[tokio::test]
    async fn a_reply_over_the_limit_and_a_refused_address_are_named() {
        let (listener, settings) = listen().await;
        let large = || async { "OK -".repeat(LARGEST_REPLY / 4) + "\n" };
        let routes = axum::Router::new().route("/manager/text/list", axum::routing::get(large));
        tokio::spawn(async { axum::serve(listener, routes.fallback(async || StatusCode::FORBIDDEN)).await });
        for (command, cause) in
            [(ManagerCommand::List, "the limit of 1 MiB"), (ManagerCommand::Start, "RemoteAddrValve")]
        {
            let error = Manager::new(&settings).unwrap().call(command, &[]).await.unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[tokio::test]
    async fn a_silent_manager_is_waited_for_only_so_long() {
        let (listener, settings) = listen().await;
        for (command, seconds) in [(ManagerCommand::List, 10), (ManagerCommand::Start, 300)] {
            let (manager, began) = (Manager::new(&settings).unwrap(), Instant::now());
            let fall_silent = async {
                let (mut connection, _) = listener.accept().await.unwrap();
                connection.read_u8().await.unwrap();
                time::pause();
                connection
            };
            let error = tokio::join!(manager.call(command, &[]), fall_silent).0.unwrap_err();
            assert!(error.to_string().contains("timed out"), "{error}");
            assert!((seconds..seconds + 5).contains(&began.elapsed().as_secs()));
            time::resume();
        }
    }

    #[tokio::test]
    async fn an_authority_without_a_certificate_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let settings = ManagerSettings { ca: Some(file.path().into()), ..listen().await.1 };
        assert!(Manager::new(&settings).is_err_and(|error| error.to_string().contains("no PEM certificate")));
    }

    #[test]
    fn only_ok_is_a_success_and_a_failure_is_quoted_briefly() {
        let failure = |reply: &str| check_reply(reply.to_owned()).unwrap_err().to_string();
        assert!(check_reply("OK - Started application at context path [/app]\r\n".to_owned()).is_ok());
        assert_eq!(failure("FALLO - No existe [&#47;app]\r\n"), "the manager said: FALLO - No existe [/app]");
        assert!(failure(&"<html>".repeat(1_000)).len() < 300);
    }

    #[test]
    fn a_listing_is_matched_by_the_whole_path() {
        let listing =
            "OK - Listed\r\n/:stopped:0:ROOT\r\n/shop-eu:running:0:shop-eu\r\n/shop:stopped:0:shop\r\n/a:b:running:2:x";
        assert_eq!(
            ["/", "/shop", "/shop-eu", "/a", "/a:b"].map(|path| Application::find(listing, path).is_running()),
            [false, false, true, false, true]
        );
    }

    #[test]
    fn of_several_versions_the_latest_is_chosen() {
        let version = |listing: &str| Application::find(listing, "/shop").version;
        assert_eq!(version("/shop:stopped:0:shop##41\r\n/shop:stopped:0:/srv/a##b/shop##42.war").unwrap(), "42");
        assert_eq!(version("/shop:running:0:shop##41\n/shop:stopped:0:shop##42").unwrap(), "42");
        assert_eq!(version("/shop:running:0:/srv/a##b/shop"), None);
    }
}
