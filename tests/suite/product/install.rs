//! What users install: the package, and the unit that runs it.

use std::{fs, path::Path, process::Command};

use super::{project, read};
use crate::support::{Node, Scratch, run};

/// Shared with the tests' own build, so that most dependencies are built already.
fn target() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

async fn succeed(program: &str, arguments: &[&str], directory: &Path) -> String {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(directory).env("CARGO_TARGET_DIR", target());
    run(command, "").await.ok()
}

#[tokio::test]
#[ignore = "builds a crate: run tests/run"]
async fn an_outside_crate_adds_a_worker_type_to_the_packaged_framework_alone() {
    let (scratch, version) = (Scratch::new(), env!("CARGO_PKG_VERSION"));
    succeed(env!("CARGO"), &["package", "--locked", "--offline", "--no-verify", "--allow-dirty"], &project("")).await;
    let package = target().join(format!("package/hotseat-{version}.crate"));
    succeed("tar", &["xmf", package.to_str().unwrap()], scratch.path()).await;

    let guide = read("docs/workers.md");
    let dependencies = guide.split("```").find_map(|block| block.strip_prefix("toml\n")).unwrap();
    let dependencies = dependencies.replace("hotseat = {", &format!("hotseat = {{ path = '../hotseat-{version}',"));
    scratch.write(
        "outside/Cargo.toml",
        format!("[package]\nname = 'outside'\nedition = '2024'\n[profile.dev]\ndebug = false\n{dependencies}"),
    );
    let test = guide
        .split("```")
        .find_map(|block| block.strip_prefix("rust\n").filter(|code| code.contains("Harness")))
        .unwrap();
    scratch.write("outside/src/main.rs", read("examples/ticker.rs") + test);
    fs::copy(project("Cargo.lock"), scratch.join("outside/Cargo.lock")).unwrap();
    succeed(env!("CARGO"), &["build", "--offline"], &scratch.join("outside")).await;
    assert!(succeed(env!("CARGO"), &["test", "--offline"], &scratch.join("outside")).await.contains("1 passed"));
    assert!(!fs::read_to_string(scratch.join("outside/Cargo.lock")).unwrap().contains("tantivy"));

    let node = Node::builder(&scratch, "a").program(target().join("debug/outside")).start().await;
    node.put("tasks/ticker/t", serde_json::json!({"every": "10ms"})).await;
    node.task_where("ticker/t", "it ticks", |task| task["checkpoint"].as_u64() > Some(2)).await;
    assert!(!node.cli(&["--help"]).await.ok().contains("dead-letters"));
}

#[tokio::test]
#[ignore = "needs systemd-analyze: run tests/run"]
async fn systemd_accepts_the_unit_and_rates_it_as_hardened() {
    let scratch = Scratch::new();
    let unit = read("conf/hotseat.service").replace("/usr/local/bin/hotseat", env!("CARGO_BIN_EXE_hotseat"));
    let unit = scratch.write("hotseat.service", unit);
    let mut verify = Command::new("systemd-analyze");
    verify.args(["verify", &unit]);
    let verified = run(verify, "").await;
    assert!(verified.status == 0 && !verified.stderr.contains("hotseat.service"), "{verified:?}");
    succeed("systemd-analyze", &["security", "--offline=true", "--threshold=20", &unit], scratch.path()).await;
}
