//! The built-in families of workers. Each is a cargo feature, and uses only the framework's public API.

#[cfg(feature = "heal")]
pub mod heal;
#[cfg(feature = "jobs")]
pub mod jobs;
#[cfg(feature = "logs")]
pub mod logs;

#[cfg(feature = "heal")]
pub use self::heal::heal;
#[cfg(feature = "jobs")]
pub use self::jobs::jobs;
#[cfg(feature = "logs")]
pub use self::logs::logs;
