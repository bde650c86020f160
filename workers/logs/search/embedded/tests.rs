//! What only the embedded index promises: its files, and what becomes of them.

use std::fs;
use std::path::PathBuf;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::maintenance::Effort;
use super::*;
use crate::workers::logs::event::{Batch, Origin, RawBatch};
use crate::workers::logs::parse::{Compiled, EventParser, Plugins};
use crate::workers::logs::search::contract::{
    Bench, batch, id, letter, numbered, numbers, only_letters, positions, push,
};
use crate::workers::logs::search::operations::{self, DeleteRequest, FollowRequest};

/// The day of the contract's events.
const DAY: i64 = 20_513;

struct Lab {
    index: Embedded,
    bench: Bench,
}

impl Lab {
    fn new() -> Self {
        Self::open(tempfile::tempdir().unwrap())
    }

    fn open(directory: tempfile::TempDir) -> Self {
        let index = Embedded::open(directory.path()).unwrap();
        Self { bench: Bench { search: Arc::new(index.clone()), directory }, index }
    }

    /// As after a kill: nothing is done on the way out.
    fn restart(self) -> Self {
        drop((self.index, self.bench.search));
        Self::open(self.bench.directory)
    }

    fn store(&self) -> &IndexDirectory {
        &self.index.0.store
    }

    async fn write_file(&self, batch: Batch) {
        self.bench.write(&numbers(), batch).await;
        self.index.empty_log().await.unwrap();
    }

    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let all =
            walkdir::WalkDir::new(self.bench.directory.path()).into_iter().map(|entry| entry.unwrap().into_path());
        all.filter(|path| path.is_file() && path.to_str().unwrap().ends_with(extension)).collect()
    }

    async fn count(&self, query: &str) -> u64 {
        self.bench.try_find(&numbers(), query).await.unwrap().count
    }

    async fn delete(&self, query: &str, allow_reread: bool) -> u64 {
        let request = DeleteRequest { q: query.into(), allow_reread, ..DeleteRequest::default() };
        operations::delete(self.bench.index(&[&numbers()]), "numbers", &request).await.unwrap().deleted
    }
}

fn flip_a_bit(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[tokio::test]
async fn a_failed_commit_loses_nothing_acknowledged_and_leaves_its_ids_free() {
    let lab = Lab::new();
    lab.bench.write(&numbers(), numbered(0..10)).await;
    let obstacle = lab.bench.directory.path().join("events");
    fs::write(&obstacle, "").unwrap();
    let mut writer = lab.index.writer(numbers());
    writer.add(numbered(10..15_000)).await.unwrap();
    assert!(writer.flush().await.is_err());
    assert_eq!(lab.count("").await, 10);
    fs::remove_file(obstacle).unwrap();
    lab.bench.write(&numbers(), numbered(5..15_000)).await;
    assert_eq!((lab.count("").await, lab.count("line 14999").await, lab.files(".parquet").len()), (15_000, 1, 1));
}

#[tokio::test]
async fn small_commits_are_merged_and_a_follower_does_not_notice() {
    let lab = Lab::new();
    let (mut request, mut seen) = (FollowRequest::default(), Vec::new());
    for position in 0..40 {
        if position % 3 == 0 {
            let reply = operations::follow(lab.bench.index(&[&numbers()]), "numbers", &request).await.unwrap();
            seen.extend(positions(&reply.events));
            request.after = reply.next;
        }
        lab.bench.write(&numbers(), numbered([position])).await;
        while lab.index.maintain().await.unwrap() {}
    }
    assert_eq!(seen, Vec::from_iter(0..39));
    assert!(lab.index.check(Duration::MAX).await.unwrap().segments < 8);
    lab.write_file(numbered(0..41)).await;
    assert_eq!((lab.count("").await, lab.files(".parquet").len()), (41, 1));
}

#[tokio::test]
async fn a_kill_during_a_merge_leaves_each_event_once_and_no_stray_file() {
    let mut lab = Lab::new();
    lab.write_file(numbered(0..5)).await;
    lab.write_file(numbered(5..10)).await;
    // Killed with the new file written but not committed.
    let mut table = crate::workers::logs::event::Table::default();
    table.end_row(id(0), Timestamp::UNIX_EPOCH, Default::default());
    let run = encode::Run { table: &table, rows: &table.rows, arrival: 1 };
    lab.store().write_segment("numbers", Some(DAY), &[run], true).unwrap();
    assert_eq!(lab.files(".parquet").len(), 3);
    lab = lab.restart();
    assert_eq!((lab.count("").await, lab.files(".parquet").len()), (10, 2));
    // Killed with it committed, and the old ones not yet deleted.
    assert!(lab.store().merge_day("numbers", DAY, Effort::All).unwrap());
    assert_eq!((lab.count("").await, lab.files(".parquet").len()), (10, 3));
    lab = lab.restart();
    assert_eq!((lab.count("line").await, lab.files(".parquet").len(), lab.files(".words").len()), (10, 1, 1));
}

#[tokio::test]
async fn a_damaged_word_index_is_passed_over_and_rebuilt() {
    let lab = Lab::new();
    lab.write_file(numbered(0..100)).await;
    let (path, sound) = (&lab.files(".words")[0], fs::read(&lab.files(".words")[0]).unwrap());
    for spoil in [flip_a_bit, |path: &Path| fs::remove_file(path).unwrap()] {
        spoil(path);
        assert_eq!((lab.count("42").await, lab.count("4*").await), (1, 11));
        while lab.index.maintain().await.unwrap() {}
        assert_eq!(fs::read(path).unwrap(), sound);
    }
}

#[tokio::test]
async fn a_damaged_file_is_set_aside_and_named_while_the_rest_is_served() {
    let mut lab = Lab::new();
    lab.write_file(numbered(0..100)).await;
    let path = lab.files(".parquet").remove(0);
    let sound = fs::read(&path).unwrap();
    let mut later = Batch::default();
    push(&mut later, id(100), json!({"n": 100, "@timestamp": "2026-03-02T00:00:00Z"}));
    lab.write_file(later).await;

    flip_a_bit(&path);
    assert_eq!(lab.index.check(Duration::MAX).await.unwrap().damage.len(), 1);
    for _ in 0..2 {
        let reply = lab.bench.try_find(&numbers(), "n:>=0").await.unwrap();
        assert!(reply.count == 1 && reply.warnings[0].contains(path.to_str().unwrap()), "{reply:?}");
        assert!(lab.bench.try_find(&numbers(), "@timestamp:2026-03-02").await.unwrap().warnings.is_empty());
        assert_eq!((lab.index.damage().await.unwrap().len(), lab.files(".damaged").len()), (1, 1));
        lab = lab.restart();
    }
    fs::write(&path, sound).unwrap();
    lab.index.maintain().await.unwrap();
    assert_eq!(lab.count("n:>=0").await, 101);

    fs::remove_file(&path).unwrap();
    assert_eq!(lab.count("n:>=0").await, 1);
    fs::remove_file(&lab.files(".damaged")[0]).unwrap();
    lab.index.maintain().await.unwrap();
    assert!(lab.bench.try_find(&numbers(), "").await.unwrap().warnings.is_empty());
    // Reading the log again brings back the lost lines, and doubles no other.
    lab.bench.write(&numbers(), numbered(0..101)).await;
    assert_eq!(lab.count("n:>=0").await, 101);
}

#[tokio::test]
async fn deleted_text_leaves_the_disk_and_a_repeat_does_not_bring_it_back() {
    let lab = Lab::new();
    let events = || batch(["kept", "hunter2 a", "hunter2 b"].map(|raw| json!({"@raw": raw})));
    let letters = || only_letters(&[letter(9, b"hunter2 c", "no match")]);
    lab.write_file(batch([json!({"@raw": "kept"}), json!({"@raw": "hunter2 a"})])).await;
    lab.bench.write(&numbers(), events()).await;
    lab.bench.write(&numbers(), letters()).await;
    let old = lab.files(".parquet");
    assert_eq!(lab.delete("hunter2", false).await, 3);
    assert!(!old[0].exists() && lab.files(".words").len() == 1);
    for file in lab.files("") {
        assert!(memchr::memmem::find(&fs::read(&file).unwrap(), b"hunter2").is_none(), "{file:?}");
    }
    assert_eq!(lab.delete("kept", true).await, 1);
    lab.bench.write(&numbers(), events()).await;
    lab.bench.write(&numbers(), letters()).await;
    assert_eq!(positions(&lab.bench.find(&numbers(), "").await), [0]);
}

#[tokio::test]
async fn the_size_cap_deletes_the_oldest_events_and_says_so() {
    let lab = Lab::new();
    for day in 1..=3 {
        let mut batch = Batch::default();
        push(&mut batch, id(day), json!({"@timestamp": format!("2026-03-0{day}T00:00:00Z")}));
        lab.write_file(batch).await;
    }
    let size = lab.index.check(Duration::ZERO).await.unwrap().bytes;
    assert!(lab.index.cap(size).await.unwrap().is_empty());
    let said = lab.index.cap(size - 1).await.unwrap();
    assert!(said[0].ends_with("deleted 1 events of numbers, up to 2026-03-01T00:00:00Z"), "{said:?}");
    assert_eq!((positions(&lab.bench.find(&numbers(), "").await), lab.files(".parquet").len()), (vec![3, 2], 2));
}

#[tokio::test]
async fn many_dead_letters_get_a_searchable_copy_that_follows_their_removal() {
    let lab = Lab::new();
    let letters =
        Vec::from_iter((0..1200).map(|position| letter(position, format!("junk {position}").as_bytes(), "no match")));
    lab.bench.write(&numbers(), only_letters(&letters)).await;
    lab.store().pending_maintenance.lock().letters.values_mut().for_each(|changed| *changed -= Duration::from_secs(10));
    while lab.index.maintain().await.unwrap() {}
    assert_eq!((lab.count("junk").await, lab.count("7").await, lab.files(".parquet").len()), (1200, 1, 1));
    lab.index.remove_dead_letters("numbers", &letters[7..8]).await.unwrap();
    lab.index.maintain().await.unwrap();
    assert_eq!((lab.count("junk").await, lab.count("7").await, lab.files(".parquet").len()), (1199, 0, 0));
}

#[tokio::test]
async fn ever_new_keys_share_one_column_and_are_still_found() {
    let (lab, open) = (Lab::new(), Mapping { open: true, ..numbers() });
    let event = |n| json!({"@extra": {"user": {format!("u{n}"): n}}, "@timestamp": "2026-03-01T12:00:00.000000007Z"});
    for first in [0, 500] {
        let mut batch = Batch::default();
        (first..first + 500).for_each(|n| push(&mut batch, id(n), event(n)));
        lab.write_file(batch).await;
    }
    assert!(lab.store().merge_day("numbers", DAY, Effort::All).unwrap());
    for n in [0, 499, 999] {
        let found = lab.bench.find(&open, &format!("user.u{n}:>={n}")).await;
        assert_eq!(
            (found.len(), &found[0]["@extra"], &found[0]["@timestamp"]),
            (1, &event(n)["@extra"], &event(n)["@timestamp"])
        );
    }
}

#[tokio::test]
async fn a_float_keeps_its_last_digit_in_a_field_of_mixed_types() {
    let (lab, open) = (Lab::new(), Mapping { open: true, ..numbers() });
    let values = json!(["none", 8.014398509488889e48, 0.9762551055929201]);
    let mut batch = Batch::default();
    push(&mut batch, id(0), json!({"a": values, "@timestamp": "2026-03-01T12:00:00Z"}));
    lab.write_file(batch).await;
    assert_eq!(lab.bench.find(&open, "").await[0]["a"], values);
}

#[tokio::test]
async fn an_id_that_a_sender_chose_is_delivered_once() {
    let lab = Lab::new();
    for (day, positions) in [(1, [u64::MAX, 5, 5]), (2, [5, 1 << 40, u64::MAX])] {
        let mut batch = Batch::default();
        for position in positions {
            push(
                &mut batch,
                EventId { source: u64::MAX, position, ordinal: 0 },
                json!({"@timestamp": format!("2026-03-0{day}T00:00:00Z")}),
            );
        }
        lab.bench.write(&numbers(), batch).await;
    }
    assert_eq!(lab.count("").await, 3);
}

#[tokio::test]
async fn events_that_stay_typed_come_back_as_their_json_would() {
    let grok = r#"grok = ['^%{IP:[client][ip]} %{INT:n:int} %{WORD:tag} %{WORD:tag} %{NOTSPACE:at} %{NUMBER:took} %{WORD:ok}']
        fields = { "client.ip" = "ip", at = "date", took = "double", ok = "boolean" }"#;
    let json = "json = true\nfields = { n = 'long', 'a.b' = 'keyword', list = 'long' }";
    for (definition, line) in [
        (grok, "10.0.0.1 7 a b 2026-03-01T10:00:00.120+01:00 2 yes"),
        (
            json,
            r#"{"n":"7","a":{"b":1,"c":[1,{"d":2}]},"list":["1"],"x.y":{},"env":"own","f":1.5,"time":"2026-03-01T10:00:00.000001Z"}"#,
        ),
    ] {
        let (lab, compiled) =
            (Lab::new(), Compiled::new(&toml::from_str(definition).unwrap(), &Plugins::default()).unwrap());
        let mapping = Mapping::of("t", &compiled);
        let [plain, typed] = [EventParser::new(&compiled), EventParser::new(&compiled).typed()].map(|mut parser| {
            let added =
                [("env", "prod"), ("zone", "b")].map(|(name, value)| (name.to_owned(), value.to_owned())).into();
            let (mut raw, mut batch) =
                (RawBatch::new(Origin { host: "web1".into(), added, ..Origin::default() }), Batch::default());
            raw.push(0, line.as_bytes(), true);
            parser.parse(&mut vec![raw], &mut batch, |_, _, _| {});
            batch
        });
        let expected: Value = serde_json::from_slice(&plain.json).unwrap();
        assert!(typed.json.is_empty() && expected["zone"] == "b" && expected["env"].is_null() == (definition == json));
        lab.bench.write(&mapping, typed).await;
        let mut found = lab.bench.find(&mapping, "").await.remove(0);
        found.remove("_id");
        assert_eq!(Value::Object(found), expected);
    }
}

#[test]
fn an_index_of_a_newer_format_is_refused_and_left_untouched() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("hotseat-format"), "3").unwrap();
    assert!(matches!(Embedded::open(directory.path()), Err(SearchError::Newer { .. })));
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn an_interrupted_migration_is_finished_without_a_double() {
    let directory = tempfile::tempdir().unwrap();
    let unpack = |into: &Path| {
        let mut tar = std::process::Command::new("tar");
        tar.args([
            "xf",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1.tar.gz"),
            "--strip-components=2",
            "fixture/index",
        ]);
        assert!(tar.current_dir(into).status().unwrap().success());
    };
    unpack(directory.path());
    let lab = Lab::open(directory);
    // As if it had been killed just before it changed the format.
    unpack(lab.bench.directory.path());
    let lab = lab.restart();
    let mapping = Mapping::undefined("nginx-access");
    let count = async |query| lab.bench.try_find(&mapping, query).await.unwrap().count;
    assert_eq!(
        (count("").await, count("response:200 verb:GET").await, count("\"not an access line\" @error:*").await),
        (21, 14, 1)
    );
    assert!(lab.files(".store").is_empty() && lab.files("meta.json").is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(8))]

    #[test]
    fn each_id_is_held_once_across_restarts_and_merges(
        runs in prop::collection::vec((prop::collection::vec((0..3u64, 0..12u64, 0..2u32), 0..25), any::<bool>()), 1..5)
    ) {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (mut lab, mut written) = (Lab::new(), std::collections::HashSet::new());
            for (ids, merges) in runs {
                for ids in ids.chunks(7) {
                    let mut batch = Batch::default();
                    for &(source, step, ordinal) in ids {
                        push(&mut batch, EventId { source, position: step << 60, ordinal }, json!({}));
                    }
                    lab.bench.write(&numbers(), batch).await;
                }
                if merges {
                    lab.store().merge_day("numbers", DAY, Effort::All).unwrap();
                }
                written.extend(ids);
                lab = lab.restart();
                assert_eq!(lab.bench.find(&numbers(), "line").await.len(), written.len());
            }
        });
    }
}
