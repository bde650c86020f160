use std::collections::BTreeMap;

use maud::Render;
use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::*;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Shop {
    /// What it is `called`.
    shop_name: String,
    floors: Option<u32>,
    #[serde(default = "yes")]
    open: bool,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(default)]
    prices: BTreeMap<String, String>,
    delivery: Option<Delivery>,
    #[serde(default)]
    owners: Vec<Delivery>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "by", rename_all = "lowercase")]
enum Delivery {
    Post { days: u8 },
    Van { driver: String },
}

fn yes() -> bool {
    true
}

fn form() -> Form {
    Form::from_schema(&schema::of::<Shop>())
}

fn sent(entries: &[(&str, &str)]) -> Form {
    form().with(&Posted(entries.iter().map(|&(name, text)| (name.to_owned(), text.to_owned())).collect()))
}

#[test]
fn what_is_typed_becomes_a_typed_table_without_the_blanks() {
    let form = sent(&[
        ("shopName", "Corner"),
        ("floors", ""),
        ("tags", "a b\r\n\r\nc\r\n"),
        ("prices[key]", "tea"),
        ("prices[value]", "3"),
        ("prices[key]", ""),
        ("prices[value]", ""),
        ("delivery.by", "post"),
        ("delivery.days", " 2 "),
    ]);
    let expected = json!({
        "shopName": "Corner", "open": false, "tags": ["a b", "c"], "prices": {"tea": "3"},
        "delivery": {"by": "post", "days": 2},
    });
    assert_eq!(form.value(), Ok(expected));
}

#[test]
fn every_faulty_field_is_marked_and_keeps_its_text() {
    let mut form = sent(&[("floors", "<two>"), ("delivery.days", "1")]);
    assert_eq!(form.read::<Shop>(), None);
    let keys: Vec<_> = form.problems.iter().map(|problem| problem.key.as_str()).collect();
    assert_eq!(keys, ["shopName", "floors", "delivery.by"]);
    let markup = form.render().into_string();
    assert!(markup.contains(r#"value="&lt;two&gt;""#) && !markup.contains("<two>"), "{markup}");
    assert!(markup.contains("Shop name") && markup.contains("<code>called</code>"), "{markup}");
}

#[test]
fn a_table_that_the_controls_would_change_is_not_shown_in_them() {
    assert!(form().show(&json!({"shopName": "a", "open": true, "tags": [], "owners": [{"by": "post", "days": 1}]})));
    for table in [json!({"tags": ["two\nlines"]}), json!({"unknown": 1}), json!({"floors": "2"}), json!("text")] {
        assert!(!form().show(&table), "{table}");
    }
}

#[test]
fn a_required_table_may_start_blank_but_a_stored_password_is_not_dropped() {
    let login = json!({ "type": "object", "properties": { "password": { "type": "string", "writeOnly": true } } });
    let mut form = Form::from_schema(&json!({ "properties": { "login": login }, "required": ["login"] }));
    assert!(form.show(&json!({})));
    assert!(!form.show(&json!({ "login": { "password": "sesame" } })));
}

proptest! {
    #[test]
    fn a_table_that_is_shown_comes_back_unchanged(
        shop_name in "[a\\\\\"\r\n =]{1,4}",
        floors: Option<u32>,
        open: bool,
        tags in prop::collection::vec("[ab\n ]{0,3}", 0..3),
        prices in prop::collection::btree_map("[ab ]{0,2}", "[a\n]{0,2}", 0..3),
    ) {
        let shop = Shop { shop_name, floors, open, tags, prices, ..Shop::default() };
        let mut form = form();
        if form.show(&json!(shop)) {
            prop_assert_eq!(form.read(), Some(shop));
        }
    }
}
