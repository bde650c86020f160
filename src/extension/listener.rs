//! A listening socket, with or without TLS.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, extract::ConnectInfo, http::Request};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    time::{Instant, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

use crate::config::{Error, Identity, Settings};

const BACKLOG: u32 = 1024;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 256;
const WARN_EVERY: Duration = Duration::from_secs(60);

const HTTP_CONNECTIONS: usize = 4096;
/// Longer than common clients keep an unused connection, so that they close it first.
const HTTP_IDLE: Duration = Duration::from_secs(120);
/// What each connection may buffer, and so the limit on a request's headers.
const HTTP_BUFFER_BYTES: usize = 72 << 10;

/// An accepted connection, plain or with TLS.
pub type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// A bound TCP socket.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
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
        Ok(Self { address: socket.local_addr()?, socket, tls: None })
    }

    /// Turns on TLS. `setting` is the key that `identity` came from, for error messages.
    pub fn with_tls(self, identity: &Identity, setting: &str) -> Result<Self, Error> {
        Ok(Self { tls: Some(acceptor(identity, setting)?), ..self })
    }

    /// The address that it is bound to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the listener's URL, with `host` as the machine's name.
    pub fn url(&self, host: &str) -> String {
        format!("{}://{host}:{}", if self.tls.is_some() { "https" } else { "http" }, self.address.port())
    }

    /// Answers HTTP requests until the future is dropped. Handlers can extract `ConnectInfo<SocketAddr>`.
    pub async fn serve(self, routes: Router) {
        let routes = TowerToHyperService::new(routes);
        let answer = move |socket, peer| {
            let routes = routes.clone();
            let service = service_fn(move |mut request: Request<_>| {
                request.extensions_mut().insert(ConnectInfo(peer));
                routes.call(request)
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HTTP_IDLE).max_buf_size(HTTP_BUFFER_BYTES);
            async move {
                if let Err(error) = http.serve_connection(TokioIo::new(socket), service).await {
                    tracing::debug!(%peer, %error, "a connection ended");
                }
            }
        };
        self.accept_each(HTTP_CONNECTIONS, answer).await;
    }

    /// Runs `handle` for each connection, in a task of its own, until the future is dropped. While `limit` connections
    /// are open, further ones wait to be accepted.
    pub async fn accept_each<F: Future<Output = ()> + Send + 'static>(
        mut self,
        limit: usize,
        handle: impl Fn(Socket, SocketAddr) -> F + Clone + Send + 'static,
    ) {
        let (slots, handshakes) = (Arc::new(Semaphore::new(limit)), Arc::new(Semaphore::new(HANDSHAKES_AT_ONCE)));
        let mut warned: Option<Instant> = None;
        loop {
            if slots.available_permits() == 0 && warned.is_none_or(|at| at.elapsed() > WARN_EVERY) {
                tracing::warn!(address = %self.address, "at the limit of {limit} connections; further ones must wait");
                warned = Some(Instant::now());
            }
            let permits = (slots.clone().acquire_owned().await, handshakes.clone().acquire_owned().await);
            // This waits out errors, such as a lack of file descriptors.
            let (stream, peer) = axum::serve::Listener::accept(&mut self.socket).await;
            let _ = stream.set_nodelay(true);
            let (tls, handle) = (self.tls.clone(), handle.clone());
            tokio::spawn(async move {
                let (_slot, handshake) = permits;
                let socket = secure(stream, tls).await;
                drop(handshake);
                match socket {
                    Ok(socket) => handle(socket, peer).await,
                    Err(error) => tracing::debug!(%peer, %error, "a TLS handshake failed"),
                }
            });
        }
    }
}

async fn secure(stream: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<Socket> {
    let Some(tls) = tls else { return Ok(Either::Left(stream)) };
    Ok(Either::Right(Box::new(Box::pin(timeout(HANDSHAKE_WITHIN, tls.accept(stream))).await??)))
}

pub(crate) fn acceptor(Identity { certificate, key }: &Identity, setting: &str) -> Result<TlsAcceptor, Error> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain =
        chain.map_err(|error| Error::usage(format!("{setting}.certificate: {}: {error}", certificate.display())))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|_| {
        Error::usage(format!("{setting}.key: {} is not a readable PEM file with a private key", key.display()))
    })?;
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config.map_err(|error| Error::usage(format!("{setting}: {error}")))?).into())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_connection_that_is_left_idle_after_a_request_is_closed() {
        let listener = Listener::bind_plain(([127, 0, 0, 1], 0).into()).unwrap();
        let mut client = TcpStream::connect(listener.address()).await.unwrap();
        tokio::spawn(listener.serve(Router::new()));
        client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), b'H');
        tokio::time::pause();
        let began = Instant::now();
        client.read_to_end(&mut Vec::new()).await.unwrap();
        assert!(began.elapsed() > HTTP_IDLE / 2);
    }
}
