//! The `[notifiers.NAME]` tables of a node's settings.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    DeliveryError, Message,
    email::Email,
    webhook::{Format, Webhook},
};
use crate::config::{Period, Problem, Secret, Section, Settings, check_name, schema};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Notifiers(pub(super) BTreeMap<String, Notifier>);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Notifier {
    /// A secret, since a chat service's address holds its token.
    url: Option<Secret>,
    #[schemars(with = "Option<Format>")]
    format: Option<String>,
    template: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    signing_secret: Option<Secret>,
    proxy: Option<Secret>,
    smtp: Option<Secret>,
    from: Option<String>,
    #[serde(default)]
    to: Vec<String>,
    #[serde(default = "yes")]
    pub(super) cluster: bool,
    #[serde(default = "seconds::<60>")]
    pub(super) tasks_after: Period,
    #[serde(default = "seconds::<10>")]
    pub(super) gap: Period,
}

fn yes() -> bool {
    true
}

fn seconds<const SECONDS: u64>() -> Period {
    Period::from_secs(SECONDS)
}

enum Channel<'a> {
    Webhook(Box<Webhook<'a>>),
    Email(Box<Email<'a>>),
}

const DELIVER_WITHIN: Duration = Duration::from_secs(20);

impl Notifiers {
    /// Names match in any letter case, as the environment's variables must.
    pub(crate) fn find<'a>(settings: &'a Settings, name: &str) -> Option<&'a Notifier> {
        settings.get::<Self>()?.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, notifier)| notifier)
    }
}

impl Notifier {
    /// Sends one message, with links to the console at `console`.
    pub(crate) async fn deliver(&self, message: &Message, console: &str) -> Result<(), DeliveryError> {
        let channel = self.channel().map_err(|problem| DeliveryError::Unavailable(problem.to_string()))?;
        let message = message.linked_to(console);
        let delivery = async {
            match channel {
                Channel::Webhook(webhook) => webhook.post(&message).await,
                Channel::Email(email) => email.send(&message).await,
            }
        };
        let silent = || Err(DeliveryError::Unavailable(format!("no answer within {} s", DELIVER_WITHIN.as_secs())));
        tokio::time::timeout(DELIVER_WITHIN, delivery).await.unwrap_or_else(|_| silent())
    }

    /// How often what is firing must be sent again, if at all.
    pub(super) fn repeats_every(&self) -> Option<Duration> {
        matches!(self.format(), Ok(Some(Format::Alertmanager))).then(|| (*self.gap * 6).min(Duration::from_mins(1)))
    }

    fn format(&self) -> Result<Option<Format>, Problem> {
        schema::parse(serde_json::json!(self.format)).map_err(|problem| problem.within("format"))
    }

    fn check(&self) -> Result<(), Problem> {
        self.channel()?;
        if !(100..=300_000).contains(&self.gap.as_millis()) {
            return Err(Problem::new("gap", "must be from 100ms to 5m"));
        }
        if matches!(self.format()?, Some(Format::DingTalk | Format::WeCom)) && self.gap.as_secs() < 3 {
            return Err(Problem::new("gap", "must be at least 3s, since this service takes 20 messages a minute"));
        }
        Ok(())
    }

    fn channel(&self) -> Result<Channel<'_>, Problem> {
        let has_webhook_keys = self.format.is_some()
            || self.template.is_some()
            || !self.headers.is_empty()
            || self.signing_secret.is_some()
            || self.proxy.is_some();
        match (&self.url, &self.smtp) {
            (Some(url), None) if self.from.is_none() && self.to.is_empty() => {
                let (template, secret) = (self.template.as_deref(), self.signing_secret.as_ref());
                Webhook::new(url, self.format()?, template, &self.headers, secret, self.proxy.as_ref())
                    .map(Box::new)
                    .map(Channel::Webhook)
            }
            (None, Some(smtp)) if !has_webhook_keys => {
                Email::new(smtp, self.from.as_deref(), &self.to).map(Box::new).map(Channel::Email)
            }
            _ => Err(Problem::new("", "give either `url` for a webhook, or `smtp`, `from` and `to` for e-mail")),
        }
    }
}

impl Section for Notifiers {
    const KEY: &'static str = "notifiers";

    fn check(&self) -> Result<(), Problem> {
        self.0.iter().try_for_each(|(name, notifier)| {
            check_name(name)?;
            notifier.check().map_err(|problem| problem.within(name))
        })
    }
}
