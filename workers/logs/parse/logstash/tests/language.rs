use serde::Deserialize;

use super::*;
use crate::workers::logs::log_type::FieldType;
use crate::workers::logs::parse::{LogstashEvent, LogstashFilter, Verdict};

#[test]
fn conditions_have_every_operator() {
    let event = json!({"s": "abc", "n": 200, "f": 1.5, "t": "404", "no": false, "nil": null, "e": "",
        "list": ["x", 2], "o": {"in": {"deep": 1}}, "lines": "a\nb"});
    let holding = r#"[s] == "abc" ; 'abc' == [s] ; [s] != "x" ; [n] == 200 ; [n] == 200.0 ; [t] != 404 ; [n] > 199 ; [n] >= 200
        ; [f] < 2 ; [f] <= 1.5 ; [f] > -1 ; [s] < "b" ; [t] >= 400 ; [s] =~ /^a.c$/ ; [s] =~ "b" ; [s] !~ /x/ ; [gone] !~ /x/
        ; [lines] =~ /^b/ ; [lines] !~ /a.b/ ; "b" in [s] ; "x" in [list] ; 2 in [list] ; "y" not in [list] ; "y" not in [gone]
        ; [s] in ["abc", "d"] ; [s] in ["abc"] ; [n] in [100, 200] ; [s] in "xabcx" ; [s] ; [e] ; ![no] ; ![nil] ; ![gone] ; [o]
        ; [o][in][deep] == 1 ; [list][0] == "x" ; [list][-1] == 2 ; ![list][2] ; [gone] == [nil] ; [gone] != "" ; !([n] < 5)
        ; [s] and [n] ; [no] or [s] ; [s] xor [no] ; [s] nand [no] ; [s] or [no] and [no] ; !(([s] or [no]) and [no])
        ; [@timestamp] > "2026" ; [s] == "${UNSET:abc}""#;
    for condition in holding.split(" ; ") {
        let filters = format!("filter {{ if {condition} {{ drop {{}} }} }}");
        assert_eq!(run(&log_type(&filters), &event), json!([]), "{condition}");
        let filters = format!("filter {{ if !({condition}) {{ drop {{}} }} }}");
        assert_eq!(run(&log_type(&filters), &event), event, "!({condition})");
    }
}

#[test]
fn only_the_first_branch_that_holds_runs() {
    let filters = r#"if [n] < 1 { mutate { add_tag => low } } else if [n] < 5 { mutate { add_tag => mid } }
        elseif [n] == 9 { drop {} } else { if [n] { drop { percentage => 0 } } mutate { add_tag => high } } mutate { remove_field => n }"#;
    let case = |n, expected| (filters, json!({"n": n}), expected);
    let tagged = |tag| json!({"tags": [tag]});
    check(&[case(0, tagged("low")), case(1, tagged("mid")), case(7, tagged("high")), case(9, json!([]))]);
}

#[test]
fn references_reach_nested_fields_arrays_and_the_time() {
    let event = json!({"a": {"b": 1, "c": ["x", {"d": "y"}]}, "a.b": "dotted", "list": [1, "z"]});
    let cases = [
        ("%{[a][b]} %{a.b} %{[list]} %{[a][c][-1][d]} %{gone}", "1 dotted 1,z y %{gone}"),
        ("%{a}", r#"{"b":1,"c":["x",{"d":"y"}]}"#),
        ("%{+YYYY.MM.dd} %{{HH:mm}} %{+%s} %{@timestamp}", "2026.03.01 10:00 1772359200 2026-03-01T10:00:00.000Z"),
    ];
    for (template, expected) in cases {
        let found =
            run(&log_type(&format!("filter {{ mutate {{ add_field => {{ out => '{template}' }} }} }}")), &event);
        assert_eq!((&found["out"], &found["a"], &found["a.b"]), (&json!(expected), &event["a"], &event["a.b"]));
    }
    check(&[
        (
            r#"mutate { replace => { "[a][0][b]" => x } remove_field => "[a][1]" }"#,
            json!({"a": [{"b": 1}, 2]}),
            json!({"a": [{"b": "x"}]}),
        ),
        (r#"mutate { replace => { "[a][b]" => x } }"#, json!({"a": {}}), json!({"a": {"b": "x"}})),
        (r#"mutate { replace => { "[a][b]" => x } }"#, json!({"a": "kept"}), json!({"a": "kept", "a.b": "x"})),
    ]);
}

#[test]
fn the_common_options_apply_in_order_and_only_on_success() {
    let grok = r#"grok { match => { message => "^%{INT:n}" } remove_tag => [old] add_tag => ["n%{n}", "%{m}"]
        remove_field => [message, n] add_field => { "f%{n}" => "%{message}" m => [a, b] } }"#;
    check(&[
        (
            grok,
            json!({"message": "7", "tags": ["old"], "m": "z"}),
            json!({"f7": "7", "m": ["z", "a", "b"], "tags": ["n%{n}", "z,a,b"]}),
        ),
        (grok, json!("x"), json!({"message": "x", "tags": ["_grokparsefailure"]})),
        (
            r#"mutate { add_field => [a, 1] add_field => { b => 2 } add_tag => x add_tag => y }"#,
            json!({}),
            json!({"a": "1", "b": "2", "tags": ["x", "y"]}),
        ),
        (
            r#"mutate { add_field => { "[@metadata][k]" => v } } mutate { add_field => { seen => "%{[@metadata][k]}" } }"#,
            json!({}),
            json!({"seen": "v"}),
        ),
    ]);
}

#[test]
fn the_host_the_path_and_the_original_are_lent_to_a_pipeline_that_reads_them() {
    check(&[
        (
            r#"if [path] =~ /a.log/ { mutate { add_field => { from => "%{host} %{[log][file][path]} %{[event][original]}" } } }"#,
            json!("x"),
            json!({"message": "x", "from": "web1 /var/log/a.log x"}),
        ),
        (r#"if [fields][app] == "shop" { drop {} }"#, json!("x"), json!([])),
        (
            r#"grok { match => [message, "%{WORD:host}"] } if [host] {}"#,
            json!("db"),
            json!({"message": "db", "host": "db"}),
        ),
    ]);
}

#[test]
fn an_input_gives_its_codec_type_and_tags() {
    let inputs = r#"input { file { path => "${NOT_NEEDED}" type => web tags => [a] add_field => { env => prod } }
        tcp { id => docs codec => json } syslog { type => sys timezone => "Asia/Tokyo" } }"#;
    let through = |input: Option<&str>, line| {
        run(&LogType { logstash_input: input.map(Into::into), ..log_type(inputs) }, &json!(line))
    };
    assert_eq!(through(None, "x"), json!({"message": "x", "type": "web", "tags": ["a"], "env": "prod"}));
    assert_eq!(
        through(Some("docs"), r#"[{"a":{"b":1}}, {"@timestamp":"2020-01-01T01:00:00+01:00"}]"#),
        json!([{"a": {"b": 1}}, {"@timestamp": "2020-01-01T00:00:00Z"}])
    );
    assert_eq!(through(Some("2"), "{"), json!({"message": "{", "tags": ["_jsonparsefailure"]}));
    let expected = json!({"message": "hello", "type": "sys", "priority": 34, "timestamp": "Feb  3 09:00:00", "logsource": "db",
        "program": "su", "facility": 4, "severity": 2, "facility_label": "security/authorization",
        "severity_label": "Critical", "@timestamp": "2026-02-03T00:00:00Z"});
    assert_eq!(through(Some("sys"), "<34>Feb  3 09:00:00 db su: hello"), expected);
    assert!(compile(&log_type(inputs), &Plugins::default()).unwrap().warnings()[0].contains("logstashInput"));
}

#[test]
fn variables_come_from_the_log_type_and_never_from_the_environment() {
    let pipeline = r#"filter { mutate { add_field => { a => "${A:no} ${B:b:c} ${PATH:none} ${ $1" } } }"#;
    let log_type = LogType { variables: [("A".into(), "${B}".into())].into(), ..log_type(pipeline) };
    assert_eq!(run(&log_type, &json!({})), json!({"a": "${B} b:c none ${ $1"}));
    assert!(refusal(r#"filter { mutate { add_tag => "${PATH}" } }"#).contains("`${PATH}` has no value"));
}

#[test]
fn every_mistake_is_listed_by_name_and_line() {
    let errors = refusal(
        r#"input { udp { codec => netflow } }
        filter {
          ruby { code => "x" }
          if [a] =~ /(/ { aggregate {} }
          mutate { renam => { a => b }
                   convert => { a => int } gsub => [a, b] }
          grk {} json {}
          grok { match => { message => "%{NOPE}" } break_on_match => maybe }
          date { match => [a, "yyyy-ww"] timezone => "Mars/Base" }
          csv { autodetect_column_names => true }
        }"#,
    );
    let expected = [
        "1: the udp input.codec: `netflow`",
        "3: the filter `ruby`",
        "4: the filter `aggregate`",
        "4: ",
        "5: mutate has no option `renam`; did you mean `rename`?",
        "6: mutate.convert: `int`",
        "6: mutate.gsub",
        "7: the filter `grk` is not supported; did you mean `grok`?",
        "7: json.source",
        "8: grok.match: unknown pattern %{NOPE}",
        "8: grok.break_on_match",
        "9: date.match",
        "9: date.timezone",
        "10: csv.autodetect",
    ];
    assert!(errors.starts_with("14 problems"), "{errors}");
    expected
        .iter()
        .for_each(|error| assert!(errors.contains(&format!("t.conf:{error}")), "{error} is not in {errors}"));
}

#[test]
fn bad_syntax_and_what_is_past_a_limit_are_refused() {
    for (pipeline, words) in [
        ("filter {\n mutate { a = b } }", "t.conf:2: expected `=>`, but found `= b } }`"),
        ("filter {\n mutate {", "t.conf:2: this `{` is never closed"),
        ("filter { mutate { a => \"b } }", "this `\"` is never closed"),
        ("filter { if a == 1 {} }", "expected a field such as `[name]`"),
        ("filters {}", "expected `input`, `filter` or `output`"),
        ("# nothing", "it has no `input`, `filter` or `output` block"),
        (&format!("filter {{ if {} }}", "(!".repeat(5000)), "nested more than 64 deep"),
        (&format!("filter {{ {} }}", "drop {}".repeat(10_001)), "may have 10000 filters"),
        (&format!("filter {{ {} }}", "split {}".repeat(101)), "may have 100 `split` filters"),
    ] {
        assert!(refusal(pipeline).contains(words), "{}", refusal(pipeline));
    }
}

#[test]
fn a_long_pipeline_runs_and_a_runaway_one_is_stopped() {
    let long = format!("filter {{ {} }}", "if [a] { mutate { strip => a } }".repeat(4000));
    assert_eq!(run(&log_type(&long), &json!({"a": " x"})), json!({"a": "x"}));
    let (wide, text) = (json!({"a": vec![1; 300], "b": vec![1; 300], "c": vec![1; 300]}), json!("x".repeat(100_000)));
    for (filters, input) in [
        (r#"mutate { replace => { message => "%{message}%{message}" } }"#.repeat(40), &text),
        (r#"mutate { add_field => { pad => "%{message}" } } split { terminator => "" }"#.to_owned(), &text),
        (
            format!(
                "mutate {{ replace => {{ pad => '{}' }} }} split {{ field => a }} split {{ field => b }} split {{ field => c }}",
                "x".repeat(50_000)
            ),
            &wide,
        ),
    ] {
        let compiled = compile(&log_type(&format!("filter {{ {filters} }}")), &Plugins::default()).unwrap();
        assert!(events(&compiled, input).unwrap_err().starts_with("over a limit"), "{filters:.80}");
    }
}

#[test]
fn field_types_follow_from_the_filters() {
    let pipeline = r#"filter { grok { match => { message => "%{INT:n:int} %{WORD:w} %{NUMBER:x} %{WORD:host} %{WORD:gone}" } }
        if [x] { mutate { convert => { x => float } } } date { match => [w, UNIX] target => at }
        grok { match => { message => "%{INT:code:int}" } } translate { source => code target => code dictionary => [200, OK] }
        mutate { rename => { n => "[a][n]" host => "[host][name]" } remove_field => gone } }"#;
    let compiled = Compiled::new(&log_type(pipeline), &Plugins::default()).unwrap();
    let types: Vec<_> =
        compiled.schema().fields.iter().map(|(name, field_type)| (name.as_str(), *field_type)).collect();
    use FieldType::*;
    let expected = [
        ("a.n", Long),
        ("at", Date),
        ("code", Keyword),
        ("host.name", Keyword),
        ("message", Text),
        ("tags", Keyword),
        ("w", Keyword),
        ("x", Double),
    ];
    assert_eq!(types, expected);
}

#[test]
fn a_filter_can_be_written_in_rust() {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Divide {
        by: i64,
    }
    impl LogstashFilter for Divide {
        fn filter(&self, event: &mut LogstashEvent<'_>) -> Result<Verdict, Box<dyn std::error::Error>> {
            let Some(number) = event.get("[a][n]") else { return Ok(Verdict::Drop) };
            event.set("share", json!({"of": self.by / number.as_i64().ok_or("not a number")?}));
            event.remove("a");
            Ok(Verdict::Pass)
        }
    }
    let mut plugins = Plugins::default();
    plugins.filters.add::<Divide>("divide");
    let compiled = compile(&log_type("filter { divide { by => 6 add_tag => done } }"), &plugins).unwrap();
    let through = |n: Value| events(&compiled, &json!({"a": {"n": n}})).unwrap().remove(0);
    assert_eq!(through(2.into()), json!({"share": {"of": 3}, "tags": ["done"]}));
    assert_eq!(
        through("x".into()),
        json!({"a": {"n": "x"}, "_divide_error": "not a number", "tags": ["_divide_failure"]})
    );
    assert_eq!(through(0.into())["_divide_error"], "it panicked");
    assert_eq!(events(&compiled, &json!({})), Ok(vec![]));
    assert!(
        compile(&log_type("filter {\ndivide {} }"), &plugins)
            .err()
            .unwrap()
            .contains("t.conf:2: divide: missing field `by`")
    );
}

#[test]
fn an_explanation_has_the_event_after_each_filter() {
    let pipeline = "filter {\n mutate { add_field => { '[@metadata][a]' => 1 } }\n grok { match => { message => '^a%{INT}' } }\n drop {} }";
    let steps = compile(&log_type(pipeline), &Plugins::default()).unwrap().explain("ab").steps;
    let found: Vec<_> =
        steps.iter().map(|step| (step.step.as_str(), step.failed, step.misses.len(), step.event.clone())).collect();
    let first = json!({"message": "ab", "@metadata": {"a": "1"}});
    let second = json!({"message": "ab", "@metadata": {"a": "1"}, "tags": ["_grokparsefailure"]});
    let expected = [
        ("mutate at t.conf:2", false, 0, Some(first)),
        ("grok at t.conf:3", true, 1, Some(second)),
        ("drop at t.conf:4", false, 0, None),
    ];
    assert_eq!(found, expected);
}
