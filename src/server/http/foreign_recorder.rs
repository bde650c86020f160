//! Passes the values that are made for each scrape on to a recorder that the program has installed itself.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Level, Metadata, Recorder, SharedString, Unit, with_recorder};
use parking_lot::Mutex;

const METADATA: Metadata<'static> = Metadata::new(module_path!(), Level::INFO, Some(module_path!()));

type Values = Mutex<HashMap<Key, Arc<AtomicU64>>>;

/// One round of values.
#[derive(Default)]
pub(super) struct MetricsSnapshot {
    gauges: Values,
    counters: Values,
    descriptions: Mutex<HashMap<KeyName, SharedString>>,
}

impl MetricsSnapshot {
    /// A recorder cannot be told to drop a series, so a gauge that only `previous` had is set to zero.
    pub(super) fn forward(&self, previous: &Self) {
        with_recorder(|recorder| {
            let gauges = self.gauges.lock();
            for (name, description) in self.descriptions.lock().drain() {
                recorder.describe_gauge(name, None, description);
            }
            for gone in previous.gauges.lock().keys().filter(|key| !gauges.contains_key(*key)) {
                recorder.register_gauge(gone, &METADATA).set(0.0);
            }
            for (key, value) in gauges.iter() {
                recorder.register_gauge(key, &METADATA).set(f64::from_bits(value.load(Ordering::Relaxed)));
            }
            for (key, value) in self.counters.lock().iter() {
                recorder.register_counter(key, &METADATA).absolute(value.load(Ordering::Relaxed));
            }
        });
    }
}

impl Recorder for MetricsSnapshot {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, description: SharedString) {
        self.descriptions.lock().insert(name, description);
    }

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.counters.lock().entry(key.clone()).or_default().clone())
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.gauges.lock().entry(key.clone()).or_default().clone())
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}
