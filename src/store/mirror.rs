//! A live local copy of one directory's znodes.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use backon::Retryable;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{sync::watch, time::sleep};

use super::{Entry, Store, StoreError, Watch};
use crate::store::Backoff;

const RETRY_DENIED_AFTER: Duration = Duration::from_secs(10);

/// A directory's znodes, by name.
pub type Entries = BTreeMap<String, Arc<Entry>>;

/// A local copy of the znodes in one directory. It is kept up to date across reconnects and new sessions.
///
/// It lags the store by a round trip, plus the length of any outage. Updates stop when the last clone is dropped.
#[derive(Clone)]
pub struct Mirror(watch::Receiver<View>);

#[derive(Default)]
struct View {
    entries: Entries,
    loaded: bool,
    changes: u64,
}

impl Mirror {
    pub(super) fn start(store: &Store, directory: &str) -> Self {
        let (view, mirror) = watch::channel(View::default());
        let updater = Updater {
            store: store.clone(),
            directory: directory.to_owned(),
            view: view.clone(),
            listed: HashSet::new(),
            followed: HashSet::new(),
            unread: None,
            pending: FuturesUnordered::new(),
        };
        store.threads().spawn(async move {
            tokio::select! {
                () = updater.run() => {}
                () = view.closed() => {}
            }
        });
        Self(mirror)
    }

    /// Waits until the whole directory has been read once. Before that the copy may be partial.
    pub async fn loaded(&mut self) {
        if self.0.wait_for(|view| view.loaded).await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    /// Rises with each change to the copy.
    pub(crate) fn changes(&self) -> u64 {
        self.0.borrow().changes
    }

    /// Whether the first read has finished. Until then the mirror is empty.
    pub fn is_loaded(&self) -> bool {
        self.0.borrow().loaded
    }

    /// Waits for a change that this clone has not yet seen through `loaded` or `changed`.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    /// Returns the znode with this name.
    pub fn get(&self, name: &str) -> Option<Arc<Entry>> {
        self.0.borrow().entries.get(name).cloned()
    }

    /// Returns all of the znodes.
    pub fn entries(&self) -> Entries {
        self.0.borrow().entries.clone()
    }
}

enum Event {
    Listed(Vec<String>, Watch),
    Read(String, Option<(Entry, Watch)>),
    /// The znode's ACL keeps this node out.
    Denied(String),
}

struct Updater {
    store: Store,
    directory: String,
    view: watch::Sender<View>,
    listed: HashSet<String>,
    /// The names that have a read or a watch in `pending`.
    followed: HashSet<String>,
    /// The names of the first listing that are yet to be read.
    unread: Option<HashSet<String>>,
    pending: FuturesUnordered<BoxFuture<'static, Event>>,
}

impl Updater {
    async fn run(mut self) {
        self.list_after(async {});
        while let Some(event) = self.pending.next().await {
            let update = match event {
                Event::Listed(names, watch) => {
                    self.on_listing(names);
                    self.list_after(watch);
                    None
                }
                Event::Read(name, read) => Some((name.clone(), self.on_read(name, read))),
                Event::Denied(name) => {
                    if let Some(unread) = &mut self.unread {
                        unread.remove(&name);
                    }
                    self.read_after(name, sleep(RETRY_DENIED_AFTER));
                    None
                }
            };
            let loaded = self.unread.as_ref().is_some_and(HashSet::is_empty);
            self.view.send_if_modified(|view| {
                let changed = update.is_some_and(|(name, entry)| match entry {
                    Some(entry) => view.entries.insert(name, entry.clone()) != Some(entry),
                    None => view.entries.remove(&name).is_some(),
                });
                view.changes += u64::from(changed);
                let just_loaded = loaded && !std::mem::replace(&mut view.loaded, loaded);
                just_loaded || (loaded && changed)
            });
        }
    }

    fn on_listing(&mut self, names: Vec<String>) {
        for name in &names {
            if !self.followed.contains(name) {
                self.followed.insert(name.clone());
                self.read_after(name.clone(), async {});
            }
        }
        self.listed = names.into_iter().collect();
        self.unread.get_or_insert_with(|| self.listed.clone());
    }

    fn on_read(&mut self, name: String, read: Option<(Entry, Watch)>) -> Option<Arc<Entry>> {
        if let Some(unread) = &mut self.unread {
            unread.remove(&name);
        }
        match read {
            Some((entry, watch)) => {
                self.read_after(name, watch);
                return Some(Arc::new(entry));
            }
            // Either the listing or this read is behind, and a znode made again meanwhile must not be missed.
            None if self.listed.contains(&name) => self.read_after(name, sleep(Duration::from_millis(100))),
            None => drop(self.followed.remove(&name)),
        }
        None
    }

    fn list_after(&self, moment: impl Future<Output = ()> + Send + 'static) {
        let (store, directory) = (self.store.clone(), self.directory.clone());
        let list = async move {
            moment.await;
            let mut backoff = Backoff::default();
            loop {
                match store.watch_children(&directory).await {
                    Ok((names, watch)) => return Event::Listed(names, watch),
                    Err(error) => error.log("cannot follow", &directory),
                }
                backoff.wait().await;
            }
        };
        self.pending.push(list.boxed());
    }

    fn read_after(&self, name: String, moment: impl Future<Output = ()> + Send + 'static) {
        let (store, path) = (self.store.clone(), format!("{}/{name}", self.directory));
        // Boxed apart, so that a znode at rest costs only its watch.
        let read = move |()| {
            Box::pin(async move {
                let should_retry = |error: &StoreError| {
                    error.log("cannot follow", &path);
                    !matches!(error, StoreError::Unusable(_))
                };
                match (|| store.watch(&path)).retry(Backoff::default()).when(should_retry).await {
                    Ok(read) => Event::Read(name, read),
                    Err(_) => Event::Denied(name),
                }
            })
        };
        self.pending.push(moment.then(read).boxed());
    }
}
