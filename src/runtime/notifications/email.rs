//! Delivery by e-mail, as plain text.

use std::net::IpAddr;

use lettre::{
    AsyncSmtpTransport, AsyncTransport, Tokio1Executor,
    message::{Mailbox, header::ContentType},
};
use url::{Position, Url};

use super::{DeliveryError, Message};
use crate::config::{Problem, Secret, host_name};

pub(super) struct Email<'a> {
    smtp: &'a Secret,
    from: Mailbox,
    to: Vec<Mailbox>,
}

impl<'a> Email<'a> {
    pub(super) fn new(smtp: &'a Secret, from: Option<&str>, to: &[String]) -> Result<Self, Problem> {
        let url =
            Url::parse(smtp.expose()).ok().filter(|url| matches!(url.scheme(), "smtp" | "smtps") && url.has_host());
        // A `/`, `?` or `#` in a password would turn the user's name into the host.
        let url = url.filter(|url| !url[Position::BeforePath..].contains('@'));
        let advice = "write it like smtps://user:password@mail.example.org, with %2F, %3F and %23 for /, ? and #";
        let url = url.ok_or_else(|| Problem::new("smtp", advice))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let has_tls =
            url.scheme() == "smtps" || url.query_pairs().any(|pair| pair == ("tls".into(), "required".into()));
        if url.password().is_some() && !has_tls && !is_local {
            return Err(Problem::new(
                "smtp",
                "would send its password in the clear; use smtps://, or add ?tls=required",
            ));
        }
        let mailbox = |key: &str, text: &str| {
            text.trim().parse().map_err(|_| Problem::new(key, format!("`{text}` is not an e-mail address")))
        };
        if to.is_empty() {
            return Err(Problem::new("to", "must list at least one address"));
        }
        Ok(Self {
            smtp,
            from: mailbox("from", from.ok_or_else(|| Problem::new("from", "is required with `smtp`"))?)?,
            to: to.iter().map(|address| mailbox("to", address)).collect::<Result<_, _>>()?,
        })
    }

    pub(super) async fn send(self, message: &Message) -> Result<(), DeliveryError> {
        let mail = lettre::Message::builder().from(self.from).subject(message.title()).header(ContentType::TEXT_PLAIN);
        let mail = self.to.into_iter().fold(mail, |mail, to| mail.to(to));
        let mail = mail.message_id(Some(format!("<{}@hotseat>", message.id()))).body(message.text(usize::MAX));
        let mail = mail.map_err(|error| DeliveryError::Refused(error.to_string()))?;
        let classify = |error: lettre::transport::smtp::Error| {
            let kind = if error.is_permanent() { DeliveryError::Refused } else { DeliveryError::Unavailable };
            kind(error.to_string())
        };
        let server = AsyncSmtpTransport::<Tokio1Executor>::from_url(self.smtp.expose()).map_err(classify)?;
        let server = server.hello_name(lettre::transport::smtp::extension::ClientId::Domain(host_name()));
        server.build::<Tokio1Executor>().send(mail).await.map(drop).map_err(classify)
    }
}
