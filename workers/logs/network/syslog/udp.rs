//! Syslog datagrams, which cannot be held back and so are counted when they are dropped.

use std::net::SocketAddr;
use std::time::Duration;

use metrics::{counter, describe_counter};
use socket2::SockRef;
use tokio::net::UdpSocket;
use tokio::time::interval;

use super::framing::datagram;
use crate::workers::logs::backend::blocking;
use crate::workers::logs::network::appender::Appender;
use crate::workers::logs::network::lines::EVENT_OVERHEAD_BYTES;
use crate::{Error, Node};

const DROPPED: &str = "hotseat_input_dropped_datagrams_total";

/// Absorbs a burst. The kernel grants no more than `net.core.rmem_max`.
const RECEIVE_BUFFER_BYTES: usize = 8 << 20;
const COUNT_EVERY: Duration = Duration::from_secs(5);

pub(super) fn bind(address: SocketAddr) -> Result<UdpSocket, Error> {
    let socket = std::net::UdpSocket::bind(address).and_then(|socket| {
        socket.set_nonblocking(true)?;
        SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
        UdpSocket::from_std(socket)
    });
    socket.map_err(|error| Error::usage(format!("cannot listen on {address} by UDP: {error}")))
}

/// Returns once the node is stopping.
pub(super) async fn receive(node: Node, socket: UdpSocket, appender: Appender) {
    tokio::select! {
        () = read(&socket, &appender) => {}
        () = count_kernel_drops(&socket) => {}
        () = node.stopping() => {}
    }
}

async fn read(socket: &UdpSocket, appender: &Appender) {
    describe_counter!(DROPPED, "Syslog datagrams that were dropped because the stream or the socket was full.");
    let (dropped, mut buffer) = (counter!(DROPPED, "cause" => "stream"), vec![0; 1 << 16]);
    loop {
        // An error concerns one datagram, on a socket that is not connected.
        let Ok((length, peer)) = socket.recv_from(&mut buffer).await else { continue };
        let lines = datagram(&buffer[..length]);
        if lines.events.is_empty() {
            continue;
        }
        match appender.try_reserve(lines.memory() + EVENT_OVERHEAD_BYTES) {
            Some(reservation) => appender.push(reservation, peer.ip().to_canonical(), lines),
            None => dropped.increment(1),
        }
    }
}

async fn count_kernel_drops(socket: &UdpSocket) {
    let inode = rustix::fs::fstat(socket).map_or(0, |status| status.st_ino).to_string();
    let (dropped, mut ticks) = (counter!(DROPPED, "cause" => "socket"), interval(COUNT_EVERY));
    loop {
        ticks.tick().await;
        let read = |table| std::fs::read_to_string(table).unwrap_or_default();
        let tables = blocking(move || read("/proc/net/udp") + &read("/proc/net/udp6")).await;
        // The tenth column is the inode, and the last counts drops.
        let own = tables.lines().find(|row| row.split_whitespace().nth(9) == Some(&inode));
        dropped.absolute(own.and_then(|row| row.split_whitespace().last()?.parse().ok()).unwrap_or(0));
    }
}
