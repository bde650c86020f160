use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    Values, flags,
    merge::{self, Merged},
    parameter::{Parameter, Type},
};
use crate::{
    catalog::CatalogError,
    config::{Problem, did_you_mean, schema, shorten},
};

const MOST_PARAMETERS: usize = 64;
const MOST_VARIATIONS: usize = 2 * MOST_PARAMETERS;

/// A configuration's fixed part, and the parameters that vary.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Template {
    /// What it makes, for whoever chooses a template.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) description: String,
    /// A definitions file in Jinja's syntax, or with `znode`, Java properties. Each `{{ value }}` is escaped for its place.
    #[schemars(extend("format" = "multiline"))]
    pub(crate) body: String,
    /// Publishes the body to this znode, such as `/agents/{{ name }}`, instead of storing definitions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) znode: Option<String>,
    /// What varies, such as `[{"name": "port", "type": "integer", "default": 80}]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) parameters: Vec<Parameter>,
}

impl Template {
    /// Checks the values, and merges them into the body. It takes a bounded time, but too long for an async thread.
    pub(super) fn merge(&self, given: Values) -> Result<Merged, CatalogError> {
        // Whoever writes to the store directly has not been through the check.
        self.check_parameters()?;
        Ok(merge::merge(self, &self.accept(given).map_err(CatalogError::Invalid)?)?)
    }

    /// The JSON schema of the values, which a form is made from.
    pub(crate) fn schema(&self) -> Value {
        let properties: Map<_, _> = self.parameters.iter().map(|one| (one.name.clone(), one.schema())).collect();
        let required: Vec<_> = self.parameters.iter().filter(|one| one.is_required()).map(|one| &one.name).collect();
        json!({ "type": "object", "properties": properties, "required": required })
    }

    /// Refuses a template that cannot work, and returns what is likely a mistake.
    pub(super) fn check(&self) -> Result<Vec<String>, Problem> {
        self.check_parameters()?;
        let (names, mut used) = (self.names(), HashSet::new());
        for (key, source) in [("body", Some(&self.body)), ("znode", self.znode.as_ref())] {
            let Some(source) = source else { continue };
            for name in merge::variables(source).map_err(|cause| Problem::new(key, cause))? {
                if !names.contains(&name.as_str()) {
                    return Err(Problem::new(
                        key,
                        format!("`{name}` is no parameter; {}", did_you_mean(&name, &names)),
                    ));
                }
                used.insert(name);
            }
        }
        let unused = names.iter().filter(|name| !used.contains(**name));
        let unused = unused.map(|name| format!("the parameter `{name}` is never used"));
        // Only a warning, since real values may take another way through the body.
        let trial = self.merge(self.samples()).err().map(|error| format!("with sample values, {error}"));
        Ok(unused.chain(trial).collect())
    }

    /// A value for each required parameter: its example, or else a made-up one.
    pub(super) fn samples(&self) -> Values {
        self.parameters.iter().filter(|one| one.is_required()).map(|one| (one.name.clone(), one.sample())).collect()
    }

    /// `values` with one option changed at a time: each switch, each choice, and each optional parameter filled in.
    pub(super) fn variations(&self, values: &Values) -> Vec<Values> {
        let alternatives = |one: &Parameter| match one.kind {
            Type::Boolean => vec![true.into(), false.into()],
            _ if !one.choices.is_empty() => one.choices.iter().map(|choice| choice.as_str().into()).collect(),
            _ if one.optional => vec![one.sample()],
            _ => Vec::new(),
        };
        let values = self.accept(values.clone()).unwrap_or_default();
        let with = |name: &String, value| values.clone().into_iter().chain([(name.clone(), value)]).collect();
        let changes =
            self.parameters.iter().flat_map(|one| alternatives(one).into_iter().map(|value| (&one.name, value)));
        changes.take(MOST_VARIATIONS).map(|(name, value)| with(name, value)).collect()
    }

    pub(super) fn check_parameters(&self) -> Result<(), Problem> {
        if self.parameters.len() > MOST_PARAMETERS {
            return Err(Problem::new("parameters", format!("a template may have up to {MOST_PARAMETERS}")));
        }
        let mut taken: HashSet<String> = flags::RESERVED.iter().map(|flag| schema::squash(flag)).collect();
        for (index, parameter) in self.parameters.iter().enumerate() {
            let place = format!("parameters[{index}]");
            parameter.check().map_err(|problem| problem.within(&place))?;
            if parameter.kind == Type::Secret && self.znode.is_none() {
                let cause = "definitions hold no secrets, so only a template with a `znode` can take one";
                return Err(Problem::new("type", cause).within(&place));
            }
            if let Some(flag) = flags::of(parameter).find(|flag| !taken.insert(schema::squash(flag))) {
                let cause = format!("the flag --{flag} is taken; choose another name");
                return Err(Problem::new("name", cause).within(&place));
            }
        }
        Ok(())
    }

    /// The values under their parameters' own names, typed, and with the defaults filled in.
    fn accept(&self, given: Values) -> Result<Values, Vec<Problem>> {
        let (names, mut problems) = (self.names(), Vec::new());
        let mut respelt = Values::new();
        for (key, value) in given {
            let cause = match schema::spelling(&key, &names) {
                Some(name) if respelt.contains_key(name) => "given twice, in different spellings".to_owned(),
                Some(name) => {
                    respelt.insert(name.to_owned(), value);
                    continue;
                }
                None => format!("unknown parameter; {}", did_you_mean(&key, &names)),
            };
            problems.push(Problem::new(shorten(&key, 100), cause));
        }
        let mut accepted = Values::new();
        for parameter in &self.parameters {
            match parameter.accept(respelt.get(&parameter.name)) {
                Ok(value) => accepted.extend(value.map(|value| (parameter.name.clone(), value))),
                Err(cause) => problems.push(Problem::new(&parameter.name, cause)),
            }
        }
        if problems.is_empty() { Ok(accepted) } else { Err(problems) }
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        self.parameters.iter().map(|parameter| parameter.name.as_str()).collect()
    }
}
