//! The web console: signing in, the frame around every page, and the framework's own pages.

mod assets;
mod guard;
mod login_link;
mod session;
mod shell;
mod sign_outs;
mod trends;
mod views;

use axum::{Router, extract::DefaultBodyLimit, http::StatusCode, middleware};

pub(crate) use self::login_link::announce;
use crate::{
    extension::{ApiError, Registry, console::Pages},
    runtime::Node,
    server::http::require_roles,
};

/// Room for the largest definition, were every byte of it percent-encoded, and for sample text beside it.
const LARGEST_FORM: usize = 2 << 20;
/// Anyone can send this form, on every connection at once.
const LARGEST_SIGN_IN: usize = 64 << 10;

const FIRST_SECTION: &str = "Cluster";
const LAST_SECTION: &str = "Configuration";

pub(crate) fn register(registry: &mut Registry) {
    login_link::register(registry);
    views::register(registry.console());
}

pub(crate) fn routes(node: &Node, pages: &Pages) -> Router<Node> {
    sign_outs::SignOuts::start(node);
    node.provide(login_link::LoginCodes::default());
    node.provide(pages.clone());
    let signed_in = require_roles(pages.routes.clone())
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such page"))
        .layer(middleware::from_fn(guard::require_session));
    signed_in
        .merge(session::routes())
        .layer(DefaultBodyLimit::max(LARGEST_FORM))
        .layer(middleware::from_fn(guard::refuse_cross_site))
        .layer(middleware::from_fn_with_state(node.clone(), shell::frame))
        .merge(assets::routes(node))
        .layer(middleware::map_response(guard::add_policies))
}
