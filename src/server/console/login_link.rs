//! Links that sign a browser in once, so that nobody has to copy the token, and it appears in no address.

use std::{
    collections::VecDeque,
    io::{IsTerminal, stderr},
    time::Duration,
};

use axum::{Extension, Json, extract::State};
use clap::Parser;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    config::{Error, Secret, TokenRole, random_hex},
    extension::{
        Registry,
        cli::{Cli, Connection, print},
        openapi::Operation,
    },
    runtime::Node,
    server::http::Token,
};

const GOOD_FOR: Duration = Duration::from_mins(15);
/// For each token.
const MOST_OPEN: usize = 32;

/// The codes that have not been used, oldest first, each with the token that asked for it.
#[derive(Default)]
pub(super) struct LoginCodes(Mutex<VecDeque<(Secret, Token, Instant)>>);

impl LoginCodes {
    fn issue(&self, token: Token) -> String {
        let (code, mut open) = (random_hex(16), self.0.lock());
        let own: Vec<_> = (0..open.len()).filter(|index| open[*index].1.name == token.name).collect();
        if own.len() == MOST_OPEN {
            open.remove(own[0]);
        }
        open.push_back((Secret::new(&code), token, Instant::now()));
        code
    }

    pub(super) fn redeem(&self, offered: &str) -> Option<Token> {
        let mut open = self.0.lock();
        open.retain(|(_, _, issued)| issued.elapsed() < GOOD_FOR);
        let index = open.iter().position(|(code, ..)| code.matches(offered))?;
        open.remove(index).map(|(_, token, _)| token)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct LoginLink {
    link: String,
}

fn login_link(node: &Node, token: Token) -> LoginLink {
    let code = node.state::<LoginCodes>().map(|codes| codes.issue(token)).unwrap_or_default();
    LoginLink { link: format!("{}/sign-in?code={code}", node.url()) }
}

pub(super) fn register(registry: &mut Registry) {
    let make = async |State(node): State<Node>, Extension(token): Extension<Token>| Json(login_link(&node, token));
    let link = Operation::post("/console/link", make)
        .role(TokenRole::ReadOnly)
        .about("makeConsoleLink", "Makes a link that signs a browser in to the console once, with the caller's role.");
    registry.operations("Nodes", [link]).command(console);
}

/// Tells the user where the console is. Only a terminal gets a link that signs in: anything else may be a log.
pub(crate) fn announce(node: &Node) {
    if let Some(own) = Token::all(node).next().filter(|_| stderr().is_terminal()) {
        eprintln!(
            "\n  Console: {}\n  This link signs you in once. `hotseat console` prints another.\n",
            login_link(node, own).link
        );
    } else {
        tracing::info!("the console is at {}/ (`hotseat console` prints a link that signs you in)", node.url());
    }
}

/// Print a link that signs a browser in to the web console, once, with the role of your token
#[derive(Parser)]
#[command(name = "console", after_help = "Example:\n  xdg-open \"$(hotseat console)\"")]
struct ConsoleCommand {
    #[command(flatten)]
    connection: Connection,
}

async fn console(ConsoleCommand { connection }: ConsoleCommand, _: Cli) -> Result<(), Error> {
    let LoginLink { link } = connection.client()?.post(&["console", "link"]).send().await?;
    print(link + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn issue(codes: &LoginCodes, name: &str) -> String {
        codes.issue(Token { name: name.to_owned(), role: TokenRole::Admin, value: Secret::new(name) })
    }

    #[tokio::test(start_paused = true)]
    async fn a_code_works_once_and_not_after_its_time() {
        let codes = LoginCodes::default();
        let (first, second) = (issue(&codes, "ann"), issue(&codes, "ann"));
        assert_eq!(["", &first, &first].map(|code| codes.redeem(code).is_some()), [false, true, false]);
        tokio::time::advance(GOOD_FOR).await;
        assert!(codes.redeem(&second).is_none());
    }

    #[test]
    fn only_the_newest_codes_of_each_token_are_kept() {
        let codes = LoginCodes::default();
        let other = issue(&codes, "bob");
        let issued: Vec<_> = (0..=MOST_OPEN).map(|_| issue(&codes, "ann")).collect();
        assert_eq!([&issued[0], &issued[1], &other].map(|code| codes.redeem(code).is_some()), [false, true, true]);
    }
}
