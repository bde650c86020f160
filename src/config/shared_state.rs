use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::Arc,
};

use parking_lot::Mutex;

/// The values that extensions keep on a node: one of each type. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct SharedState(Arc<Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>>);

impl SharedState {
    pub(crate) fn insert<T: Send + Sync + 'static>(&self, value: T) {
        self.0.lock().insert(TypeId::of::<T>(), Arc::new(value));
    }

    pub(crate) fn get<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.0.lock().get(&TypeId::of::<T>())?.clone().downcast().ok()
    }

    pub(crate) fn clear(&self) {
        // Dropped outside the lock, since a value's `Drop` may look up another.
        let values = std::mem::take(&mut *self.0.lock());
        drop(values);
    }
}
