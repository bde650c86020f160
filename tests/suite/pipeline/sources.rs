//! Logs with no log type, standard input, containers, and fields that do not come from the text.

use super::*;
use crate::support::hotseat;

const ACCESS: &str = "192.0.2.1 - - [05/Mar/2026:10:00:00 +0100] \"GET /a HTTP/1.1\" 404 5 \"-\" \"ua\"\n";

const POD: &str = "pods/shop_web-7d9_0a1b/app/0.log";
const POD_LOG: &str = "\
2026-03-05T10:00:00.1Z stderr P 2026-03-05T09:59:59Z ERROR [main] c.e.App - fai
2026-03-05T10:00:00.2Z stdout F 2026-03-05T09:59:58Z INFO [main] c.e.App - fine
2026-03-05T10:00:00.3Z stderr F led
2026-03-05T10:00:00.4Z stderr F \tat c.e.App.main(App.java:3)
";

fn write_pod_log(scratch: &Scratch) -> String {
    fs::create_dir_all(scratch.join(POD).parent().unwrap()).unwrap();
    scratch.write(POD, POD_LOG)
}

/// The values of `keys` in each event, sorted.
fn values(events: &[Value], keys: &[&str]) -> Vec<String> {
    let value = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut rows =
        Vec::from_iter(events.iter().map(|event| Vec::from_iter(keys.iter().map(|key| value(&event[key]))).join(" ")));
    rows.sort();
    rows
}

#[tokio::test]
async fn tail_recognises_each_file_says_so_and_keeps_its_choice() {
    let scratch = Scratch::new();
    let access = scratch.write("access.log", ACCESS);
    scratch.write("worker.log", "[2026-03-05 10:00:00] worker 3 ERROR cannot reach the cache\n    retrying\n");
    scratch.write("wtmp.log", b"\x02\0\0\0root\0\0\0\0tty1\0\0\0\0".repeat(20));
    let given = scratch.write("given.log", ACCESS);
    let (all, banner) = (scratch.join("*.log").display().to_string(), scratch.write("banner.txt", "{}\n"));
    let flags = ["--tail", &given, "--log-type", "text", "--tail", &banner, "--log-type", "json", "--tail", &all];
    let mut node = Node::builder(&scratch, "a").args(&flags).start().await;
    assert_eq!(found(&node, &["nginx-access", "response:404"], 1).await, 1);
    assert_eq!(found(&node, &["text"], 2).await, 2);
    assert_eq!(found(&node, &["text", "level:ERROR AND retrying"], 1).await, 1);
    assert_eq!(found(&node, &["json"], 1).await, 1);
    assert!(node.process.output().contains(&format!("reading {access} as nginx-access")));
    node.task_where("etl/tail", "it is named", |task| task["notes"].to_string().contains("wtmp.log: it is not text"))
        .await;

    // By now the file would pass for JSON.
    node.stop().await;
    append(access.as_ref(), "{\"a\":1}\n".repeat(50));
    node.restart().await;
    node.task_where("etl/tail", "they fail as access lines", |task| task["deadLetters"] == 50).await;
}

#[tokio::test]
async fn an_orderly_stop_delivers_all_that_standard_input_has_given() {
    let (scratch, (output, mut input)) = (Scratch::new(), std::io::pipe().unwrap());
    let definitions = "logTypes.j = { grok = ['^E'], multiline = { start = '^E', timeout = '1h' } }";
    let mut command = node_with(&scratch, "a", definitions).args(&["--tail", "-", "--log-type", "j"]).command();
    let mut node = crate::support::Process::spawn_reading(&mut command, output.into(), &scratch.join("output"));
    input.write_all(b"E first\nE second\n at a\n at b").unwrap();
    let directory = scratch.join("a");
    let search = async |query| {
        let arguments = ["search", "j", query, "--count", "--data-dir", directory.to_str().unwrap()];
        crate::support::hotseat(&arguments).await.stdout
    };
    until("the node is up", async || directory.join("url").exists()).await;
    until("the first event is found", async || search("first").await == "1\n").await;
    node.signal(rustix::process::Signal::TERM);
    assert!(node.exit().await.success());
    assert_eq!(search("second a b").await, "1\n");
}

#[tokio::test]
async fn the_order_of_a_files_dates_outlasts_a_restart_and_crosses_a_stream() {
    let scratch = Scratch::new();
    let log = scratch.write("till.log", "01/03/2025 10:00:00 a\n13/03/2025 10:00:00 b\n");
    let definitions = "[tasks]
        collect.t = { logType = 'text', from.files = ['*.log'], to.stream = 'raw' }
        etl.t = { logType = 'text', from.stream = 'raw', to.file = 'out.ndjson' }";
    run_until_idle(&scratch, definitions).await.ok();
    append(log.as_ref(), "01/04/2025 10:00:00 c\n");
    scratch.write("other.log", "01/04/2025 10:00:00 d\n");
    let ran = run_until_idle(&scratch, definitions).await;
    let expected =
        ["a 2025-03-01", "b 2025-03-13", "c 2025-04-01", "d 2025-01-04"].map(|day| format!("{day}T10:00:00Z"));
    assert_eq!(values(&output(&scratch), &["message", "@timestamp"]), expected);
    let said = ran.stdout + &ran.stderr;
    assert!(said.contains("other.log: its dates do not show") && !said.contains("till.log: its dates"), "{said}");
}

#[tokio::test]
async fn standard_input_is_read_to_its_end() {
    let scratch = Scratch::new();
    for flags in [&["--log-type", "nginx-access"][..], &[]] {
        let node = Node::builder(&scratch, "a").args(&["--until-idle", "--tail", "-"]).args(flags);
        run(node.command(), ACCESS.repeat(1500).trim_end()).await.ok();
    }
    // The stored task has nothing to read on a node that was not given `-`.
    run(Node::builder(&scratch, "a").args(&["--until-idle"]).command(), ACCESS).await.ok();
    let node = Node::builder(&scratch, "a").start().await;
    assert_eq!(found(&node, &["nginx-access", "@file:stdin"], 3000).await, 3000);
}

#[tokio::test]
async fn a_containers_log_is_unwrapped_alike_through_a_stream_and_by_parse() {
    let scratch = Scratch::new();
    let log = write_pod_log(&scratch);
    let definitions = "
        logTypes.app = { extends = 'java', container = true }
        [tasks]
        collect.t = { logType = 'container', from.files = ['pods/*/*/*.log'], to.stream = 'raw' }
        etl.t = { logType = 'container', from.stream = 'raw', to.file = 'out.ndjson' }
        etl.app = { logType = 'app', from.files = ['pods/*/*/*.log'], to.file = 'app.ndjson' }";
    run_until_idle(&scratch, definitions).await.ok();

    let keys = ["@timestamp", "stream", "level", "namespace", "pod", "container"];
    let expected = [
        "2026-03-05T10:00:00.100Z stderr ERROR shop web-7d9 app",
        "2026-03-05T10:00:00.200Z stdout INFO shop web-7d9 app",
    ];
    assert_eq!(values(&output(&scratch), &keys), expected);
    assert_eq!(values(&json_lines(&hotseat(&["parse", &log]).await.ok()), &keys), expected);
    let inside = json_lines(&fs::read_to_string(scratch.join("app.ndjson")).unwrap());
    let expected = ["failed stderr web-7d9 \tat c.e.App.main(App.java:3)", "fine stdout web-7d9 null"];
    assert_eq!(values(&inside, &["message", "stream", "pod", "stack_trace"]), expected);
}

#[tokio::test]
async fn every_task_on_the_way_can_add_fields_and_the_path_gives_more() {
    let scratch = Scratch::new();
    scratch.write("shop.log", "line 1\nnonsense\n");
    let tasks = r"[tasks]
        collect.t = { logType = 'numbered', from = { files = ['*.log'], pathPattern = '(?<app>\w+)\.log$' }, to.stream = 'raw', add.first = 'a' }
        etl.t = { logType = 'numbered', from.stream = 'raw', to.stream = 'parsed', add = { second = 'b', first = 'late', n = '7' } }
        index.t = { logType = 'numbered', from.stream = 'parsed', add = { third = 'c', app = 'late' } }";
    let node = node_with(&scratch, "a", &format!("{NUMBERED}{tasks}")).start().await;
    found(&node, &["numbered", "app:shop AND third:c"], 1).await;
    let events = json_lines(&node.cli(&["search", "numbered", "n:1", "--json"]).await.ok());
    assert_eq!(values(&events, &["n", "app", "first", "second", "third"]), ["1 shop a b c"]);
}

#[tokio::test]
async fn fields_and_inputs_that_cannot_work_are_refused() {
    let scratch = Scratch::new();
    for (table, words) in [
        ("from.files = ['a']\nadd = { '@raw' = 'x' }", "cannot name a field"),
        ("from = { files = ['a'], pathPattern = '(a)' }", "names no field"),
        ("from = { files = ['a'], pathPattern = '(?<a>' }", "pathPattern"),
        ("from.stream = 'raw'", "must name its log type"),
    ] {
        let definitions = format!("[tasks.etl.t]\nto.index = true\n{table}");
        hotseat(&["check", &scratch.write("task.toml", definitions)]).await.refused(2, &[words]);
    }
}

#[tokio::test]
async fn the_kubernetes_manifest_holds_valid_settings_and_definitions() {
    let (scratch, manifest) = (Scratch::new(), include_str!("../../../conf/kubernetes.yaml"));
    let file = |name: &str| {
        let lines = manifest.lines().skip_while(|line| *line != format!("  {name}: |")).skip(1);
        let text = Vec::from_iter(lines.map_while(|line| line.strip_prefix("    "))).join("\n");
        assert!(!text.is_empty(), "{name}");
        scratch.write(name, text.replace("/etc/hotseat-secrets", scratch.path().to_str().unwrap()))
    };
    for name in ["collect.toml", "index.toml"] {
        hotseat(&["check", &file(name)]).await.ok();
    }
    scratch.write("rabbitmq-url", "amqp://127.0.0.1");
    scratch.write("token", "a token that is long enough");
    // The unknown group stops the command once it has loaded the settings, before it could call their servers.
    hotseat(&["doctor", "--config", &file("hotseat.toml"), "--groups", "nonesuch"])
        .await
        .refused(2, &["unknown group"]);
}
