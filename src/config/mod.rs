//! What a node is told and how it answers bad input: settings, the values in them, and validation errors.

mod data_dir;
mod error;
pub(crate) mod logging;
mod name;
mod period;
mod placement;
mod problem;
mod random;
mod schedule;
pub(crate) mod schema;
mod secret;
mod settings;
mod state;
mod text;

pub(crate) use self::{
    data_dir::{DataDir, replace_file},
    name::check_stored_name,
    placement::{Placement, Splits},
    random::{new_owner_tag, random_hex},
    settings::{Layer, LogFormat, SectionType, ZooKeeperSettings, check_worker_count, default_data_dir, host_name},
    state::SharedState,
    text::{did_you_mean, matches_glob, nearest, panic_message, read_bytes, shorten},
};
pub use self::{
    error::Error,
    name::check_name,
    period::Period,
    problem::Problem,
    schedule::Schedule,
    secret::Secret,
    settings::{Identity, Section, Settings},
    text::{read_text, with_causes},
};
