//! One kind of definition or one group of tasks, with its type erased.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{DefinitionId, Kind, ValidationContext};
use crate::config::{Placement, Problem, Splits, check_name, schema};

pub(super) const LARGEST_DEFINITION: usize = 400_000;

type Check = Box<dyn Fn(&Value, &ValidationContext<'_>) -> Result<(), Problem> + Send + Sync>;
type Uses = Box<dyn Fn(&Value) -> Vec<DefinitionId> + Send + Sync>;

pub(crate) struct DefinitionType {
    /// Its dotted key in a definitions file: `logTypes` or `tasks.etl`.
    pub(crate) table: String,
    /// Its place in the store and the API: `log-types` or `tasks/etl`.
    pub(crate) directory: String,
    pub(crate) schema: Value,
    pub(crate) splits: Splits,
    pub(super) localize: fn(&mut Value, &Path) -> Result<(), Problem>,
    pub(super) is_built_in: fn(&str) -> bool,
    parses: fn(&Value) -> bool,
    check: Check,
    uses: Uses,
}

impl DefinitionType {
    pub(crate) fn of_kind<K: Kind>(kind: K) -> Self {
        Self {
            table: K::TABLE.to_owned(),
            directory: K::DIRECTORY.to_owned(),
            schema: schema::of::<K::Definition>(),
            splits: Splits::NONE,
            localize: K::localize,
            is_built_in: K::is_built_in,
            parses: |table| K::Definition::deserialize(table).is_ok(),
            check: Box::new(move |table, context| kind.check(&schema::parse(table)?, context)),
            uses: Box::new(|table| schema::parse(table).map(|definition| K::uses(&definition)).unwrap_or_default()),
        }
    }

    /// The tasks of `group`, whose own keys read as a `C`.
    pub(crate) fn of_group<C: DeserializeOwned + JsonSchema>(
        group: &str,
        splits: Splits,
        localize: fn(&mut Value, &Path) -> Result<(), Problem>,
        check: impl Fn(&C, &ValidationContext<'_>) -> Result<(), Problem> + Send + Sync + 'static,
        uses: impl Fn(&C) -> Vec<DefinitionId> + Send + Sync + 'static,
    ) -> Self {
        Self {
            table: format!("tasks.{group}"),
            directory: format!("tasks/{group}"),
            schema: json!({ "allOf": [schema::of::<C>(), Placement::schema(splits)] }),
            splits,
            localize,
            is_built_in: |_| false,
            parses: |table| C::deserialize(table).is_ok(),
            check: Box::new(move |table, context| check(&schema::parse(table)?, context)),
            uses: Box::new(move |table| schema::parse(table).map(|config| uses(&config)).unwrap_or_default()),
        }
    }

    pub(crate) fn group(&self) -> Option<&str> {
        self.directory.strip_prefix("tasks/")
    }

    pub(crate) fn id(&self, name: &str) -> DefinitionId {
        DefinitionId { directory: self.directory.clone(), name: name.to_owned() }
    }

    pub(crate) fn path(&self) -> String {
        format!("/hotseat/{}", self.directory)
    }

    /// Respells a table's keys, and refuses one that the type does not read.
    pub(crate) fn conform(&self, table: &mut Value) -> Result<(), Problem> {
        schema::conform_with_aliases(table, &self.schema, |table| {
            let mut own = table.clone();
            (self.group().is_none() || Placement::take(&mut own, self.splits).is_ok()) && (self.parses)(&own)
        })
    }

    /// Reads a stored value, which anyone may have written, into a table with its keys respelt.
    pub(crate) fn read(&self, stored: &[u8]) -> Result<Value, Problem> {
        let not_json = |error| Problem::new("", format!("the stored value is not JSON: {error}"));
        let mut table = serde_json::from_slice(stored).map_err(not_json)?;
        self.conform(&mut table)?;
        Ok(table)
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self, stored: &[u8]) -> Result<T, Problem> {
        schema::parse(self.read(stored)?)
    }

    /// Checks a table whose keys are already respelt. Returns what its type reads of it, and any warnings.
    pub(crate) fn check(
        &self,
        mut table: Value,
        mut context: ValidationContext<'_>,
    ) -> Result<(Value, Vec<String>), Problem> {
        check_name(context.name)?;
        let size = table.to_string().len();
        if size > LARGEST_DEFINITION {
            return Err(Problem::new("", format!("{size} bytes is larger than the limit of {LARGEST_DEFINITION}")));
        }
        if self.group().is_some() {
            context.placement = Placement::take(&mut table, self.splits)?;
            context.previous_placement =
                context.previous.and_then(|old| Placement::take(&mut old.clone(), self.splits).ok());
        }
        (self.check)(&table, &context)?;
        self.uses_of(&table).ok_or_else(|| Problem::new("", "its worker type panicked while listing what it uses"))?;
        Ok((table, context.warnings.into_inner()))
    }

    /// A stored task's configuration, without the framework's keys, and the definitions that it uses.
    pub(crate) fn config_and_uses(&self, stored: &[u8]) -> Option<(Value, Vec<DefinitionId>)> {
        let mut table = self.read(stored).ok()?;
        if self.group().is_some() {
            Placement::take(&mut table, self.splits).ok()?;
        }
        let uses = self.uses_of(&table)?;
        Some((table, uses))
    }

    /// A panic in the worker type's code must not end the reconciler of its whole group.
    fn uses_of(&self, table: &Value) -> Option<Vec<DefinitionId>> {
        catch_unwind(AssertUnwindSafe(|| (self.uses)(table))).ok()
    }
}
