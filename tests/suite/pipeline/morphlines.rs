//! What a node stores of a morphline's records.

use super::*;

/// Runs a log through these commands, to `out.ndjson`.
async fn run_morphline(scratch: &Scratch, commands: &str, settings: &str, log: &str) -> Vec<Value> {
    scratch.write("app.log", log);
    scratch.write("app.conf", format!("morphlines: [{{ commands: [{commands}] }}]"));
    let task = "[tasks.etl.t]\nlogType = 'app'\nfrom.files = ['app.log']\nto.file = 'out.ndjson'";
    run_until_idle(scratch, &format!("[logTypes.app]\nmorphline = 'app.conf'\n{settings}\n{task}")).await.ok();
    output(scratch)
}

const MASK: &str = r#"{findReplace {field: message, pattern: "[0-9]{12}", isRegex: true, replacement: XXXX}}"#;

#[tokio::test]
async fn what_a_morphline_hides_or_removes_is_not_in_its_event() {
    let csv = "{readCSV.columns: [user, card, sum]}, {removeFields.blacklist: [\"literal:card\"]}";
    for (commands, raw) in [(MASK, "ann,XXXX1111,5"), (csv, "ann 5")] {
        let events = run_morphline(&Scratch::new(), commands, "", "ann,4111111111111111,5\n").await;
        assert_eq!(events[0]["@raw"], raw);
        assert!(!events[0].to_string().contains("411111111111"), "{events:?}");
    }
}

#[tokio::test]
async fn a_log_type_can_keep_the_original_text() {
    let events = run_morphline(&Scratch::new(), MASK, "keepOriginal = true", "4111111111111111\n").await;
    assert_eq!([&events[0]["@raw"], &events[0]["message"]], ["4111111111111111", "XXXX1111"]);
}

const JSON: &str = "{readJson {}}, {extractJsonPaths.paths.n: /n}";

#[tokio::test]
async fn a_line_of_many_documents_is_not_copied_into_each_event() {
    let (scratch, log) = (Scratch::new(), format!("{{\"n\":1}}\n{}\n{{\"n\":2}}\n", "{}".repeat(25_000)));
    let events = run_morphline(&scratch, JSON, "", &log).await;
    assert_eq!((events.len(), &events[25_001]["n"]), (25_002, &"2".into()));
    assert!(events.iter().all(|event| event["@raw"].as_str().unwrap().len() <= 1));
}

#[tokio::test]
async fn a_line_whose_copies_are_too_large_is_a_dead_letter_and_the_others_flow() {
    let (scratch, log) = (Scratch::new(), format!("{{\"n\":1}}\n{}\n{{\"n\":2}}\n", "{}".repeat(25_000)));
    let events = run_morphline(&scratch, JSON, "keepOriginal = true", &log).await;
    assert_eq!(events.iter().map(|event| &event["n"]).collect::<Vec<_>>(), ["1", "2"]);
}

#[tokio::test]
async fn lines_that_make_more_than_is_held_at_once_all_arrive_in_order() {
    let line = |n| format!("{}{}\n", format!("{{\"n\":{n}}}").repeat(100), " ".repeat(20_000));
    let events =
        run_morphline(&Scratch::new(), JSON, "keepOriginal = true", &String::from_iter((0..12).map(line))).await;
    let numbers = events.iter().map(|event| event["n"].as_str().unwrap().parse::<usize>().unwrap());
    assert!(numbers.eq((0..1200).map(|index| index / 100)));
}
