use super::*;

/// Each case is a filter's options, a message, and the other fields that the filter gives.
fn check_message(filter: &str, cases: &[(&str, &str, Value)]) {
    let filters: Vec<_> = cases
        .iter()
        .map(|(options, ..)| format!("{filter} {{ {options} }} mutate {{ remove_field => message }}"))
        .collect();
    check(&Vec::from_iter(
        filters.iter().zip(cases).map(|(filters, (_, line, fields))| (&**filters, json!(line), fields.clone())),
    ));
}

#[test]
fn grok_captures_converts_and_tags() {
    check_message(
        "grok",
        &[
            (
                r#"match => { message => "%{INT:n:int} %{NUMBER:[a][x]:float} %{WORD:w} %{WORD:w}%{DATA:e}$" }"#,
                "+07 2 p q",
                json!({"n": 7, "a": {"x": 2.0}, "w": ["p", "q"]}),
            ),
            (r#"match => { message => ["^%{INT:n}", "%{WORD:w}", "(?<c>.)"] }"#, "ab", json!({"w": "ab"})),
            (
                r#"match => [message, "%{WORD:w}", message, "^%{INT:n}", w, "(?<c>.)$"] break_on_match => false"#,
                "ab",
                json!({"w": "ab", "c": "b"}),
            ),
            (
                r#"match => { message => "a%{DATA:e}b" } keep_empty_captures => true target => "[t][u]""#,
                "ab",
                json!({"t": {"u": {"e": ""}}}),
            ),
            (
                r#"match => { message => "%{ID}" } pattern_definitions => { ID => "o-\d+" } named_captures_only => false"#,
                "o-1",
                json!({"ID": "o-1"}),
            ),
            (r#"match => { gone => "." } tag_on_failure => [a, b]"#, "x", json!({"tags": ["a", "b"]})),
            (r#"match => { message => "^%{INT}" } tag_on_failure => []"#, "x", json!({})),
            (
                r#"match => { message => "^(a+)+\1$" }"#,
                &format!("{}!", "a".repeat(60)),
                json!({"tags": ["_groktimeout"]}),
            ),
        ],
    );
    check(&[
        (r#"grok { match => { message => "\d (?<message>.*)" } }"#, json!("1 x"), json!({"message": ["1 x", "x"]})),
        (
            r#"grok { match => { message => "\d (?<message>.*)" } overwrite => message }"#,
            json!("1 x"),
            json!({"message": "x"}),
        ),
        (
            r#"grok { match => { a => "%{INT:n:int}" } }"#,
            json!({"a": ["x1", "y", 2]}),
            json!({"a": ["x1", "y", 2], "n": [1, 2]}),
        ),
    ]);
    assert!(
        refusal(r#"filter { grok { match => { message => "%{SYSLOGBASE}" } ecs_compatibility => v8 } }"#)
            .contains("ecs-v1")
    );
}

#[test]
fn date_sets_the_time_or_a_field() {
    let at = |time| json!({"@timestamp": time});
    check_message(
        "date",
        &[
            (
                "match => [message, ISO8601, 'dd/MMM/YYYY:HH:mm:ss Z']",
                "17/May/2015:10:05:03 +0200",
                at("2015-05-17T08:05:03Z"),
            ),
            (
                "match => [message, 'MMM  d HH:mm:ss'] timezone => 'Asia/Shanghai'",
                "Feb  3 08:00:00",
                at("2026-02-03T00:00:00Z"),
            ),
            ("match => [message, UNIX]", "1326149001.132", at("2012-01-09T22:43:21.132Z")),
            ("match => [message, UNIX_MS]", "1000", at("1970-01-01T00:00:01Z")),
            ("match => [message, TAI64N]", "@400000000000000c1dcd6500", at("1970-01-01T00:00:02.500Z")),
            (
                "match => [message, 'd MMMM yyyy'] locale => 'fr-FR' target => '[a][b]'",
                "1 août 2020",
                json!({"a": {"b": "2020-08-01T00:00:00.000Z"}}),
            ),
            ("match => [message, ISO8601] add_tag => no", "soon", json!({"tags": ["_dateparsefailure"]})),
            ("match => [gone, ISO8601] add_tag => no", "x", json!({})),
        ],
    );
    let filters = "date { match => [t, ISO8601] timezone => '%{z}' remove_field => [t, z] }";
    check(&[(filters, json!({"t": "2020-01-01 09:00", "z": "Asia/Tokyo"}), at("2020-01-01T00:00:00Z"))]);
}

#[test]
fn dissect_cuts_at_delimiters() {
    check_message(
        "dissect",
        &[
            (
                "mapping => { message => '[%{ts} %{+ts}] %{} %{?skip} %{[a][b]}: %{rest}' }",
                "[Mar 1] x y z: p: q",
                json!({"ts": "Mar 1", "a": {"b": "z"}, "rest": "p: q"}),
            ),
            ("mapping => { message => '%{+a/2}-%{+a/1}-%{+a/3}' }", "x-y-z", json!({"a": "y x-z"})),
            (
                "mapping => { message => '%{a->} %{b},%{c},%{d}.' }",
                "x   y,,z.",
                json!({"a": "x", "b": "y", "c": "", "d": "z"}),
            ),
            (
                "mapping => { message => '%{?k}=%{&k} %{n} %{&n}' }",
                "user=ann p q",
                json!({"user": "ann", "n": "p", "p": "q"}),
            ),
            (
                "mapping => { message => '%{a} %{b}' b => '%{c}/%{d}' } convert_datatype => { c => int d => float a => int e => int }",
                "x 1.9/2",
                json!({"a": "x", "b": "1.9/2", "c": 1, "d": 2.0, "tags": ["_dataconversionuncoercible_a_int", "_dataconversionnullvalue_e_int"]}),
            ),
            ("mapping => { message => '%{a} %{b}|%{c}' }", "x y", json!({"tags": ["_dissectfailure"]})),
        ],
    );
    assert!(refusal("filter { dissect { mapping => { message => '%{a}%{b}' } } }").contains("needs a delimiter"));
}

#[test]
fn json_opens_a_document_at_the_root_or_in_a_target() {
    check_message(
        "json",
        &[
            (
                "source => message",
                r#" {"a": {"b": [1, {"c": null}], "d": {}}, "e": "é\n", "f": 1, "f": 12345678901234567890}"#,
                json!({"a": {"b": [1, {"c": null}], "d": {}}, "e": "é\n", "f": 12345678901234567890_u64}),
            ),
            ("source => message target => '[t][u]'", "[1]", json!({"t": {"u": [1]}})),
            (
                "source => message",
                r#"{"@timestamp": "2020-01-01T00:00:00.1Z", "@metadata": {"a": 1}}"#,
                json!({"@timestamp": "2020-01-01T00:00:00.100Z"}),
            ),
            ("source => message", "[1]", json!({"tags": ["_jsonparsefailure"]})),
            ("source => message", "{} x", json!({"tags": ["_jsonparsefailure"]})),
            ("source => message skip_on_invalid_json => true add_tag => no", "{", json!({})),
        ],
    );
    check(&[
        (
            "json { source => j }",
            json!({"j": r#"{"a": {"y": 2}, "j": 1}"#, "a": {"x": 1}}),
            json!({"a": {"y": 2}, "j": 1}),
        ),
        ("json { source => message target => message }", json!(r#"{"a": 1}"#), json!({"message": {"a": 1}})),
    ]);
}

#[test]
fn kv_reads_pairs() {
    check_message(
        "kv",
        &[
            (
                "",
                r#"noise a=1 b="x y" c='z' d=(p q) e = [r] f=<s> a=2 g=h=i j=k\ l"#,
                json!({"a": ["1", "2"], "b": "x y", "c": "z", "d": "p q", "e": "r", "f": "s", "g": "h=i", "j": r"k\ l"}),
            ),
            ("", r#"a="open b="" c="x"y é=ü"#, json!({"a": "\"open", "c": "\"x\"y", "é": "ü"})),
            (
                "whitespace => strict allow_empty_values => true include_brackets => false",
                "a= b=(x y)",
                json!({"a": "", "b": "(x"}),
            ),
            (
                "field_split => '&?' target => q prefix => 'p_'",
                "/x?a=1&b=two words&&c",
                json!({"q": {"p_a": "1", "p_b": "two words"}}),
            ),
            (
                r"field_split_pattern => '\s*;\s*' value_split_pattern => '->|:='",
                "a->1 ; b:=2",
                json!({"a": "1", "b": "2"}),
            ),
            (
                r"trim_key => '<>' trim_value => '\[\],' remove_char_value => '-' transform_key => uppercase include_brackets => false",
                "<a>=[1,-2],",
                json!({"A": "1,2"}),
            ),
            (
                "include_keys => [a, b] exclude_keys => b default_keys => [a, 0, z, none] allow_duplicate_values => false",
                "a=1 a=1 b=2 c=3",
                json!({"a": "1", "z": "none"}),
            ),
            ("recursive => true", "a=(b=1 c=2) d=3", json!({"a": {"b": "1", "c": "2"}, "d": "3"})),
            ("add_tag => no", "nothing here", json!({})),
        ],
    );
}

/// With a search for each unclosed bracket, or of the record for each key, this takes minutes.
#[test]
fn kv_takes_time_in_proportion_to_its_text() {
    let line: String = (0..30_000).map(|key| format!("k{key}=( ")).collect();
    assert_eq!(run(&log_type("filter { kv {} }"), &json!(line)).as_object().unwrap().len(), 30_001);
}

#[test]
fn csv_names_and_converts_columns() {
    check_message(
        "csv",
        &[
            (
                "columns => [a, '[b][c]']",
                r#"1,"x, ""y""",,"""#,
                json!({"a": "1", "b": {"c": "x, \"y\""}, "column3": null, "column4": ""}),
            ),
            (
                "columns => [a, b] separator => '||' quote_char => \"'\" autogenerate_column_names => false target => t",
                "p|q||'r||s'||3",
                json!({"t": {"a": "p|q", "b": "r||s"}}),
            ),
            (r"separator => '\t' skip_empty_columns => true", "\tb", json!({"column2": "b"})),
            (
                "columns => [a, b, c, d, e] convert => { a => integer b => float c => boolean d => integer e => date }",
                "1,2,TRUE,1x,2020-01-02",
                json!({"a": 1, "b": 2.0, "c": true, "d": "1x", "e": "2020-01-02T00:00:00.000Z"}),
            ),
            ("columns => [a, b] skip_header => true", "a,b", json!([])),
            ("", "a,\"open", json!({"tags": ["_csvparsefailure"]})),
            ("", "a,b\"c", json!({"tags": ["_csvparsefailure"]})),
        ],
    );
}

#[test]
fn urldecode_decodes_one_field_or_all() {
    check(&[
        ("urldecode {}", json!("a%20b+%C3%A9%zz%E9"), json!({"message": r"a b+é%zz\xE9"})),
        (
            "urldecode { field => '[a][0]' charset => 'ISO-8859-1' }",
            json!({"a": ["%E9", "%41"]}),
            json!({"a": ["é", "%41"]}),
        ),
        (
            "urldecode { all_fields => true }",
            json!({"a": {"b": "%41"}, "c": ["%42", 1]}),
            json!({"a": {"b": "A"}, "c": ["B", 1]}),
        ),
    ]);
}
