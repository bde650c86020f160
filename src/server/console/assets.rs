//! The stylesheet, the script and the icon, compiled in.

use axum::{Router, body::Bytes, http::header, routing::get};
use xxhash_rust::xxh3::xxh3_64;

use crate::{extension::console::Pages, runtime::Node};

const STYLE: &str =
    concat!(include_str!("assets/frame.css"), include_str!("assets/content.css"), include_str!("assets/forms.css"));
const SCRIPT: &str = include_str!("assets/console.js");
const ICON: &str = include_str!("assets/icon.svg");

/// It is part of each address, so that a browser can keep the files for good and still sees an upgrade.
struct AssetVersion(u64);

pub(super) fn address(node: &Node, name: &str) -> String {
    format!("/assets/{name}?{:x}", node.state::<AssetVersion>().map_or(0, |version| version.0))
}

pub(super) fn routes(node: &Node) -> Router<Node> {
    let style = STYLE.to_owned() + &Pages::of(node).styles;
    node.provide(AssetVersion(xxh3_64([&style, SCRIPT, ICON].concat().as_bytes())));
    let serve = |media_type: &'static str, text: Bytes| {
        get(([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "max-age=31536000, immutable")], text))
    };
    Router::new()
        .route("/assets/console.css", serve("text/css; charset=utf-8", style.into()))
        .route("/assets/console.js", serve("text/javascript; charset=utf-8", SCRIPT.into()))
        .route("/assets/icon.svg", serve("image/svg+xml", ICON.into()))
}
