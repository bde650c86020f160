use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::select;

use super::*;

pub(super) type Groups = Option<Vec<Option<Range<usize>>>>;

pub(super) fn groups(regex: &Regex, search: impl FnOnce(&mut Spans) -> Result<bool, MatchError>) -> Groups {
    let mut spans = Spans::default();
    search(&mut spans).unwrap().then(|| (0..=regex.group_count()).map(|group| spans.get(group)).collect())
}

fn first_match<'a>(dialect: Dialect, source: &str, text: &'a str) -> Option<&'a str> {
    let regex = Regex::new(source, dialect, Mode::Search).unwrap();
    groups(&regex, |spans| regex.find(Subject::new(text), spans)).map(|groups| &text[groups[0].clone().unwrap()])
}

pub(super) const CHARACTERS: &[&str] = &[
    "a",
    "b",
    "1",
    " ",
    ":",
    ":",
    "é",
    "中",
    r"\n",
    ".",
    r"\d",
    r"\w",
    r"\W",
    r"\s",
    r"\S",
    r"\h",
    "[ab]",
    "[^a]",
    "[^:é]",
    "[a-c&&[^b]]",
    "[[:alpha:]]",
    "[[:^alpha:]1]",
    "[[[:alnum:]]_:]",
    r"[\p{L}&&[^aé]]",
    r"\p{Han}",
    "(?i:É)",
    "(?i:A)",
    "(?-m:.)",
    "a:b",
];
pub(super) const ASSERTIONS: &[&str] =
    &["^", "$", r"\A", r"\z", r"\Z", r"\b", r"\B", "(?<=a)", r"(?<!\d)", "(?<!a )", r"(?!\d)", "(?!a?:)", r"(?!é|\z)"];
pub(super) const FIELDS: &[&str] = &["(.*):", "(.*):", ".*:", "(.*?):", ".*?a ", ".*?", r"\S*:"];
pub(super) const REPEATS: &[&str] =
    &["*", "+", "?", "*?", "+?", "??", "*+", "++", "{2}", "{1,2}", "{,2}", "{1,2}?", "{2,}?"];

/// Engines disagree on loops whose body can match nothing, so each repeated group here consumes a character.
fn expression() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        4 => select(CHARACTERS).prop_map(str::to_owned),
        4 => (select(CHARACTERS), select(REPEATS)).prop_map(|(atom, repeat)| format!("{atom}{repeat}")),
        2 => select(ASSERTIONS).prop_map(str::to_owned),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        let several = |count| prop::collection::vec(inner.clone(), count);
        prop_oneof![
            1 => prop::collection::vec(select(FIELDS), 2..7).prop_map(|fields| fields.concat()),
            4 => several(2..5).prop_map(|parts| parts.concat()),
            1 => several(2..4).prop_map(|parts| format!("(?:{})", parts.join("|"))),
            1 => several(4..5).prop_map(|parts| format!("(?:{}:)", parts.join(":|"))),
            2 => (select(&["(", "(", "(?>", "(?="][..]), inner.clone()).prop_map(|(open, body)| format!("{open}{body})")),
            2 => (inner.clone(), select(CHARACTERS), select(REPEATS))
                .prop_map(|(body, last, repeat)| format!("(?:{body}{last}){repeat}")),
        ]
    })
}

fn texts() -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec(
        prop_oneof!["[ab1 :]{0,10}", "[a :\t]{0,14}", "[a1 ~\t\x01\x0b]{0,8}", "[abcA1 :_éÉ中\n]{0,10}"],
        30,
    )
}

/// Ruby keeps these classes to ASCII, which Oniguruma alone does not. The extra branch never matches: it stops
/// Oniguruma from trying `$.*` only at the start of the text.
pub(super) fn for_oniguruma(source: &str) -> onig::Regex {
    let source = source.replace(r"\w", "[0-9A-Za-z_]").replace(r"\W", "[^0-9A-Za-z_]") + "|@";
    onig::Regex::with_options(&source, onig::RegexOptions::REGEX_OPTION_MULTILINE, onig::Syntax::ruby()).unwrap()
}

proptest! {
    #[test]
    fn ruby_expressions_capture_what_oniguruma_captures(source in expression(), texts in texts()) {
        let (ours, theirs) = (Regex::new(&source, Dialect::Ruby, Mode::Replace).unwrap(), for_oniguruma(&source));
        for text in &texts {
            let expected: Groups = theirs.captures(text).map(|found| {
                (0..found.len()).map(|group| found.pos(group).map(|(start, end)| start..end)).collect()
            });
            prop_assert_eq!(groups(&ours, |spans| ours.find(Subject::new(text), spans)), expected, "{:?}", text);
        }
    }

    #[test]
    fn optimised_programs_agree_with_the_plain_one(source in expression(), texts in texts()) {
        let regex = Regex::new(&source, Dialect::Ruby, Mode::Replace).unwrap();
        let plain = compile(&syntax::parse(&source, Dialect::Ruby, true).unwrap().0, Target::Unicode).unwrap();
        for text in &texts {
            let from = text.floor_char_boundary(text.len() % 3);
            let run = |program: &Program| groups(&regex, |spans| program.run(text, from, Budget::Total(1 << 24), &mut spans.0));
            prop_assert_eq!(groups(&regex, |spans| regex.find_from(Subject::new(text), from, spans)), run(&plain), "{:?}", text);
            prop_assert_eq!(run(&regex.metered), run(&plain), "{:?}", text);
        }
    }

    #[test]
    fn any_source_compiles_or_is_refused(source in r"[\\()\[\]{}?*+|^$<>=!:&,.a-dkpuxQE0-9é-]{0,12}") {
        for dialect in [Dialect::Ruby, Dialect::Java] {
            if let Ok(regex) = Regex::new(&source, dialect, Mode::Search) {
                regex.find(Subject::new("ab é1"), &mut Spans::default()).unwrap();
            }
        }
    }
}

#[test]
fn each_dialect_keeps_its_own_meaning() {
    for (source, text, ruby, java) in [
        ("a.+", "ab\ncd", Some("ab\ncd"), Some("ab")),
        ("^b", "a\nb", Some("b"), None),
        ("a$", "a\nb", Some("a"), None),
        ("a$", "a\r\n", None, Some("a")),
        ("(?m)^b.", "a\rbc", None, Some("bc")),
        (r"\h+", "x \tbeef", Some("beef"), Some(" \t")),
        (r"\b\w+\b", "héllo world", Some("world"), Some("world")),
        ("[[:digit:]]+", "42 dig", Some("42"), Some("dig")),
        (r"\p{Alpha}+", "héllo", Some("héllo"), Some("h")),
        ("(?i)é", "É", Some("É"), None),
        ("(?i)[[:upper:]]+", "aÉ中", Some("aÉ"), None),
        (r"(?i)\p{Lower}+", "AÉ", Some("AÉ"), Some("A")),
        (r"(?i)\p{Lu}+", "aé", Some("aé"), Some("aé")),
        (r"(?<q>a)\k'q'", "aa", Some("aa"), Some("aa")),
        ("a{1,2}+", "aaaa", Some("aaaa"), Some("aa")),
        ("x(?i)a|b", "B", None, Some("B")),
        (r"\Qa.\E", "a.", None, Some("a.")),
        (r#"(?<q>['"]).*?\k<q>"#, r#"'a"b' c"#, Some(r#"'a"b'"#), Some(r#"'a"b'"#)),
        ("(?x) a b # note", "ab", Some("ab"), Some("ab")),
        (r"[\u4e00-\u9fa5]+", "a中文b", Some("中文"), Some("中文")),
        (r"\xc3\xa9", "é", Some("é"), None),
    ] {
        assert_eq!(first_match(Dialect::Ruby, source, text), ruby, "Ruby: {source}");
        assert_eq!(first_match(Dialect::Java, source, text), java, "Java: {source}");
    }
}

#[test]
fn a_counted_repeat_near_the_start_hides_no_match() {
    for (source, text, expected) in
        [("a?bc[0-9a-f]{0,2}", "é bc1 x", "bc1"), ("a?b.{2}", "bé: x", "bé:"), (r"a?b\p{Han}{2,}", "b中文 x", "b中文")]
    {
        assert_eq!(first_match(Dialect::Ruby, source, text), Some(expected), "{source}");
    }
}

#[test]
fn runaway_matches_exhaust_the_budget() {
    for (source, text) in [
        (r"(/([\w.-]+)*)+ END", format!("/{}! END", "a".repeat(60))),
        (r"(?>[a-z]+)\d", "a".repeat(1 << 20)),
        (r"a.*a.*a.*[bc]", "a".repeat(3000)),
    ] {
        let regex = Regex::new(source, Dialect::Ruby, Mode::Search).unwrap();
        assert_eq!(regex.find(Subject::new(&text), &mut Spans::default()), Err(MatchError::Budget), "{source}");
    }
}

#[test]
fn honest_work_on_a_megabyte_fits_the_budget() {
    let text = format!("{}END 1", "word /a/b ".repeat(100_000));
    for source in [r"^.*? END \d", r"^.*word", r"^(?:[a-z]+|[ /])+END"] {
        assert!(first_match(Dialect::Ruby, source, &text).is_some(), "{source}");
    }
    assert_eq!(first_match(Dialect::Ruby, r"(?<a>.*?) \d\d", &text), None);
}

#[test]
fn a_long_row_of_wildcards_fits_the_budget() {
    for field in ["(?<f>.*),", "(?<f>.*?),"] {
        let source = format!(r"^{}\d$", field.repeat(40));
        assert!(first_match(Dialect::Ruby, &source, &format!("{}1", "cell,".repeat(40))).is_some());
        assert_eq!(first_match(Dialect::Ruby, &source, &format!("{}1", "cell,".repeat(39))), None);
        assert_eq!(first_match(Dialect::Ruby, &source, &format!("{}x", "cell,".repeat(40))), None);
    }
}

#[test]
fn a_pattern_with_dozens_of_long_choices_compiles() {
    let choice = (0..100).map(|number| format!("{number}[a-f][g-k]")).collect::<Vec<_>>().join("|");
    let text = "99ag ".repeat(30);
    assert_eq!(first_match(Dialect::Ruby, &format!("(?<f>(?:{choice}) )").repeat(30), &text), Some(&*text));
}

#[test]
fn looking_behind_empty_text_reads_no_memory() {
    let never_allocated = String::new();
    assert_eq!(first_match(Dialect::Ruby, "(?<!ab)", &never_allocated), Some(""));
}

#[test]
fn deep_nesting_is_refused() {
    for source in ["(".repeat(100_000), "[".repeat(100_000), format!("a{}", "{1}".repeat(100_000))] {
        let error = Regex::new(&source, Dialect::Ruby, Mode::Search).err().unwrap();
        assert!(error.to_string().contains("more than 100 deep"), "{error}");
    }
}
