//! The frame around every page.

use axum::{
    body::to_bytes,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use maud::{DOCTYPE, Markup, html};
use serde_json::Value;

use super::{LAST_SECTION, assets, session};
use crate::{
    config::{TokenRole, shorten},
    extension::console::{Link, Page, Pages, Tone, badge, notice, page::Flash, prose},
    runtime::Node,
    server::http::Token,
};

const FLASH_COOKIE: &str = "flash";
const LONGEST_FLASH: usize = 2_000;
const LONGEST_ERROR: usize = 1 << 20;

/// The script sends it when it fetches a page to take parts from. Such a request leaves the flash for a real visit.
const IN_PLACE: &str = "x-in-place";

struct Layout {
    node: Node,
    token: Option<Token>,
    path: String,
    flash: Option<String>,
}

/// Finds out who asks, and turns whatever comes back, an error included, into a whole document.
pub(super) async fn frame(State(node): State<Node>, mut request: Request, next: Next) -> Response {
    let (headers, extensions) = (request.headers(), request.extensions());
    let (path, is_change) = (request.uri().path().to_owned(), !request.method().is_safe());
    let (token, has_invalid_cookie) = match session::of(&node, headers, extensions).await {
        session::Session::Open(token) => (Some(token), false),
        session::Session::Closed => (None, false),
        session::Session::Invalid => (None, true),
    };
    let flash = session::cookie(&node, headers, FLASH_COOKIE).filter(|_| !headers.contains_key(IN_PLACE));
    let flash = flash.and_then(|text| String::from_utf8(URL_SAFE_NO_PAD.decode(text).ok()?).ok());
    if let Some(token) = &token {
        request.extensions_mut().insert(token.clone());
    }

    let mut response = next.run(request).await;
    if let Some(Flash(message)) = response.extensions_mut().remove() {
        let value = URL_SAFE_NO_PAD.encode(shorten(&message, LONGEST_FLASH));
        return (session::set_cookie(&node, FLASH_COOKIE, &value, 60), response).into_response();
    }
    let status = response.status();
    let page = match response.extensions_mut().remove::<Page>() {
        Some(page) => page,
        None if status.is_client_error() || status.is_server_error() => error_page(response, &path, is_change).await,
        // Otherwise a page that keeps polling after its token has changed would count as a guesser.
        None if has_invalid_cookie && path != "/sign-in" => {
            return (session::set_cookie(&node, session::COOKIE, "", 0), response).into_response();
        }
        None => return response,
    };
    let shown = flash.is_some().then(|| session::set_cookie(&node, FLASH_COOKIE, "", 0));
    (status, shown, Layout { node, token, path, flash }.around(&page)).into_response()
}

/// From an [`ApiError`](crate::ApiError), or from an extractor's refusal in plain text.
async fn error_page(response: Response, path: &str, is_change: bool) -> Page {
    let status = response.status();
    let is_json =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|media_type| media_type == "application/json");
    let body = to_bytes(response.into_body(), LONGEST_ERROR).await.unwrap_or_default();
    let message = match serde_json::from_slice::<Value>(&body) {
        Ok(reply) if is_json => reply["error"].as_str().unwrap_or_default().to_owned(),
        _ if status == StatusCode::PAYLOAD_TOO_LARGE && path == "/sign-in" => {
            format!("the form is larger than the limit of {} KiB", super::LARGEST_SIGN_IN >> 10)
        }
        _ if status == StatusCode::PAYLOAD_TOO_LARGE => {
            format!("the form is larger than the limit of {} MiB", super::LARGEST_FORM >> 20)
        }
        _ => String::from_utf8_lossy(&body).into_owned(),
    };
    let title = match status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "Not allowed",
        _ if status.is_server_error() => "Not available",
        _ => "That did not work",
    };
    let body = html! {
        #refusal { (notice(Tone::Bad, prose(&if message.is_empty() { status.to_string() } else { message }))) }
        .actions { @if is_change { button #back.primary { "Go back" } } a.button href="/" { "Go to the overview" } }
    };
    Page::new(title, body)
}

impl Layout {
    fn around(&self, page: &Page) -> Markup {
        let token = self.token.as_ref().filter(|_| self.path != "/sign-in");
        let role = token.map(|token| token.role);
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (page.title) " · hotseat" }
                    link rel="icon" href=(assets::address(&self.node, "icon.svg"));
                    link rel="stylesheet" href=(assets::address(&self.node, "console.css"));
                    script type="module" src=(assets::address(&self.node, "console.js")) {}
                }
                body.outside[token.is_none()].read-only[role == Some(TokenRole::ReadOnly)].operator[role == Some(TokenRole::Operator)] {
                    a.skip href="#main" { "Skip to the content" }
                    header.side {
                        a.brand href="/" { img src=(assets::address(&self.node, "icon.svg")) alt="" width="26" height="26"; "hotseat" }
                        @if let Some(token) = token { (self.navigation(page)) (self.account(token)) }
                    }
                    main #main tabindex="-1" { (self.content(page)) }
                    p #trouble role="alert" hidden {}
                    (confirmation())
                    @if token.is_some() { (sign_in_again()) }
                }
            }
        }
    }

    fn content(&self, page: &Page) -> Markup {
        html! {
            .heading {
                div {
                    @if let Some((title, path)) = &page.parent { a.parent href=(path) { (title) } }
                    h1 { (page.title) }
                }
                .actions { (page.actions) }
            }
            @for (index, line) in self.flash.iter().flat_map(|flash| flash.lines()).enumerate() {
                (notice(if index == 0 { Tone::Good } else { Tone::Warning }, line))
            }
            (page.body)
        }
    }

    fn navigation(&self, page: &Page) -> Markup {
        let links = &Pages::of(&self.node).links;
        let mut sorted: Vec<&Link> = links.iter().collect();
        let first_of = |section| links.iter().position(|link| link.section == section);
        sorted.sort_by_key(|link| (link.section == LAST_SECTION, first_of(link.section)));
        let leading_to = |path: &str| {
            let path = path.split('?').next().unwrap_or_default();
            links.iter().filter(|link| path.starts_with(link.path)).map(|link| link.path).max_by_key(|path| path.len())
        };
        let current = leading_to(page.parent.as_ref().map_or(&self.path, |(_, path)| path));
        html! {
            nav aria-label="Main" {
                @for section in sorted.chunk_by(|a, b| a.section == b.section) {
                    span.section { (section[0].section) }
                    @for link in section {
                        a href=(link.path) aria-current=[(current == Some(link.path)).then_some("page")] { (link.title) }
                    }
                }
            }
        }
    }

    fn account(&self, token: &Token) -> Markup {
        html! {
            form.account method="post" action="/sign-out" {
                span title="The node that serves this page" { (self.node.name()) }
                span title="Your token" { (token.name) " " (badge(Tone::Plain, token.role)) }
                button.link { "Sign out" }
            }
        }
    }
}

/// The script fills it in for a button that has `data-confirm`.
fn confirmation() -> Markup {
    html! {
        dialog #confirmation aria-labelledby="question" {
            form method="dialog" {
                p #question {}
                .actions { button value="no" autofocus { "Cancel" } button #proceed.danger value="yes" {} }
            }
        }
    }
}

/// The script shows it when a form is sent after the session has ended, so that what was typed is kept.
fn sign_in_again() -> Markup {
    html! {
        dialog #sign-in-again aria-labelledby="signed-out" {
            form.form method="dialog" {
                p #signed-out { "Your session has ended. Sign in to go on; what you typed is kept." }
                .field {
                    label for="token-again" { "Token" }
                    input #token-again type="password" autocomplete="current-password" required;
                    p #wrong-token.problem role="alert" hidden { "That is not this node's token." }
                }
                .actions { button.primary value="yes" { "Sign in" } button value="no" formnovalidate { "Cancel" } }
            }
        }
    }
}
