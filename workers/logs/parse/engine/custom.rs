//! What the morphline commands and the Logstash filters of a user's crate have in common.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::de::DeserializeOwned;
use serde_json::Value;

/// What becomes of a record after a morphline command or a Logstash filter of your own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It goes on to the next command or filter.
    Pass,
    /// In a morphline it fails, as with Kite's `false`: `if`, `not` and `tryRules` take another path, or else it is a
    /// dead letter. In a Logstash pipeline it is tagged, and goes on.
    Fail,
    /// It is discarded on purpose, as by `dropRecord` or `drop`.
    Drop,
}

pub(crate) fn deserialize<T: DeserializeOwned>(params: Value) -> Result<T, serde_json::Error> {
    // Serde reads a unit struct from null, and not from the empty braces of a step with no parameters.
    let is_empty = params.as_object().is_some_and(serde_json::Map::is_empty);
    T::deserialize(params)
        .or_else(|error| if is_empty { T::deserialize(Value::Null).or(Err(error)) } else { Err(error) })
}

/// Left to unwind, one bad line would restart its task for ever.
pub(crate) fn catch_panic(work: impl FnOnce() -> Result<Verdict, Box<dyn Error>>) -> Result<Verdict, Box<dyn Error>> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("it panicked".into()))
}
