//! The `[api]` table: tokens, their roles, and the listener's certificate.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error as _};

use crate::config::{Identity, Problem, Secret, check_name};

/// What a token may do in the API and the console. Each role may do all that the roles before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TokenRole {
    /// Reads everything, and changes nothing.
    ReadOnly,
    /// Also controls the work that is defined: pauses tasks, triggers jobs, drains nodes and the like.
    Operator,
    /// Also changes definitions and checkpoints, and deletes data.
    Admin,
}

impl fmt::Display for TokenRole {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::ReadOnly => "read-only",
            Self::Operator => "operator",
            Self::Admin => "admin",
        })
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ApiSettings {
    pub(crate) token: Option<Secret>,
    read_only_token: Option<Secret>,
    tokens: BTreeMap<String, NamedToken>,
    pub(crate) tls: Option<Identity>,
}

#[derive(Debug, Deserialize, JsonSchema)]
struct NamedToken {
    token: Secret,
    #[serde(deserialize_with = "role")]
    role: TokenRole,
}

/// The `config` crate would refuse an unknown role in Rust's terms.
fn role<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TokenRole, D::Error> {
    let advice = |_| D::Error::custom("expected one of: read-only, operator, admin");
    serde_json::from_value(String::deserialize(deserializer)?.into()).map_err(advice)
}

impl ApiSettings {
    /// The name of the node's own token, whether the settings give it or the node makes it.
    pub(crate) const OWN_TOKEN: &str = "api.token";
    const READ_ONLY_TOKEN: &str = "api.readOnlyToken";

    /// The name, role and value of each token but the node's own.
    pub(crate) fn other_tokens(&self) -> impl Iterator<Item = (&str, TokenRole, &Secret)> {
        let read_only = self.read_only_token.iter().map(|token| (Self::READ_ONLY_TOKEN, TokenRole::ReadOnly, token));
        read_only.chain(self.tokens.iter().map(|(name, named)| (name.as_str(), named.role, &named.token)))
    }

    pub(super) fn check(&self) -> Result<(), Problem> {
        let unnamed = [(Self::OWN_TOKEN, &self.token), (Self::READ_ONLY_TOKEN, &self.read_only_token)];
        let mut tokens: Vec<_> =
            unnamed.iter().filter_map(|(key, token)| Some(((*key).to_owned(), token.as_ref()?))).collect();
        for (name, named) in &self.tokens {
            check_name(name).map_err(|problem| problem.within("api.tokens"))?;
            if unnamed.iter().any(|(key, _)| key == name) {
                return Err(Problem::new("api.tokens", format!("the name `{name}` is taken; choose another")));
            }
            tokens.push((format!("api.tokens.{name}.token"), &named.token));
        }
        for (index, (key, token)) in tokens.iter().enumerate() {
            if !token.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(Problem::new(key, "use only ASCII letters, digits and signs, with no space"));
            }
            if let Some((other, _)) = tokens[..index].iter().find(|(_, other)| other.matches(token.expose())) {
                return Err(Problem::new(key, format!("must differ from {other}")));
            }
        }
        Ok(())
    }
}
