//! Delivery by HTTP POST, in hotseat's own JSON, in a chat service's, or in a template's.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use minijinja::{AutoEscape, Environment, UndefinedBehavior, value::Serde};
use reqwest::{
    Client, Proxy,
    header::{HeaderMap, HeaderName, HeaderValue},
    redirect,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{Message, Notification, Status};
use crate::config::{Problem, Secret, shorten, with_causes};

const LARGEST_REPLY: usize = 16 << 10;
/// Alertmanager ends an alert that is not repeated, unless it is told when. A resolution ends it sooner.
const FIRES_FOR: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Json,
    Slack,
    DingTalk,
    Feishu,
    WeCom,
    Alertmanager,
}

pub(super) struct Webhook<'a> {
    url: Url,
    format: Format,
    template: Option<&'a str>,
    headers: HeaderMap,
    signing_secret: Option<&'a Secret>,
    proxy: Option<Proxy>,
}

impl<'a> Webhook<'a> {
    pub(super) fn new(
        url: &Secret,
        format: Option<Format>,
        template: Option<&'a str>,
        headers: &BTreeMap<String, Secret>,
        signing_secret: Option<&'a Secret>,
        proxy: Option<&Secret>,
    ) -> Result<Self, Problem> {
        let url = Url::parse(url.expose().trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Problem::new("url", "write it like https://hooks.example.org/path"))?;
        if format.is_some() && template.is_some() {
            return Err(Problem::new("template", "give either `format` or `template`"));
        }
        if signing_secret.is_some() && !matches!(format, Some(Format::DingTalk | Format::Feishu)) {
            return Err(Problem::new("signingSecret", "applies only to the formats `dingtalk` and `feishu`"));
        }
        let header = |(name, value): (&String, &Secret)| {
            let header = name.parse::<HeaderName>().ok().zip(value.expose().parse::<HeaderValue>().ok());
            header.ok_or_else(|| Problem::new(format!("headers.{name}"), "is not a valid HTTP header"))
        };
        let headers = headers.iter().map(header).collect::<Result<_, _>>()?;
        let proxy = proxy.map(|proxy| Proxy::all(proxy.expose())).transpose();
        let proxy = proxy.map_err(|_| Problem::new("proxy", "write it like http://proxy.example.org:3128"))?;
        let webhook = Self { url, format: format.unwrap_or(Format::Json), template, headers, signing_secret, proxy };
        let sample = Message::of(Notification::event("kind", "subject", "summary").details(["line"]).link("/"));
        webhook.body(&sample, Timestamp::now()).map_err(|error| Problem::new("template", error))?;
        Ok(webhook)
    }

    pub(super) async fn post(self, message: &Message) -> Result<(), String> {
        let (now, mut url) = (Timestamp::now(), self.url.clone());
        let body = self.body(message, now)?;
        if let Some(secret) = self.signing_secret.filter(|_| self.format == Format::DingTalk).map(Secret::expose) {
            let time = now.as_millisecond().to_string();
            let signature = sign(secret, &format!("{time}\n{secret}"));
            url.query_pairs_mut().append_pair("timestamp", &time).append_pair("sign", &signature);
        }
        let describe = |error: reqwest::Error| with_causes(&error.without_url());
        let mut client = Client::builder().no_proxy().redirect(redirect::Policy::none());
        if url.scheme() == "http" && self.proxy.is_none() {
            client = client.tls_certs_only([]);
        }
        let client =
            self.proxy.into_iter().fold(client, |client, proxy| client.proxy(proxy)).build().map_err(describe)?;
        let request = client.post(url).json(&body).header("Idempotency-Key", message.id()).headers(self.headers);
        let (mut response, mut reply) = (request.send().await.map_err(describe)?, Vec::new());
        while reply.len() < LARGEST_REPLY
            && let Some(chunk) = response.chunk().await.map_err(describe)?
        {
            reply.extend_from_slice(&chunk);
        }
        // These services refuse with HTTP 200 and a code in the body.
        let has_code = matches!(self.format, Format::DingTalk | Format::Feishu | Format::WeCom);
        let is_zero = |reply: Value| ["errcode", "code", "StatusCode"].iter().any(|key| reply[key] == 0);
        if response.status().is_success() && (!has_code || serde_json::from_slice(&reply).is_ok_and(is_zero)) {
            return Ok(());
        }
        // An error page may repeat the address, and with it the token.
        let tokens = self.url.path().split('/').chain(self.url.query().unwrap_or_default().split(['&', '=']));
        let reply = String::from_utf8_lossy(&reply).into_owned();
        let reply = tokens.filter(|part| part.len() >= 12).fold(reply, |reply, token| reply.replace(token, "…"));
        Err(format!("HTTP {}: {}", response.status(), shorten(reply.trim(), 200)))
    }

    /// Each service gets a type of message in which it reads no markup, or else text in which there is none left.
    fn body(&self, message: &Message, now: Timestamp) -> Result<Value, String> {
        Ok(match self.format {
            Format::Json => {
                let (id, title, text) = (message.id(), message.title(), message.text(usize::MAX));
                let own = json!({ "id": id, "title": title, "text": text, "notifications": message.notifications });
                return self.template.map_or(Ok(own.clone()), |template| render(template, &own));
            }
            Format::Slack => {
                let text = message.text(4_000).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                json!({ "text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false })
            }
            Format::DingTalk => json!({ "msgtype": "text", "text": { "content": message.text(4_000) } }),
            Format::WeCom => {
                // Its limit is 2,048 bytes, and it has no way to escape `<@name>` or `<a>`.
                let texts = [2_048, 680].map(|bytes| message.text(bytes).replace('<', "‹"));
                json!({ "msgtype": "text", "text": { "content": texts.iter().find(|text| text.len() <= 2_048) } })
            }
            Format::Feishu => {
                let lines = message.text(4_000);
                let lines: Vec<_> = lines.lines().map(|line| json!([{ "tag": "text", "text": line }])).collect();
                let mut body = json!({ "msg_type": "post", "content": { "post": { "zh_cn": { "content": lines } } } });
                if let Some(secret) = self.signing_secret {
                    body["timestamp"] = now.as_second().to_string().into();
                    body["sign"] = sign(&format!("{}\n{}", now.as_second(), secret.expose()), "").into();
                }
                body
            }
            Format::Alertmanager => message.notifications.iter().map(|it| alertmanager_alert(it, now)).collect(),
        })
    }
}

fn alertmanager_alert(notification: &Notification, now: Timestamp) -> Value {
    let Notification { kind, subject, details, link, time, .. } = notification;
    let ends_at = match notification.status {
        Status::Event => now + SignedDuration::from_mins(5),
        Status::Firing => now + FIRES_FOR,
        Status::Resolved => *time,
    };
    let mut alert = json!({
        "labels": { "alertname": kind, "subject": subject, "source": "hotseat" },
        "annotations": { "summary": notification.headline(), "description": details.join("\n") },
        "startsAt": time,
        "endsAt": ends_at,
    });
    if let Some(link) = link {
        alert["generatorURL"] = link.as_str().into();
    }
    alert
}

/// Each `{{ value }}` is written as JSON, so no text can break out of its place.
fn render(template: &str, values: &Value) -> Result<Value, String> {
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::Json);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(1_000_000));
    let text = environment.render_str(template, Serde(values)).map_err(|error| error.to_string())?;
    let advice = "each {{ value }} is written as JSON, so put no quotes around it";
    serde_json::from_str(&text).map_err(|error| format!("it does not give JSON ({error}); {advice}"))
}

fn sign(key: &str, text: &str) -> String {
    BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = r#"<!channel> <at user_id="all"> "}, "x": {{ 1 }}"#;

    fn body(format: Option<Format>, template: Option<&str>) -> Result<Value, Problem> {
        let (url, secret) = (Secret::new("http://127.0.0.1/"), Secret::new("secret"));
        let secret = Some(&secret).filter(|_| format == Some(Format::Feishu));
        let message = Message::of(Notification::firing("alert", "errors", "too many").details([LINE]));
        let webhook = Webhook::new(&url, format, template, &BTreeMap::new(), secret, None)?;
        Ok(webhook.body(&message, Timestamp::from_second(1_700_000_000).unwrap()).unwrap())
    }

    #[test]
    fn a_line_of_a_log_stays_text_in_every_format() {
        let at =
            |format, pointer| body(Some(format), None).unwrap().pointer(pointer).unwrap().as_str().unwrap().to_owned();
        assert!(at(Format::Slack, "/text").contains("&lt;!channel&gt;"));
        assert!(at(Format::WeCom, "/text/content").contains("‹!channel> ‹at"));
        assert!(at(Format::DingTalk, "/text/content").ends_with(LINE));
        assert_eq!(at(Format::Feishu, "/content/post/zh_cn/content/1/0/text").trim(), LINE);
        assert_eq!(at(Format::Feishu, "/sign"), "fiWS2+gh28DOydAv7hzONH/mDn9+b1Y4Y5ivXWXy8vA=");
        assert_eq!(at(Format::Alertmanager, "/0/annotations/description"), LINE);
        let own = body(None, Some(r#"{"line": {{ "> " ~ notifications[0].details[0] }}}"#)).unwrap();
        assert_eq!(own, json!({ "line": format!("> {LINE}") }));
    }

    #[test]
    fn a_template_that_could_not_work_is_refused_at_the_start() {
        assert!(body(None, Some(r#"{"text": "{{ text }}"}"#)).unwrap_err().message.contains("no quotes"));
        assert!(body(None, Some(r#"{"text": {{ txet }}}"#)).unwrap_err().message.contains("undefined"));
    }
}
