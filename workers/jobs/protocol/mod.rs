//! XXL-JOB's JSON protocol, as versions 2.3 to 3.5 speak it. The odd spellings are the protocol's own.

mod client;
pub(super) mod native;
mod server;

use serde::{Deserialize, Serialize};

pub(super) use self::{
    client::{AddressError, CallError, ExecutorClient, Target},
    server::{Answer, Authorized, Refused},
};
use super::run::{BYTES_KEPT, State};
use crate::shorten;

pub(super) const TOKEN_HEADER: &str = "xxl-job-access-token";

const APP_HEADER: &str = "xxl-job-appname";

const SUCCESS: i64 = 200;
const FAILURE: i64 = 500;
const TIMEOUT: i64 = 502;

/// The only `glueType` that names a handler. The others carry source code.
pub(super) const BEAN: &str = "BEAN";

/// XXL-JOB's executors send all the results that they have, stack traces included, and repeat a refused batch whole.
pub(super) const LARGEST_CALLBACK: usize = 64 << 20;

/// How a node turns down a run that another executor should get. The protocol has no code for that.
pub(super) const STOPPING: &str = "the node is stopping";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RegistryRequest {
    pub(super) registry_group: String,
    pub(super) registry_key: String,
    pub(super) registry_value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Callback {
    pub(super) log_id: u64,
    handle_code: i64,
    handle_msg: Option<serde_json::Value>,
}

/// Version 3.5 puts the list in an object.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of results, each with a logId and a handleCode")]
pub(super) enum Callbacks {
    List(Vec<Callback>),
    Wrapped {
        #[serde(rename = "callbackList")]
        results: Vec<Callback>,
    },
}

/// Java executors write HTML line breaks into logs and messages, for XXL-JOB's own pages.
pub(super) fn with_line_breaks(text: &str) -> String {
    ["<br>\n", "<br>", "<br/>"].iter().fold(text.to_owned(), |text, tag| text.replace(tag, "\n"))
}

impl Callback {
    pub(super) fn state(&self) -> State {
        match self.handle_code {
            SUCCESS => State::Succeeded,
            TIMEOUT => State::TimedOut,
            _ => State::Failed,
        }
    }

    /// Some executors send whatever their handler returned, which need not be text.
    pub(super) fn message(&self) -> Option<String> {
        let message = self.handle_msg.as_ref()?;
        let text = message.as_str().map_or_else(|| message.to_string(), str::to_owned);
        (!text.is_empty()).then(|| shorten(&with_line_breaks(&text), BYTES_KEPT))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunRequest {
    pub(super) job_id: i32,
    pub(super) log_id: u64,
    pub(super) executor_handler: Option<String>,
    pub(super) executor_params: Option<String>,
    pub(super) executor_block_strategy: Option<BlockStrategy>,
    /// In seconds, and 0 for no limit.
    #[serde(default)]
    pub(super) executor_timeout: u32,
    #[serde(default)]
    pub(super) log_date_time: i64,
    pub(super) glue_type: Option<String>,
    pub(super) glue_source: Option<String>,
    #[serde(default)]
    pub(super) glue_updatetime: i64,
    #[serde(default)]
    pub(super) broadcast_index: u32,
    #[serde(default)]
    pub(super) broadcast_total: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum BlockStrategy {
    DiscardLater,
    CoverEarly,
    #[serde(other)]
    SerialExecution,
}

/// The body of `kill` and `idleBeat`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct JobRequest {
    pub(super) job_id: i32,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LogRequest {
    /// Since version 3.5.
    #[serde(default)]
    pub(super) job_id: i32,
    pub(super) log_id: u64,
    #[serde(default)]
    pub(super) log_date_tim: i64,
    /// The same, as version 3.5 spells it.
    #[serde(default)]
    pub(super) log_date_time: i64,
    pub(super) from_line_num: u64,
    /// Asks a hotseat node for the last page, wherever it begins.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) last_page: bool,
}

/// Lines count from 1, and both ends are included.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LogReply {
    pub(super) from_line_num: u64,
    pub(super) to_line_num: u64,
    pub(super) log_content: Option<String>,
    pub(super) is_end: bool,
    /// A hotseat node says so when the log is older than those that it keeps.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_expired: bool,
}

/// Version 3.3 renamed `content` to `data`, so both are written and either is read.
#[derive(Serialize, Deserialize)]
struct Reply<T> {
    code: i64,
    msg: Option<String>,
    content: Option<T>,
    data: Option<T>,
}
