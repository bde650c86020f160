use super::*;

#[test]
fn mutate_works_in_its_own_order_however_it_is_written() {
    let filters = r#"mutate { copy => { b => c } join => { b => "+" } split => { b => "," } strip => b uppercase => b
        gsub => [b, "x", "y"] rename => { a => b } add_field => { d => "%{c}" } }"#;
    check(&[(filters, json!({"a": " x,z "}), json!({"b": "Y+Z", "c": "Y+Z", "d": "Y+Z"}))]);
}

#[test]
fn mutate_sets_moves_and_merges_fields() {
    check(&[
        ("mutate { coerce => { a => x b => x c => x } }", json!({"a": null, "b": 1}), json!({"a": "x", "b": 1})),
        (
            r#"mutate { update => { a => "%{a}!" b => x } replace => { c => "%{a}" } }"#,
            json!({"a": 1}),
            json!({"a": "1!", "c": "1!"}),
        ),
        (
            r#"mutate { rename => { a => "[a][in]" gone => x "%{k}" => "%{k}2" } }"#,
            json!({"a": {"b": [1]}, "k": "v", "v": 1}),
            json!({"a": {"in": {"b": [1]}}, "k": "v", "v2": 1}),
        ),
        ("mutate { copy => { a => b } }", json!({"a": {"x": 1}, "b": {"y": 2}}), json!({"a": {"x": 1}, "b": {"x": 1}})),
        (
            "mutate { merge => { a => b new => b } }",
            json!({"a": "x", "b": [1]}),
            json!({"a": ["x", 1], "b": [1], "new": [1]}),
        ),
        (
            "mutate { merge => { a => [b, c] } }",
            json!({"a": {"x": 1, "y": 1}, "b": {"y": 2}, "c": 3}),
            json!({"a": {"x": 1, "y": 2}, "b": {"y": 2}, "c": 3}),
        ),
        (
            r#"mutate { rename => { t => "@timestamp" } }"#,
            json!({"t": "2020-02-02T02:02:02.5Z"}),
            json!({"@timestamp": "2020-02-02T02:02:02.500Z"}),
        ),
        (
            r#"mutate { rename => { t => "@timestamp" } }"#,
            json!({"t": "soon"}),
            json!({"_@timestamp": "soon", "tags": ["_timestampparsefailure"]}),
        ),
    ]);
}

#[test]
fn mutate_converts_as_ruby_does() {
    let cases = [
        (
            "integer",
            json!(["12", "-007", "1,234.9", "12ms", "x", "", 3.9, 1e3, true, false, null, {"a": 1}]),
            json!([12, -7, 1234, 12, 0, 0, 3, 1000, 1, 0, null, {"a": 1}]),
        ),
        ("float", json!(["1,000.5", "2e2", " .5s", "x", 2, true]), json!([1000.5, 200.0, 0.5, 0.0, 2.0, 1.0])),
        ("integer_eu", json!(["1.234,9", 1.5]), json!([1234, 1])),
        ("float_eu", json!("1.234,5"), json!(1234.5)),
        (
            "boolean",
            json!(["Yes", "t", 1, "N", "", 0.0, "maybe", 2]),
            json!([true, true, true, false, false, false, "maybe", 2]),
        ),
        ("string", json!([1, 2.5, true]), json!(["1", "2.5", "true"])),
        ("integer", json!({"b": "1"}), json!({"b": "1"})),
    ];
    for (to, from, expected) in cases {
        check(&[(
            &format!("mutate {{ convert => [a, {to}, gone, {to}] }}"),
            json!({"a": from}),
            json!({"a": expected}),
        )]);
    }
}

#[test]
fn mutate_rewrites_text() {
    let cases = [
        (r#"gsub => [a, "\d(?<rest>\d+)", "\k<rest>"]"#, json!("123 45"), json!("23 5")),
        (r#"gsub => [a, "(\w+)@(\w+)", "\2 \\ \0 %{k}", a, "\s", "_"]"#, json!(["x@y", 5]), json!([r"y_\_x@y_\1", 5])),
        (r#"gsub => [a, "%{v}+", "-", a, "^.", ""]"#, json!("abbc\nd"), json!("-c\n")),
        (r#"gsub => [a, "\"", "'"]"#, json!("\"q\""), json!("'q'")),
        ("uppercase => a", json!(["é", 1]), json!(["É", 1])),
        ("lowercase => [a]", json!("ÀB"), json!("àb")),
        ("capitalize => a", json!("éLAN vital"), json!("Élan vital")),
        ("strip => a", json!([" x\t\n", "y"]), json!(["x", "y"])),
        (r#"split => { a => "." }"#, json!(".a..b.."), json!(["", "a", "", "b"])),
        (r#"split => { a => " " }"#, json!("  a \t b "), json!(["a", "b"])),
        (r#"split => { a => "" }"#, json!("é1"), json!(["é", "1"])),
        (r#"split => { a => "," }"#, json!("one"), json!(["one"])),
        (r#"join => { a => ", " }"#, json!([1, ["b", "c"]]), json!("1, b, c")),
    ];
    for (operation, from, expected) in cases {
        let filters = format!("mutate {{ {operation} remove_field => [k, v] }}");
        check(&[(&filters, json!({"a": from, "k": r"\1", "v": "b"}), json!({"a": expected}))]);
    }
    check(&[(
        r#"mutate { gsub => [a, "%{a}", ""] }"#,
        json!({"a": "("}),
        json!({"a": "(", "tags": ["_mutate_error"]}),
    )]);
}

#[test]
fn split_makes_an_event_of_each_part() {
    check(&[
        (
            "split { add_tag => part }",
            json!("a\n\nb"),
            json!([{"message": "a", "tags": ["part"]}, {"message": "b", "tags": ["part"]}]),
        ),
        ("split { add_tag => part }", json!("a"), json!({"message": "a"})),
        (
            r#"split { terminator => ";" target => "[p][q]" remove_field => message }"#,
            json!("a;b"),
            json!([{"p": {"q": "a"}}, {"p": {"q": "b"}}]),
        ),
        (
            "if [a] { split { field => a } } if [a][n] == 2 { drop {} } date { match => ['[a][t]', UNIX] }",
            json!({"a": [{"n": 1, "t": 0}, {"n": 2}, null, {"m": 3}]}),
            json!([{"a": {"n": 1, "t": 0}, "@timestamp": "1970-01-01T00:00:00Z"}, {"a": {"m": 3}}]),
        ),
        ("split { field => a }", json!({"a": 1}), json!({"a": 1, "tags": ["_split_type_failure"]})),
    ]);
}

#[test]
fn drop_takes_a_percentage_and_chooses_alike_each_time() {
    let compiled = compile(&log_type("filter { drop { percentage => 30 } }"), &Plugins::default()).unwrap();
    let kept = || Vec::from_iter((0..1000).filter(|n| !events(&compiled, &n.to_string().into()).unwrap().is_empty()));
    assert!((650..750).contains(&kept().len()) && kept() == kept());
}

#[test]
fn prune_removes_fields_by_name_and_by_value() {
    let event = json!({"ab": 1, "b": {"c": 2}, "%{x}": 3, "l": ["x1", "y", "x2"], "k": "b"});
    check(&[
        ("prune {}", event.clone(), json!({"ab": 1, "b": {"c": 2}, "l": ["x1", "y", "x2"], "k": "b"})),
        (r#"prune { whitelist_names => [b, "^c$"] }"#, event.clone(), json!({"ab": 1, "b": {"c": 2}})),
        (r#"prune { blacklist_names => ["^%{k}$", "^[kl%]"] interpolate => true }"#, event.clone(), json!({"ab": 1})),
        (
            r#"prune { whitelist_values => [l, "^x", k, z] blacklist_values => { l => 2 ab => 1 } }"#,
            event,
            json!({"b": {"c": 2}, "l": ["x1"]}),
        ),
    ]);
}
