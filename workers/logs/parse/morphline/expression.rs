//! Field expressions, such as `"@{first} @{last}"`.

use std::collections::BTreeMap;

use super::builder::Builder;
use super::config_value::{ConfigValue, Content};
use crate::workers::logs::parse::Reject;
use crate::workers::logs::parse::engine::Constant;
use crate::workers::logs::parse::record::{Name, Record, Value};

pub(super) enum Expression {
    /// A list is taken as it is written.
    Constants(Vec<Constant>),
    Template(Vec<Part>),
}

pub(super) enum Part {
    Text(String),
    Field(Name),
    /// `@{}`
    Record,
}

impl Expression {
    pub fn new(setting: &ConfigValue, builder: &mut Builder) -> Self {
        let Content::Scalar { text, .. } = &setting.content else {
            return Self::Constants(setting.list().unwrap_or_default().iter().map(ConfigValue::to_constant).collect());
        };
        let (mut parts, mut rest) = (Vec::new(), text.as_str());
        while let Some((before, (field, after))) =
            rest.split_once("@{").and_then(|(before, open)| Some((before, open.split_once('}')?)))
        {
            parts.push(Part::Text(before.to_owned()));
            parts.push(if field.is_empty() { Part::Record } else { Part::Field(builder.name(field)) });
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Self::Template(parts)
    }

    /// Replaces `values` with this expression's. A lone field keeps its types; with text, each combination is a value.
    pub fn evaluate(&self, record: &mut Record, values: &mut Vec<Value>, text: &mut String) -> Result<(), Reject> {
        values.clear();
        let parts = match self {
            Self::Constants(constants) => {
                values.extend(constants.iter().map(|constant| constant.keep(record)));
                return Ok(());
            }
            Self::Template(parts) => parts,
        };
        if let [Part::Field(name)] = parts[..] {
            values.extend(record.values(name));
            return record.check_room(values.len(), 0);
        }
        // The choices for each part wait at the front of `values`, so that the record is searched only once for each.
        let (mut choices, mut combinations) = (Vec::with_capacity(parts.len()), 1);
        for part in parts {
            let start = values.len();
            match part {
                Part::Text(literal) => values.push(record.keep(literal, false)),
                Part::Field(name) => values.extend(record.values(*name)),
                Part::Record => {
                    record.check_written_size()?;
                    values.push(record.keep(&describe(record), false));
                }
            }
            choices.push(start..values.len());
            combinations = (values.len() - start).saturating_mul(combinations);
            record.check_room(combinations, 0)?;
            if combinations == 0 {
                values.clear();
                return Ok(());
            }
        }
        let waiting = values.len();
        for combination in 0..combinations {
            text.clear();
            // The last field varies fastest, like the last digit of a number.
            let mut period = combinations;
            for choice in &choices {
                period /= choice.len();
                text.push_str(record.text(values[choice.start + combination / period % choice.len()]));
                record.check_room(0, text.len())?;
            }
            values.push(record.keep(text, false));
        }
        values.drain(..waiting);
        Ok(())
    }
}

/// A record as Java prints it: `{a=[1, 2], b=[x]}`.
fn describe(record: &Record) -> String {
    let mut fields = BTreeMap::<_, Vec<_>>::new();
    for &(name, value) in &record.entries {
        fields.entry(&record.names.texts[name.0]).or_default().push(record.text(value));
    }
    let fields: Vec<_> = fields.iter().map(|(name, values)| format!("{name}=[{}]", values.join(", "))).collect();
    format!("{{{}}}", fields.join(", "))
}
