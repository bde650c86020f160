//! What `hotseat doctor` says of the `[executors]` settings.

use std::{env, path::Path};

use rustix::fs::{Access, access};

use super::{protocol::ExecutorClient, settings::ExecutorSettings};
use crate::{Finding, Settings};

/// What XXL-JOB ships with.
const WELL_KNOWN_TOKEN: &str = "default_token";

pub(super) async fn diagnose(node: &Settings, has_handlers: bool) -> Vec<Finding> {
    let Some(settings) = node.get::<ExecutorSettings>() else {
        let off = Finding::problem("this program's job handlers are off", "set executors.token");
        return Vec::from_iter(has_handlers.then_some(off));
    };
    let mut findings = vec![if settings.token.matches(WELL_KNOWN_TOKEN) {
        Finding::problem("executors.token is XXL-JOB's well-known default", "choose another, here and on each executor")
    } else if node.is_api_token(&settings.token) {
        Finding::problem("executors.token also opens the API, to every executor", "give it a value of its own")
    } else {
        Finding::ok("executors can register at /xxl-job-admin, with executors.token")
    }];
    match ExecutorClient::new(settings) {
        Err(problem) => findings.push(Finding::problem(problem.to_string(), "mend that setting")),
        Ok(client) if has_handlers || !settings.commands.is_empty() => findings.push(own_address(node, &client).await),
        Ok(_) => {}
    }
    findings.extend(settings.commands.iter().filter_map(|(name, words)| Some(command(name, words.first()?))));
    findings
}

async fn own_address(node: &Settings, client: &ExecutorClient) -> Finding {
    let host = node.advertised_host();
    match client.check_address(&format!("http://{host}")).await {
        Ok(()) => Finding::ok(format!("this node is an executor at {host}, which executors.allow admits")),
        Err(error) => Finding::problem(
            format!("this node cannot register as an executor: {error}"),
            "add its network to executors.allow on every node, or set advertise",
        ),
    }
}

fn command(name: &str, program: &str) -> Finding {
    let is_runnable = |path: &Path| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    let on_path =
        || env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|bin| is_runnable(&bin.join(program)));
    let is_found = if program.contains('/') { is_runnable(Path::new(program)) } else { on_path() };
    if is_found {
        return Finding::ok(format!("the command `{name}` can run {program}"));
    }
    Finding::problem(
        format!("the command `{name}` cannot run {program}"),
        format!("begin executors.commands.{name} with the path of an executable file, and list each argument apart"),
    )
}
