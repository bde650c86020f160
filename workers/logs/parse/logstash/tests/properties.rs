use proptest::prelude::*;

use super::*;

const TOKENS: [&str; 28] = [
    "filter", "input", "output", "{", "}", "{", "}", "if", "else", "[a]", "[", "]", ",", "=>", "\"é\"", "'", "/", "(",
    ")", "!", "==", "=~", "in", "not", "and", "mutate", "-1.5", "#\n",
];

const FILTERS: [&str; 12] = [
    "mutate { rename => { a => '[a][b]' } }",
    "mutate { copy => { '[a][b]' => b } merge => { a => b } }",
    "mutate { convert => { a => integer b => float } split => { b => '' } join => { a => 'é' } }",
    "mutate { replace => { '[a][0][b]' => '%{b}' } remove_field => '[b][-1]' add_field => { '%{a}' => '%{b}' } }",
    "kv { source => a recursive => true trim_key => 'é' }",
    "csv { source => b separator => 'é' }",
    "json { source => a target => b }",
    "dissect { mapping => { a => '%{?k}=%{&k->} %{+b}' } }",
    "grok { match => { a => '(?<b>.)%{DATA:[a][b]:int}' } }",
    "split { field => a terminator => ' ' }",
    "if [a] < [b] or [a] in [b] { urldecode { all_fields => true } prune { blacklist_values => [a, '='] } }",
    "date { match => [a, TAI64N, UNIX] } useragent { source => b } syslog_pri { syslog_pri_field_name => a }",
];

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(json!(null)),
        any::<i32>().prop_map(Value::from),
        r#"[ab4=é%"'(\[\]{}\\ ,.]{0,12}"#.prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let object = prop::collection::btree_map("[ab.]{0,2}", inner.clone(), 0..3).prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::from), object]
    })
}

proptest! {
    #[test]
    fn any_text_compiles_or_is_refused_with_its_file(tokens in prop::collection::vec(prop::sample::select(&TOKENS[..]), 0..14)) {
        let refusal = compile(&log_type(&format!("filter {{ {} }}", tokens.join(" "))), &Plugins::default()).err();
        prop_assert!(refusal.is_none_or(|refusal| refusal.contains("t.conf:")));
    }

    #[test]
    fn any_value_survives_being_taken_apart_and_moved(value in any_json()) {
        let filters = "filter { json { source => message target => '[x][y]' remove_field => message }
            mutate { rename => { '[x][y]' => z } } }";
        prop_assert_eq!(run(&log_type(filters), &value.to_string().into()), json!({"z": value}));
    }

    #[test]
    fn any_filters_make_valid_events_of_any_event(
        filters in prop::collection::vec(prop::sample::select(&FILTERS[..]), 1..5),
        (a, b) in (any_json(), any_json()),
    ) {
        let compiled = compile(&log_type(&format!("filter {{ {} }}", filters.join(" "))), &Plugins::default()).unwrap();
        let made = events(&compiled, &json!({"a": a, "b": b})).unwrap();
        prop_assert!(made.iter().all(Value::is_object));
    }
}
