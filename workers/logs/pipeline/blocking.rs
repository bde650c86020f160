//! Lends a value to the threads that may block.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::workers::logs::backend::blocking;

pub(super) struct Blocking<T>(Arc<Mutex<T>>);

impl<T: Send + 'static> Blocking<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    /// Starts `work` at once. It runs to its end even if the future is dropped.
    pub fn run<R, F>(&self, work: F) -> impl Future<Output = R> + use<T, R, F>
    where
        R: Send + 'static,
        F: FnOnce(&mut T) -> R + Send + 'static,
    {
        let value = Arc::clone(&self.0);
        blocking(move || work(&mut value.lock()))
    }
}
