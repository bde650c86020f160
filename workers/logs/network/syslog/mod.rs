//! Syslog over UDP, TCP and TLS.

mod compression;
mod framing;
mod udp;

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use self::compression::{Compression, Decompressor};
use self::framing::{Framer, MOST_DECOMPRESSED_BYTES};
use super::appender::{Appender, WhenBlocked};
use super::lines::EVENT_OVERHEAD_BYTES;
use super::settings::{SyslogSettings, SyslogTls};
use crate::workers::logs::parse::Mask;
use crate::{Error, Identity, Listener, Node, Socket};

/// A quiet connection holds little memory, and a busy one makes few reads.
const LEAST_READ_BYTES: usize = 2 << 10;
const MOST_READ_BYTES: usize = 64 << 10;

/// How long a sender gets to finish once it has been told that the connection is closing.
const CLOSE_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Syslog {
    node: Node,
    appender: Appender,
    idle_timeout: Duration,
    receivers: TaskTracker,
}

impl Syslog {
    pub fn listen(node: &Node, settings: &SyslogSettings) -> Result<Self, Error> {
        let mask = Mask::new(&settings.mask).map_err(Error::usage)?;
        let appender = Appender::start(node, "syslog", &settings.stream, mask, WhenBlocked::Wait);
        let syslog =
            Self { node: node.clone(), appender, idle_timeout: *settings.idle_timeout, receivers: TaskTracker::new() };
        let failed = |key: &str, error: Error| Error::usage(format!("inputs.syslog.{key}: {error}"));
        if let Some(address) = settings.listen {
            let listener = Listener::bind_plain(address).map_err(|error| failed("listen", error))?;
            let socket = udp::bind(listener.address()).map_err(|error| failed("listen", error))?;
            tracing::info!("listening for syslog on {}, by UDP and TCP", listener.address());
            node.spawn(syslog.receivers.track_future(udp::receive(node.clone(), socket, syslog.appender.clone())));
            syslog.accept(listener, settings);
        }
        if let Some(SyslogTls { listen, certificate, key }) = &settings.tls {
            let identity = Identity { certificate: certificate.clone(), key: key.clone() };
            let listener = Listener::bind_plain(*listen).map_err(|error| failed("tls.listen", error))?;
            let listener = listener.with_tls(&identity, "inputs.syslog.tls")?;
            tracing::info!("listening for syslog on {}, by TLS", listener.address());
            syslog.accept(listener, settings);
        }
        Ok(syslog)
    }

    /// Call it once the node is stopping.
    pub async fn flush(&self) {
        self.receivers.close();
        self.receivers.wait().await;
        self.appender.flush().await;
    }

    fn accept(&self, listener: Listener, settings: &SyslogSettings) {
        let (syslog, node) = (self.clone(), self.node.clone());
        let receive = move |socket, peer| syslog.receivers.track_future(syslog.clone().receive(socket, peer));
        let accepting = listener.accept_each(settings.max_connections as usize, receive);
        self.node.spawn(async move { node.until_stopping(accepting).await.unwrap_or_default() });
    }

    async fn receive(self, socket: Socket, peer: SocketAddr) {
        let mut connection = Connection {
            socket,
            peer,
            coding: Coding::Unknown,
            framer: Framer::default(),
            read_bytes: LEAST_READ_BYTES,
        };
        let open = self.node.until_stopping(connection.read_all(&self.appender, self.idle_timeout)).await;
        if open != Some(false) {
            // Syslog has no acknowledgements. A sender learns of the close before its next write, and what it has
            // already written is still read.
            timeout(CLOSE_WITHIN, connection.socket.shutdown()).await.ok();
            timeout(CLOSE_WITHIN, connection.read_all(&self.appender, CLOSE_WITHIN)).await.ok();
        }
        connection.pass_on_all(&self.appender).await;
        connection.pass_on(&self.appender, true).await;
    }
}

struct Connection {
    socket: Socket,
    peer: SocketAddr,
    coding: Coding,
    framer: Framer,
    read_bytes: usize,
}

/// A connection's first bytes show whether it is compressed.
enum Coding {
    Unknown,
    Plain,
    Compressed(Decompressor),
}

impl Connection {
    /// Reads until the connection ends or falls idle, and says whether it is still open. Dropping it loses nothing.
    async fn read_all(&mut self, appender: &Appender, idle_timeout: Duration) -> bool {
        while self.pass_on_all(appender).await {
            let buffer = match &mut self.coding {
                Coding::Compressed(decompressor) => &mut decompressor.input,
                Coding::Unknown | Coding::Plain => &mut self.framer.buffer,
            };
            buffer.reserve_exact(self.read_bytes);
            let bytes = match timeout(idle_timeout, self.socket.read_buf(buffer)).await {
                Err(_) => return true,
                Ok(Ok(0)) => return false,
                Ok(Ok(bytes)) => bytes,
                Ok(Err(error)) => {
                    tracing::debug!(peer = %self.peer, %error, "a syslog connection broke");
                    return false;
                }
            };
            self.read_bytes = (2 * bytes).clamp(LEAST_READ_BYTES, MOST_READ_BYTES);
            if matches!(self.coding, Coding::Unknown) && self.framer.buffer.len() >= Compression::HEADER_BYTES {
                self.coding = Compression::of(&self.framer.buffer).map_or(Coding::Plain, |compression| {
                    Coding::Compressed(Decompressor::new(compression, std::mem::take(&mut self.framer.buffer)))
                });
            }
        }
        false
    }

    /// Passes on the whole messages in all that has been received, and says whether more can be read.
    async fn pass_on_all(&mut self, appender: &Appender) -> bool {
        while !matches!(self.coding, Coding::Unknown) {
            self.pass_on(appender, false).await;
            let Coding::Compressed(decompressor) = &mut self.coding else { break };
            if decompressor.input.is_empty() {
                break;
            }
            if let Err(error) = decompressor.step(&mut self.framer.buffer) {
                tracing::warn!(peer = %self.peer, %error, "cannot decompress a syslog connection, and closing it");
                return false;
            }
        }
        true
    }

    /// While the stream is full this waits, and so the sender does too.
    async fn pass_on(&mut self, appender: &Appender, is_end: bool) {
        while !self.framer.buffer.is_empty() {
            // Reserving first keeps each waiting connection's memory to its buffer.
            let buffer = &self.framer.buffer;
            let overhead = memchr::memchr2_iter(b'\n', 0, buffer).count() * EVENT_OVERHEAD_BYTES;
            let mut reservation = appender.reserve(buffer.capacity() + overhead + MOST_DECOMPRESSED_BYTES).await;
            let received = self.framer.buffer.len();
            let Some(lines) = self.framer.take(is_end) else { return };
            // Only compressed messages can have been left for another turn.
            let may_hold_more = lines.text.len() > received;
            reservation.shrink_to(lines.memory());
            appender.push(reservation, self.peer.ip().to_canonical(), lines);
            if !may_hold_more {
                return;
            }
        }
    }
}
