//! A listening socket, with or without TLS.

mod activity;
mod connections;
#[cfg(test)]
mod tests;
mod watched;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use rustix::process::{Resource, getrlimit};
use rustls::{ServerConfig, sign::SingleCertAndKey};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    time::{Instant, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

pub(super) use self::activity::{Activity, Wait};
use self::connections::Connections;
use crate::config::{Error, Identity, Reloading, Settings};

const BACKLOG: u32 = 1024;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
const WARN_EVERY: Duration = Duration::from_secs(60);
const MOST_HTTP_CONNECTIONS: usize = 4096;

/// An accepted connection, plain or with TLS.
pub type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// A bound TCP socket.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Reloading<TlsAcceptor>>,
    warned_at: Option<Instant>,
}

impl Listener {
    /// Binds `address`, with TLS if `api.tls` is set. Fails with a clear message if the address is in use.
    pub async fn bind(address: SocketAddr, settings: &Settings) -> Result<Self, Error> {
        let listener = Self::bind_plain(address)?;
        match &settings.node.api.tls {
            Some(identity) => listener.with_tls(identity, "api.tls"),
            None => Ok(listener),
        }
    }

    /// Binds `address` without TLS. Fails with a clear message if the address is in use.
    pub fn bind_plain(address: SocketAddr) -> Result<Self, Error> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let socket = listen().map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => {
                Error::usage(format!("cannot listen on {address}: the port is taken; choose another"))
            }
            _ => Error::usage(format!("cannot listen on {address}: {error}")),
        })?;
        Ok(Self { address: socket.local_addr()?, socket, tls: None, warned_at: None })
    }

    /// Turns on TLS, and follows changes to the files of `identity`. `setting` is their key, for error messages.
    pub fn with_tls(self, identity: &Identity, setting: &str) -> Result<Self, Error> {
        let (identity, setting) = (identity.clone(), setting.to_owned());
        let tls = Reloading::new(identity.files(), move || acceptor(&identity, &setting)).map_err(Error::usage)?;
        Ok(Self { tls: Some(tls), ..self })
    }

    /// The address that it is bound to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the listener's URL, with `host` as the machine's name.
    pub fn url(&self, host: &str) -> String {
        format!("{}://{host}:{}", if self.tls.is_some() { "https" } else { "http" }, self.address.port())
    }

    /// Accepts HTTP connections until the future is dropped. Open ones are served until they close or time out. Handlers can extract `ConnectInfo<SocketAddr>`.
    ///
    /// Connections get an eighth of the files that the process may open, and at most 4,096. At that limit, a new
    /// connection replaces the one that has kept the listener waiting longest. Idle and stalled ones time out.
    pub async fn serve(self, routes: Router) {
        self.serve_at_most((file_limit() / 8).clamp(1, MOST_HTTP_CONNECTIONS), routes).await;
    }

    async fn serve_at_most(mut self, limit: usize, routes: Router) {
        let connections = Connections::new(limit);
        loop {
            let (socket, peer) = self.accept().await;
            if connections.is_full() {
                self.warn_of_limit(limit, "closing those that are idle or slow");
            }
            tokio::spawn(connections.admit().await.serve(socket, peer, routes.clone()));
        }
    }

    /// Runs `handle` for each connection, in a task of its own, until the future is dropped. While `limit` connections
    /// are open, or a quarter of the files that the process may open, further ones wait to be accepted.
    pub async fn accept_each<F: Future<Output = ()> + Send + 'static>(
        mut self,
        limit: usize,
        handle: impl Fn(Socket, SocketAddr) -> F + Clone + Send + 'static,
    ) {
        let limit = limit.min(file_limit() / 4);
        let slots = Arc::new(Semaphore::new(limit));
        loop {
            if slots.available_permits() == 0 {
                self.warn_of_limit(limit, "further ones must wait");
            }
            let slot = slots.clone().acquire_owned().await;
            let ((socket, peer), handle) = (self.accept().await, handle.clone());
            tokio::spawn(async move {
                match socket.await {
                    Ok(socket) => handle(socket, peer).await,
                    Err(error) => tracing::debug!(%peer, %error, "a TLS handshake failed"),
                }
                drop(slot);
            });
        }
    }

    /// The next connection. Its handshake is left to the caller's task, so that a silent client holds up no other.
    async fn accept(&mut self) -> (impl Future<Output = io::Result<Socket>> + use<>, SocketAddr) {
        // This waits out errors, such as a lack of file descriptors.
        let (stream, peer) = axum::serve::Listener::accept(&mut self.socket).await;
        let _ = stream.set_nodelay(true);
        (handshake(stream, self.tls.as_ref().map(Reloading::get)), peer)
    }

    fn warn_of_limit(&mut self, limit: usize, outcome: &str) {
        if self.warned_at.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            let (address, file_limit) = (self.address, file_limit());
            tracing::warn!(%address, file_limit, "at the limit of {limit} connections; {outcome}");
            self.warned_at = Some(Instant::now());
        }
    }
}

fn file_limit() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

async fn handshake(stream: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<Socket> {
    let Some(tls) = tls else { return Ok(Either::Left(stream)) };
    Ok(Either::Right(Box::new(Box::pin(timeout(HANDSHAKE_WITHIN, tls.accept(stream))).await??)))
}

fn acceptor(identity: &Identity, setting: &str) -> Result<TlsAcceptor, String> {
    let key = Arc::new(SingleCertAndKey::from(identity.load(setting)?));
    let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| format!("{setting}: {error}"))?;
    Ok(Arc::new(builder.with_no_client_auth().with_cert_resolver(key)).into())
}
