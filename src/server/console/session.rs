//! Signing in and out. The cookie holds a session's id, signed with the token, so every node with that token accepts it.

use aws_lc_rs::hmac;
use axum::{
    Extension, Json, Router,
    extract::{DefaultBodyLimit, Form, Query, State},
    http::{Extensions, HeaderMap, HeaderName, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cookie::{Cookie, SameSite, time::Duration};
use jiff::Timestamp;
use maud::html;
use serde::Deserialize;

use super::{
    LARGEST_SIGN_IN,
    login_link::LoginCodes,
    sign_outs::{SessionId, SignOuts},
};
use crate::{
    config::random_hex,
    extension::console::{Page, Tone, done, notice},
    runtime::Node,
    server::http::Token,
};

pub(super) const COOKIE: &str = "session";
const LIFETIME_SECONDS: i64 = 12 * 3600;
/// How far another node's clock may be ahead.
const CLOCK_SKEW_SECONDS: i64 = 600;

pub(super) fn routes() -> Router<Node> {
    Router::new()
        .route("/sign-in", get(open_login_link).post(sign_in).layer(DefaultBodyLimit::max(LARGEST_SIGN_IN)))
        .route("/sign-out", post(sign_out))
        .route("/session", get(async |token: Option<Extension<Token>>| Json(token.is_some())))
}

/// What a request's cookie stands for.
pub(super) enum Session {
    Open(Token),
    /// There is no cookie, or its session is not known to be open.
    Closed,
    /// The cookie has expired, or none of the node's tokens signed it.
    Invalid,
}

pub(super) async fn of(node: &Node, headers: &HeaderMap, request: &Extensions) -> Session {
    let Some((token, session)) = read_session(node, headers, request).await else {
        return if cookie(node, headers, COOKIE).is_some() { Session::Invalid } else { Session::Closed };
    };
    let Some(sign_outs) = node.state::<SignOuts>() else { return Session::Closed };
    if sign_outs.is_open(node, &token.name, &session).await { Session::Open(token) } else { Session::Closed }
}

async fn read_session(node: &Node, headers: &HeaderMap, request: &Extensions) -> Option<(Token, SessionId)> {
    let cookie = cookie(node, headers, COOKIE)?;
    let (id, signature) = cookie.rsplit_once('.')?;
    let [expires, issuer, nonce] = <[&str; 3]>::try_from(id.split('.').collect::<Vec<_>>()).ok()?;
    let session = SessionId { expires: expires.parse().ok()?, issuer: issuer.to_owned(), nonce: nonce.to_owned() };
    let (signature, now) = (URL_SAFE_NO_PAD.decode(signature).ok()?, Timestamp::now().as_second());
    // A token's holder can sign any id, and a sign-out stores it.
    if id.len() > 100 || !(now + 1..=now + LIFETIME_SECONDS + CLOCK_SKEW_SECONDS).contains(&session.expires) {
        return None;
    }
    // A made-up cookie is a guess at the token, so it is slowed down like any other.
    let has_signed = |token: &Token| hmac::verify(&key(token), &signed_text(token, id), &signature).is_ok();
    Some((Token::find(node, request, cookie, has_signed).await?, session))
}

pub(super) fn cookie<'a>(node: &Node, headers: &'a HeaderMap, purpose: &str) -> Option<&'a str> {
    let name = cookie_name(node, purpose);
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name)?.value_raw()
}

pub(super) fn set_cookie(
    node: &Node,
    purpose: &str,
    value: &str,
    seconds: i64,
) -> AppendHeaders<[(HeaderName, String); 1]> {
    let cookie = Cookie::build((cookie_name(node, purpose), value)).path("/").max_age(Duration::seconds(seconds));
    let cookie = cookie.http_only(true).same_site(SameSite::Lax).secure(node.url().starts_with("https:"));
    AppendHeaders([(header::SET_COOKIE, cookie.to_string())])
}

/// Browsers share cookies between the ports of a host, where nodes may have different tokens.
fn cookie_name(node: &Node, purpose: &str) -> String {
    format!("hotseat-{purpose}-{}", node.settings().listen().port())
}

fn key(token: &Token) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, token.value.expose().as_bytes())
}

/// Sign-outs are kept by the token's name, so a session must not pass to another name for the same value.
fn signed_text(token: &Token, id: &str) -> Vec<u8> {
    format!("{} {id}", token.name).into_bytes()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoginQuery {
    token: String,
    code: String,
    next: String,
}

async fn open_login_link(
    State(node): State<Node>,
    signed_in: Option<Extension<Token>>,
    Query(login): Query<LoginQuery>,
) -> Response {
    if login.code.is_empty() {
        return form(&login.next, None).into_response();
    }
    match node.state::<LoginCodes>().and_then(|codes| codes.redeem(&login.code)) {
        Some(token) => start_session(&node, &token, &login.next),
        None if signed_in.is_some() => Redirect::to("/").into_response(),
        None => form(&login.next, Some("This link has expired, or was used before.")).into_response(),
    }
}

async fn sign_in(State(node): State<Node>, request: Extensions, Form(login): Form<LoginQuery>) -> Response {
    let offered = login.token.trim();
    match Token::find(&node, &request, offered, |token| token.value.matches(offered)).await {
        Some(token) => start_session(&node, &token, &login.next),
        None => form(&login.next, Some("That is not this node's token.")).into_response(),
    }
}

async fn sign_out(State(node): State<Node>, headers: HeaderMap, request: Extensions) -> Response {
    let cleared = set_cookie(&node, COOKIE, "", 0);
    if let Some(((token, session), sign_outs)) =
        read_session(&node, &headers, &request).await.zip(node.state::<SignOuts>())
        && !sign_outs.end(&node, &token.name, session).await
    {
        let message = "Signed out of this node.\nThe store is out of reach. The session ends on the other nodes when it \
            is back, if this node is still running then.";
        return (cleared, done("/sign-in", message)).into_response();
    }
    (cleared, Redirect::to("/sign-in")).into_response()
}

fn start_session(node: &Node, token: &Token, next: &str) -> Response {
    let id = format!("{}.{}.{}", Timestamp::now().as_second() + LIFETIME_SECONDS, node.owner(), random_hex(8));
    let signature = URL_SAFE_NO_PAD.encode(hmac::sign(&key(token), &signed_text(token, &id)));
    let cookie = set_cookie(node, COOKIE, &format!("{id}.{signature}"), LIFETIME_SECONDS);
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
