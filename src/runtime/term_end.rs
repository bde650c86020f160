use std::{fmt, sync::Arc};

use super::desired_state::NoSeatReason;
use crate::{election::Request, runtime::Failure};

/// Every value of [`TermEndReason::label`].
pub(crate) const TERM_END_LABELS: [&str; 9] =
    ["failed", "lease_lapsed", "seat_lost", "stuck", "edited", "requested", "balanced", "stood_down", "finished"];

/// Why a term ended.
#[derive(Debug)]
pub(super) enum TermEndReason {
    Failed(Failure),
    Lapsed,
    SeatLost,
    Blocked,
    Edited,
    Finished,
    Requested(Request),
    Balanced { to: Arc<str> },
    Drained { to: Arc<str> },
    Released(NoSeatReason),
}

impl TermEndReason {
    /// Whether the worker is given time to finish.
    pub(super) fn is_orderly(&self) -> bool {
        !matches!(
            self,
            Self::Failed(_) | Self::Lapsed | Self::SeatLost | Self::Blocked | Self::Released(NoSeatReason::GroupStuck)
        )
    }

    /// How the term ends if an operator's request comes while its worker is stopping.
    pub(super) fn followed_by(self, request: Request) -> Self {
        match (&self, &request) {
            (
                Self::Edited | Self::Balanced { .. } | Self::Drained { .. } | Self::Requested(_),
                Request::Handover { .. },
            )
            | (Self::Finished, Request::Restart) => Self::Requested(request),
            _ => self,
        }
    }

    pub(super) fn label(&self) -> &'static str {
        match self {
            Self::Failed(_) => "failed",
            Self::Lapsed => "lease_lapsed",
            Self::SeatLost => "seat_lost",
            Self::Blocked | Self::Released(NoSeatReason::GroupStuck) => "stuck",
            Self::Edited => "edited",
            Self::Finished => "finished",
            Self::Requested(_) => "requested",
            Self::Balanced { .. } => "balanced",
            Self::Drained { .. } | Self::Released(_) => "stood_down",
        }
    }
}

impl fmt::Display for TermEndReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Failed(failure) => return write!(formatter, "failed: {failure}"),
            Self::Lapsed => "its lease lapsed",
            Self::SeatLost => "its seat was lost",
            Self::Blocked => "it blocked its thread for longer than worker.stuckAfter",
            Self::Edited => "its definition changed",
            Self::Finished => "its work was done",
            Self::Requested(Request::Restart) => "it was restarted",
            Self::Requested(Request::Handover { rebalance: false, .. }) => "it was handed over",
            Self::Requested(Request::Handover { .. }) | Self::Balanced { .. } => "it was moved to balance the nodes",
            Self::Released(NoSeatReason::Paused) => "it was paused",
            Self::Released(NoSeatReason::RunsElsewhere) => "runOn no longer names its node",
            Self::Drained { .. } | Self::Released(NoSeatReason::Draining) => "its node is draining",
            Self::Released(NoSeatReason::GroupStuck) => "every thread of its group was blocked",
            Self::Released(NoSeatReason::Removed) => "it was removed",
            Self::Released(NoSeatReason::Repartitioned) => "its number of partitions changed",
            Self::Released(NoSeatReason::NodeStopping) => "its node stopped",
        })
    }
}
