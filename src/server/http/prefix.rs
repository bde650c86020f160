//! Lets the console work under the prefix at which a service has nested the node's router.
//!
//! Pages, those of extensions too, write their links from the root. Users' text cannot look like one of these
//! attributes, because its quotes are escaped.

use axum::{
    body::{Body, to_bytes},
    extract::{OriginalUri, Request},
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

const LINK_ATTRIBUTES: [&str; 6] =
    [" href=\"", " src=\"", " action=\"", " formaction=\"", " data-inquiry=\"", " data-deferred=\""];

pub(crate) async fn add_to_links(OriginalUri(original): OriginalUri, request: Request, next: Next) -> Response {
    let (whole, own) = (original.path(), request.uri().path());
    let prefix = whole.strip_suffix(own).unwrap_or(whole);
    // A prefix with a parameter in it is the visitor's text.
    let is_plain =
        !prefix.contains("//") && prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._~%-".contains(&byte));
    if prefix.is_empty() || !is_plain {
        return next.run(request).await;
    }
    let (mut head, body) = next.run(request).await.into_parts();
    for (name, value) in &mut head.headers {
        let rewritten = match value.to_str() {
            Ok(path) if name == header::LOCATION => below(prefix, path),
            Ok(cookie) if name == header::SET_COOKIE => cookie.replace("; Path=/;", &format!("; Path={prefix};")),
            _ => continue,
        };
        *value = HeaderValue::try_from(rewritten).unwrap_or(value.clone());
    }
    if !head.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html")) {
        return Response::from_parts(head, body);
    }
    let Ok(page) = to_bytes(body, usize::MAX).await else { return StatusCode::INTERNAL_SERVER_ERROR.into_response() };
    let page = LINK_ATTRIBUTES.iter().fold(String::from_utf8_lossy(&page).into_owned(), |page, attribute| {
        let mut pieces = page.split(attribute);
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |page, piece| page + attribute + &below(prefix, piece))
    });
    head.headers.remove(header::CONTENT_LENGTH);
    Response::from_parts(head, Body::from(page))
}

/// `text` begins with a link, which is moved below `prefix` if it starts at the root.
fn below(prefix: &str, text: &str) -> String {
    match text.strip_prefix('/') {
        Some(rest) if rest.is_empty() || rest.starts_with(['"', '?', '#']) => format!("{prefix}{rest}"),
        Some(rest) if !rest.starts_with('/') => format!("{prefix}/{rest}"),
        _ => text.to_owned(),
    }
}
