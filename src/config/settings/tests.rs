use serde::Deserialize;

use super::*;
use crate::config::Secret;

#[derive(Deserialize, JsonSchema)]
struct Shop {
    #[serde(default)]
    shelves: Vec<String>,
    key: Option<Secret>,
}

impl Section for Shop {
    const KEY: &'static str = "shop";
}

fn load(name: &str, text: &str, environment: &[(&str, &str)], flags: Vec<Layer>) -> Result<Settings, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    std::fs::write(&path, text).unwrap();
    let environment = environment.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    Layer::from_file(&path)
        .and_then(|file| Settings::load(&[SectionType::of::<Shop>()], file, environment, flags))
        .map_err(|error| error.to_string().replace(&format!("{}/", directory.path().display()), ""))
}

fn refusal(text: &str, environment: &[(&str, &str)]) -> String {
    load("node.toml", text, environment, Vec::new()).err().unwrap()
}

#[test]
fn flags_beat_the_environment_which_beats_the_file_which_beats_the_defaults() {
    let file = "name = 'file'\ndataDir = '/file'\n[worker]\nminimumNumPerTask = 3\nthreadsPerGroup = 5";
    let environment = [("HOTSEAT_NAME", "environment"), ("HOTSEAT_WORKER_MINIMUM_NUM_PER_TASK", "4")];
    let settings = load("node.toml", file, &environment, vec![Layer::single("--name", "name", "flag")]).unwrap();
    let worker = &settings.node.worker;
    assert_eq!((settings.name(), settings.data_dir()), ("flag", Path::new("/file")));
    assert_eq!((worker.minimum_num_per_task, worker.threads_per_group, worker.stop_grace.as_secs()), (4, 5, 10));
    assert!(settings.is_embedded() && settings.get::<Shop>().is_none());
}

#[test]
fn every_format_and_spelling_gives_the_same_settings() {
    for (name, text) in [
        ("node.toml", "[worker]\nminimumNumPerTask = 3\n[shop]\nshelves = ['a', 'é']"),
        ("NODE.TOML", "\u{feff}\r\n[Worker]\r\nMINIMUMNUMPERTASK = '3'\r\n[SHOP]\r\nShelves = ['a', 'é']"),
        ("node.json", r#"{"worker": {"minimum_num_per_task": 3}, "shop": {"shelves": ["a", "é"]}}"#),
        ("node.properties", "\u{feff}# old\r\nworker.minimumNumPerTask=3 \r\n\r\nshop.shelves : a, é"),
    ] {
        let settings = load(name, text, &[], Vec::new()).unwrap();
        assert_eq!(settings.node.worker.minimum_num_per_task, 3, "{name}");
        assert_eq!(settings.get::<Shop>().unwrap().shelves, ["a", "é"], "{name}");
    }
}

#[test]
fn a_refusal_names_the_source_the_key_and_the_fix() {
    assert_eq!(refusal("[wroker]", &[]), "node.toml: wroker: unknown key; did you mean `worker`?");
    assert_eq!(
        refusal("worker.minimumNumPerTask = 0", &[]),
        "node.toml: worker.minimumNumPerTask: must be from 1 to 16"
    );
    assert_eq!(
        refusal("", &[("HOTSEAT_DATA_DRI", "x")]),
        "HOTSEAT_DATA_DRI: unknown setting in the environment; did you mean `HOTSEAT_DATADIR`?"
    );
    let timeout = refusal("zookeeper.connect = 'a:1'", &[("HOTSEAT_ZOOKEEPER_SESSIONTIMEOUT", "10")]);
    assert!(timeout.starts_with("HOTSEAT_ZOOKEEPER_SESSIONTIMEOUT: zookeeper.sessionTimeout: `10` is not a length"));
}

#[test]
fn a_value_that_cannot_work_is_refused_with_its_fix() {
    for (text, fix) in [
        ("listen = 'localhost:80'", "listen: write an IP address and a port"),
        ("log.format = 'xml'", "log.format: expected one of: text, json"),
        ("log.level = ''", "log.level: write it like"),
        ("log.level = 'loud'", "log.level: write it like"),
        ("worker.minimumNumPerTask = -1", "worker.minimumNumPerTask: expected a whole number"),
        ("worker.minimumNumPerTask = 2.6", "worker.minimumNumPerTask: expected a whole number"),
        ("worker.minimumNumPerTask = true", "worker.minimumNumPerTask: expected a whole number"),
        ("dataDir = ''", "dataDir: name a directory"),
        ("dataDir = '~/hotseat'", "dataDir: write the whole path"),
        ("advertise = 'http://ops:secret@a'", "advertise: is public"),
        ("api.token = 'secret '", "api.token: use only ASCII"),
        ("api = { token = 'secret', readOnlyToken = 'secret' }", "api.readOnlyToken: must differ"),
        ("api.tokens.ann.token = 'secret'", "api.tokens.ann: missing"),
        ("api.tokens.ann = { token = 'secret', role = 'root' }", "api.tokens.ann.role: expected one of: read-only"),
        ("api.tokens.'a/b' = { token = 'secret', role = 'admin' }", "api.tokens: `a/b` is not a valid name"),
        (
            "api.token = 'secret'\napi.tokens.ann = { token = 'secret', role = 'admin' }",
            "api.tokens.ann.token: must differ",
        ),
    ] {
        let refusal = refusal(text, &[]);
        assert!(refusal.starts_with(&format!("node.toml: {fix}")) && !refusal.contains("secret"), "{refusal}");
    }
}

#[test]
fn properties_may_hold_any_text_but_no_key_in_two_spellings_and_no_endless_one() {
    let load = |text: &str| load("node.properties", text, &[], Vec::new());
    assert_eq!(load("shop.shelves=x\nshop.shelves=🛒,\\u00e9").unwrap().get::<Shop>().unwrap().shelves, ["🛒", "é"]);
    assert!(load("name=a\nNAME=b").err().unwrap().contains("given twice"));
    assert!(load(&"a.".repeat(20_000)).err().unwrap().ends_with("at most 16 parts"));
}

#[test]
fn the_variables_of_commands_are_not_unknown_keys() {
    let settings =
        load("node.toml", "", &[("HOTSEAT_NODE", "http://a"), ("HOTSEAT_TOKEN", "007")], Vec::new()).unwrap();
    assert!(settings.node.api.token.unwrap().matches("007"));
}

#[test]
fn a_secret_comes_from_text_a_file_or_a_variable_and_stays_out_of_errors() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "hotseat\r\n").unwrap();
    for source in ["'hotseat'", &format!("{{ file = {:?} }}", file.path()), "{ env = 'CARGO_PKG_NAME' }"] {
        let settings = load("node.toml", &format!("shop.key = {source}"), &[], Vec::new()).unwrap();
        let key = settings.get::<Shop>().unwrap().key.as_ref().unwrap();
        assert_eq!((key.expose(), format!("{key:?}")), ("hotseat", "Secret(…)".to_owned()));
    }
    for text in [
        "shop.key = 'hunter2",
        "shop.key = hunter2",
        "shop.key = ['hunter2']",
        "zookeeper = { connect = 'a:1', digest = 'ops:hunter2' }",
    ] {
        let refusal = refusal(text, &[]);
        assert!(refusal.starts_with("node.toml") && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn the_variables_that_kubernetes_makes_for_services_are_ignored() {
    let links = [
        ("HOTSEAT_PORT", "tcp://10.0.0.1:7480"),
        ("HOTSEAT_PORT_7480_TCP", "tcp://10.0.0.1:7480"),
        ("HOTSEAT_PORT_7480_TCP_ADDR", "10.0.0.1"),
        ("HOTSEAT_ZK_SERVICE_HOST", "10.0.0.2"),
        ("HOTSEAT_ZK_SERVICE_PORT_CLIENT", "2181"),
        ("HOTSEAT_SYSLOG_PORT", "udp://10.0.0.3:514"),
    ];
    assert!(load("node.toml", "", &links, Vec::new()).is_ok());
    assert!(refusal("", &[("HOTSEAT_PORT", "7480")]).contains("unknown setting"));
}

#[test]
fn a_properties_file_in_latin_1_loads() {
    let file = tempfile::Builder::new().suffix(".properties").tempfile().unwrap();
    std::fs::write(&file, b"# f\xfcr den Laden\r\nshop.shelves=caf\xe9\r\n").unwrap();
    let settings = Settings::load(&[SectionType::of::<Shop>()], Layer::from_file(file.path()).unwrap(), [], Vec::new());
    assert_eq!(settings.unwrap().get::<Shop>().unwrap().shelves, ["café"]);
}
