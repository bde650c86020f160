//! What the stream and search back ends share with each other, and with the tasks that wait for them.

mod blocking;
mod ca_certificates;
mod outage;

pub(super) use self::blocking::{Blocking, blocking};
pub(super) use self::ca_certificates::CaCertificates;
pub(super) use self::outage::{Outage, report_stalls, set_stall_reason};
