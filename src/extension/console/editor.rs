//! The form that makes or changes one definition.

use std::sync::Arc;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use maud::{Markup, Render, html};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Form, Page, Posted, Tone, ago, done,
    form::words,
    notice,
    page::with_warnings,
    widgets::{diff, prose},
};
use crate::{
    catalog::{Bundle, CatalogError, DefinitionId, DefinitionType, Version, render},
    config::{Problem, check_name, schema},
    extension::{ApiError, console::Pages},
    runtime::Node,
};

/// The form for creating or editing a definition. Its HTML id is `definition`.
///
/// The form posts to its own page. That page's handler passes the body to [`Editor::posted`], and then calls
/// [`Editor::submit`].
#[must_use]
pub struct Editor {
    node: Node,
    definition_type: Arc<DefinitionType>,
    name: String,
    name_problem: Option<Problem>,
    /// The revision that the edit began from, or 0 for a new definition.
    revision: u64,
    form: Form,
    /// TOML in place of the form's controls: by choice, or because they cannot hold the table.
    text: Option<String>,
    /// Whether the form holds what was typed, and so is not saved.
    is_posted: bool,
    wants_other_view: bool,
    /// The newer version that stood in the way of saving.
    theirs: Option<Version>,
}

impl Editor {
    /// Creates the form for a new definition, filled in from `table`. The id's name may be empty.
    pub fn create(node: &Node, id: &DefinitionId, table: &Value) -> Result<Self, ApiError> {
        let mut editor = Self::blank(node, &id.directory, id.name(), 0)?;
        editor.show(table.clone());
        Ok(editor)
    }

    /// Creates the form for a stored definition.
    pub async fn open(node: &Node, id: &DefinitionId) -> Result<Self, ApiError> {
        let Version { revision, definition, .. } = node.catalog().read(id).await?;
        Ok(Self { revision, ..Self::create(node, id, &definition)? })
    }

    /// Rebuilds the form from a submitted body.
    pub fn posted(node: &Node, posted: &Posted) -> Result<Self, ApiError> {
        let text = |name| posted.get(name).unwrap_or_default();
        let name = text("@name").trim();
        // The offer to replace another's version holds only for the name that it was made for.
        let overwrite = text("@overwrite").split_once('/').filter(|(offered_for, _)| *offered_for == name);
        let revision = overwrite.map_or(text("@revision"), |(_, revision)| revision).parse();
        let revision = revision.map_err(|_| ApiError::new(StatusCode::BAD_REQUEST, "the form names no revision"))?;
        let blank = Self::blank(node, text("@directory"), name, revision)?;
        Ok(Self {
            form: blank.form.with(posted),
            text: posted.get("@text").map(str::to_owned),
            is_posted: true,
            wants_other_view: posted.get("@switch").is_some(),
            ..blank
        })
    }

    /// Always shows these fields, as [`Form::always_showing`] does.
    pub fn always_showing(self, paths: &[&str]) -> Self {
        Self { form: self.form.always_showing(paths), ..self }
    }

    /// The definition's id, if it is stored.
    pub fn stored(&self) -> Option<DefinitionId> {
        (self.revision > 0).then(|| self.id())
    }

    /// Deserializes the form's current contents, without validating them.
    pub fn definition<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let mut table = self.table().map_err(|mut problems| problems.swap_remove(0))?;
        self.definition_type.conform(&mut table)?;
        schema::parse(table)
    }

    /// Stores the definition and redirects to its page. If it is not stored, responds with `page`, which must show the
    /// form again.
    pub async fn submit(mut self, page: impl FnOnce(Self) -> Page) -> Response {
        if self.wants_other_view {
            self.switch_view();
            return page(self).into_response();
        }
        self.name_problem = check_name(&self.name).err();
        if self.name_problem.is_some() {
            return page(self).status(StatusCode::UNPROCESSABLE_ENTITY).into_response();
        }
        let (status, problems) = match self.save().await {
            Ok(response) => return response,
            Err(CatalogError::Invalid(problems)) => (StatusCode::UNPROCESSABLE_ENTITY, problems),
            // The form would say that nothing was stored.
            Err(CatalogError::Store(error)) if error.may_have_written() => {
                return ApiError::from(error).into_response();
            }
            Err(error) => {
                let mut problem = Problem::new("", &error);
                if matches!(error, CatalogError::Conflict(_)) {
                    match self.node.catalog().read(&self.id()).await {
                        Err(CatalogError::NotFound(_)) => {
                            self.revision = 0;
                            problem.message += "; save again to make it anew";
                        }
                        theirs => self.theirs = theirs.ok(),
                    }
                }
                (ApiError::from(error).status(), vec![problem])
            }
        };
        let prefix = format!("{}.{}", self.definition_type.table, self.name);
        for problem in problems {
            let key = problem.key.strip_prefix(&prefix).map_or(&*problem.key, |key| key.trim_start_matches('.'));
            self.form.reject(Problem::new(key, &problem.message));
        }
        page(self).status(status).into_response()
    }

    pub(crate) fn id(&self) -> DefinitionId {
        self.definition_type.id(&self.name)
    }

    /// What one such definition is called, going by the name of its type.
    pub(crate) fn noun(&self) -> String {
        words(self.definition_type.schema["title"].as_str().unwrap_or("definition")).to_lowercase()
    }

    fn blank(node: &Node, directory: &str, name: &str, revision: u64) -> Result<Self, ApiError> {
        let definition_type = node.catalog().definition_types().find(directory)?.clone();
        let mut form = Form::from_schema(&definition_type.schema).suggesting(node);
        if definition_type.group().is_some() {
            form = form.without("paused").always_showing(&["runOn"]);
        }
        let (node, name) = (node.clone(), name.to_owned());
        Ok(Self {
            node,
            definition_type,
            name,
            name_problem: None,
            revision,
            form,
            text: None,
            is_posted: false,
            wants_other_view: false,
            theirs: None,
        })
    }

    fn show(&mut self, mut table: Value) {
        // A task is paused by its button, and saving leaves that as it is.
        if let (Some(keys), Some(_)) = (table.as_object_mut(), self.definition_type.group()) {
            keys.shift_remove("paused");
        }
        self.text = (!self.form.show(&table)).then(|| render::to_toml(&table));
    }

    fn table(&self) -> Result<Value, Vec<Problem>> {
        let Some(text) = &self.text else { return self.form.value() };
        toml::from_str(text).map_err(|error| vec![Problem::new("", error)])
    }

    fn switch_view(&mut self) {
        if self.text.is_none() {
            self.text = (!self.form.mark_unreadable()).then(|| render::to_toml(&self.form.draft()));
            return;
        }
        match self.table() {
            Ok(table) if self.form.show(&table) => self.text = None,
            Ok(_) => self.form.reject(Problem::new("", "the form has no controls for some of this; edit it as TOML")),
            Err(problems) => problems.into_iter().for_each(|problem| self.form.reject(problem)),
        }
    }

    async fn save(&self) -> Result<Response, CatalogError> {
        let (id, table) = (self.id(), self.table().map_err(CatalogError::Invalid)?);
        let bundle = Bundle::default().with(id.clone(), table).expecting(id.clone(), self.revision);
        let applied = self.node.catalog().apply(bundle).await?;
        let message = if applied.changes.is_empty() { format!("{id} is unchanged.") } else { format!("Saved {id}.") };
        Ok(done(&Pages::of(&self.node).home(&id), with_warnings(message, &applied.warnings)))
    }

    fn conflict(&self, theirs: &Version) -> Markup {
        let changes = render::diff(Some(&theirs.definition), &self.table().unwrap_or_default());
        html! {
            p { "Yours would change their version, stored " (ago(theirs.written_at)) ", like this:" }
            (diff(&changes))
        }
    }
}

impl Render for Editor {
    fn render(&self) -> Markup {
        let problems = html! {
            strong { "Nothing was stored." }
            @for problem in self.form.problems() { p.verbatim { (prose(&problem.to_string())) } }
        };
        html! {
            form #definition.card.form.unsaved[self.is_posted] method="post" {
                @if self.text.is_none() { (self.form.refusal()) }
                @else if !self.form.problems().is_empty() { (notice(Tone::Bad, problems)) }
                @if let Some(theirs) = &self.theirs { (self.conflict(theirs)) }
                input type="hidden" name="@directory" value=(self.definition_type.directory);
                input type="hidden" name="@revision" value=(self.revision);
                @if self.revision > 0 {
                    input type="hidden" name="@name" value=(self.name);
                } @else {
                    .field {
                        label for="name" { "Name" }
                        input #name name="@name" value=(self.name) required autofocus[self.name.is_empty()] autocomplete="off"
                            aria-invalid=[self.name_problem.as_ref().map(|_| "true")] aria-describedby="name-notes";
                        #name-notes { @if let Some(problem) = &self.name_problem { p.problem role="alert" { (prose(&problem.message)) } } }
                    }
                }
                @if let Some(text) = &self.text {
                    .field {
                        label for="text" { "Its table, as TOML" }
                        textarea #text.tall name="@text" rows="16" spellcheck="false" autofocus[self.wants_other_view] { "\n" (text) }
                    }
                } @else {
                    (self.form.controls())
                }
                .actions.changes {
                    button.primary { "Save" }
                    @if let Some(theirs) = &self.theirs {
                        button name="@overwrite" value={ (self.name) "/" (theirs.revision) }
                            data-confirm="Replace their version with yours? Theirs stays in the history." { "Replace theirs" }
                    }
                    button.link name="@switch" formnovalidate { @if self.text.is_some() { "Edit in a form" } @else { "Edit as TOML" } }
                }
            }
        }
    }
}
