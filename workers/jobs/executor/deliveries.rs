//! How each delivery was answered, so that a repeat of it starts nothing.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use crate::workers::jobs::protocol::native::{Delivery, Receipt};

/// An admin reads the stored results before it repeats a delivery, so this need only outlast a request on its way.
const REMEMBER_FOR: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Deliveries {
    receipts: HashMap<Delivery, Receipt>,
    /// Those that did not start or whose results are stored, oldest first.
    settled: VecDeque<(Instant, Delivery)>,
}

impl Deliveries {
    /// Calls `answer` only the first time.
    pub(super) fn answer_once(&mut self, delivery: Delivery, answer: impl FnOnce() -> Receipt) -> Receipt {
        if let Some(receipt) = self.receipts.get(&delivery) {
            return receipt.clone();
        }
        let receipt = answer();
        self.receipts.insert(delivery, receipt.clone());
        if receipt != Receipt::Started {
            self.settle(delivery);
        }
        receipt
    }

    pub(super) fn settle(&mut self, delivery: Delivery) {
        self.settled.push_back((Instant::now(), delivery));
        while let Some((_, old)) = self.settled.pop_front_if(|(time, _)| time.elapsed() > REMEMBER_FOR) {
            self.receipts.remove(&old);
        }
    }
}
