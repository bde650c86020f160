//! Templates: a configuration's fixed part, and typed parameters for the rest.

mod api;
mod command;
mod flags;
mod merge;
mod parameter;
mod plan;
mod publish;
mod template;

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::{plan::PreparedResult, template::Template};
use crate::{
    catalog::{CatalogError, DefinitionId, Kind, ValidationContext},
    config::{Problem, did_you_mean},
    extension::Registry,
    runtime::Node,
};

/// The parameters' values as they were given, by name.
pub(crate) type Values = serde_json::Map<String, serde_json::Value>;

/// The `templates` table.
pub(crate) struct Templates {
    built_in: BuiltInTemplates,
}

impl Kind for Templates {
    const TABLE: &'static str = "templates";
    const DIRECTORY: &'static str = "templates";
    type Definition = Template;

    fn check(&self, template: &Template, context: &ValidationContext<'_>) -> Result<(), Problem> {
        if context.catalog().is_some() && self.built_in.0.contains_key(context.name()) {
            return Err(Problem::new("", "a built-in template has this name; choose another"));
        }
        template.check()?.into_iter().for_each(|warning| context.warn(warning));
        Ok(())
    }
}

pub(crate) fn register(registry: &mut Registry) {
    registry.settings::<publish::TemplateSettings>().operations("Templates", api::operations()).command(command::run);
}

/// Checks the built-in templates and adds the `templates` table. Call it once every extension has registered.
pub(crate) fn check_built_in(registry: &mut Registry) {
    let mut built_in = BuiltInTemplates::default();
    for text in std::mem::take(&mut registry.templates) {
        match toml::from_str::<BuiltInFile>(&text) {
            Ok(file) => {
                file.templates.keys().for_each(|name| registry.take("template", name));
                built_in.0.extend(file.templates);
            }
            Err(error) => registry.mistakes.push(format!("a built-in template is not valid: {error}")),
        }
    }
    registry.state.insert(built_in.clone());
    registry.kind(Templates { built_in });
}

/// A definitions file that holds nothing but templates.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BuiltInFile {
    templates: BTreeMap<String, Template>,
}

/// The templates that extensions have brought, by name.
#[derive(Clone, Default)]
pub(crate) struct BuiltInTemplates(BTreeMap<String, Template>);

impl BuiltInTemplates {
    pub(crate) fn of_registry(registry: &Registry) -> Arc<Self> {
        registry.state.get().unwrap_or_default()
    }

    fn of(node: &Node) -> Arc<Self> {
        node.state().unwrap_or_default()
    }

    fn list(&self) -> Vec<Listed> {
        self.0.iter().map(|(name, template)| Listed::new(name.clone(), true, Ok(template.clone()))).collect()
    }
}

/// One template of the library.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "ListedTemplate")]
pub(crate) struct Listed {
    pub(crate) name: String,
    pub(crate) built_in: bool,
    /// `None` if what is stored is not a template. `description` then says why.
    pub(crate) template: Option<Template>,
    pub(crate) description: String,
}

impl Listed {
    fn new(name: String, built_in: bool, template: Result<Template, Problem>) -> Self {
        let description = match &template {
            Ok(template) => template.description.clone(),
            Err(problem) => format!("not valid: {problem}"),
        };
        Self { name, built_in, template: template.ok(), description }
    }
}

/// Every template that can be used: the stored ones, and then those that are built in.
pub(crate) fn library(node: &Node) -> Vec<Listed> {
    let built_in = BuiltInTemplates::of(node);
    let stored = node.catalog().all::<Templates>().into_iter();
    let stored = stored.filter(|(name, _)| !built_in.0.contains_key(name));
    stored.map(|(name, template)| Listed::new(name, false, template)).chain(built_in.list()).collect()
}

/// A built-in template, or else one straight from the store.
pub(crate) async fn find(node: &Node, name: &str) -> Result<Template, CatalogError> {
    if let Some(template) = BuiltInTemplates::of(node).0.get(name) {
        return Ok(template.clone());
    }
    let id = DefinitionId::of::<Templates>(name);
    let entry = match crate::config::check_name(name) {
        Ok(()) => node.catalog().entry(&id).await,
        Err(problem) => Err(CatalogError::NotFound(problem.message)),
    };
    match entry {
        Ok(entry) => Ok(node.catalog().parse::<Templates>(&entry).map_err(|problem| problem.of_other(&id))?),
        Err(CatalogError::NotFound(_)) => Err(CatalogError::NotFound(unknown(name, &library(node)))),
        Err(error) => Err(error),
    }
}

fn unknown(name: &str, library: &[Listed]) -> String {
    let known: Vec<&str> = library.iter().map(|listed| listed.name.as_str()).collect();
    format!("there is no template `{}`; {}", crate::config::shorten(name, 100), did_you_mean(name, &known))
}
