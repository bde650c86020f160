//! Signing in and out. The cookie holds an expiry signed with the token, so a node keeps no list of sessions.

use aws_lc_rs::hmac;
use axum::{
    Json, Router,
    extract::{Form, Query, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cookie::{Cookie, SameSite, time::Duration};
use jiff::Timestamp;
use maud::html;
use serde::Deserialize;

use super::login_link::LoginCodes;
use crate::{
    config::Secret,
    extension::console::{Page, Tone, notice},
    runtime::Node,
    server::http::Access,
};

const COOKIE: &str = "session";
const LIFETIME_SECONDS: i64 = 12 * 3600;

pub(super) fn routes() -> Router<Node> {
    Router::new()
        .route("/sign-in", get(arrive).post(sign_in))
        .route("/sign-out", post(sign_out))
        .route("/session", get(is_signed_in))
}

/// What the request's cookie allows, if it has one that is still good.
pub(super) fn access(node: &Node, headers: &HeaderMap) -> Option<Access> {
    let (expiry, signature) = cookie(node, headers, COOKIE)?.split_once('.')?;
    let signature = URL_SAFE_NO_PAD.decode(signature).ok()?;
    let is_fresh = expiry.parse::<i64>().ok()? > Timestamp::now().as_second();
    let signs = |access| key(node, access).is_some_and(|key| hmac::verify(&key, expiry.as_bytes(), &signature).is_ok());
    [Access::Full, Access::ReadOnly].into_iter().find(|&access| is_fresh && signs(access))
}

pub(super) fn cookie<'a>(node: &Node, headers: &'a HeaderMap, purpose: &str) -> Option<&'a str> {
    let name = cookie_name(node, purpose);
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name)?.value_raw()
}

pub(super) fn set_cookie(node: &Node, purpose: &str, value: &str, seconds: i64) -> [(header::HeaderName, String); 1] {
    let cookie = Cookie::build((cookie_name(node, purpose), value)).path("/").max_age(Duration::seconds(seconds));
    let cookie = cookie.http_only(true).same_site(SameSite::Lax).secure(node.url().starts_with("https:"));
    [(header::SET_COOKIE, cookie.to_string())]
}

/// Browsers share cookies between the ports of a host, where nodes may have different tokens.
fn cookie_name(node: &Node, purpose: &str) -> String {
    format!("hotseat-{purpose}-{}", node.settings().listen().port())
}

fn key(node: &Node, access: Access) -> Option<hmac::Key> {
    let token = match access {
        Access::Full => Some(node.token()),
        Access::ReadOnly => node.settings().node.api.read_only_token.as_ref(),
    };
    token.map(Secret::expose).map(|token| hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Visit {
    token: String,
    code: String,
    next: String,
}

async fn arrive(State(node): State<Node>, headers: HeaderMap, Query(visit): Query<Visit>) -> Response {
    if visit.code.is_empty() {
        return form(&visit.next, None).into_response();
    }
    if node.state::<LoginCodes>().is_some_and(|codes| codes.redeem(&visit.code)) {
        return admit(&node, Access::Full, &visit.next);
    }
    if access(&node, &headers).is_some() {
        return Redirect::to("/").into_response();
    }
    form(&visit.next, Some("This link has expired, or was used before.")).into_response()
}

async fn sign_in(State(node): State<Node>, Form(visit): Form<Visit>) -> Response {
    match Access::of(&node, visit.token.trim()) {
        Some(access) => admit(&node, access, &visit.next),
        None => form(&visit.next, Some("That is not this node's token.")).into_response(),
    }
}

async fn is_signed_in(State(node): State<Node>, headers: HeaderMap) -> Json<bool> {
    Json(access(&node, &headers).is_some())
}

async fn sign_out(State(node): State<Node>) -> impl IntoResponse {
    (set_cookie(&node, COOKIE, "", 0), Redirect::to("/sign-in"))
}

fn admit(node: &Node, access: Access, next: &str) -> Response {
    let expiry = (Timestamp::now().as_second() + LIFETIME_SECONDS).to_string();
    let signature = key(node, access).map(|key| URL_SAFE_NO_PAD.encode(hmac::sign(&key, expiry.as_bytes())));
    let cookie = set_cookie(node, COOKIE, &format!("{expiry}.{}", signature.unwrap_or_default()), LIFETIME_SECONDS);
    (cookie, Redirect::to(if is_own_path(next) { next } else { "/" })).into_response()
}

/// Browsers read `//host` and `/\host` as another site, and ignore tabs and line breaks between the two.
fn is_own_path(path: &str) -> bool {
    path.starts_with('/') && !path[1..].starts_with(['/', '\\']) && path.bytes().all(|byte| byte.is_ascii_graphic())
}

fn form(next: &str, refusal: Option<&str>) -> Page {
    let body = html! {
        form.card.form method="post" action="/sign-in" {
            @if let Some(refusal) = refusal { (notice(Tone::Bad, refusal)) }
            input type="hidden" name="next" value=(next);
            .field {
                label for="token" { "Token" }
                input #token name="token" type="password" autocomplete="current-password" required autofocus;
            }
            button.primary { "Sign in" }
            p.hint { "Or run " code { "hotseat console" } " on the node's machine, for a link that signs you in." }
        }
    };
    Page::new("Sign in", body).status(if refusal.is_some() { StatusCode::UNAUTHORIZED } else { StatusCode::OK })
}
