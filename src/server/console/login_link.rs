//! Links that sign a browser in once, so that nobody has to copy the token, and it appears in no address.

use std::{
    collections::VecDeque,
    io::{IsTerminal, stderr},
    time::Duration,
};

use axum::{Json, Router, extract::State, routing::post};
use clap::Parser;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    config::{Error, Secret, random_hex},
    extension::{
        Registry,
        cli::{Cli, Connection, print},
    },
    runtime::Node,
};

const GOOD_FOR: Duration = Duration::from_mins(15);
const MOST_OPEN: usize = 32;

/// The codes that have not been used, oldest first.
#[derive(Default)]
pub(super) struct LoginCodes(Mutex<VecDeque<(Secret, Instant)>>);

impl LoginCodes {
    fn issue(&self) -> String {
        let (code, mut open) = (random_hex(16), self.0.lock());
        if open.len() == MOST_OPEN {
            open.pop_front();
        }
        open.push_back((Secret::new(&code), Instant::now()));
        code
    }

    pub(super) fn redeem(&self, offered: &str) -> bool {
        let mut open = self.0.lock();
        open.retain(|(_, issued)| issued.elapsed() < GOOD_FOR);
        open.iter().position(|(code, _)| code.matches(offered)).and_then(|index| open.remove(index)).is_some()
    }
}

#[derive(Serialize, Deserialize)]
struct LoginLink {
    link: String,
}

fn login_link(node: &Node) -> LoginLink {
    let code = node.state::<LoginCodes>().map(|codes| codes.issue()).unwrap_or_default();
    LoginLink { link: format!("{}/sign-in?code={code}", node.url()) }
}

pub(super) fn register(registry: &mut Registry) {
    let route = post(async |State(node): State<Node>| Json(login_link(&node)));
    registry.api(Router::new().route("/console/link", route)).command(console);
}

/// Tells the user where the console is. Only a terminal gets a link that signs in: anything else may be a log.
pub(crate) fn announce(node: &Node) {
    if stderr().is_terminal() {
        eprintln!(
            "\n  Console: {}\n  This link signs you in once. `hotseat console` prints another.\n",
            login_link(node).link
        );
    } else {
        tracing::info!("the console is at {}/ (`hotseat console` prints a link that signs you in)", node.url());
    }
}

/// Print a link that signs a browser in to the web console, once
#[derive(Parser)]
#[command(name = "console", after_help = "Example:\n  xdg-open \"$(hotseat console)\"")]
struct Console {
    #[command(flatten)]
    connection: Connection,
}

async fn console(Console { connection }: Console, _: Cli) -> Result<(), Error> {
    let LoginLink { link } = connection.client()?.post(&["console", "link"]).send().await?;
    print(link + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_code_works_once_and_not_after_its_time() {
        let codes = LoginCodes::default();
        let (first, second) = (codes.issue(), codes.issue());
        assert_eq!([codes.redeem(""), codes.redeem(&first), codes.redeem(&first)], [false, true, false]);
        tokio::time::advance(GOOD_FOR).await;
        assert!(!codes.redeem(&second));
    }

    #[test]
    fn only_the_newest_codes_are_kept() {
        let codes = LoginCodes::default();
        let issued: Vec<_> = (0..=MOST_OPEN).map(|_| codes.issue()).collect();
        assert_eq!([codes.redeem(&issued[0]), codes.redeem(&issued[1])], [false, true]);
    }
}
