//! Who sent a request, and whether their token's role allows it.

use std::{iter, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    http::{Extensions, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};

use super::change_log::ChangeLog;
use crate::{
    catalog::history::authored_by,
    config::{ApiSettings, Secret, TokenRole},
    extension::{ApiError, RoutesByRole, throttle_wrong_tokens},
    runtime::Node,
};

/// One of the node's tokens. In a request's extensions, it is the one that the request came with.
#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub(crate) name: String,
    pub(crate) role: TokenRole,
    /// A copy that does not follow the token's file, so what is granted to one value never passes to the next.
    pub(crate) value: Secret,
}

impl Token {
    /// The node's own token comes first.
    pub(crate) fn all(node: &Node) -> impl Iterator<Item = Self> {
        let own = (ApiSettings::OWN_TOKEN, TokenRole::Admin, node.token());
        let all = iter::once(own).chain(node.settings().node.api.other_tokens());
        all.map(|(name, role, value)| Self { name: name.to_owned(), role, value: Secret::new(value.expose().trim()) })
    }

    /// The token for which `fits` holds, after any delay that the request's address has earned by wrong ones.
    pub(crate) fn find<F: Fn(&Self) -> bool>(
        node: &Node,
        request: &Extensions,
        offered: &str,
        fits: F,
    ) -> impl Future<Output = Option<Self>> + use<F> {
        // Two files may come to hold the same token.
        let found = Self::all(node).filter(fits).min_by_key(|token| token.role);
        let delay = throttle_wrong_tokens(request, offered, found.is_some());
        async {
            delay.await;
            found
        }
    }
}

pub(super) async fn require_token(State(node): State<Node>, mut request: Request, next: Next) -> Response {
    let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let offered = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    if let Some(offered) = offered
        && let Some(token) = Token::find(&node, request.extensions(), offered, |own| own.value.matches(offered)).await
    {
        request.extensions_mut().insert(token);
        return next.run(request).await;
    }
    let error = ApiError::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong");
    ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
}

/// Merges `routes`, each behind a check of the request's [`Token`]. The caller adds the layer that finds that token.
pub(crate) fn require_roles(routes: RoutesByRole) -> Router<Node> {
    let log = Arc::new(ChangeLog::default());
    routes.0.into_iter().fold(Router::new(), |all, (role, routes)| {
        all.merge(routes.layer(middleware::from_fn_with_state((role, log.clone()), require_role)))
    })
}

async fn require_role(
    State((role, log)): State<(TokenRole, Arc<ChangeLog>)>,
    request: Request,
    next: Next,
) -> Response {
    let needed = if request.method().is_safe() { TokenRole::ReadOnly } else { role };
    let Some(token) = request.extensions().get::<Token>() else { return StatusCode::UNAUTHORIZED.into_response() };
    if token.role < needed {
        let message = format!("the {} token `{}` may not do this; it needs the role {needed}", token.role, token.name);
        return ApiError::new(StatusCode::FORBIDDEN, message).into_response();
    }
    if needed > TokenRole::ReadOnly {
        log.record(&token.name, &request);
    }
    authored_by(token.name.clone(), next.run(request)).await
}
