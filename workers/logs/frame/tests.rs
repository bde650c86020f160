use encoding_rs::UTF_8;
use proptest::prelude::*;

use super::*;

/// Events begin with this text.
#[derive(Clone)]
struct Prefix(&'static str);

impl StartsEvent for Prefix {
    fn starts_event(&mut self, line: &[u8], _pending: &[u8]) -> bool {
        line.starts_with(self.0.as_bytes())
    }
}

type Found = (u64, Vec<u8>, bool);

fn framer(offset: u64, limit: usize, multiline: bool) -> Framer<Prefix> {
    Framer::new(offset, limit, UTF_8, multiline.then_some(Prefix("E")))
}

fn keep(found: &mut Vec<Found>) -> impl FnMut(Frame) {
    |frame| found.push((frame.offset, frame.raw.to_vec(), frame.truncated))
}

fn frames(mut framer: Framer<Prefix>, log: &[u8], chunk: usize) -> Vec<Found> {
    let mut found = Vec::new();
    log.chunks(chunk).for_each(|chunk| framer.push(chunk, keep(&mut found)));
    framer.finish(keep(&mut found));
    found
}

fn texts(framer: Framer<Prefix>, log: &str) -> Vec<String> {
    let show = |(_, raw, cut): Found| String::from_utf8(raw).unwrap() + if cut { "…" } else { "" };
    frames(framer, log.as_bytes(), 3).into_iter().map(show).collect()
}

#[test]
fn a_log_saved_on_windows_gives_the_same_events() {
    assert_eq!(texts(framer(0, 99, false), "\u{feff}a\r\n\r\n \r\nb"), ["a", "b"]);
    assert_eq!(texts(framer(0, 99, true), "\u{feff}\r\nE1\r\n\r\n at\r\n\r\nE2"), ["E1\n\n at", "E2"]);
}

#[test]
fn events_know_their_offset_and_first_line() {
    let mut places = Vec::new();
    framer(0, 99, true).push(b"\nE1\n at\nE2\nE3\n", |frame| places.push((frame.offset, frame.line)));
    assert_eq!(places, [(1, 2), (8, 4)]);
}

#[test]
fn an_oversized_line_is_cut_between_words_or_characters_and_the_rest_follows() {
    assert_eq!(texts(framer(0, 4, false), "abcd\r\nabcde\nabcé\nz\n"), ["abcd", "abcd…", "e", "abc…", "é", "z"]);
    assert_eq!(texts(framer(0, 16, false), "one two three4 needle\n"), ["one two three4 …", "needle"]);
    let gbk = |text| encoding_rs::GBK.encode(text).0.into_owned();
    let found = frames(Framer::new(0, 4, encoding_rs::GBK, None), &gbk("a错误"), 3);
    assert_eq!(found, [(0, gbk("a错"), true), (3, gbk("误"), false)]);
}

#[test]
fn the_lines_that_do_not_fit_in_an_event_follow_it() {
    assert_eq!(texts(framer(0, 5, true), "E1\nab\n\n\nE2\nab\nc\nd\nE3\n"), ["E1\nab", "E2\nab…", "c", "d", "E3"]);
}

#[test]
fn a_line_with_no_first_line_before_it_stands_alone() {
    assert_eq!(texts(framer(0, 99, true), "a\nb\nE1\nc\n"), ["a", "b", "E1\nc"]);
}

#[test]
fn an_endless_line_or_event_is_held_in_bounded_memory() {
    for chunk in ["xxxxxxxx", " at line\n", "\n"] {
        let mut framer = framer(0, 100, true);
        framer.push(b"E\n", |_| unreachable!());
        (0..1000).for_each(|_| framer.push(chunk.as_bytes(), |frame| assert!(frame.raw.len() <= 100)));
        assert!(framer.held_bytes() < 250);
    }
}

fn utf16(text: &str, big_endian: bool) -> Vec<u8> {
    let units = "\u{feff}".encode_utf16().chain(text.encode_utf16());
    units.flat_map(if big_endian { u16::to_be_bytes } else { u16::to_le_bytes }).collect()
}

#[test]
fn utf16_is_converted_in_either_byte_order() {
    for big_endian in [false, true] {
        // Each of the first two characters holds the byte of a line feed.
        let found = frames(framer(0, 99, true), &utf16("E\u{10a}\u{a05}\r\n 😀\r\nEö", big_endian), 3);
        assert_eq!(found, [(0, "E\u{10a}\u{a05}\n 😀".into(), false), (22, "Eö".into(), false)]);
    }
}

fn container(offset: u64, limit: usize) -> Framer<Prefix> {
    Framer::container(offset, limit, UTF_8, Some(Prefix("E")), Duration::from_secs(1))
}

fn cri(second: u8, stream: &str, tag: &str, text: &str) -> String {
    format!("2026-03-05T10:00:{second:02}.5+01:00 {stream} {tag} {text}\n")
}

#[test]
fn a_containers_fragments_and_traces_are_joined_for_each_stream() {
    let lines = [("stdout", "P", "E a"), ("stderr", "F", "E b"), ("stdout", "F", "c"), ("stderr", "F", " at d")];
    let log: String = lines.iter().map(|(stream, tag, text)| cri(0, stream, tag, text)).collect();
    let docker = |(stream, tag, text): &(&str, &str, &str)| {
        let log = format!("{text}{}", if *tag == "F" { "\r\n" } else { "" });
        format!("{}\n", serde_json::json!({"log": log, "stream": stream, "time": "2026-03-05T09:00:00.5Z"}))
    };
    for log in [log, lines.iter().map(docker).collect()] {
        let (mut framer, mut found) = (container(0, 99), Vec::new());
        framer.push(log.as_bytes(), |_| unreachable!());
        framer.finish(|Frame { raw, envelope, .. }| {
            let Envelope { stream, time } = envelope.unwrap();
            found.push(format!("{time} {} {}", stream.name(), String::from_utf8_lossy(raw)));
        });
        assert_eq!(found, ["2026-03-05T09:00:00.5Z stdout E ac", "2026-03-05T09:00:00.5Z stderr E b\n at d"]);
    }
}

#[test]
fn a_trace_does_not_wait_for_ever_behind_a_busy_other_stream() {
    let (mut found, log) = (Vec::new(), cri(0, "stderr", "F", "E trace") + &cri(2, "stdout", "F", "E later"));
    container(0, 99).push(log.as_bytes(), keep(&mut found));
    assert_eq!(found, [(0, b"E trace".to_vec(), false)]);
}

#[test]
fn a_backlog_does_not_join_lines_that_were_written_far_apart() {
    let lines = [(0, "E a"), (1, " at b"), (30, " later"), (40, "E c"), (9, " after the clock was set back")];
    let log: String = lines.iter().map(|(second, text)| cri(*second, "stdout", "F", text)).collect();
    assert_eq!(texts(container(0, 99), &log), ["E a\n at b", " later", "E c", " after the clock was set back"]);
}

#[test]
fn a_container_loses_neither_unwrapped_lines_nor_fragments_past_the_limit() {
    let log = cri(0, "stdout", "P", "abc") + &cri(0, "stdout", "P", "de") + &cri(0, "stdout", "F", "f") + "bare\n";
    assert_eq!(texts(container(0, 4), &log), ["abc…", "def", "bare"]);
}

#[test]
fn a_flush_leaves_an_unfinished_line_waiting() {
    let (mut framer, mut found) = (framer(0, 99, true), Vec::new());
    framer.push(b"E1\n at\nE2 ha", keep(&mut found));
    framer.flush(keep(&mut found));
    assert_eq!((found, framer.settled().0), (vec![(0, b"E1\n at".to_vec(), false)], 7));
}

#[test]
fn the_hole_in_a_truncated_file_is_no_part_of_a_line() {
    assert_eq!(texts(framer(0, 4, false), "\0\0\0\0\0\0\0\0a\0b\n"), ["a\0b"]);
}

#[test]
fn the_boundary_sees_decoded_lines_and_the_event_keeps_its_bytes() {
    let gbk = |text| encoding_rs::GBK.encode(text).0.into_owned();
    let found = frames(Framer::new(0, 99, encoding_rs::GBK, Some(Prefix("错误"))), &gbk("错误一\n续\n错误二\n"), 3);
    assert_eq!(found, [(0, gbk("错误一\n续"), false), (10, gbk("错误二"), false)]);
}

fn log() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop::sample::select(vec!["E", "x", "é", " ", "\n", "\n", "\r\n", "\r", "\0", "\u{feff}"]);
    prop::collection::vec(piece, 0..60).prop_map(|pieces| pieces.concat().into_bytes())
}

fn container_log() -> impl Strategy<Value = Vec<u8>> {
    let choice = |choices: &[&'static str]| prop::sample::select(choices.to_vec());
    let line = (0..3u8, choice(&["stdout", "stderr", "bare"]), choice(&["P", "F"]), choice(&["E", "xyz", ""]));
    let line = line.prop_map(|(second, stream, tag, text)| cri(second, stream, tag, text));
    prop::collection::vec(line, 0..12).prop_map(|lines| lines.concat().into_bytes())
}

/// The events of `log`, read by one framer up to `crash` and by another from where the first had settled.
fn across_a_restart(new: impl Fn(u64) -> Framer<Prefix>, log: &[u8], crash: usize, chunk: usize) -> Vec<String> {
    let mut found = Vec::new();
    let mut keep = |frame: Frame| found.push(format!("{:?}", frame.event(0)));
    let mut first = new(0);
    first.push(&log[..crash], &mut keep);
    let (offset, resume) = first.settled();
    let mut second = new(offset).resuming(resume, utf16_order(log));
    log[offset as usize..].chunks(chunk).for_each(|chunk| second.push(chunk, &mut keep));
    second.finish(keep);
    found
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn neither_chunks_nor_restarts_change_the_events(
        log in log(), limit in 6..20usize, multiline: bool, chunk in 1..9usize, crash: prop::sample::Index,
        big_endian: Option<bool>,
    ) {
        let log = big_endian.map_or(log.clone(), |big_endian| utf16(str::from_utf8(&log).unwrap(), big_endian));
        let read = |crash, chunk| across_a_restart(|offset| framer(offset, limit, multiline), &log, crash, chunk);
        prop_assert_eq!(read(crash.index(log.len() + 1), chunk), read(0, usize::MAX));
    }

    #[test]
    fn a_restart_does_not_change_a_containers_events(log in container_log(), limit in 4..9usize, crash: prop::sample::Index) {
        let read = |crash| across_a_restart(|offset| container(offset, limit), &log, crash, usize::MAX);
        prop_assert_eq!(read(crash.index(log.len() + 1)), read(0));
    }

    #[test]
    fn no_text_is_skipped_and_no_event_exceeds_the_limit(log in log(), limit in 4..20usize, multiline: bool) {
        let found = frames(framer(0, limit, multiline), &log, usize::MAX);
        prop_assert!(found.iter().all(|(_, raw, _)| raw.len() <= limit));
        let letters = |text: &[u8]| String::from_utf8(text.to_vec()).unwrap().replace(|c: char| !c.is_alphabetic(), "");
        prop_assert_eq!(found.iter().map(|(_, raw, _)| letters(raw)).collect::<String>(), letters(&log));
    }
}
