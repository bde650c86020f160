//! Morphline commands that a user's crate writes in Rust.

use std::collections::BTreeMap;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::de::DeserializeOwned;

use super::chain::{Action, control_step};
use crate::workers::logs::parse::record::Record;
use crate::workers::logs::parse::reject::{Cause, Reject};

/// A morphline command of your own, in place of Kite's `java`.
///
/// The command's parameters in the morphline file are deserialized into the type, so an error in them is reported with
/// its file and line. One value serves every thread, and an event can pass through it again after a failover.
pub trait MorphlineCommand: DeserializeOwned + Send + Sync + 'static {
    /// Looks at a record or changes it. An error, or a panic, makes the event a dead letter with that reason.
    fn process(&self, record: &mut Record) -> Result<Verdict, Box<dyn Error>>;
}

/// What becomes of a record after a [`MorphlineCommand`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It goes on to the next command.
    Pass,
    /// It fails, as Kite's `false` does: `if`, `not` and `tryRules` take another path, or else it is a dead letter.
    Fail,
    /// It is discarded on purpose, as by `dropRecord`.
    Drop,
}

type Build = fn(serde_json::Value) -> Result<Action, serde_json::Error>;

/// The morphline commands that a user's crate has added. They win over built-in ones of the same name.
#[derive(Clone, Default)]
pub(crate) struct Commands(BTreeMap<String, Build>);

impl Commands {
    /// # Panics
    /// If the name has been added already.
    pub fn add<C: MorphlineCommand>(&mut self, name: &str) {
        let earlier = self.0.insert(name.to_owned(), build::<C>);
        assert!(earlier.is_none(), "the morphline command `{name}` is registered twice");
    }

    pub fn get(&self, name: &str) -> Option<Build> {
        self.0.get(name).copied()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

fn build<C: MorphlineCommand>(params: serde_json::Value) -> Result<Action, serde_json::Error> {
    // Serde reads a unit struct from null, and not from the empty braces of a command with no parameters.
    let is_empty = params.as_object().is_some_and(serde_json::Map::is_empty);
    let command = C::deserialize(params)
        .or_else(|error| if is_empty { C::deserialize(serde_json::Value::Null).or(Err(error)) } else { Err(error) })?;
    Ok(control_step(move |run, next| {
        // Left to unwind, one bad line would restart its task for ever.
        let verdict = catch_unwind(AssertUnwindSafe(|| command.process(run.record)))
            .unwrap_or_else(|_| Err("it panicked".into()));
        run.record.check_room(0, 0)?;
        match verdict.map_err(|error| Reject::new(Cause::CommandFailed, error))? {
            Verdict::Pass => next.run(run),
            Verdict::Fail => Ok(false),
            Verdict::Drop => Ok(true),
        }
    }))
}
