use std::convert::Infallible;

use axum::{
    body::{Body, Bytes},
    routing::{get, post},
};
use futures_util::stream;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    activity::{IDLE_LIMIT, PROGRESS_BYTES, Phase, STALL_LIMIT},
    *,
};

const QUICK: &str = "GET /quick HTTP/1.1\r\nHost: a\r\n\r\n";
const HELD: &str = "GET /held HTTP/1.1\r\nHost: a\r\n\r\n";
const HALF_A_HEAD: &str = "GET /quick HTTP/1.1\r\nHo";
const HALF_A_BODY: &str = "POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf";
const ENDLESS: &str = "GET /endless HTTP/1.1\r\nHost: a\r\n\r\n";

struct Server {
    address: SocketAddr,
    /// Has a message for each request to `/held`, which is answered once `release` is cancelled.
    held: mpsc::Receiver<()>,
    release: CancellationToken,
}

impl Server {
    fn start(limit: usize) -> Self {
        let listener = Listener::bind_plain(([127, 0, 0, 1], 0).into()).unwrap();
        let ((arrived, held), release) = (mpsc::channel(8), CancellationToken::new());
        let server = Self { address: listener.address(), held, release: release.clone() };
        let hold = async move || {
            arrived.send(()).await.unwrap();
            release.cancelled().await;
        };
        let chunks = || stream::repeat(Ok::<_, Infallible>(Bytes::from_static(&[0; 1 << 16])));
        let routes = Router::new()
            .route("/quick", get(()))
            .route("/held", get(hold))
            .route("/upload", post(async |_: Bytes| ()))
            .route("/endless", get(async move || Body::from_stream(chunks())));
        tokio::spawn(listener.serve_at_most(limit, routes));
        server
    }

    async fn send(&self, text: &str) -> TcpStream {
        let mut client = TcpStream::connect(self.address).await.unwrap();
        client.write_all(text.as_bytes()).await.unwrap();
        client
    }
}

/// The head of a response, which must be a 200.
async fn response(client: &mut TcpStream) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(timeout(STALL_LIMIT / 2, client.read_u8()).await.unwrap().unwrap().into());
    }
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    head
}

#[tokio::test]
async fn a_connection_that_is_left_idle_after_a_request_is_closed() {
    let mut client = Server::start(1).send(QUICK).await;
    response(&mut client).await;
    tokio::time::pause();
    let began = Instant::now();
    client.read_to_end(&mut Vec::new()).await.unwrap();
    assert!(began.elapsed() > STALL_LIMIT);
}

#[tokio::test]
async fn a_new_connection_replaces_any_that_is_idle_or_slow_but_none_that_is_being_answered() {
    let mut server = Server::start(2);
    let mut answered = server.send(HELD).await;
    server.held.recv().await;
    for text in ["", QUICK, HALF_A_HEAD, HALF_A_BODY, ENDLESS] {
        let _slow = server.send(text).await;
        response(&mut server.send(QUICK).await).await;
    }
    server.release.cancel();
    response(&mut answered).await;
}

#[tokio::test]
async fn a_client_that_is_never_idle_takes_turns_with_a_new_one() {
    let mut server = Server::start(1);
    // It always has its next request waiting.
    let mut busy = server.send(&HELD.repeat(2)).await;
    server.held.recv().await;
    let mut new = server.send(QUICK).await;
    server.release.cancel();
    tokio::spawn(async move {
        while busy.write_all(QUICK.as_bytes()).await.is_ok() && busy.read(&mut [0; 4096]).await.is_ok() {}
    });
    response(&mut new).await;
}

/// How long a connection in `phase` lasts, if it moves `bytes` of its body each second.
async fn lifetime(phase: Phase, bytes: Option<usize>) -> Option<Duration> {
    let (activity, began) = (Activity::new(), Instant::now());
    activity.enter(phase);
    let client = async {
        for _ in 0..1_000 {
            activity.set(Wait::Body, bytes.is_some());
            sleep(Duration::from_secs(1)).await;
            activity.note_moved(Wait::Body, bytes.unwrap_or(0));
        }
    };
    tokio::select! {
        _ = activity.expired() => Some(began.elapsed()),
        () = client => None,
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_time_spent_waiting_for_the_client_counts_toward_a_limit() {
    assert_eq!(lifetime(Phase::Idle, None).await, Some(IDLE_LIMIT));
    assert_eq!(lifetime(Phase::Head, None).await, Some(STALL_LIMIT));
    assert_eq!(lifetime(Phase::Request, Some(1)).await, Some(STALL_LIMIT));
    assert_eq!(lifetime(Phase::Request, Some(PROGRESS_BYTES / 50)).await, None);
    assert_eq!(lifetime(Phase::Request, None).await, None);
}
