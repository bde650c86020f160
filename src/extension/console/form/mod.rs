//! Forms that are made from a JSON schema.

mod controls;
mod entries;
mod field;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use axum::extract::{FromRequest, Request, rejection::FormRejection};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(super) use self::field::words;
use self::{entries::Entries, field::Field};
use crate::{
    config::{Problem, schema},
    extension::console::Pages,
    runtime::Node,
};

/// An axum extractor for the body of a submitted form.
pub struct Posted(Entries);

impl Posted {
    /// Returns the text of one control. To keep your own controls apart from a [`Form`]'s, begin their names with `@`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)
    }
}

impl<S: Send + Sync> FromRequest<S> for Posted {
    type Rejection = FormRejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, FormRejection> {
        let axum::Form(entries) = axum::Form::<Vec<(String, String)>>::from_request(request, state).await?;
        Ok(Self(entries.into_iter().collect()))
    }
}

/// A form that is generated from a type's schema, with its values and errors. Render it inside a `form` element.
#[must_use]
pub struct Form {
    root: Field,
    entries: Entries,
    problems: Vec<Problem>,
    featured: Vec<String>,
    /// By key.
    suggestions: HashMap<String, Vec<String>>,
}

impl Form {
    /// Creates a blank form for a `T`, with its doc comments as hints.
    ///
    /// Single-line text is trimmed, unless its field has `#[schemars(extend("format" = "regex"))]`. The format
    /// `"multiline"` gives a text area.
    pub fn of<T: JsonSchema>(node: &Node) -> Self {
        Self::from_schema(&schema::of::<T>()).suggesting(node)
    }

    /// Fills the form with initial values.
    pub fn starting_from(mut self, table: &Value) -> Self {
        self.show(table);
        self
    }

    /// Fills the form with the submitted values, exactly as they were typed.
    pub fn with(self, posted: &Posted) -> Self {
        Self { entries: posted.0.clone(), ..self }
    }

    /// Always shows these fields, even if they are optional and empty. Name them by their dotted paths.
    pub fn always_showing(mut self, paths: &[&str]) -> Self {
        self.featured.extend(paths.iter().map(ToString::to_string));
        self
    }

    /// Deserializes the form's contents. If that fails, marks the invalid fields and returns `None`.
    pub fn read<T: DeserializeOwned>(&mut self) -> Option<T> {
        let value = self.value().and_then(|value| schema::parse(value).map_err(|problem| vec![problem]));
        value.map_err(|problems| self.problems = problems).ok()
    }

    /// Shows a problem beside the field that its key names, or else above the form.
    pub fn reject(&mut self, problem: Problem) {
        self.problems.push(problem);
    }

    pub(crate) fn from_schema(schema: &Value) -> Self {
        let root = Field::root(schema);
        let entries = root.write(&Value::Null).into_iter().collect();
        Self { root, entries, problems: Vec::new(), featured: Vec::new(), suggestions: HashMap::new() }
    }

    pub(crate) fn suggesting(mut self, node: &Node) -> Self {
        let pages = Pages::of(node);
        let offered = pages.suggestions.iter();
        self.suggestions = offered.map(|(key, values)| ((*key).to_owned(), values(node))).collect();
        self
    }

    pub(super) fn without(mut self, key: &str) -> Self {
        if let field::Shape::Table(fields) = &mut self.root.shape {
            fields.retain(|field| field.key != key);
        }
        self
    }

    /// Fills the form with a table, and tells whether sending it back would give the same one.
    pub(super) fn show(&mut self, table: &Value) -> bool {
        self.entries = self.root.write(table).into_iter().collect();
        self.root.agrees(&self.draft(), table)
    }

    pub(super) fn value(&self) -> Result<Value, Vec<Problem>> {
        let mut problems = Vec::new();
        self.root.read(&self.entries, &mut problems).filter(|_| problems.is_empty()).ok_or(problems)
    }

    /// Marks the fields whose text a [`draft`](Self::draft) would lose, and tells whether there are any.
    pub(super) fn mark_unreadable(&mut self) -> bool {
        self.problems = self.value().err().unwrap_or_default();
        self.problems.retain(|problem| problem.message != entries::REQUIRED);
        !self.problems.is_empty()
    }

    /// The table, less the fields that are at fault.
    pub(super) fn draft(&self) -> Value {
        self.root.read(&self.entries, &mut Vec::new()).unwrap_or_default()
    }

    pub(super) fn problems(&self) -> &[Problem] {
        &self.problems
    }
}
