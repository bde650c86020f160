//! Headless Chromium, driven through the WebDriver protocol.

use std::process::Command;

use reqwest::{Client, Method};
use serde_json::{Value, json};

use crate::support::{Node, PATIENCE, Process, Scratch, eventually, free_port, until};

/// WebDriver's codes for keys.
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const CONTROL: &str = "\u{e009}";
pub const ESCAPE: &str = "\u{e00c}";

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// It reaches nothing but loopback.
const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1400,1000",
];

pub struct Browser {
    http: Client,
    session: String,
    _driver: Process,
}

impl Browser {
    pub async fn start(scratch: &Scratch) -> Self {
        let port = free_port();
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("TMPDIR", scratch.path());
        let _driver = Process::spawn(&mut command, &scratch.join("chromedriver.output"));
        let http = Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        let mut browser = Self { http, session: format!("http://127.0.0.1:{port}"), _driver };
        until("chromedriver listens", async || browser.ask(Method::GET, "/status", json!({})).await.is_ok()).await;

        let mut arguments = FLAGS.map(str::to_owned).to_vec();
        arguments.push(format!("--user-data-dir={}", scratch.join("chromium").display()));
        arguments.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let wanted =
            json!({ "goog:chromeOptions": { "args": arguments }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let session = browser.post("/session", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.session += &format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    /// Starts a browser, and follows the link that `hotseat console` prints.
    pub async fn signed_in(scratch: &Scratch, node: &Node) -> Self {
        let browser = Self::start(scratch).await;
        browser.open(node.cli(&["console"]).await.ok().trim()).await;
        browser.sees("h1", "Overview").await;
        browser
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await;
    }

    pub async fn end_session(&self) {
        self.ask(Method::DELETE, "/cookie", json!({})).await.unwrap();
    }

    /// Clicks the link or button that reads `text`.
    pub async fn click(&self, text: &str) {
        let path = format!("//*[self::a or self::button][normalize-space() = '{text}'][not(ancestor::dialog)]");
        self.act("xpath", &path, "click", json!({})).await;
    }

    pub async fn click_on(&self, selector: &str) {
        self.act("css selector", selector, "click", json!({})).await;
    }

    /// Types over what the control with this name holds.
    pub async fn fill(&self, name: &str, text: &str) {
        let selector = format!("[name='{name}']");
        self.act("css selector", &selector, "clear", json!({})).await;
        self.act("css selector", &selector, "value", json!({ "text": text })).await;
    }

    /// Presses keys, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|what| json!({ "type": what, "value": key })));
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) });
        self.post("/actions", json!({ "actions": [keyboard] })).await;
    }

    /// Drags the mouse from the middle of an element to the right.
    pub async fn drag_across(&self, selector: &str, pixels: i32) {
        let element = self.post("/element", json!({ "using": "css selector", "value": selector })).await;
        let to = |x| json!({ "type": "pointerMove", "origin": element, "x": x, "y": 0 });
        let [down, up] = ["pointerDown", "pointerUp"].map(|what| json!({ "type": what, "button": 0 }));
        let mouse = json!({ "type": "pointer", "id": "mouse", "actions": [to(0), down, to(pixels), up] });
        self.post("/actions", json!({ "actions": [mouse] })).await;
    }

    /// Presses Tab until the focus is on the element with this text or name.
    pub async fn tab_to(&self, label: &str) {
        for _ in 0..60 {
            if self.run("const at = document.activeElement; return at.name || at.innerText").await == label {
                return;
            }
            self.press(TAB).await;
        }
        panic!("the keyboard does not reach {label}");
    }

    /// Waits until an element that `selector` matches shows `text`.
    pub async fn sees(&self, selector: &str, text: &str) {
        let script = "return [...document.querySelectorAll(arguments[0])]\
            .filter(found => found.checkVisibility()).map(found => found.value || found.innerText)";
        let look =
            async || self.ask(Method::POST, "/execute/sync", json!({ "script": script, "args": [selector] })).await;
        let shows =
            |texts: &Value| texts.as_array().unwrap().iter().any(|shown| shown.as_str().unwrap().contains(text));
        eventually(&format!("{selector} shows {text}"), look, |texts| texts.as_ref().is_ok_and(shows)).await.unwrap();
    }

    pub async fn run(&self, script: &str) -> Value {
        self.post("/execute/sync", json!({ "script": script, "args": [] })).await
    }

    /// Asserts that no script failed, and that the content security policy stopped nothing.
    pub async fn assert_no_errors(&self) {
        let entries = self.post("/se/log", json!({ "type": "browser" })).await;
        assert!(entries.as_array().unwrap().iter().all(|entry| entry["source"] == "network"), "{entries:#}");
    }

    /// Waits for the element, since the page may still be on its way.
    async fn act(&self, using: &str, selector: &str, verb: &str, body: Value) {
        let attempt = async || {
            let found = self.ask(Method::POST, "/element", json!({ "using": using, "value": selector })).await?;
            self.ask(Method::POST, &format!("/element/{}/{verb}", found[ELEMENT].as_str().unwrap()), body.clone()).await
        };
        eventually(&format!("{selector} takes a {verb}"), attempt, Result::is_ok).await.unwrap();
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.ask(Method::POST, path, body).await.unwrap()
    }

    async fn ask(&self, method: Method, path: &str, body: Value) -> Result<Value, String> {
        let sent = self.http.request(method, format!("{}{path}", self.session)).json(&body).send().await;
        let response = sent.map_err(|error| error.to_string())?;
        let succeeded = response.status().is_success();
        let value = response.json::<Value>().await.map_err(|error| error.to_string())?["value"].take();
        if succeeded { Ok(value) } else { Err(value["message"].to_string()) }
    }
}
