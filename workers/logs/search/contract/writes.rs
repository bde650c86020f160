use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::workers::logs::log_type::FieldType::*;
use crate::workers::logs::parse::{Compiled, EventParser, Plugins};
use crate::workers::logs::search::replay::{Framing, replay};

contract!(
    a_repeat_is_ignored_whoever_writes_it,
    log_types_with_like_names_stay_apart,
    an_added_field_reaches_an_existing_index,
    what_the_index_rejects_becomes_a_dead_letter,
    dead_letters_keep_their_bytes_and_are_grouped_by_reason,
    a_replay_makes_each_event_once_and_keeps_what_still_fails,
    a_replay_cuts_and_joins_letters_by_the_corrected_log_type,
    retention_removes_whole_days,
    pages_of_dead_letters_and_their_reasons_are_bounded,
);

fn letter(position: u64, raw: &[u8], reason: &str) -> DeadLetter {
    DeadLetter {
        zone: Default::default(),
        added: Default::default(),
        id: id(position),
        read_at: "2026-03-01T12:00:00Z".parse().unwrap(),
        raw: raw.to_vec(),
        decoded: false,
        truncated: position == 1,
        host: "web1".into(),
        file: "/var/log/a.log".into(),
        reason: reason.into(),
    }
}

fn only_letters(dead_letters: &[DeadLetter]) -> Batch {
    Batch { dead_letters: dead_letters.to_vec(), ..Batch::default() }
}

async fn a_repeat_is_ignored_whoever_writes_it(bench: Bench) {
    let (mut one, mut other) = (bench.search.writer(numbers()), bench.search.writer(numbers()));
    one.add(numbered([10, 20, 20, 30])).await.unwrap();
    other.add(numbered([20, 25, 30, 40, 5, 5])).await.unwrap();
    other.flush().await.unwrap();
    let mut siblings = numbered([10, 40]);
    push(&mut siblings, EventId { ordinal: 1, ..id(40) }, json!({}));
    push(&mut siblings, EventId { source: 8, ..id(40) }, json!({}));
    one.add(siblings).await.unwrap();
    one.flush().await.unwrap();
    bench.holds(&numbers(), 8).await;
}

async fn log_types_with_like_names_stay_apart(bench: Bench) {
    let shops =
        [("shop", Long), ("shop-eu", Keyword), ("Shop", Double)].map(|(name, kind)| mapping(name, &[("n", kind)]));
    for (count, shop) in (1..).zip(&shops) {
        assert_eq!(bench.write(shop, numbered(0..count)).await, []);
    }
    for (count, shop) in (1..).zip(&shops) {
        bench.holds(shop, count).await;
    }
}

async fn an_added_field_reaches_an_existing_index(bench: Bench) {
    bench.write(&numbers(), numbered([5])).await;
    let wider = mapping("numbers", &[("n", Long), ("note", Text)]);
    assert_eq!(bench.write(&wider, batch([json!({"note": "Brand new"})])).await, []);
    bench.holds(&wider, 2).await;
    assert_eq!(bench.find(&wider, "note:brand").await.len(), 1);
}

async fn what_the_index_rejects_becomes_a_dead_letter(bench: Bench) {
    let typed = mapping("typed", &[("n", Long), ("k", Keyword)]);
    let events = [
        json!({"n": "12", "k": 12}),
        json!({"n": "abc", "@host": "web1", "@file": "/a.log"}),
        json!({"n": "def"}),
        json!({"nope": 1}),
        json!({"k": "x".repeat(40_000)}),
    ];
    let mut rejected = bench.write(&typed, batch(events)).await;
    rejected.sort();
    assert_eq!(rejected, [1, 2, 3, 4].map(id));
    bench.holds(&typed, 1).await;

    let letters = bench.letters(&typed, 4).await;
    assert_eq!((&*letters[3].raw, &*letters[3].host, &*letters[3].file), (&b"line 1"[..], "web1", "/a.log"));
    assert_eq!(bench.search.reasons("typed").await.unwrap().0.len(), 1);
    assert!(letters[1].reason.contains("nope") && letters[0].reason.contains("32766"), "{letters:?}");
}

async fn dead_letters_keep_their_bytes_and_are_grouped_by_reason(bench: Bench) {
    assert_eq!(bench.letters(&numbers(), 0).await, []);
    let long: Vec<u8> = (0..200_000u32).map(|n| (n % 251) as u8).collect();
    let mut letters =
        [letter(1, b"\xff\0", "no match"), letter(16, &long, "bad time"), letter(300, b"", "no match: at 3")];
    for _ in 0..2 {
        bench.write(&numbers(), only_letters(&letters)).await;
    }
    bench.write(&mapping("other", &[]), only_letters(&letters[..1])).await;

    letters.reverse();
    assert!(bench.letters(&numbers(), 3).await == letters);
    let reasons = [("no match", 2), ("bad time", 1)].map(|(reason, count)| Reason { reason: reason.into(), count });
    assert_eq!(bench.search.reasons("numbers").await.unwrap().0, reasons);
}

async fn pages_of_dead_letters_and_their_reasons_are_bounded(bench: Bench) {
    let wordy = (0..501).map(|position| letter(position, b"", &format!("cause {position}: {}", "é".repeat(400))));
    let large = (501..504).map(|position| letter(position, &[b'x'; 2 << 20], "large"));
    bench.write(&numbers(), only_letters(&Vec::from_iter(wordy.chain(large)))).await;
    let all_show = async || bench.search.reasons("numbers").await.ok().filter(|(_, total)| *total == 504);
    assert_eq!(eventually("every letter", all_show).await.0.len(), 100);

    let first = bench.search.dead_letters("numbers", None, usize::MAX).await.unwrap();
    let second = bench.search.dead_letters("numbers", first.cursor().as_deref(), usize::MAX).await.unwrap();
    assert_eq!((first.letters.len(), second.letters.len()), (2, 500));
    assert_eq!(second.letters[1].reason.len(), 499);
}

async fn a_replay_makes_each_event_once_and_keeps_what_still_fails(bench: Bench) {
    let letters = [letter(1, b"1", "old"), letter(2, b"", "old"), letter(3, b"three", "old"), letter(4, b"4", "old")];
    let reparse = |letter: &DeadLetter, batch: &mut Batch| match str::from_utf8(&letter.raw).unwrap() {
        "" => batch.dead_letters.push(DeadLetter { reason: "new".into(), ..letter.clone() }),
        text => push(batch, letter.id, json!({"n": text, "@timestamp": "2015-01-01T00:00:00Z"})),
    };
    let lines = Framing { charset: encoding_rs::UTF_8, boundary: None };
    // The second round is as if the first had died before it removed its letters.
    for _ in 0..2 {
        bench.write(&numbers(), only_letters(&letters)).await;
        bench.letters(&numbers(), 4).await;
        let outcome = replay(&*bench.search, &numbers(), None, lines.clone(), reparse).await.unwrap();
        assert_eq!((outcome.replayed, outcome.failed), (2, 2));
        let rest = replay(&*bench.search, &numbers(), outcome.next.as_deref(), lines.clone(), reparse).await.unwrap();
        assert_eq!((rest.replayed, rest.failed, rest.next), (0, 0, None));

        let left = bench.letters(&numbers(), 2).await;
        assert!(left[0].reason.starts_with("rejected by the index") && left[1].reason == "new", "{left:?}");
        assert_eq!(left[0], DeadLetter { reason: left[0].reason.clone(), ..letters[2].clone() });
        bench.holds(&numbers(), 2).await;
    }
}

async fn a_replay_cuts_and_joins_letters_by_the_corrected_log_type(bench: Bench) {
    let corrected = r"grok = ['^event %{INT:n:int}']
        drop = '^banner'
        multiline.start = '^\S'";
    let compiled = Compiled::new(&toml::from_str(corrected).unwrap(), &Plugins::default()).unwrap();
    // One letter holds many events. Then each line is a letter, for more than a page.
    let mut texts = vec!["banner\nevent 0\n  at a\nnoise\nevent 1".to_owned(), "  at b".to_owned()];
    texts.extend((2..202).flat_map(|n| [format!("event {n}"), "  at c".into(), "  at d".into()]));
    let letters = texts.iter().scan(100, |end, text| {
        *end += text.len() as u64 + 1;
        Some(letter(*end - text.len() as u64 - 1, text.as_bytes(), "old"))
    });
    let other_file = DeadLetter { id: EventId { source: 9, ..id(100) }, ..letter(0, b"event 202", "old") };
    bench.write(&numbers(), only_letters(&Vec::from_iter(letters.chain([other_file])))).await;
    eventually("every letter", async || (bench.search.reasons("numbers").await.ok()?.1 == 603).then_some(())).await;

    let (mut counts, mut after) = ((0, 0, 0), None);
    loop {
        let framing = Framing { charset: compiled.charset(), boundary: compiled.boundary() };
        let mut parser = EventParser::new(&compiled);
        let reparse = move |letter: &DeadLetter, batch: &mut Batch| parser.reparse(letter, batch);
        let page = replay(&*bench.search, &numbers(), after.as_deref(), framing, reparse).await.unwrap();
        (counts, after) = ((counts.0 + page.replayed, counts.1 + page.dropped, counts.2 + page.failed), page.next);
        if after.is_none() {
            break;
        }
    }
    assert_eq!(counts, (203, 1, 1));
    bench.holds(&numbers(), 203).await;
    assert_eq!(bench.letters(&numbers(), 1).await[0].raw, b"noise");
    assert_eq!(bench.find(&numbers(), "n:1").await[0]["@raw"], "event 1\n  at b");
    assert_eq!(bench.try_find(&numbers(), "event c d").await.unwrap().count, 200);
}

async fn retention_removes_whole_days(bench: Bench) {
    let midnight = "2026-03-02T00:00:00Z";
    let mut both = batch(["2026-03-01T23:59:59Z", midnight].map(|time| json!({"@timestamp": time})));
    both.dead_letters =
        vec![letter(5, b"", "old"), DeadLetter { read_at: midnight.parse().unwrap(), ..letter(6, b"", "new") }];
    bench.write(&numbers(), both).await;
    bench.holds(&numbers(), 2).await;
    bench.letters(&numbers(), 2).await;

    bench.search.expire(midnight.parse().unwrap()).await.unwrap();
    bench.holds(&numbers(), 1).await;
    assert_eq!(bench.find(&numbers(), "").await[0]["@timestamp"], midnight);
    assert_eq!(bench.letters(&numbers(), 1).await[0].reason, "new");
}

#[tokio::test]
async fn a_failed_commit_fails_every_writer_and_loses_nothing_acknowledged() {
    let bench = Bench::embedded();
    bench.write(&numbers(), numbered(0..10)).await;
    let (mut one, mut other) = (bench.search.writer(numbers()), bench.search.writer(numbers()));
    one.add(numbered(10..20)).await.unwrap();
    other.add(numbered(20..30)).await.unwrap();

    let (index, away) = (bench.directory.path().join("index"), bench.directory.path().join("away"));
    std::fs::rename(&index, &away).unwrap();
    assert!(one.flush().await.is_err());
    std::fs::rename(&away, &index).unwrap();
    assert!(matches!(other.flush().await, Err(SearchError::RolledBack)));

    bench.holds(&numbers(), 10).await;
    bench.write(&numbers(), numbered(5..30)).await;
    bench.holds(&numbers(), 30).await;
}

#[tokio::test]
async fn many_small_commits_are_merged() {
    let bench = Bench::embedded();
    for position in 0..20 {
        bench.write(&numbers(), numbered([position])).await;
    }
    let index = tantivy::Index::open_in_dir(bench.directory.path().join("index")).unwrap();
    eventually("a merge", async || (index.searchable_segment_ids().unwrap().len() < 14).then_some(())).await;
    bench.write(&numbers(), numbered(0..21)).await;
    bench.holds(&numbers(), 21).await;
}

#[test]
fn an_index_of_a_newer_format_is_refused_and_left_untouched() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("hotseat-format"), "2").unwrap();
    assert!(matches!(Embedded::open(directory.path()), Err(SearchError::Newer { .. })));
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 8, ..ProptestConfig::default() })]

    #[test]
    fn the_embedded_index_holds_each_id_once_across_restarts(
        runs in prop::collection::vec(prop::collection::vec((0..3u64, 0..12u64, 0..2u32), 0..25), 1..4)
    ) {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (mut directory, mut written) = (tempfile::tempdir().unwrap(), std::collections::HashSet::new());
            for ids in runs {
                let bench = Bench::embedded_in(directory);
                for ids in ids.chunks(7) {
                    let mut batch = Batch::default();
                    for &(source, step, ordinal) in ids {
                        push(&mut batch, EventId { source, position: step * 20_000, ordinal }, json!({}));
                    }
                    bench.write(&numbers(), batch).await;
                }
                written.extend(ids);
                assert_eq!(bench.find(&numbers(), "").await.len(), written.len());
                directory = bench.directory;
            }
        });
    }
}
