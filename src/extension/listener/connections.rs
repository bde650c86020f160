//! The HTTP connections of one listener, and how a new one gets a place among them.

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Router,
    extract::ConnectInfo,
    http::{HeaderValue, Request, header},
};
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{
    Activity, Socket,
    watched::{OpenRequest, RequestBody, ResponseBody, WatchedSocket},
};

/// What each connection may buffer, and so the limit on a request's head.
const BUFFER_BYTES: usize = 72 << 10;
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(50);

pub(super) struct Connections {
    slots: Arc<Semaphore>,
    open: Mutex<HashMap<u64, Arc<Activity>>>,
    next_id: AtomicU64,
    /// Whether a new connection is waiting because every open one is in use.
    is_crowded: AtomicBool,
}

/// A place among the [`Connections`].
pub(super) struct Slot {
    connections: Arc<Connections>,
    id: u64,
    activity: Arc<Activity>,
    _permit: OwnedSemaphorePermit,
}

impl Connections {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            slots: Arc::new(Semaphore::new(limit)),
            open: Mutex::default(),
            next_id: AtomicU64::new(0),
            is_crowded: AtomicBool::new(false),
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.slots.available_permits() == 0
    }

    /// Waits for a free place, and frees one if need be.
    pub(super) async fn admit(self: &Arc<Self>) -> Slot {
        let permit = loop {
            if self.is_full() {
                self.make_room();
            }
            if let Ok(Ok(permit)) = timeout(LOOK_AGAIN_AFTER, self.slots.clone().acquire_owned()).await {
                break permit;
            }
        };
        self.is_crowded.store(false, Relaxed);
        let (id, activity) = (self.next_id.fetch_add(1, Relaxed), Arc::new(Activity::new()));
        self.open.lock().insert(id, activity.clone());
        Slot { connections: self.clone(), id, activity, _permit: permit }
    }

    fn make_room(&self) {
        let open = self.open.lock();
        let evictable = open.values().filter_map(|activity| Some((activity.evictable_wait()?, activity)));
        match evictable.max_by_key(|(waited, _)| *waited) {
            Some((_, slowest)) => slowest.evict(),
            None => self.is_crowded.store(true, Relaxed),
        }
    }
}

impl Slot {
    pub(super) async fn serve(
        self,
        socket: impl Future<Output = io::Result<Socket>>,
        peer: SocketAddr,
        routes: Router,
    ) {
        tokio::select! {
            // A request that has just arrived saves its connection from eviction.
            biased;
            ended = self.answer_requests(socket, peer, routes) => if let Err(error) = ended {
                tracing::debug!(%peer, %error, "a connection ended");
            },
            reason = self.activity.expired() => tracing::debug!(%peer, reason, "closed a connection"),
        }
    }

    async fn answer_requests(
        &self,
        socket: impl Future<Output = io::Result<Socket>>,
        peer: SocketAddr,
        routes: Router,
    ) -> io::Result<()> {
        let socket = WatchedSocket { socket: socket.await?, activity: self.activity.clone() };
        let (routes, activity, connections) =
            (TowerToHyperService::new(routes), self.activity.clone(), self.connections.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            let (open, connections) = (OpenRequest::begin(activity.clone()), connections.clone());
            request.extensions_mut().insert(ConnectInfo(peer));
            request.extensions_mut().insert(activity.clone());
            let response = routes.call(request.map(|body| RequestBody { body, activity: activity.clone() }));
            async move {
                let mut response = response.await?;
                // Clients that are never idle must take turns with the one that waits.
                if connections.is_crowded.load(Relaxed) {
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response.map(|body| ResponseBody { body, _request: open }))
            }
        });
        let mut http = http1::Builder::new();
        http.header_read_timeout(None).max_buf_size(BUFFER_BYTES);
        http.serve_connection(TokioIo::new(socket), service).await.map_err(io::Error::other)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.connections.open.lock().remove(&self.id);
    }
}
