//! What handlers return. The console finds it in the response's extensions, and finishes it.

use axum::{
    Extension,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, Render};

/// One page of the console.
///
/// An element of it that has an `id` and the attribute `data-live` is kept up to date without a reload.
#[derive(Clone)]
#[must_use]
pub struct Page {
    pub(crate) title: String,
    pub(crate) parent: Option<(String, String)>,
    pub(crate) actions: Markup,
    pub(crate) body: Markup,
    status: StatusCode,
}

impl Page {
    /// A page with a heading.
    pub fn new(title: impl Into<String>, body: impl Render) -> Self {
        Self {
            title: title.into(),
            parent: None,
            actions: Markup::default(),
            body: body.render(),
            status: StatusCode::OK,
        }
    }

    /// Puts a link to the page above this one before the heading.
    pub fn below(self, title: impl Into<String>, path: impl Into<String>) -> Self {
        Self { parent: Some((title.into(), path.into())), ..self }
    }

    /// Puts buttons beside the heading. Those of class `changes` are hidden from the read-only token.
    pub fn actions(self, actions: impl Render) -> Self {
        Self { actions: actions.render(), ..self }
    }

    /// Answers with another status than 200.
    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}

/// A message for the next page that the browser shows.
#[derive(Clone)]
pub(crate) struct Flash(pub(crate) String);

/// The answer to a change that was made: sends the browser on to `path`, which shows `message` once.
///
/// Each line after the first is shown as a warning.
pub fn done(path: &str, message: impl Into<String>) -> Response {
    (Extension(Flash(message.into())), Redirect::to(path)).into_response()
}

/// The message for [`done`] when definitions were stored.
pub(crate) fn with_warnings(message: String, warnings: &[String]) -> String {
    warnings.iter().fold(message, |message, warning| format!("{message}\n{warning}"))
}
