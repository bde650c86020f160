use super::*;
use crate::workers::logs::frame::{DEFAULT_EVENT_BYTES, Framing};
use crate::workers::logs::log_type::FieldType::*;
use crate::workers::logs::parse::{Compiled, EventParser, Plugins};
use crate::workers::logs::search::replay::replay;

contract!(
    a_repeat_is_ignored_whoever_writes_it,
    log_types_with_like_names_stay_apart,
    an_added_field_reaches_an_existing_index,
    an_event_of_an_earlier_definition_is_kept_and_found,
    what_the_index_rejects_becomes_a_dead_letter,
    a_replay_joins_neighbours_whose_text_is_not_as_long_as_in_their_file,
    a_dead_letter_is_found_like_an_event_until_it_is_replayed,
    a_delete_takes_events_and_dead_letters_and_nothing_else,
    dead_letters_keep_their_bytes_and_are_grouped_by_reason,
    a_replay_makes_each_event_once_and_keeps_what_still_fails,
    a_replay_cuts_and_joins_letters_by_the_corrected_log_type,
    a_line_that_is_read_again_by_a_changed_log_type_counts_once,
    a_replay_unwraps_letters_from_before_the_log_was_known_to_be_a_containers,
    no_piece_of_a_masked_letter_takes_a_later_lines_id,
    retention_removes_whole_days,
    pages_of_dead_letters_and_their_reasons_are_bounded,
);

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

/// A stream may hold such events when a log type changes.
async fn an_event_of_an_earlier_definition_is_kept_and_found(bench: Bench) {
    let events = [json!({"n": "12", "env": "prod"}), json!({"n": "abc"}), json!({"gone": 1})];
    assert_eq!(bench.write(&numbers(), batch(events)).await, []);
    bench.holds(&numbers(), 3).await;
    bench.counts(&numbers(), "n:12 env:prod", 1).await;
    assert_eq!(bench.find(&numbers(), "n:a*").await[0]["n"], "abc");
    assert_eq!(bench.find(&numbers(), "NOT n:*").await[0]["gone"], 1);
}

async fn a_replay_joins_neighbours_whose_text_is_not_as_long_as_in_their_file(bench: Bench) {
    let corrected = "grok = ['^event %{INT:n:int}']\nmultiline.start = '^event'";
    let compiled = Compiled::new(&toml::from_str(corrected).unwrap(), &Plugins::default()).unwrap();
    // As after a mask, or from UTF-16. The last letter follows an event, and is no part of the letter before it.
    let letters = [(100, "event 1 XXXX"), (130, "  at a"), (144, "  at b"), (200, "event 2"), (230, "  at c")];
    let dead_letters = letters.map(|(position, text)| letter(position, text.as_bytes(), "old")).to_vec();
    bench.write(&numbers(), Batch { dead_letters, ..numbered([216]) }).await;
    bench.letters(&numbers(), 5).await;
    bench.counts(&numbers(), "", 6).await;
    let (mut parser, framing) = (EventParser::new(&compiled), Framing::of(&compiled, DEFAULT_EVENT_BYTES));
    let reparse = move |letter: &DeadLetter, batch: &mut Batch| parser.reparse(letter, batch);
    let outcome = replay(&*bench.search, &numbers(), None, framing, reparse).await.unwrap();
    assert_eq!((outcome.replayed, outcome.failed), (2, 1));
    bench.counts(&numbers(), "n:1 \"XXXX at a at b\"", 1).await;
}

async fn what_the_index_rejects_becomes_a_dead_letter(bench: Bench) {
    let mut events = batch([json!({"n": 1}), json!({"n": "BROKEN"})]);
    events.json = String::from_utf8(events.json).unwrap().replace("\"BROKEN\"", "broken!!").into();
    assert_eq!(bench.write(&numbers(), events).await, [id(1)]);
    bench.holds(&numbers(), 1).await;
    let letter = &bench.letters(&numbers(), 1).await[0];
    assert!(letter.reason.starts_with("rejected by the index") && letter.raw.ends_with(b"broken!!}"), "{letter:?}");
}

async fn a_dead_letter_is_found_like_an_event_until_it_is_replayed(bench: Bench) {
    let gbk = Mapping { charset: encoding_rs::GBK, ..numbers() };
    let letters = [letter(5, b"panic: \xd6\xa7\xb8\xb6", "no match: at 3")];
    bench.write(&gbk, Batch { dead_letters: letters.to_vec(), ..numbered([4, 6]) }).await;
    bench.counts(&gbk, "", 3).await;
    assert_eq!(positions(&bench.find(&gbk, "").await), [6, 5, 4]);
    let found = bench.find(&gbk, "panic 支付 @error:match env:prod @host:web1 NOT n:*").await;
    assert_eq!((&found[0]["@raw"], &found[0]["@error"]), (&json!("panic: 支付"), &json!("no match: at 3")));

    bench.write(&gbk, numbered([5])).await;
    bench.search.remove_dead_letters("numbers", &letters).await.unwrap();
    bench.counts(&gbk, "@error:*", 0).await;
    bench.holds(&gbk, 3).await;
}

async fn a_delete_takes_events_and_dead_letters_and_nothing_else(bench: Bench) {
    let mut events = batch(["ann paid", "bob paid", "ann left"].map(|raw| json!({"@raw": raw})));
    events.dead_letters = vec![letter(5, b"ann?", "no match"), letter(6, b"bob?", "no match")];
    bench.write(&numbers(), events).await;
    bench.counts(&numbers(), "", 5).await;
    let request = operations::DeleteRequest { q: "ann".into(), ..Default::default() };
    assert_eq!(operations::delete(bench.index(&[&numbers()]), "numbers", &request).await.unwrap().deleted, 3);
    assert_eq!(positions(&bench.find(&numbers(), "").await), [6, 1]);
    assert_eq!(bench.letters(&numbers(), 1).await[0].raw, b"bob?");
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
        text => {
            push(batch, letter.id, json!({"n": text, "@timestamp": "2015-01-01T00:00:00Z"}));
            batch.json = String::from_utf8_lossy(&batch.json).replace("\"three\"", "broken!").into();
        }
    };
    let lines = Framing::of(
        &Compiled::new(&toml::from_str("json = true").unwrap(), &Plugins::default()).unwrap(),
        DEFAULT_EVENT_BYTES,
    );
    bench.write(&numbers(), only_letters(&letters)).await;
    bench.letters(&numbers(), 4).await;
    // As if an earlier replay had died after it wrote an event, and before it removed the letter.
    let mut written = Batch::default();
    reparse(&letters[0], &mut written);
    bench.write(&numbers(), written).await;
    for replayed in [2, 0] {
        let outcome = replay(&*bench.search, &numbers(), None, lines.clone(), reparse).await.unwrap();
        assert_eq!((outcome.replayed, outcome.failed), (replayed, 2));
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
        let framing = Framing::of(&compiled, DEFAULT_EVENT_BYTES);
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

async fn a_line_that_is_read_again_by_a_changed_log_type_counts_once(bench: Bench) {
    let letters = [(0, "fixed"), (10, "panic"), (16, " at a"), (22, " at b"), (28, " at c"), (40, "junk")];
    let dead_letters = letters.map(|(position, text)| letter(position, text.as_bytes(), "no match")).to_vec();
    bench.write(&numbers(), Batch { dead_letters, ..numbered([50, 60]) }).await;
    bench.letters(&numbers(), 6).await;
    bench.counts(&numbers(), "", 8).await;

    let mut again = only_letters(&[letter(40, b"junk", "no match"), letter(50, b"line 50", "no match")]);
    again.dead_letters[0].read_at += jiff::SignedDuration::from_hours(48);
    push(&mut again, id(0), json!({"@raw": "fixed"}));
    push(&mut again, id(10), json!({"@raw": "panic\n at a\n at b"}));
    push(&mut again, id(60), json!({"@timestamp": "2026-02-28T12:00:00Z"}));
    let mut writer = TaskWriter::new(bench.search.clone(), numbers());
    writer.add(again).await.unwrap();
    writer.flush().await.unwrap();
    let left = bench.letters(&numbers(), 2).await;
    assert_eq!(Vec::from_iter(left.iter().map(|letter| letter.id)), [id(40), id(28)]);
    assert_eq!(left[0].read_at, letter(40, b"", "").read_at, "a letter keeps its first date");
    bench.holds(&numbers(), 4).await;
    let mut found = positions(&bench.find(&numbers(), "").await);
    found.sort_unstable();
    assert_eq!(found, [0, 10, 28, 40, 50, 60]);
}

/// Replays every page, and counts the texts that became events.
async fn replay_as(bench: &Bench, corrected: &str) -> usize {
    let compiled = Compiled::new(&toml::from_str(corrected).unwrap(), &Plugins::default()).unwrap();
    let (mut replayed, mut after) = (0, None);
    loop {
        let mut parser = EventParser::new(&compiled);
        let reparse = move |letter: &DeadLetter, batch: &mut Batch| parser.reparse(letter, batch);
        let page =
            replay(&*bench.search, &numbers(), after.as_deref(), Framing::of(&compiled, DEFAULT_EVENT_BYTES), reparse)
                .await
                .unwrap();
        (replayed, after) = (replayed + page.replayed, page.next);
        if after.is_none() {
            return replayed;
        }
    }
}

async fn a_replay_unwraps_letters_from_before_the_log_was_known_to_be_a_containers(bench: Bench) {
    // The first page ends inside a pair of events whose lines take turns.
    let pair =
        |n| [format!("stdout P event {n}"), "stderr F event 0".into(), "stdout F 000".into(), "stderr F  at a".into()];
    let lines = ["stdout F noise".into(), "stderr F event 0".into()].into_iter().chain((1..=126).flat_map(pair));
    let letters = lines.map(|line| format!("2026-02-01T10:00:00.5Z {line}")).scan(100, |end, text| {
        *end += text.len() as u64 + 1;
        let letter = letter(*end - text.len() as u64 - 1, text.as_bytes(), "old");
        Some(DeadLetter { file: "/var/log/pods/shop_web_0a/app/0.log".into(), ..letter })
    });
    bench.write(&numbers(), only_letters(&Vec::from_iter(letters))).await;
    eventually("every letter", async || (bench.search.reasons("numbers").await.ok()?.1 == 506).then_some(())).await;

    let corrected = "container = true\ngrok = ['^event %{INT:n:int}']\nmultiline.start = '^event'";
    assert_eq!(replay_as(&bench, corrected).await, 253);
    bench.counts(&numbers(), "n:>=1000", 126).await;
    bench.counts(&numbers(), "n:0 \"at a\"", 126).await;
    let event = bench.find(&numbers(), "n:125000").await.remove(0);
    assert_eq!([&event["@raw"], &event["@timestamp"]], ["event 125000", "2026-02-01T10:00:00.500Z"]);
    assert!(["\"stream\":\"stdout\"", "\"pod\":\"web\""].iter().all(|field| json!(event).to_string().contains(field)));
    assert_eq!(bench.letters(&numbers(), 1).await[0].raw, b"2026-02-01T10:00:00.5Z stdout F noise");
}

async fn no_piece_of_a_masked_letter_takes_a_later_lines_id(bench: Bench) {
    // In the file it was `event 1 a`, `event 2`, and then the line at 118.
    let masked = DeadLetter { masked: true, ..letter(100, b"event 1 [hidden!]\nevent 2", "old") };
    bench.write(&numbers(), Batch { dead_letters: vec![masked], ..numbered([118]) }).await;
    bench.letters(&numbers(), 1).await;
    assert_eq!(replay_as(&bench, "grok = ['^event %{INT:n:int}']").await, 2);
    bench.counts(&numbers(), "n:(1 OR 2 OR 118)", 3).await;
}

async fn retention_removes_whole_days(bench: Bench) {
    let midnight = "2026-03-02T00:00:00Z";
    let mut both = batch(["2026-03-01T23:59:59Z", midnight].map(|time| json!({"@timestamp": time})));
    both.dead_letters =
        vec![letter(5, b"", "old"), DeadLetter { read_at: midnight.parse().unwrap(), ..letter(6, b"", "new") }];
    bench.write(&numbers(), both).await;
    bench.write(&mapping("other", &[]), batch([json!({})])).await;
    bench.holds(&numbers(), 2).await;
    bench.letters(&numbers(), 2).await;

    bench.search.expire("numbers", midnight.parse().unwrap()).await.unwrap();
    bench.holds(&numbers(), 1).await;
    assert_eq!(bench.find(&numbers(), "").await[0]["@timestamp"], midnight);
    assert_eq!(bench.letters(&numbers(), 1).await[0].reason, "new");
    bench.holds(&mapping("other", &[]), 1).await;
}
