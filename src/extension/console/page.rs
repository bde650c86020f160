//! What handlers return. The console finds it in the response's extensions, and finishes it.

use axum::{
    Extension,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, Render};

/// One page of the console.
///
/// Any element that has an `id` and the attribute `data-live` is refreshed without a reload.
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
    /// Creates a page with a heading and a body.
    pub fn new(title: impl Into<String>, body: impl Render) -> Self {
        Self {
            title: title.into(),
            parent: None,
            actions: Markup::default(),
            body: body.render(),
            status: StatusCode::OK,
        }
    }

    /// Adds a breadcrumb link to the parent page, before the heading.
    pub fn below(self, title: impl Into<String>, path: impl Into<String>) -> Self {
        Self { parent: Some((title.into(), path.into())), ..self }
    }

    /// Adds buttons beside the heading. Those of class `changes` are shown only to admins.
    pub fn actions(self, actions: impl Render) -> Self {
        Self { actions: actions.render(), ..self }
    }

    /// Sets the HTTP status. The default is 200.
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

/// Returns the response to a successful change: a redirect to `path`, where `message` is shown once.
///
/// Each line of the message after the first is shown as a warning.
pub fn done(path: &str, message: impl Into<String>) -> Response {
    (Extension(Flash(message.into())), Redirect::to(path)).into_response()
}

/// The message for [`done`] when definitions were stored.
pub(crate) fn with_warnings(message: String, warnings: &[String]) -> String {
    warnings.iter().fold(message, |message, warning| format!("{message}\n{warning}"))
}
