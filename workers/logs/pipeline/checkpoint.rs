//! What a log task commits.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::from_stream::StreamProgress;
use crate::workers::logs::files::Progress;

/// A checkpoint bears the oldest version that can read it. The second keeps its logs in a table of their own.
const VERSION: u32 = 2;

/// A log task's checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Checkpoint {
    /// First, so that a newer checkpoint is refused for its version and not for its shape.
    version: Version,
    /// How many the task has made in all its terms.
    pub(super) dead_letters: u64,
    /// Kept here because input is lost in outages, when terms are short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) last_loss: Option<Loss>,
    pub(super) place: Option<Place>,
}

/// Input that was gone before it could be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Loss {
    pub at: Timestamp,
    pub what: String,
}

/// How far the task has read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Place {
    Files(Progress),
    Stream(StreamProgress),
}

impl Checkpoint {
    pub(super) fn new(dead_letters: u64, last_loss: Option<Loss>, place: Option<Place>) -> Self {
        let version = Version(if matches!(&place, Some(Place::Files(files)) if files.sharded) { VERSION } else { 1 });
        Self { version, dead_letters, last_loss, place }
    }

    pub fn files(&self) -> Option<Progress> {
        if let Some(Place::Files(progress)) = &self.place { Some(progress.clone()) } else { None }
    }

    pub fn stream(&self) -> Option<StreamProgress> {
        if let Some(Place::Stream(progress)) = &self.place { Some(progress.clone()) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "u32")]
struct Version(u32);

impl Default for Version {
    fn default() -> Self {
        Self(1)
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        let newer = || format!("the checkpoint is of version {version}, from a newer hotseat; upgrade this node");
        (version <= VERSION).then_some(Self(version)).ok_or_else(newer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_checkpoint_is_refused_for_its_version() {
        let error = serde_json::from_str::<Checkpoint>(r#"{"version":3,"place":"elsewhere"}"#).unwrap_err();
        assert!(error.to_string().contains("version 3, from a newer hotseat"));
    }
}
