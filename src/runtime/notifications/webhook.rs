//! Delivery by HTTP POST, in hotseat's own JSON, in a chat service's, or in a template's.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, value::Serde};
use reqwest::{
    Client, Proxy, StatusCode,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
    redirect,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{DeliveryError, Message, Notification, NotificationStatus, one_line};
use crate::config::{Problem, Secret, with_causes};

const LARGEST_REPLY: usize = 16 << 10;
/// The codes with which DingTalk, WeCom and Feishu say that they are busy, or that messages come too fast.
const BUSY_CODES: [i64; 5] = [-1, 130_101, 410_100, 45_009, 11_232];
/// A shorter part of an address or a header is a word, and no token.
const SHORTEST_TOKEN: usize = 8;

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
        let bare = Notification::event("kind", "subject", "summary");
        for (sample, case) in [(bare.clone().details(["line"]).link("/"), ""), (bare, "with no details or link, ")] {
            let body = webhook.body(&Message::of(sample), Timestamp::now());
            body.map_err(|error| Problem::new("template", format!("{case}{error}")))?;
        }
        Ok(webhook)
    }

    pub(super) async fn post(self, message: &Message) -> Result<(), DeliveryError> {
        let (now, mut url) = (Timestamp::now(), self.url.clone());
        let body = self.body(message, now).map_err(DeliveryError::Refused)?;
        if let Some(secret) = self.signing_secret.filter(|_| self.format == Format::DingTalk).map(Secret::expose) {
            let time = now.as_millisecond().to_string();
            let signature = sign(secret, &format!("{time}\n{secret}"));
            url.query_pairs_mut().append_pair("timestamp", &time).append_pair("sign", &signature);
        }
        let describe = |error: reqwest::Error| DeliveryError::Unavailable(with_causes(&error.without_url()));
        let mut client = Client::builder().no_proxy().redirect(redirect::Policy::none());
        if let Some(proxy) = &self.proxy {
            client = client.proxy(proxy.clone());
        } else if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        let mut request = client.build().map_err(describe)?.post(url.clone()).header("Idempotency-Key", message.id());
        if self.format == Format::DingTalk {
            request = request.header(CONTENT_TYPE, "application/json; charset=utf-8");
        }
        let request = request.json(&body).headers(self.headers.clone());
        let (mut response, mut reply) = (request.send().await.map_err(describe)?, Vec::new());
        while reply.len() < LARGEST_REPLY
            && let Some(chunk) = response.chunk().await.map_err(describe)?
        {
            reply.extend_from_slice(&chunk);
        }
        self.judge(&url, response.status(), &reply)
    }

    /// Reads the reply to a request for `url`. Three of the services refuse with HTTP 200 and a code in the body.
    fn judge(&self, url: &Url, status: StatusCode, reply: &[u8]) -> Result<(), DeliveryError> {
        let code_in = |key: &str| {
            let reply: Value = serde_json::from_slice(reply).ok()?;
            reply[key].as_i64().or_else(|| reply[key].as_str()?.parse().ok())
        };
        let code = match self.format {
            Format::DingTalk | Format::WeCom => code_in("errcode"),
            Format::Feishu => code_in("code").or_else(|| code_in("StatusCode")),
            Format::Json | Format::Slack | Format::Alertmanager => Some(0),
        };
        let is_refusal = match code {
            Some(0) if status.is_success() => return Ok(()),
            Some(code) if BUSY_CODES.contains(&code) => false,
            Some(_) if status.is_success() => true,
            _ => status.is_client_error() && !matches!(status.as_u16(), 408 | 429),
        };
        let cause = format!("HTTP {status}: {}", one_line(&self.without_secrets(url, reply), 200));
        Err(if is_refusal { DeliveryError::Refused(cause) } else { DeliveryError::Unavailable(cause) })
    }

    /// An error page may repeat the request's address and headers.
    fn without_secrets(&self, url: &Url, reply: &[u8]) -> String {
        let query = url.query().unwrap_or_default().split(['&', '=']);
        let headers = self.headers.values().filter_map(|value| value.to_str().ok()).flat_map(str::split_whitespace);
        let password = url.password().unwrap_or_default();
        let parts = url.path().split('/').chain(query).chain(headers).chain([url.username(), password]);
        let mut secrets: Vec<_> = parts.map(str::to_owned).collect();
        secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
        secrets.push(BASE64_STANDARD.encode(format!("{}:{password}", url.username())));
        secrets.retain(|secret| secret.len() >= SHORTEST_TOKEN);
        secrets.iter().fold(String::from_utf8_lossy(reply).into_owned(), |reply, secret| reply.replace(secret, "…"))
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
            Format::Alertmanager => message.notifications.iter().map(alertmanager_alert).collect(),
        })
    }
}

fn alertmanager_alert(notification: &Notification) -> Value {
    let Notification { kind, subject, status, details, link, time, .. } = notification;
    let mut alert = json!({
        "labels": { "alertname": kind, "subject": subject, "source": "hotseat" },
        "annotations": { "summary": notification.headline(), "description": details.join("\n") },
        "startsAt": time,
    });
    // Without an end, an alert lasts for Alertmanager's `resolve_timeout`, so what is firing is repeated.
    if *status == NotificationStatus::Resolved {
        alert["endsAt"] = json!(time);
    }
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
        let own = body(None, Some(r#"{"line": {{ "> " ~ notifications[0].details | join }}}"#)).unwrap();
        assert_eq!(own, json!({ "line": format!("> {LINE}") }));
    }

    #[test]
    fn a_template_that_could_not_work_is_refused_at_the_start() {
        assert!(body(None, Some(r#"{"text": "{{ text }}"}"#)).unwrap_err().message.contains("no quotes"));
        assert!(body(None, Some(r#"{"text": {{ txet }}}"#)).unwrap_err().message.contains("undefined"));
        let needs_details = body(None, Some(r#"{"text": {{ notifications[0].details[0] }}}"#));
        assert!(needs_details.unwrap_err().message.contains("with no details"));
    }

    fn judge(format: Format, status: u16, reply: &str) -> Result<(), DeliveryError> {
        let url = Secret::new("http://me:password@127.0.0.1/hooks/in-the-path?key=in%2Fthe-query");
        let headers = BTreeMap::from([("Authorization".to_owned(), Secret::new("Bearer in-a-header"))]);
        let webhook = Webhook::new(&url, Some(format), None, &headers, None, None).unwrap();
        webhook.judge(&webhook.url, StatusCode::from_u16(status).unwrap(), reply.as_bytes())
    }

    #[test]
    fn a_chat_services_refusal_is_read_from_a_reply_with_http_200() {
        for (format, reply, expected) in [
            (Format::DingTalk, r#"{"errcode": 0, "errmsg": "ok"}"#, "Ok"),
            (Format::DingTalk, r#"{"errcode": "0"}"#, "Ok"),
            (Format::DingTalk, r#"{"errcode": 310000, "errmsg": "sign not match"}"#, "Err(Refused"),
            (Format::DingTalk, r#"{"status": 1111, "errcode": 130101}"#, "Err(Unavailable"),
            (Format::Feishu, r#"{"StatusCode": 0, "code": 0, "msg": "success"}"#, "Ok"),
            (Format::Feishu, r#"{"StatusCode": 0, "code": 19024}"#, "Err(Refused"),
            (Format::WeCom, r#"{"errcode": 45009}"#, "Err(Unavailable"),
            (Format::WeCom, "<html>a proxy's page</html>", "Err(Unavailable"),
            (Format::Slack, "ok", "Ok"),
        ] {
            assert!(format!("{:?}", judge(format, 200, reply)).starts_with(expected), "{reply}");
        }
    }

    #[test]
    fn a_reply_that_repeats_the_request_is_quoted_without_its_secrets() {
        let reply = "in-the-path in%2Fthe-query in/the-query\nin-a-header password bWU6cGFzc3dvcmQ=";
        assert_eq!(judge(Format::Json, 403, reply).unwrap_err().to_string(), "HTTP 403 Forbidden: … … … … … …");
    }

    #[test]
    fn the_longest_message_fits_each_services_limit() {
        let url = Secret::new("http://127.0.0.1/");
        for (letter, count) in [("<", 1), ("<", 30), ("\"", 1), ("\"", 30), ("&", 30), ("語", 1)] {
            let text = letter.repeat(1_000);
            let notification = Notification::firing(&text, &text, &text).details([&text; 5]).link("/".repeat(1_000));
            let message = Message { notifications: vec![notification; count] };
            let body = |format| {
                let webhook = Webhook::new(&url, Some(format), None, &BTreeMap::new(), None, None).unwrap();
                webhook.body(&message, Timestamp::now()).unwrap()
            };
            assert!(body(Format::WeCom)["text"]["content"].as_str().unwrap().len() <= 2_048);
            assert!(body(Format::Slack)["text"].as_str().unwrap().len() <= 40_000);
            assert!(body(Format::Feishu).to_string().len() <= 20_000);
        }
    }
}
