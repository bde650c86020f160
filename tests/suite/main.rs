//! The integration tests. Those that need a server are ignored by plain `cargo test`; `tests/run` runs them all.

#[cfg(feature = "logs")]
mod backends;
#[cfg(all(feature = "logs", feature = "jobs", feature = "heal"))]
mod console;
mod framework;
#[cfg(feature = "heal")]
mod heal;
#[cfg(feature = "jobs")]
mod jobs;
#[cfg(feature = "logs")]
mod network;
#[cfg(feature = "logs")]
mod parsing;
#[cfg(feature = "logs")]
mod pipeline;
#[cfg(all(feature = "logs", feature = "jobs", feature = "heal"))]
mod product;
mod support;
#[cfg(feature = "logs")]
mod templates;
