//! What a node is told and how it answers bad input: settings, the values in them, and validation errors.

mod data_dir;
mod error;
mod identity;
pub(crate) mod logging;
mod name;
mod period;
mod placement;
mod problem;
mod random;
mod reloading;
mod schedule;
pub(crate) mod schema;
mod secret;
mod settings;
mod shared_state;
mod text;

pub(crate) use self::{
    data_dir::{DataDir, replace_file},
    name::check_stored_name,
    placement::{Placement, Splits},
    random::{new_owner_tag, random_hex},
    settings::{
        ApiSettings, Credentials, Layer, LogFormat, SectionType, ZooKeeperSettings, ZooKeeperTls, check_worker_count,
        default_data_dir, host_name,
    },
    shared_state::SharedState,
    text::{did_you_mean, matches_glob, panic_message, read_bytes},
};
pub use self::{
    error::Error,
    identity::Identity,
    name::check_name,
    period::Period,
    problem::Problem,
    reloading::Reloading,
    schedule::Schedule,
    secret::Secret,
    settings::{Section, Settings, TokenRole},
    text::{nearest, read_text, shorten, with_causes},
};
