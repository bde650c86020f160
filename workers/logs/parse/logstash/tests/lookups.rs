use super::*;

#[test]
fn translate_looks_values_up() {
    check(&[
        (
            "translate { source => a dictionary => { 200 => OK } add_tag => hit }",
            json!({"a": 200}),
            json!({"a": 200, "translation": "OK", "tags": ["hit"]}),
        ),
        (
            "translate { field => a destination => b dictionary => [x, 1] add_tag => hit }",
            json!({"a": "y"}),
            json!({"a": "y"}),
        ),
        (
            "translate { source => a target => a dictionary => { x => 1 } fallback => '%{a}?' }",
            json!({"a": "y"}),
            json!({"a": "y?"}),
        ),
        (
            "translate { source => a target => b dictionary => { x => 1 } }",
            json!({"a": "x", "b": 0}),
            json!({"a": "x", "b": 0}),
        ),
        (
            "translate { source => a target => b dictionary => { x => 1 } override => true }",
            json!({"a": ["x"], "b": 0}),
            json!({"a": ["x"], "b": 1}),
        ),
        (
            "translate { source => a target => a regex => true dictionary => { '^4' => client '.' => other } }",
            json!({"a": "404"}),
            json!({"a": "client"}),
        ),
        (
            "translate { source => a target => a exact => false dictionary => { 'c.t' => dog } }",
            json!({"a": "c.t cat"}),
            json!({"a": "dog cat"}),
        ),
        (
            "translate { iterate_on => a source => a target => b dictionary => { 1 => one } }",
            json!({"a": [1, 2]}),
            json!({"a": [1, 2], "b": ["one", null]}),
        ),
        (
            "translate { iterate_on => a source => '[id]' target => '[n][m]' dictionary => { 1 => one } }",
            json!({"a": [{"id": 1}, 5]}),
            json!({"a": [{"id": 1, "n": {"m": "one"}}, 5]}),
        ),
    ]);
}

#[test]
fn translate_reads_yaml_json_and_csv() {
    let with_file = |name: &str, text: &str| {
        let mut log_type =
            log_type(&format!("filter {{ translate {{ source => a target => a dictionary_path => '{name}' }} }}"));
        log_type.files.insert(name.into(), text.into());
        log_type
    };
    let files = [
        ("d.yml", "\u{feff}# codes\r\n1: one\r\n\"2\": 'a, b'\r\n"),
        ("d.JSON", r#"{"2": "a, b"}"#),
        ("d.csv", "1,one\r\n\r\n2,\"a, b\"\r\n"),
    ];
    for (name, text) in files {
        assert_eq!(run(&with_file(name, text), &json!({"a": 2})), json!({"a": "a, b"}), "{name}");
    }
    for (text, words) in [("a: &x [1]\nb: *x", "aliases"), (&"- ".repeat(5000), "nested"), ("- a", "key: value")] {
        assert!(compile(&with_file("d.yaml", text), &Plugins::default()).err().unwrap().contains(words), "{words}");
    }
}

/// The digests are those of Python's `hashlib` and `hmac`.
#[test]
fn fingerprint_has_every_method() {
    let long_key = format!("method => MD5 key => {}", "k".repeat(70));
    let cases = [
        ("", json!("hot seat"), json!("955d8189ee5d75f007d5b75b0c01b0b39b06ae02")),
        (
            "method => SHA256 base64encode => true",
            json!("hot seat"),
            json!("H31G2mDTimD3v7MBHo8+FH4OBTTPy92ZkzTuOMrV9LM="),
        ),
        (
            "method => SHA384 base64encode => true key => k",
            json!("hot seat"),
            json!("pxMO2eBJnIF1k3ovhNOa2TcyARmWY9qtH2HjznAlZKbUqlZxmoU66QuzjydHTFTU"),
        ),
        (
            "method => SHA512 base64encode => true",
            json!("hot seat"),
            json!("1mtjWgwMVv1l1SAv9sW10+UcYqcEkTN8UEmtM2qVZF+XQrRhVLHWk+kt+AI/XUyJP03qgMCWJUsPT+9XUEsFow=="),
        ),
        ("method => MD5", json!(["hot seat"]), json!(["32d05c906a25fefc20c1a0b3ec36564a"])),
        ("method => MD5 key => k", json!("hot seat"), json!("73e9b74c3ceb0fed29190130b315a87f")),
        (&long_key, json!("hot seat"), json!("5a5ab4bc4d727d8b7d43e0356f12d96f")),
        ("method => MURMUR3", json!("hello"), json!(613_153_351)),
        ("method => MURMUR3_128", json!("hello"), json!("648a66fb923498d0ddfbffbb29aa9d64")),
        ("method => IPV4_NETWORK key => 20", json!("10.1.255.9"), json!("10.1.240.0")),
        ("method => PUNCTUATION", json!("a: (é) $5!"), json!(":()$!")),
    ];
    for (options, message, expected) in cases {
        check(&[(
            &format!("fingerprint {{ {options} remove_field => message }}"),
            json!({"message": message}),
            json!({"fingerprint": expected}),
        )]);
    }
    let of = |options| {
        run(&log_type(&format!("filter {{ fingerprint {{ target => f {options} }} }}")), &json!({"b": "x", "a": 1}))["f"].clone()
    };
    assert_eq!(
        of("method => MD5 source => [gone, b, a] concatenate_sources => true"),
        "9fceb3b908114adbfcf050b4fc736764"
    );
    assert_eq!(of("method => MD5 concatenate_all_fields => true"), "c4c4efaff25b277985c6d93a3605ddbf");
    assert_eq!((of("method => UUID").as_str().unwrap().len(), of("method => UUID")), (36, of("method => UUID")));
}

#[test]
fn cidr_succeeds_if_any_address_is_in_any_network() {
    let filters = "cidr { address => ['%{a}', '%{gone}'] address_field => b network => ['10.0.0.0/8', 'fe80::/64', '1.2.3.4', '172.16.0.0/255.240.0.0', '%{n}/24'] add_tag => in }";
    let pipeline = log_type(&format!("filter {{ {filters} }}"));
    for (event, is_in) in [
        (json!({"a": "10.9.9.9"}), true),
        (json!({"a": "fe80::1"}), true),
        (json!({"b": ["x", "1.2.3.4"]}), true),
        (json!({"a": "172.31.0.1"}), true),
        (json!({"a": "9.9.9.9", "n": "9.9.9.0"}), true),
        (json!({"a": "11.0.0.1", "b": "nonsense"}), false),
    ] {
        assert_eq!(run(&pipeline, &event).get("tags").is_some(), is_in, "{event}");
    }
    assert!(refusal("filter { cidr { network => '10.0.0/8' } }").contains("is not a network"));
}

#[test]
fn syslog_pri_takes_a_priority_apart() {
    check(&[
        (
            "syslog_pri { remove_field => syslog_pri }",
            json!({"syslog_pri": "165"}),
            json!({"syslog_facility_code": 20, "syslog_facility": "local4", "syslog_severity_code": 5, "syslog_severity": "notice"}),
        ),
        (
            "syslog_pri { use_labels => false }",
            json!({}),
            json!({"syslog_facility_code": 1, "syslog_severity_code": 5}),
        ),
        (
            "syslog_pri { ecs_compatibility => v8 syslog_pri_field_name => p }",
            json!({"p": 3}),
            json!({"p": 3, "log": {"syslog": {"facility": {"code": 0, "name": "kernel"}, "severity": {"code": 3, "name": "error"}}}}),
        ),
    ]);
}

#[test]
fn useragent_gives_the_names_that_logstash_gives() {
    let pipeline = log_type("filter { useragent { source => message target => u } }");
    for (agent, expected) in [
        (
            "\"Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0.6099.71 Safari/537.36\"",
            ["Chrome", "120", "Windows", "Windows 10", "Other"],
        ),
        (
            "Mozilla/5.0 (iPhone; CPU iPhone OS 17_1 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/17.1 Mobile/15E148 Safari/604.1",
            ["Mobile Safari", "17", "iOS", "iOS 17.1", "iPhone"],
        ),
        (
            "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
            ["Googlebot", "2", "Other", "Other", "Spider"],
        ),
        ("curl/8.5.0", ["curl", "8", "Other", "Other", "Other"]),
        ("-", ["Other", "", "Other", "Other", "Other"]),
    ] {
        let found = run(&pipeline, &json!(agent));
        assert_eq!(
            ["name", "major", "os", "os_full", "device"].map(|key| found["u"][key].as_str().unwrap_or("")),
            expected
        );
    }
    let ecs = json!({"a": {"name": "curl", "version": "8", "os": {"name": "Other", "full": "Other"}, "device": {"name": "Other"}}});
    check(&[("useragent { source => a target => a ecs_compatibility => v1 }", json!({"a": "curl/8"}), ecs)]);
}

/// A MaxMind database that knows the lower half of all IPv4 addresses, each with this record.
fn database(kind: &str, record: &Value) -> Vec<u8> {
    fn encode(key: &str, value: &Value) -> Vec<u8> {
        let (head, body) = match value {
            Value::String(text) if text.len() < 29 => (vec![0x40 | text.len() as u8], text.clone().into_bytes()),
            Value::String(text) => (vec![0x40 | 29, text.len() as u8 - 29], text.clone().into_bytes()),
            Value::Number(number) if let Some(number) = number.as_u64() => {
                let head = match key {
                    "build_epoch" => vec![2, 2],
                    "node_count" | "autonomous_system_number" => vec![0xc2],
                    _ => vec![0xa2],
                };
                (head, (number as u16).to_be_bytes().to_vec())
            }
            Value::Number(number) => (vec![0x68], number.as_f64().unwrap().to_be_bytes().to_vec()),
            Value::Array(items) => {
                (vec![items.len() as u8, 4], items.iter().flat_map(|item| encode(key, item)).collect())
            }
            other => {
                let members = other.as_object().unwrap();
                let member = |(key, value): (&String, _)| [encode("", &json!(key)), encode(key, value)].concat();
                (vec![0xe0 | members.len() as u8], members.iter().flat_map(member).collect())
            }
        };
        [head, body].concat()
    }
    let metadata = json!({"binary_format_major_version": 2, "binary_format_minor_version": 0, "build_epoch": 1, "database_type": kind,
        "description": {"en": "test"}, "ip_version": 4, "languages": ["en"], "node_count": 1, "record_size": 24});
    [&[0, 0, 17, 0, 0, 1][..], &[0; 16], &encode("", record), b"\xab\xcd\xefMaxMind.com", &encode("", &metadata)]
        .concat()
}

#[test]
fn geoip_reads_the_databases_that_the_node_names() {
    let (directory, plugins) = (tempfile::tempdir().unwrap(), Plugins::default());
    let city = json!({"city": {"names": {"en": "Lyon"}}, "country": {"iso_code": "FR"}, "location": {"latitude": 45.7, "longitude": 4.8},
        "subdivisions": [{"iso_code": "ARA"}, {"iso_code": "69"}]});
    let network = json!({"autonomous_system_number": 64500, "autonomous_system_organization": "Example"});
    let paths = [("a.mmdb", "GeoLite2-ASN", network), ("c.mmdb", "GeoLite2-City", city)].map(|(name, kind, record)| {
        std::fs::write(directory.path().join(name), database(kind, &record)).unwrap();
        directory.path().join(name)
    });
    let locate = |options: &str, address: &str| {
        let compiled = compile(
            &log_type(&format!("filter {{ geoip {{ source => message remove_field => message {options} }} }}")),
            &plugins,
        )
        .unwrap();
        (events(&compiled, &json!(address)).unwrap().remove(0), compiled.warnings().concat())
    };
    let (event, warning) = locate("", "10.0.0.1");
    assert!(
        event["tags"] == json!(["_geoip_lookup_failure"]) && warning.contains("no MaxMind City database"),
        "{warning}"
    );
    plugins.geoip.set_paths(&paths);
    let place = json!({"ip": "10.0.0.1", "city_name": "Lyon", "country_code2": "FR", "country_code3": "FR", "latitude": 45.7,
        "longitude": 4.8, "location": {"lat": 45.7, "lon": 4.8}, "region_code": "69"});
    assert_eq!(locate("", "10.0.0.1"), (json!({"geoip": place}), String::new()));
    assert_eq!(
        locate("database => '/etc/passwd' fields => [CITY_NAME] target => c ecs_compatibility => v1", "10.0.0.1").0,
        json!({"c": {"geo": {"city_name": "Lyon"}}})
    );
    for options in
        ["default_database_type => ASN", "database => '/opt/GeoLite2-ASN.mmdb'", "database => 'elsewhere/a.mmdb'"]
    {
        assert_eq!(
            locate(options, "10.0.0.1").0,
            json!({"geoip": {"ip": "10.0.0.1", "asn": 64500, "as_org": "Example"}})
        );
    }
    for address in ["200.0.0.1", "example.org", "::1"] {
        assert_eq!(locate("", address).0, json!({"message": address, "tags": ["_geoip_lookup_failure"]}));
    }
}
