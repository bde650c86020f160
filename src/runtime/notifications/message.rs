//! Notifications that are sent together.

use serde::{Deserialize, Serialize};

use super::{Notification, NotificationStatus};

/// Two full messages still fit a checkpoint.
const MOST_NOTIFICATIONS: usize = 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Message {
    pub(super) notifications: Vec<Notification>,
}

impl Message {
    pub(crate) fn of(notification: Notification) -> Self {
        Self { notifications: vec![notification] }
    }

    /// Returns whether there was room.
    pub(super) fn add(&mut self, new: Notification) -> bool {
        let is_alike = |old: &&mut Notification| {
            (&old.kind, &old.subject, old.status) == (&new.kind, &new.subject, NotificationStatus::Event)
        };
        if let Some(first) =
            self.notifications.iter_mut().find(is_alike).filter(|_| new.status == NotificationStatus::Event)
        {
            first.count += new.count;
        } else if self.is_full() {
            return false;
        } else {
            self.notifications.push(new);
        }
        true
    }

    pub(super) fn is_full(&self) -> bool {
        self.notifications.len() >= MOST_NOTIFICATIONS
    }

    pub(super) fn is_empty(&self) -> bool {
        self.notifications.is_empty()
    }

    /// Turns paths into links to the console at `url`.
    pub(super) fn linked_to(&self, url: &str) -> Self {
        let linked = |it: &Notification| Notification {
            link: it.link.as_ref().map(|path| format!("{url}{path}")),
            ..it.clone()
        };
        Self { notifications: self.notifications.iter().map(linked).collect() }
    }

    /// For a receiver that objects to some text, such as a line of a log.
    pub(super) fn without_details(&self) -> Self {
        let reduced = |it: &Notification| it.clone().details(["(the details were refused by the receiver)"]);
        Self { notifications: self.notifications.iter().map(reduced).collect() }
    }

    /// Stands in for a message that its receiver takes in no form.
    pub(super) fn refusal_notice(&self, node: &str) -> Self {
        let summary = format!("the receiver refused a message; its text is in the log of node {node}");
        Self::of(Notification { id: self.id().to_owned(), ..Notification::event("messageRefused", node, &summary) })
    }

    /// The same each time that the message is sent.
    pub(super) fn id(&self) -> &str {
        self.notifications.first().map_or("", |first| &first.id)
    }

    pub(super) fn title(&self) -> String {
        match &self.notifications[..] {
            [] => String::new(),
            [only] => format!("[hotseat] {}", only.headline()),
            [first, rest @ ..] => format!("[hotseat] {}, and {} more", first.headline(), rest.len()),
        }
    }

    /// The fullest text that fits `bytes`: with details, or with headlines alone, or with only the first of those.
    pub(super) fn text(&self, bytes: usize) -> String {
        let in_full = |it: &Notification| {
            let lines = it.details.iter().chain(&it.link).map(|line| format!("\n  {line}"));
            format!("[hotseat] {}{}", it.headline(), lines.collect::<String>())
        };
        let full = self.notifications.iter().map(in_full).collect::<Vec<_>>().join("\n");
        let brief = (1..=self.notifications.len()).rev().map(|count| {
            let (shown, rest) = self.notifications.split_at(count);
            let lines = shown.iter().map(|it| format!("[hotseat] {}", it.headline())).chain(shown[0].link.clone());
            lines.chain((!rest.is_empty()).then(|| format!("and {} more", rest.len()))).collect::<Vec<_>>().join("\n")
        });
        std::iter::once(full).chain(brief).find(|text| text.len() <= bytes).unwrap_or_else(|| self.title())
    }
}

impl Notification {
    pub(super) fn headline(&self) -> String {
        match (self.status, self.count) {
            (NotificationStatus::Resolved, _) => format!("resolved: {}", self.summary),
            (_, 1) => self.summary.clone(),
            (_, count) => format!("{} ({count} times)", self.summary),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_is_counted_and_a_long_message_is_cut_to_its_headlines() {
        let mut message = Message::default();
        let event =
            |job: usize| Notification::event("kind", &job.to_string(), "a job\r\ngave up").details(["x".repeat(999)]);
        assert!((0..3_000).all(|number| message.add(event(number % MOST_NOTIFICATIONS))));
        assert!(!message.add(event(MOST_NOTIFICATIONS)));
        assert_eq!(message.title(), "[hotseat] a job  gave up (100 times), and 29 more");
        assert!(message.text(20_000).contains("xxx") && !message.text(2_000).contains("xxx"));
        assert!(message.text(100).ends_with("and 28 more"));
    }
}
