//! What a member says of itself under `/ha`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::{Url, form_urlencoded};

use super::records::to_json;
use crate::{
    Period,
    store::{Entry, Mirror, Store, StoreError},
};

pub(super) const HA: &str = "/ha";
pub(super) const ADMIN_PREFIX: &str = "a-";

const LARGEST_ENTRY: usize = 4 << 10;
const LONGEST_NAME: usize = 255;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Member {
    pub(super) ip: String,
    /// Its manager's base URL. A node without one cannot be recovered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) catalina: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) web_app: Option<String>,
    /// This and the rest are given by hotseat nodes alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) session_timeout: Option<Period>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MemberId {
    pub(super) catalina: String,
    /// Empty for the root application, as the servlet API has it.
    web_app: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum MemberRole {
    Admin,
    Executor,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Malformed {
    #[error("it is larger than the limit of {LARGEST_ENTRY} bytes")]
    TooLarge,
    #[error("it is not a member's JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it has no `{0}`")]
    Lacks(&'static str),
    #[error("its `catalina` {0}")]
    Catalina(&'static str),
    #[error("its `webApp` must be a context path of up to {LONGEST_NAME} bytes, such as /shop")]
    WebApp,
    #[error("its name must be its encoded identity, {0}")]
    Misnamed(String),
}

impl Member {
    pub(super) fn read(entry: &Entry) -> Result<Self, Malformed> {
        Self::parse(&entry.data)
    }

    fn parse(data: &[u8]) -> Result<Self, Malformed> {
        if data.len() > LARGEST_ENTRY {
            return Err(Malformed::TooLarge);
        }
        let member: Self = serde_json::from_slice(data)?;
        member.check().map(|()| member)
    }

    /// The size is that of the member as the healer would write it, so what passes here also passes in a record.
    pub(super) fn check(&self) -> Result<(), Malformed> {
        match (&self.catalina, &self.web_app) {
            _ if to_json(self).len() > LARGEST_ENTRY => Err(Malformed::TooLarge),
            (None, _) if self.node.is_some() => Ok(()),
            (None, _) => Err(Malformed::Lacks("catalina")),
            (Some(_), None) => Err(Malformed::Lacks("webApp")),
            (Some(catalina), Some(web_app)) => {
                manager_url(catalina).map_err(Malformed::Catalina)?;
                let is_path = web_app.is_empty() || web_app.starts_with('/');
                let is_plain = web_app.len() <= LONGEST_NAME && !web_app.contains(char::is_control);
                if is_path && is_plain { Ok(()) } else { Err(Malformed::WebApp) }
            }
        }
    }

    pub(super) fn identity(&self) -> Option<MemberId> {
        let tidy = |text: &Option<String>| Some(text.as_ref()?.trim().trim_end_matches('/').to_owned());
        Some(MemberId { catalina: tidy(&self.catalina)?, web_app: tidy(&self.web_app)? })
    }
}

impl MemberId {
    /// The context path as a manager spells it.
    pub(super) fn path(&self) -> &str {
        if self.web_app.is_empty() { "/" } else { &self.web_app }
    }

    /// The name of the member's persistent znodes: what Java's `URLEncoder` makes of the identity.
    pub(super) fn key(&self) -> String {
        form_urlencoded::byte_serialize(self.to_string().as_bytes()).collect()
    }

    /// Asks the store who is under `/ha`. Its mirror, which may be behind, only saves reading the known znodes again.
    pub(super) async fn is_registered(&self, store: &Store, ha: &Mirror) -> Result<bool, StoreError> {
        let is_own = |entry: &Entry| Member::read(entry).is_ok_and(|member| member.identity().as_ref() == Some(self));
        for name in store.children(HA).await? {
            let found = match ha.get(&name) {
                Some(entry) => is_own(&entry),
                None => store.get(&format!("{HA}/{name}")).await?.is_some_and(|entry| is_own(&entry)),
            };
            if found {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.catalina, self.web_app)
    }
}

impl MemberRole {
    pub(super) fn of(znode: &str) -> Self {
        if znode.starts_with(ADMIN_PREFIX) { Self::Admin } else { Self::Executor }
    }

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Executor => "executor",
        }
    }
}

/// Reads a manager's base URL. The error does not quote it, since it may hold a password.
pub(super) fn manager_url(text: &str) -> Result<Url, &'static str> {
    if text.len() > LONGEST_NAME {
        return Err("is longer than the limit of 255 bytes");
    }
    let text = text.trim().trim_end_matches('/');
    // The parser would drop a line break, but the identity would keep it.
    let url = Url::parse(text).ok().filter(|_| !text.contains(char::is_control));
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("must be a URL like http://app1:8080")?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err("must not hold credentials, a query or a fragment");
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(catalina: &str, web_app: &str) -> Result<Member, Malformed> {
        Member::parse(json!({"ip": "10.0.0.1", "catalina": catalina, "webApp": web_app}).to_string().as_bytes())
    }

    #[test]
    fn an_identity_ignores_closing_slashes_and_is_encoded_as_java_does() {
        let identity = |catalina, web_app| parse(catalina, web_app).unwrap().identity().unwrap();
        assert_eq!(identity("http://a:80/", "/shop/"), identity("http://a:80", "/shop"));
        assert_eq!(identity("http://a", "/"), identity("http://a", ""));
        assert_eq!(identity("http://a", "").path(), "/");
        assert_eq!(identity("http://a:80", "/é x~*").key(), "http%3A%2F%2Fa%3A80%2F%C3%A9+x%7E*");
    }

    #[test]
    fn a_malformed_member_is_refused_with_its_cause_and_without_its_password() {
        for (member, cause) in [
            (parse("app1:8080", "/shop"), "must be a URL"),
            (parse("http://ops:hunter2@a", "/shop"), "must not hold credentials"),
            (parse("http://a?path=/other", "/shop"), "a query"),
            (parse("http://a\n:80", "/shop"), "must be a URL"),
            (parse(&format!("{:a<256}", "http://a/"), "/shop"), "limit of 255 bytes"),
            (parse("http://a", &format!("{:a<256}", "/")), "up to 255 bytes"),
            (parse("http://a", "shop"), "context path"),
            (parse("http://a", "/a\nb"), "context path"),
            (parse("http://a", &"/".repeat(5_000)), "larger than the limit"),
            (Member::parse(br#"{"ip": "10.0.0.1"}"#), "no `catalina`"),
            (Member::parse(b""), "not a member's JSON"),
        ] {
            let message = member.unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}
