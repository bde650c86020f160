//! What a node stores of a Logstash pipeline, and of its events.

use super::*;

#[tokio::test]
async fn an_imported_pipeline_is_searchable_with_its_types_and_without_what_it_hides() {
    let scratch = Scratch::new();
    let log = scratch
        .write("shop.log", "ann,4111111111111111,12\nbob,4111111111112222,700\neve,4111111111113333,lots\n\"broken\n");
    let time = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() - 600).unwrap().to_string();
    let pipeline = format!(
        r#"input {{ file {{ path => "{log}" start_position => beginning }} http {{ password => "hunter2" }} }}
        filter {{
          mutate {{ gsub => [message, "\d{{12}}(\d{{4}})", "XXXX\1"] }}
          csv {{ columns => ["[user][name]", card, took] convert => {{ took => integer }} }}
          if [took] == 12 {{ mutate {{ add_field => ["[@metadata][t]", "{time}"] }} date {{ match => ["[@metadata][t]", ISO8601] }} }}
          if [path] =~ /shop/ {{ mutate {{ add_tag => shop }} }}
        }}
        output {{ elasticsearch {{ password => "hunter2" }} }}"#
    );
    let definitions =
        crate::support::hotseat(&["import", "logstash", &scratch.write("shop.conf", pipeline)]).await.ok();
    let node = node_with(&scratch, "a", &definitions).start().await;
    assert_eq!(found(&node, &["shop", "tags:shop"], 4).await, 4);
    for query in ["took:>100", "user.name:ann", "tags:_csvparsefailure", "XXXX3333"] {
        assert_eq!(found(&node, &["shop", query], 1).await, 1, "{query}");
    }
    let stored = node.cli(&["search", "shop", "--json"]).await.ok();
    assert!(stored.contains(r#""took_text":"lots""#) && !stored.contains("411111111111"), "{stored}");
    let is_ann = |event: &Value| event["@raw"] == "ann,XXXX1111,12" && event["@timestamp"] == *time;
    assert!(json_lines(&stored).iter().any(is_ann), "{stored}");
    let exported = node.cli(&["export"]).await.ok();
    assert!(exported.contains("gsub") && !exported.contains("hunter2"), "{exported}");
}

#[tokio::test]
async fn the_raw_text_is_the_first_message_or_else_the_values_that_are_left() {
    let scratch = Scratch::new();
    scratch.write("app.log", "1 kept\nann,,secret\n");
    let filters = r#"filter {
        if [message] =~ /,/ { csv { columns => [user, none, pin] remove_field => [message, pin] } }
        else { grok { patterns_dir => "." match => [message, "\d %{WORD:message}"] } }
    }
    output { http { password => "hunter2" } }"#;
    fs::create_dir(scratch.join("conf")).unwrap();
    scratch.write("conf/app.conf", filters);
    let task = "[tasks.etl.t]\nlogType = 'app'\nfrom.files = ['app.log']\nto.file = 'out.ndjson'";
    let definitions = format!("[logTypes.app]\nlogstash = 'conf/app.conf'\n{task}");
    run_until_idle(&scratch, &definitions).await.ok();
    assert_eq!(output(&scratch).iter().map(|event| &event["@raw"]).collect::<Vec<_>>(), ["1 kept", "ann"]);
    let exported = Node::builder(&scratch, "a").start().await.cli(&["export"]).await.ok();
    assert!(exported.contains("patterns_dir") && !exported.contains("hunter2"), "{exported}");
}
