//! Log types as stored definitions.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::{Compiled, Plugins, Purpose, Sources};
use crate::workers::logs::log_type::{LogType, Schema, dotted, is_inside};
use crate::{Kind, Problem, ValidationContext, nearest};

/// The `logTypes` table.
pub(crate) struct LogTypes(pub Plugins);

impl Kind for LogTypes {
    const TABLE: &'static str = "logTypes";
    const DIRECTORY: &'static str = "log-types";
    type Definition = LogType;

    /// Compiles the log type to learn which files it reads. Any other fault is left for the check to report.
    fn localize(table: &mut Value, directory: &Path) -> Result<(), Problem> {
        let Ok(log_type) = LogType::deserialize(&*table) else { return Ok(()) };
        let mut sources = Sources::on_disk(directory, &log_type.files);
        let _ = Compiled::from_sources(&log_type, &Plugins::default(), &mut sources, Purpose::Store);
        if let Some(failure) = sources.failure {
            let keys = [("morphline", &log_type.morphline), ("logstash", &log_type.logstash)];
            let key = keys.iter().find(|(_, file)| file.is_some()).map_or("patterns", |(key, _)| key);
            return Err(Problem::new(key, failure));
        }
        if !sources.used.is_empty() {
            table["files"] = Value::from_iter(sources.used);
        }
        Ok(())
    }

    fn is_built_in(name: &str) -> bool {
        LogType::built_in(name).is_some()
    }

    fn check(&self, log_type: &LogType, context: &ValidationContext<'_>) -> Result<(), Problem> {
        let compiled = Compiled::new(log_type, &self.0)?;
        compiled.warnings().iter().for_each(|warning| context.warn(warning));
        if let Some(captured) = compiled.captured() {
            for name in log_type.fields.keys().filter(|name| !captured.contains(&dotted(name))) {
                let meant = nearest(name, captured.iter().map(String::as_str));
                let advice = meant.map(|field| format!("; did you mean `{field}`?")).unwrap_or_default();
                context.warn(format!("`fields` has `{name}`, which no pattern captures{advice}"));
            }
        }
        let change_from =
            |earlier: &LogType| check_change(Compiled::new(earlier, &self.0).ok()?.schema(), compiled.schema()).err();
        match (context.previous::<LogType>(), LogType::built_in(context.name())) {
            (Some(previous), _) => change_from(&previous).map_or(Ok(()), Err),
            (None, Some(built_in)) if let Some(problem) = change_from(built_in) => {
                context.warn(format!("if the built-in log type of this name has been in use, {problem}"));
                Ok(())
            }
            (None, _) => Ok(()),
        }
    }
}

/// A field may change its type, but OpenSearch cannot turn a value into an object, or the reverse.
fn check_change(before: &Schema, after: &Schema) -> Result<(), Problem> {
    for name in after.fields.keys() {
        if let Some(old) = before.fields.keys().find(|old| is_inside(old, name) || is_inside(name, old)) {
            let fix = "give the field a new name, or make a new log type";
            let change = format!("cannot take the place of `{old}`, as events are indexed that way; {fix}");
            return Err(Problem::new(format!("fields.{name}"), change));
        }
    }
    Ok(())
}
