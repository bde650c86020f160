use std::collections::BTreeMap;

use axum::Router;

use crate::{config::TokenRole, runtime::Node};

/// Routes, by the role that a token needs to call them with any method but `GET`. Every role may `GET`.
#[derive(Clone, Default)]
pub(crate) struct RoutesByRole(pub(crate) BTreeMap<TokenRole, Router<Node>>);

impl RoutesByRole {
    pub(crate) fn add(&mut self, role: TokenRole, routes: Router<Node>) {
        let known = self.0.entry(role).or_default();
        *known = std::mem::take(known).merge(routes);
    }
}
