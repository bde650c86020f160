use proptest::prelude::*;

use super::*;
use crate::workers::logs::log_type::Schema;

fn parse(text: &str) -> Result<Query, QueryError> {
    let fields = [("verb", FieldType::Keyword), ("response", FieldType::Long), ("client", FieldType::Ip)];
    let schema = Schema { fields: fields.map(|(name, kind)| (name.to_owned(), kind)).into(), open: false };
    Ok(Query::parse(text, &[Scope { mapping: &Mapping::new("web", &schema), stored: &BTreeSet::new() }])?.remove(0))
}

#[test]
fn other_spellings_mean_the_same() {
    for (one, other) in [
        ("a b OR c", "(a AND b) OR c"),
        ("a and not b or c", "(a AND (NOT b)) OR c"),
        ("+response:404 +verb:GET NOT +(a b)", "response:404 verb:GET NOT (a b)"),
        ("-verb:GET", "NOT(verb:GET)"),
        ("a -/health -404 -.png --verbose", "a NOT health NOT 404 NOT png verbose"),
        ("verb:(GET OR PUT)", "verb:GET OR verb: \"PUT\""),
        (r"verb:a\ \*", "verb:\"a *\""),
        ("response:>=400", "response:[400 TO *]"),
        ("response:<500", "response:{* to 500}"),
        ("response:(-1)", "response:-1"),
        ("client:10.1.2.3/8", "client:[10.0.0.0 TO 10.255.255.255]"),
        ("client:::ffff:1.2.3.4", "client:1.2.3.4"),
        ("@timestamp:<=2026-03-01", "@timestamp:<=2026-03-02T00:59:59.999+01:00"),
        ("@timestamp:\"2026-03-01 10:00\"", "@timestamp:2026-03-01T10:00:00Z"),
        ("10:05:03 [Error]", "\"10 05 03\" error"),
        ("http://example.org verb://a", "\"http example org\" verb:\"//a\""),
        ("/images/ki*", "images ki*"),
        ("*.png", "png"),
        ("a && !b || c", "a AND NOT b OR c"),
        ("response!=502 verb:!GET", "NOT response:502 NOT verb:GET"),
        ("response>=400 response<500 response==404", "response:>=400 response:<500 response:404"),
        ("response=502", "response:502 OR \"response 502\""),
        ("user=ann List<name> verb=", "\"user ann\" \"list name\" verb"),
        ("verb:*\"a b\"*", r"verb:*a\ b*"),
    ] {
        assert_eq!(parse(one).unwrap(), parse(other).unwrap(), "{one}");
    }
}

#[test]
fn a_bad_query_is_told_what_is_wrong() {
    for (query, message) in [
        ("respnse:404", "did you mean `response`?"),
        ("mailto:ann", "double quotes"),
        ("response:abc", "`abc` is not a whole number"),
        ("@timestamp:2026*", "no wildcards"),
        ("respnse>=400", "did you mean `response`?"),
        ("client:10.0.0.0/33", "not an IP address"),
        ("@timestamp:yesterday", "not a date"),
        ("(a OR b", "expected a `)` at character 8"),
        ("a)", "a `(` before"),
        ("a AND", "expected a value"),
        ("a OR OR b", "expected a term"),
        ("\"a", "closing"),
        ("response:[1 2]", "`TO`"),
        ("a | b", "no letters or digits"),
    ] {
        let error = parse(query).unwrap_err().to_string();
        assert!(error.contains(message), "{query}: {error}");
    }
}

#[test]
fn a_query_past_a_limit_is_refused() {
    assert_eq!(parse(&"a".repeat(MAX_BYTES + 1)), Err(QueryError::TooLong));
    assert_eq!(parse(&"a ".repeat(MAX_TERMS + 1)), Err(QueryError::TooManyTerms));
    assert_eq!(parse(&"(".repeat(MAX_BYTES)), Err(QueryError::TooDeep));
    assert_eq!(parse(&"NOT ".repeat(MAX_DEPTH + 1)), Err(QueryError::TooDeep));
}

/// A query that parses means the same in parentheses.
#[test]
fn fuzz_query() {
    let seeds = [
        r#"verb:(GET OR "a b"*) && !response>=400 -é\ x"#,
        "response:[1 TO 5e2} client:10.1.2.3/8 || NOT client:::1",
        "@timestamp:<=2026-03-01T10:00:00.5+01:00 user=ann /images/k?i* 订单",
    ];
    crate::workers::logs::fuzz::run(&seeds, |input| {
        let text = String::from_utf8_lossy(input);
        let Some(query) = parse(&text).ok().filter(|_| !text.trim().is_empty()) else { return };
        query.time_span();
        match parse(&format!("({text})")) {
            Err(QueryError::TooDeep) => {}
            grouped => assert_eq!(grouped, Ok(query), "{text:?}"),
        }
    });
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_query_that_parses_means_the_same_in_parentheses(
        text in r#"(verb:|response:|client:|[ ()"*\\\[\]{}<>=!:/-]| AND | OR |NOT | TO |é|订|a|1){1,10}"#
    ) {
        if let Ok(query) = parse(&text) && !text.trim().is_empty() {
            prop_assert_eq!(parse(&format!("({text})")), Ok(query));
        }
    }

    #[test]
    fn any_text_can_be_quoted(text in "\\PC{0,20}") {
        let quoted = text.replace('\\', "\\\\").replace('"', "\\\"");
        let verb = Field { name: "verb".into(), kind: FieldType::Keyword, is_declared: true };
        prop_assert_eq!(parse(&format!("verb:\"{quoted}\"")), Ok(Query::Equals(verb, Value::Keyword(text))));
    }
}

#[test]
fn only_an_or_outside_quotes_and_parentheses_is_an_outer_one() {
    assert_eq!(["a or b", "a || b", r#"1.1" OR b"#, "(a)OR(b)", r#""\"" OR b"#].map(super::has_outer_or), [true; 5]);
    assert_eq!(["(a OR b) AND c", "\"a or b\"", "order", "x:(1 OR 2)", "a=b"].map(super::has_outer_or), [false; 5]);
}
