//! The built-in families, compiled outside the framework's crate so that they can reach only its public API.
//!
//! It is empty unless `.ci/check-layers` sets the flag, so that other builds do not compile the families twice.

#[cfg(public_api_check)]
use hotseat::*;

#[cfg(public_api_check)]
#[path = "../../workers/mod.rs"]
pub mod workers;
