//! The node's socket, with or without TLS.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, serve::ListenerExt};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::config::{Error, Identity, Settings};

const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 256;

/// A bound socket that speaks TLS if `api.tls` is set.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    /// Binds `address`, and says so if it is taken.
    pub async fn bind(address: SocketAddr, settings: &Settings) -> Result<Self, Error> {
        let tls = settings.node.api.tls.as_ref().map(acceptor).transpose()?;
        let socket = TcpListener::bind(address).await.map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => {
                Error::usage(format!("cannot listen on {address}: the port is taken; choose another"))
            }
            _ => Error::usage(format!("cannot listen on {address}: {error}")),
        })?;
        Ok(Self { address: socket.local_addr()?, socket, tls })
    }

    /// The listener's URL, for those who reach this machine as `host`.
    pub fn url(&self, host: &str) -> String {
        format!("{}://{host}:{}", if self.tls.is_some() { "https" } else { "http" }, self.address.port())
    }

    /// Answers requests until the future is dropped.
    pub async fn serve(self, routes: Router) {
        // Serving retries failed accepts, and never returns.
        let _ = match self.tls {
            None => axum::serve(self.socket.tap_io(|stream| drop(stream.set_nodelay(true))), routes).await,
            Some(tls) => axum::serve(Secured { socket: self.socket, tls, handshakes: JoinSet::new() }, routes).await,
        };
    }
}

pub(crate) fn acceptor(identity: &Identity) -> Result<TlsAcceptor, Error> {
    let Identity { certificate, key } = identity;
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain =
        chain.map_err(|error| Error::usage(format!("api.tls.certificate: {}: {error}", certificate.display())))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|_| {
        Error::usage(format!("api.tls.key: {} is not a readable PEM file with a private key", key.display()))
    })?;
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config.map_err(|error| Error::usage(format!("api.tls: {error}")))?).into())
}

/// Handshakes run side by side, so that a silent client holds up nobody.
struct Secured {
    socket: TcpListener,
    tls: TlsAcceptor,
    handshakes: JoinSet<io::Result<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl axum::serve::Listener for Secured {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.socket), if self.handshakes.len() < HANDSHAKES_AT_ONCE => {
                    let _ = stream.set_nodelay(true);
                    let handshake = timeout(HANDSHAKE_WITHIN, self.tls.accept(stream));
                    self.handshakes.spawn(async move { Ok((handshake.await??, peer)) });
                }
                Some(Ok(handshake)) = self.handshakes.join_next() => match handshake {
                    Ok(accepted) => return accepted,
                    Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}
