//! Finding files, and deciding where their events end.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use super::*;

#[test]
fn globs_and_excludes_choose_the_files_even_those_that_come_later() {
    let mut lab = Lab::following("**/*.log");
    lab.excludes.push("debug*");
    assert_eq!(lab.drain(), NOTHING);
    assert!(lab.report.unmatched[0].ends_with("**/*.log"));
    fs::create_dir(lab.path("later")).unwrap();
    for name in ["later/a.log", "debug.log", "a.txt"] {
        lab.append(name, format!("{name}\n"));
    }
    assert_eq!(lab.drain(), ["later/a.log"]);
}

#[test]
fn a_name_that_is_not_utf8_is_followed_through_its_rotation() {
    let mut lab = Lab::following("*.log");
    let gbk = |name: &str| OsStr::from_bytes(&encoding_rs::GBK.encode(name).0).to_owned();
    let [log, rotated] = ["订单.log", "订单.log.1"].map(|name| lab.path("").join(gbk(name)));
    fs::write(&log, "one\n").unwrap();
    assert_eq!(lab.drain(), ["one"]);
    lab.crash();
    fs::write(&log, "one\ntwo\n").unwrap();
    fs::rename(log, rotated).unwrap();
    assert_eq!(lab.drain(), ["two"]);
}

#[test]
fn a_double_star_finds_every_depth_and_follows_no_link_to_a_directory() {
    let mut lab = Lab::following("**");
    fs::create_dir_all(lab.path("a/b")).unwrap();
    lab.append("a/b/deep.log", "deep\n");
    for link in ["a/up", "a/again"] {
        symlink("..", lab.path(link)).unwrap();
    }
    assert_eq!(lab.drain(), ["deep"]);
    assert_eq!(lab.report.unreadable, NOTHING);
}

#[test]
fn only_a_glob_that_spells_the_dot_finds_a_hidden_name() {
    for (glob, expected) in [("**", &NOTHING[..]), (".*", &["file"]), ("**/.snapshot/*", &["directory"])] {
        let mut lab = Lab::following(glob);
        fs::create_dir(lab.path(".snapshot")).unwrap();
        lab.append(".snapshot/app.log", "directory\n");
        lab.append(".app.log", "file\n");
        assert_eq!(lab.drain(), expected, "{glob}");
    }
}

#[test]
fn no_wildcard_climbs_out_of_its_directory() {
    let mut lab = Lab::following("logs/.*/*");
    fs::create_dir(lab.path("logs")).unwrap();
    lab.append("secret", "secret\n");
    assert_eq!(lab.drain(), NOTHING);
    assert!(Glob::new("/var/log/[.][.]/*").is_err());
}

#[test]
fn a_match_that_cannot_be_looked_at_is_named() {
    for glob in ["*", "*/app.log", "*/*.log"] {
        let mut lab = Lab::following(glob);
        // Unlike a missing permission, this stops root too.
        symlink("circle", lab.path("circle")).unwrap();
        lab.drain();
        assert!(matches!(&lab.report.unreadable[..], [only] if only.contains("circle")), "{:?}", lab.report);
    }
}

#[test]
fn starting_at_the_end_skips_only_what_was_there_at_the_first_start() {
    let mut lab = Lab::following("*.log");
    lab.start_at_end = true;
    lab.append("a.log", "old\nhalf");
    assert_eq!(lab.drain(), NOTHING);
    lab.crash();
    lab.append("a.log", " done\n");
    assert_eq!(lab.drain(), ["half done"]);
    lab.append("b.log", "new\n");
    assert_eq!(lab.drain(), ["new"]);
}

#[test]
fn a_file_with_two_names_is_read_once() {
    let mut lab = Lab::following("*");
    lab.append("a.log", "one\n");
    symlink("a.log", lab.path("current")).unwrap();
    fs::hard_link(lab.path("a.log"), lab.path("b.log")).unwrap();
    assert_eq!(lab.drain_after(5), ["one"]);
}

#[test]
fn a_file_that_the_task_no_longer_names_is_left_alone() {
    let mut lab = Lab::following("*.log");
    lab.append("a.log", "a\n");
    lab.append("b.log", "b\n");
    assert_eq!(lab.drain().len(), 2);
    lab.crash();
    lab.globs = vec!["a.log"];
    lab.append("a.log", "more a\n");
    lab.append("b.log", "more b\n");
    assert_eq!(lab.drain_after(5), ["more a"]);
}

#[test]
fn an_unfinished_line_waits_until_its_file_is_rotated() {
    let mut lab = Lab::following("app.log");
    lab.append("app.log", "one\ntwo");
    assert_eq!(lab.drain_after(3600), ["one"]);
    assert!(lab.report.remarks[0].ends_with("app.log waits for its line break"));
    lab.rename("app.log", "app.log.1");
    assert_eq!(lab.drain_after(5), ["two"]);
}

#[test]
fn a_quiet_stack_trace_becomes_one_event_at_the_timeout() {
    let mut lab = Lab::following("app.log");
    lab.multiline = Some(Duration::from_secs(60));
    lab.append("app.log", "error\n at a\n at b\n");
    assert_eq!(lab.drain(), NOTHING);
    assert_eq!(lab.drain_after(60), ["error\n at a\n at b"]);
}

#[test]
fn a_restart_does_not_split_a_stack_trace() {
    let mut lab = Lab::following("app.log");
    lab.multiline = Some(Duration::from_secs(60));
    lab.append("app.log", "error\n at a\n");
    assert_eq!(lab.drain(), NOTHING);
    lab.crash();
    lab.append("app.log", " at b\nnext\n");
    assert_eq!(lab.drain(), ["error\n at a\n at b"]);
}

#[test]
fn a_replay_cuts_a_stack_trace_where_the_timeout_did() {
    let mut lab = Lab::following("app.log");
    lab.multiline = Some(Duration::from_secs(60));
    lab.append("app.log", "1\n 2\n 3\n");
    lab.drain();
    lab.waited += Duration::from_secs(60);
    lab.plan();
    lab.read_once();
    lab.crash();
    lab.append("app.log", " 4\n 5\nnext\n");
    assert_eq!(lab.drain(), ["1\n 2\n 3", " 4", " 5"]);
}

#[test]
fn a_waiting_stack_trace_survives_the_truncation_of_its_file() {
    let mut lab = Lab::following("app.log");
    lab.multiline = Some(Duration::from_secs(60));
    lab.append("app.log", "error\n at a\n");
    lab.drain();
    lab.truncate("app.log");
    assert_eq!((lab.drain(), lab.lost), (vec!["error\n at a".to_owned()], 0));
}

#[test]
fn an_oversized_line_is_cut_into_events_and_the_next_is_whole() {
    let mut lab = Lab::following("app.log");
    lab.append("app.log", "x".repeat(3 << 20) + "\nnext\n");
    let piece = "x".repeat(1 << 20);
    assert!(lab.drain() == [piece.clone() + "…", piece.clone() + "…", piece, "next".into()]);
}

#[test]
fn a_file_in_utf16_is_followed_across_a_restart() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let mut lab = Lab::following("app.log");
    lab.append("app.log", utf16("\u{feff}größe\r\nha"));
    assert_eq!(lab.drain(), ["größe"]);
    lab.crash();
    lab.append("app.log", utf16("lf\r\n"));
    assert_eq!(lab.drain(), ["half"]);
}

#[test]
fn unfinished_events_past_the_memory_for_them_are_read_again_whole() {
    let mut lab = Lab::following("*.log");
    let names: Vec<_> = (10..30).map(|number| format!("{number}.log")).collect();
    let line = |name: &str| name.to_owned() + &"x".repeat(1_000_000);
    names.iter().for_each(|name| lab.append(name, line(name)));
    assert_eq!(lab.drain(), NOTHING);
    let held = lab.follower.iter().flat_map(|follower| &follower.logs).map(|log| log.position() - log.state.done);
    assert!((1..=HELD_BYTES as u64).contains(&held.sum()));
    names.iter().for_each(|name| lab.append(name, "\n"));
    let mut events = lab.drain();
    events.sort();
    assert!(events.into_iter().eq(names.iter().map(|name| line(name))));
}

#[test]
fn an_archive_is_read_once_it_is_whole() {
    let mut lab = Lab::following("*.gz");
    let archive = gzipped(lines(1..=50_000).trim_end().as_bytes());
    lab.append("old.gz", &archive[..1000]);
    assert_eq!(lab.drain(), NOTHING);
    lab.append("old.gz", &archive[1000..]);
    lab.plan();
    lab.plan();
    lab.read_once();
    lab.plan();
    lab.crash();
    assert!(lab.drain() == numbered(1..=50_000));
}

#[test]
fn files_that_cannot_be_read_are_named_with_the_reason_and_the_rest_flows() {
    let mut lab = Lab::following("*");
    lab.append("cut.gz", &gzipped(lines(1..=100).as_bytes())[..50]);
    lab.append("old.zip", b"PK\x03\x04");
    lab.append("good.log", "good\n");
    let elsewhere = tempfile::NamedTempFile::new().unwrap();
    fs::write(&elsewhere, "secret\n").unwrap();
    symlink(&elsewhere, lab.path("link.log")).unwrap();
    assert_eq!(lab.drain_after(5), ["good"]);
    let [cut, link, zip] = &lab.report.unreadable[..] else { panic!("{:?}", lab.report) };
    assert!(cut.contains("cut.gz: its gzip data is cut short") && zip.contains("old.zip: it is a zip archive"));
    assert!(link.contains("link.log") && link.contains("files.allow"));
}

#[test]
fn a_restart_neither_repeats_nor_splits_a_containers_interleaved_events() {
    let mut lab = Lab { log_type: Some("container"), ..Lab::following("0.log") };
    let write = |lab: &Lab, line: &str| lab.append("0.log", format!("2026-03-05T10:00:00Z {line}\n"));
    ["stderr P a", "stdout P b", "stderr F c"].iter().for_each(|line| write(&lab, line));
    assert_eq!(lab.drain(), ["ac"]);
    lab.crash();
    write(&lab, "stdout F d");
    assert_eq!((lab.drain(), lab.repeats), (vec!["bd".to_owned()], 0));
}

fn log_types(lab: &Lab) -> Vec<&str> {
    lab.follower.iter().flat_map(|follower| &follower.logs).filter_map(|log| log.state.log_type.as_deref()).collect()
}

#[test]
fn a_recognised_log_type_outlasts_a_restart_and_a_rotation_into_a_trace() {
    let mut lab = Lab { log_type: None, ..Lab::following("app.log") };
    lab.append("app.log", "a banner\n");
    assert_eq!(lab.drain(), NOTHING);
    lab.append("app.log", "2026-03-05 10:00:00,100 ERROR [main] c.e.App - failed\n");
    assert_eq!((lab.drain().len(), log_types(&lab)), (2, vec!["java"]));
    lab.crash();
    lab.append("app.log", lines(1..=100));
    lab.rename("app.log", "app.log.1");
    lab.append("app.log", "\tat c.e.App.main(App.java:3)\n");
    assert_eq!((lab.drain().len(), log_types(&lab)), (101, vec!["java", "java"]));
}

#[test]
fn a_binary_file_is_skipped_by_name_until_it_is_emptied() {
    let mut lab = Lab { log_type: None, ..Lab::following("*") };
    lab.append("wtmp", b"\x02\0\0\0root\0\0\0\0tty1\0\0\0\0".repeat(20));
    for _ in 0..2 {
        assert_eq!((lab.drain(), &lab.report.unreadable[..]), (Vec::new(), &[][..]));
        assert!(lab.report.remarks[0].ends_with("wtmp: it is not text"));
    }
    lab.truncate("wtmp");
    lab.append("wtmp", "words\n");
    assert_eq!(lab.drain_after(5), ["words"]);
}
