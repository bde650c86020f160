use proptest::prelude::*;
use serde_json::json;

use super::*;

/// Any text, but mostly what means something to one of the formats.
fn awkward() -> impl Strategy<Value = String> {
    let syntax = [
        "\\",
        "\"",
        "'",
        "\"\"\"",
        "'''",
        "\n",
        "\r",
        "\t",
        " ",
        "=",
        ":",
        "#",
        "!",
        "//",
        ",",
        ".",
        "${HOME}",
        "{{ v }}",
        "}",
        "]",
        "\\u00",
        "\\d+",
        "\u{c}",
        "\0",
        "\u{7f}",
        "\u{85}",
        "\u{2028}",
        "\u{feff}",
        "é",
        "\nadded = 1\n",
        "7",
    ];
    let any_letter = proptest::char::range(' ', '\u{d7ff}').prop_map(String::from);
    let piece = prop_oneof![8 => proptest::sample::select(syntax.to_vec()).prop_map(str::to_owned), 1 => any_letter];
    proptest::collection::vec(piece, 0..8).prop_map(|pieces| pieces.concat())
}

fn template(body: &str, znode: Option<&str>) -> Template {
    let parameters = json!([{ "name": "key", "type": "secret" }]);
    serde_json::from_value(json!({ "body": body, "znode": znode, "parameters": parameters })).unwrap()
}

fn definitions(body: &str, values: Value) -> Result<Value, String> {
    match merge(&template(body, None), values.as_object().unwrap()).map_err(|problem| problem.to_string())? {
        Merged::Definitions(document) => Ok(document),
        other => panic!("{other:?}"),
    }
}

fn published(body: &str, values: Value) -> Result<Properties, String> {
    match merge(&template(body, Some("/a/b")), values.as_object().unwrap()).map_err(|problem| problem.to_string())? {
        Merged::Properties(properties) => Ok(properties),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn assert_refused(body: &str, words: &str) {
    let error = definitions(body, json!({ "v": "x".repeat(1_000), "n": 5, "list": ["a"] })).unwrap_err();
    assert!(error.contains(words), "{error}");
}

proptest! {
    #[test]
    fn any_text_arrives_intact_anywhere_in_toml_and_adds_no_key(v in awkward()) {
        let body = "bare = {{ v }} # {{ v }}\nbasic = \"<{{ v }}>\"\nliteral = '<{{ v }}>'\nlong = '''\n<{{ v }}>'''\n\
                    list = [{{ v }}, {{ [v] }}]\ninline = { {{ v }} = {{ v | safe }} }\n[t.{{ v }}]\n[t.{{ v }}.inner]";
        let framed = format!("<{v}>");
        let expected = json!({
            "bare": v, "basic": framed, "literal": framed, "long": framed, "list": [v, [v]], "inline": { &v: v },
            "t": { &v: { "inner": {} } },
        });
        prop_assert_eq!(definitions(body, json!({ "v": v })), Ok(expected));
    }

    #[cfg(feature = "logs")]
    #[test]
    fn any_text_arrives_intact_anywhere_in_hocon_inside_toml_and_adds_no_key(v in awkward()) {
        let body = r#""a.conf" = '''
            bare: {{ v }} # it's "{{ v }}
            quoted: "\"//{{ v }}{{ v }}" // {{ v }}
            triple: """"#.to_owned() + r#"\d"{{ v }}""""
            keyed { {{ v }}: 1 }
            '''"#;
        let document = definitions(&body, json!({ "v": v })).unwrap();
        let config = ::hocon::parse(document["a.conf"].as_str().unwrap()).unwrap();
        prop_assert_eq!(config.keys(), ["bare", "quoted", "triple", "keyed"]);
        prop_assert_eq!(config.get_string("bare").unwrap(), v.clone());
        prop_assert_eq!(config.get_string("quoted").unwrap(), format!("\"//{v}{v}"));
        prop_assert_eq!(config.get_string("triple").unwrap(), format!("\\d\"{v}\""));
        let keyed = config.get_config("keyed").unwrap();
        prop_assert_eq!(keyed.keys(), [v.as_str()]);
    }

    #[test]
    fn any_text_arrives_intact_anywhere_in_properties_and_adds_no_key(v in awkward(), key in awkward()) {
        let body = "# {{ v }}\nequals = {{ v }}\nspace {{ v }}\n{{ v }}.k = 1\nlong = a\\\n  {{ v }}\nsecret = {{ key }}\n";
        let properties = published(body, json!({ "v": v, "key": key })).unwrap();
        let read = java_properties::read(properties.text.expose().as_bytes()).unwrap();
        let expected = json!({ "equals": v, "space": v, format!("{v}.k"): "1", "long": format!("a{v}"), "secret": key });
        prop_assert_eq!(json!(read), expected);
        prop_assert!(properties.masked.ends_with("secret = ********\n"));
    }
}

#[test]
fn a_bare_value_keeps_its_type_and_a_quoted_one_is_text() {
    let body = "a = {{ n + 1 }}\nb = '{{ n }}s'\nc = {{ n > 1 }}\nd = {{ n / 2 }}\ne = {{ '7' }}\nf = 7";
    assert_eq!(
        definitions(body, json!({ "n": 5 })),
        Ok(json!({"a": 6, "b": "5s", "c": true, "d": 2.5, "e": "7", "f": 7}))
    );
}

#[test]
fn what_a_macro_or_a_block_makes_is_a_value_too() {
    let body = "{% macro m(x) %}\"{{ x }}{% endmacro %}{% set s %}{{ v }}!{% endset %}a = {{ m(v) }}\nb = {{ s ~ s }}";
    assert_eq!(definitions(body, json!({ "v": "'" })), Ok(json!({ "a": "\"'", "b": "'!'!" })));
}

#[test]
fn a_filter_reaches_the_values_in_a_block_or_a_macro() {
    let body = "{% macro m() %}{{ v }}{% endmacro %}a = {% filter upper %}x{{ v }}{% endfilter %}\n\
                \nb = {{ m() | replace('b', '-') }}\nc = {{ m() | length }}";
    assert_eq!(definitions(body, json!({ "v": "a'b" })), Ok(json!({ "a": "XA'B", "b": "a'-", "c": 3 })));
    assert_refused(
        "{% set s %}{{ v * 99 }}{% endset %}{% for a in range(999) %}{% if s | length %}{% endif %}{% endfor %}",
        "200000 steps",
    );
}

#[test]
fn crlf_and_a_byte_order_mark_make_no_difference() {
    let text = |body: &str| published(body, json!({ "v": "x" })).unwrap().masked;
    assert_eq!(text("\u{feff}{% if v %}\r\na = {{ v }}\r\n{% endif %}\r\n"), "a = x\n");
}

#[test]
fn a_place_where_no_escaping_is_safe_is_refused() {
    assert_refused("a = -{{ n }}", "must stand alone");
    assert_refused("a = 0.{{ n }}", "must stand alone");
    assert_refused("a = {{ n }}s", "`a = {{ … }}s` is not valid TOML");
    assert_refused("a = '{{ list }}'", "join");
    assert_refused("a = 1\n{{ 'a' }} = 2", "the key `a` comes twice");
    assert_refused("\na = {{ absent }}", "line 2, `a = {{ absent }}`: there is no value");
    assert_refused(r#""a.conf" = 'a: "\{{ v }}"'"#, "lone backslash");
    assert_refused(r#""a.conf" = 'a: {{ v }}{{ v }}'"#, "touch");
    assert_refused(r#""a.conf" = 'a: {{ v }}"b"'"#, "touch");
    assert_refused(r#""a.properties" = 'a = \{{ v }}'"#, "lone backslash");
}

#[test]
fn a_body_cannot_run_long_grow_large_or_read_a_file() {
    assert_refused("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "200000 steps");
    assert_refused("a = {{ v * 90000 }}", "200000 steps");
    assert_refused("{% for a in range(300) %}# {{ v }}\n{% endfor %}", "limit of 256 KiB");
    assert_refused("{% set s %}{{ v }}{% endset %}a = {{ s * 9999 }}", "limit of 256 KiB");
    assert_refused("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion");
    assert_refused(&"#".repeat(LARGEST_BODY + 1), "limit of 64 KiB");
    assert_refused("{% include 'Cargo.toml' %}", "template not found");
}

#[test]
fn the_deepest_nesting_that_the_limits_allow_overflows_no_stack() {
    let links = tags::LONGEST_TAG / 2 - 4;
    let sum = format!("a = {{{{ n{} }}}}", "+n".repeat(links));
    assert_eq!(definitions(&sum, json!({ "n": 1 })), Ok(json!({ "a": links + 1 })));
    assert_eq!(variables(&sum).unwrap().len(), 1);
    assert_refused(&format!("\n{{{{ '}}}}'{} }}}}", "+n".repeat(links * 30)), "line 2: the tag is not closed within");
    let quiet = "{# {{ ' #}a = '{% raw %}{{ \"{% endraw %}{{ '{{' }}'\n".to_owned() + &"#".repeat(tags::LONGEST_TAG);
    assert_eq!(definitions(&quiet, json!({})), Ok(json!({ "a": "{{ \"{{" })));
    for (open, close) in [("(", ")"), ("", "|x"), ("", ".a"), ("", "()"), ("--", "")] {
        assert_refused(&format!("a = {{{{ {}v{} }}}}", open.repeat(links), close.repeat(links)), "line 1");
    }
    let nest =
        "{% set o = namespace(a=[]) %}{% for i in range(99999) %}{% set o.a = [[[[[[[[o.a]]]]]]]] %}{% endfor %}";
    assert_refused(nest, "200000 steps");
}

#[test]
fn a_secret_can_be_written_whole_but_not_taken_apart() {
    let values = || json!({ "key": "hunter2" });
    let properties = published("url = {{ 'amqp://u:' ~ key ~ '@mq' }}", values()).unwrap();
    assert_eq!(properties.text.expose(), "url = amqp://u:hunter2@mq");
    assert_eq!(properties.masked, "url = amqp://u:********@mq");
    assert!(!format!("{properties:?}").contains("hunter2"));
    let filtered = ["a = {{ key | upper }}", "a = {{ key | length }}", "{% filter trim %}{{ key }}{% endfilter %}"];
    for body in ["a = {{ key[:3] }}", "a = {{ key | reverse }}", "{% for c in key %}{{ c }} {% endfor %}"]
        .into_iter()
        .chain(filtered)
    {
        assert!(published(body, values()).unwrap_err().contains("only be written whole"), "{body}");
    }
    assert!(!published("{% include key %}", values()).unwrap_err().contains("hunter2"));
    let in_path = merge(&template("", Some("/a/{{ key }}")), values().as_object().unwrap());
    assert_eq!(in_path.unwrap_err().to_string(), "znode: a secret cannot be part of a path");
}
