//! Morphline commands that a user's crate writes in Rust.

use std::collections::BTreeMap;
use std::error::Error;

use serde::de::DeserializeOwned;

use crate::workers::logs::parse::engine::{Action, Verdict, catch_panic, control_step, deserialize};
use crate::workers::logs::parse::record::Record;
use crate::workers::logs::parse::reject::{Cause, Reject};

/// A morphline command of your own, in place of Kite's `java`.
///
/// The command's parameters in the morphline file are deserialized into the type, so an error in them is reported with
/// its file and line. One value serves every thread, and an event can pass through it again after a failover.
pub trait MorphlineCommand: DeserializeOwned + Send + Sync + 'static {
    /// Inspects or changes a record. An error, or a panic, makes the event a dead letter with that reason.
    fn process(&self, record: &mut Record) -> Result<Verdict, Box<dyn Error>>;
}

type Build = fn(serde_json::Value) -> Result<Action, serde_json::Error>;

/// The morphline commands that a user's crate has added. They win over built-in ones of the same name.
#[derive(Clone, Default)]
pub(crate) struct CustomCommands(BTreeMap<String, Build>);

impl CustomCommands {
    /// # Panics
    /// If the name has been added already.
    pub fn add<C: MorphlineCommand>(&mut self, name: &str) {
        let earlier = self.0.insert(name.to_owned(), build::<C>);
        assert!(earlier.is_none(), "the morphline command `{name}` is registered twice");
    }

    pub(super) fn get(&self, name: &str) -> Option<Build> {
        self.0.get(name).copied()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

fn build<C: MorphlineCommand>(params: serde_json::Value) -> Result<Action, serde_json::Error> {
    let command: C = deserialize(params)?;
    Ok(control_step(move |run, next| {
        let verdict = catch_panic(|| command.process(run.record));
        run.record.check_room(0, 0)?;
        match verdict.map_err(|error| Reject::new(Cause::CommandFailed, error))? {
            Verdict::Pass => next.run(run),
            Verdict::Fail => Ok(false),
            Verdict::Drop => Ok(true),
        }
    }))
}
