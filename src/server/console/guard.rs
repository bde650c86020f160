//! Who may ask what of the console, and what a browser may do with the answer.

use axum::{
    extract::Request,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};

use crate::{
    extension::{ApiError, console::path_with},
    server::http::Token,
};

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) async fn require_session(request: Request, next: Next) -> Response {
    if request.extensions().get::<Token>().is_some() {
        return next.run(request).await;
    }
    if !request.method().is_safe() {
        let message = "you are not signed in, so nothing was changed; sign in from another tab, and send it again";
        return ApiError::new(StatusCode::UNAUTHORIZED, message).into_response();
    }
    let wanted = request.uri().path_and_query().map_or("", |path| path.as_str());
    Redirect::to(&path_with("/sign-in", &[("next", if wanted == "/" { "" } else { wanted })])).into_response()
}

pub(super) async fn refuse_cross_site(request: Request, next: Next) -> Response {
    if request.method().is_safe() || is_same_origin(request.headers()) {
        return next.run(request).await;
    }
    let message = "the request did not come from the console's own pages; programs use /api";
    ApiError::new(StatusCode::FORBIDDEN, message).into_response()
}

/// The cookie's `SameSite` is not enough: to a browser, another port of this host is the same site.
fn is_same_origin(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    match (text("sec-fetch-site"), text("origin").and_then(|origin| origin.split_once("://"))) {
        (Some(site), _) => site == "same-origin",
        // Browsers send `Sec-Fetch-Site` only over TLS and to localhost.
        (None, Some((_, authority))) => text("host") == Some(authority),
        (None, None) => false,
    }
}

pub(super) async fn add_policies(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
