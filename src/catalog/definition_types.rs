//! Every registered definition type, and the file format that they make up together.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use serde_json::{Map, Value};

use super::{Bundle, Catalog, CatalogError, DefinitionId, DefinitionType, ValidationContext};
use crate::config::{Error, Problem, did_you_mean, read_text, schema};

#[derive(Clone, Default)]
pub(crate) struct DefinitionTypes(Vec<Arc<DefinitionType>>);

impl DefinitionTypes {
    pub(crate) fn add(&mut self, definition_type: Arc<DefinitionType>) {
        self.0.push(definition_type);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<DefinitionType>> {
        self.0.iter()
    }

    pub(crate) fn find(&self, directory: &str) -> Result<&Arc<DefinitionType>, CatalogError> {
        self.0.iter().find(|definition_type| definition_type.directory == directory).ok_or_else(|| {
            let known: Vec<&str> = self.0.iter().map(|definition_type| definition_type.directory.as_str()).collect();
            CatalogError::NotFound(format!("this node knows no `{directory}`; {}", did_you_mean(directory, &known)))
        })
    }

    /// Reads a TOML or JSON definitions file, and whatever files it names.
    pub(crate) fn read_file(&self, path: &Path) -> Result<Bundle, Error> {
        let unreadable = |cause: String| Error::usage(format!("{}: {}", path.display(), cause.trim_end()));
        let text = read_text(path).map_err(|error| unreadable(error.to_string()))?;
        let document = if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            serde_json::from_str(&text).map_err(|error| unreadable(error.to_string()))?
        } else {
            toml::from_str(&text).map_err(|error| unreadable(error.to_string()))?
        };
        let absolute = std::path::absolute(path).map_err(|error| unreadable(error.to_string()))?;
        let directory = absolute.parent().unwrap_or(&absolute);
        let localized = self.parse(document).and_then(|mut bundle| {
            self.edit_each(&mut bundle, |definition_type, table| {
                definition_type.conform(table)?;
                (definition_type.localize)(table, directory)
            })?;
            Ok(bundle)
        });
        localized.map_err(|error| error.in_file(path))
    }

    /// Splits a document of the file's shape into its definitions.
    pub(crate) fn parse(&self, document: Value) -> Result<Bundle, CatalogError> {
        let mut bundle = Bundle::default();
        self.collect("", document, &mut bundle)?;
        Ok(bundle)
    }

    /// The inverse of [`DefinitionTypes::parse`].
    pub(crate) fn render(&self, bundle: &Bundle) -> Value {
        let mut document = Value::Object(Map::new());
        for (id, table) in bundle.iter() {
            if let Ok(definition_type) = self.find(&id.directory) {
                definition_type.table.split('.').fold(&mut document, |parent, key| &mut parent[key])[&id.name] =
                    table.clone();
            }
        }
        document
    }

    /// Respells every table's keys, so that definitions can read each other while they are checked.
    pub(crate) fn conform(&self, bundle: &mut Bundle) -> Result<(), CatalogError> {
        self.edit_each(bundle, |definition_type, table| definition_type.conform(table))
    }

    /// Checks every definition of a conformed bundle, and returns the warnings or every problem.
    pub(crate) fn check(
        &self,
        bundle: &Bundle,
        catalog: Option<&Catalog>,
        previous: &BTreeMap<DefinitionId, Value>,
    ) -> Result<Vec<String>, CatalogError> {
        let (mut warnings, mut problems) = (Vec::new(), Vec::new());
        for (id, table) in bundle.iter() {
            let definition_type = self.find(&id.directory)?;
            let key = format!("{}.{}", definition_type.table, id.name);
            match definition_type.check(
                table.clone(),
                ValidationContext {
                    previous: previous.get(id),
                    is_edit: true,
                    ..ValidationContext::new(id, catalog, bundle)
                },
            ) {
                Ok((_, said)) => warnings.extend(said.into_iter().map(|warning| format!("{key}: {warning}"))),
                Err(problem) => problems.push(problem.within(&key)),
            }
        }
        if problems.is_empty() { Ok(warnings) } else { Err(CatalogError::Invalid(problems)) }
    }

    fn edit_each(
        &self,
        bundle: &mut Bundle,
        edit: impl Fn(&DefinitionType, &mut Value) -> Result<(), Problem>,
    ) -> Result<(), CatalogError> {
        let mut problems = Vec::new();
        for (id, table) in bundle.iter_mut() {
            let definition_type = self.find(&id.directory)?;
            let edited = if table.is_object() { edit(definition_type, table) } else { Err(not_a_table("")) };
            problems
                .extend(edited.err().map(|problem| problem.within(&format!("{}.{}", definition_type.table, id.name))));
        }
        if problems.is_empty() { Ok(()) } else { Err(CatalogError::Invalid(problems)) }
    }

    /// `prefix` is the dotted key of `value`, with a dot at its end unless it is empty.
    fn collect(&self, prefix: &str, value: Value, bundle: &mut Bundle) -> Result<(), Problem> {
        let key = prefix.trim_end_matches('.');
        let Value::Object(tables) = value else { return Err(not_a_table(key)) };
        if let Some(definition_type) = self.0.iter().find(|definition_type| definition_type.table == key) {
            let add = |bundle: Bundle, (name, table): (String, Value)| bundle.with(definition_type.id(&name), table);
            bundle.merge(tables.into_iter().fold(Bundle::default(), add));
            return Ok(());
        }
        let below =
            self.0.iter().filter_map(|definition_type| definition_type.table.strip_prefix(prefix)?.split('.').next());
        let known: Vec<&str> = below.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        for (name, inner) in tables {
            let unknown =
                || Problem::new(format!("{prefix}{name}"), format!("unknown table; {}", did_you_mean(&name, &known)));
            let name = schema::spelling(&name, &known).ok_or_else(unknown)?;
            self.collect(&format!("{prefix}{name}."), inner, bundle)?;
        }
        Ok(())
    }
}

fn not_a_table(key: &str) -> Problem {
    Problem::new(key, "expected a table here, as in [tasks.GROUP.NAME]")
}
