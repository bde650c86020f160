//! How extensions add pages to the web console.
//!
//! A page is an axum handler that returns a [`Page`], or an [`ApiError`](crate::ApiError), which is shown as one. The
//! console handles sign-in, rejects cross-site requests, and adds the navigation around the page.
//!
//! ```
//! use hotseat::{Registry, axum::{Router, routing::get}, console::Page};
//! use maud::html;
//!
//! fn register(registry: &mut Registry) {
//!     let page = async || Page::new("Queues", html! { section.card { "Nothing is waiting." } });
//!     registry.console().link("Shop", "Queues", "/queues").routes(Router::new().route("/queues", get(page)));
//! }
//! ```
//!
//! # Classes and attributes
//!
//! | in the markup | gives |
//! |---|---|
//! | `card`, `card flush` | A panel; the second is for a table. |
//! | `stack`, `columns`, `actions`, `toolbar` | Children below each other, side by side, as a row of buttons, or as a row of controls. |
//! | `table.stacks` | Rows that become blocks on a narrow screen, where a cell shows its `data-label`. |
//! | `hint`, `problem`, `button`, `primary` | Muted text, an error, a link that looks like a button, and the main button. |
//! | `changes` | Hidden from the read-only token. |
//! | `data-live`, with an `id` | The element is kept up to date. |
//! | `data-confirm="QUESTION"`, on a button | It asks first. |
//! | `data-inquiry="PATH"` and `data-form="ID"`, with an `id` | Posts that form as the user types, and shows the reply. |
//! | `data-load="ID"`, on a link | That text area is filled from the linked page. |
//! | `data-in-place`, on a form with an `id` | It is sent without leaving the page, so typed secrets stay in their controls. |
//! | `data-deferred="PATH"`, with an `id` | The element is replaced from that page once this one is drawn. |
//! | `data-more`, on a link in a list with an `id` | The linked page's items replace the link as it comes into sight. |
//! | `data-submit`, on a control | A change sends its form. |

mod editor;
mod form;
pub(crate) mod page;
pub(crate) mod widgets;

use std::{collections::HashMap, sync::Arc};

use axum::Router;
use futures_util::future::BoxFuture;
use maud::Markup;

pub use self::{
    editor::Editor,
    form::{Form, Posted},
    page::{Page, done},
    widgets::{Button, Tone, ago, badge, count, empty, manage, notice, path_with, prose, sparkline},
};
use super::RoutesByRole;
use crate::{catalog::DefinitionId, config::TokenRole, runtime::Node};

type Suggest = fn(&Node) -> Vec<String>;
type Notice = fn(&Node) -> BoxFuture<'_, Markup>;

/// The pages, links and styles that extensions add to the console.
#[derive(Clone, Default)]
pub struct Pages {
    pub(crate) links: Vec<Link>,
    pub(crate) shortcuts: Vec<(&'static str, &'static str)>,
    pub(crate) routes: RoutesByRole,
    pub(crate) suggestions: HashMap<&'static str, Suggest>,
    pub(crate) styles: String,
    pub(crate) notices: Vec<Notice>,
}

#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) section: &'static str,
    pub(crate) title: &'static str,
    pub(crate) path: &'static str,
}

impl Pages {
    /// The pages of the console that `node` serves.
    pub(crate) fn of(node: &Node) -> Arc<Self> {
        node.state().unwrap_or_default()
    }

    /// Adds a link to the navigation, under the heading `section`.
    ///
    /// If `path` is the `/DIRECTORY` of a [`Kind`](crate::Kind), the console expects you to serve a page for each of
    /// its definitions at `/DIRECTORY/NAME`. Kinds without such a link get a generated form.
    pub fn link(&mut self, section: &'static str, title: &'static str, path: &'static str) -> &mut Self {
        self.links.push(Link { section, title, path });
        self
    }

    /// Adds a button to the overview page, for a common action such as adding a log.
    pub fn shortcut(&mut self, title: &'static str, path: &'static str) -> &mut Self {
        self.shortcuts.push((title, path));
        self
    }

    /// Shows what `draw` returns above the overview's tasks, at each refresh. It is left out if `draw` takes over a
    /// second.
    pub fn notice(&mut self, draw: fn(&Node) -> BoxFuture<'_, Markup>) -> &mut Self {
        self.notices.push(draw);
        self
    }

    /// Adds pages. Every token may `GET` them, and any other method needs an admin's token.
    pub fn routes(&mut self, routes: Router<Node>) -> &mut Self {
        self.routes_for(TokenRole::Admin, routes)
    }

    /// Adds pages. Every token may `GET` them, and any other method needs `role` or a higher one.
    pub fn routes_for(&mut self, role: TokenRole, routes: Router<Node>) -> &mut Self {
        self.routes.add(role, routes);
        self
    }

    /// Offers `values` as suggestions in every form's text field whose key is `key`.
    pub fn suggest(&mut self, key: &'static str, values: fn(&Node) -> Vec<String>) -> &mut Self {
        self.suggestions.insert(key, values);
        self
    }

    /// Adds rules to the stylesheet. The content security policy allows no style within a page.
    pub fn style(&mut self, css: &str) -> &mut Self {
        self.styles += css;
        self
    }

    /// The page that lists a directory's definitions, if it has one.
    pub(crate) fn listing(&self, directory: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.path.strip_prefix('/') == Some(directory))
    }

    /// The page of one definition.
    pub(crate) fn home(&self, id: &DefinitionId) -> String {
        let has_its_own = id.group().is_some() || self.listing(&id.directory).is_some();
        widgets::path_to(if has_its_own { "" } else { "/edit" }, id)
    }
}
