//! The framework's own pages.

mod definitions;
mod nodes;
mod overview;
mod task;
mod templates;

use axum::{
    Router,
    routing::{get, post},
};

use super::{FIRST_SECTION, LAST_SECTION};
use crate::{config::TokenRole, extension::console::Pages, runtime::Node};

fn operator_routes() -> Router<Node> {
    Router::new()
        .route("/tasks/{group}/{name}/{action}", post(task::control))
        .route("/nodes/{name}/drain", post(nodes::drain))
        .route("/nodes/{name}/undrain", post(nodes::undrain))
}

pub(super) fn register(pages: &mut Pages) {
    let routes = Router::new()
        .route("/", get(overview::show))
        .route("/tasks/{group}/{name}", get(task::show))
        .route("/nodes", get(nodes::list))
        .route("/definitions", get(definitions::list))
        .route("/export", get(definitions::export))
        .route("/new", get(definitions::choose_group))
        .route("/new/{*directory}", get(definitions::create).post(definitions::save))
        .route("/edit/{*id}", get(definitions::edit).post(definitions::save))
        .route("/history/{*id}", get(definitions::history).post(definitions::roll_back))
        .route("/remove/{*id}", post(definitions::remove))
        .route("/templates", get(templates::list))
        .route("/templates/{name}", get(templates::show).post(templates::submit));
    pages
        .link(FIRST_SECTION, "Overview", "/")
        .link(FIRST_SECTION, "Nodes", "/nodes")
        .link(LAST_SECTION, "Definitions", "/definitions")
        .link(LAST_SECTION, "Templates", "/templates")
        .suggest("host", nodes::names)
        .routes(routes)
        .routes_for(TokenRole::Operator, operator_routes());
}
