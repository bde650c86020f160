use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

/// A named pool of threads. Dropping it abandons its tasks, so that a blocked thread cannot hold up the node.
pub(crate) struct Threads {
    runtime: Option<Runtime>,
    handle: Handle,
}

impl Threads {
    pub(crate) fn new(name: &str, count: usize) -> io::Result<Self> {
        let runtime = Builder::new_multi_thread().thread_name(name).worker_threads(count).enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
