//! The framework: elections, commands and the API.

mod api;
mod balance;
mod commands;
mod dynamic;
mod election;
mod embedding;
#[cfg(all(feature = "logs", feature = "jobs"))]
mod faults;
mod finishing;
mod harness;
mod heartbeats;
mod isolation;
mod lab;
mod limits;
mod listener;
mod mishaps;
mod notifications;
mod operating;
mod parts;
mod restarts;
mod security;
mod store_trouble;
mod supervisor;
