//! Ways of rotating a log, each tried while the follower runs and while it is down.

use super::*;

/// Runs `story` for each glob, once as it is and once with a crash at each of its pauses.
fn either_way(globs: &[&'static str], story: impl Fn(&mut Lab, fn(&mut Lab))) {
    for glob in globs {
        for (how, pause) in [("running", (|_| {}) as fn(&mut Lab)), ("down", Lab::crash)] {
            println!("following {glob}, {how}");
            story(&mut Lab::following(glob), pause);
        }
    }
}

const WITH_AND_WITHOUT_ROTATIONS: &[&str] = &["app.log", "app.log*"];

#[test]
fn a_new_file_in_a_reused_inode_is_read_from_its_start() {
    either_way(&["*.log"], |lab, pause| {
        lab.append("a.log", lines(1..=100));
        lab.drain();
        pause(lab);
        // Emptying and renaming reuses the inode for certain, which deleting only might.
        lab.truncate("a.log");
        lab.rename("a.log", "b.log");
        lab.append("b.log", lines(101..=250));
        assert_eq!(lab.drain(), numbered(101..=250));
    });
}

#[test]
fn a_truncated_file_that_begins_with_the_same_banner_is_a_new_log() {
    for count in [1, 2000] {
        either_way(&["app.log"], |lab, pause| {
            lab.append("app.log", banner() + "\n" + &lines(1..=500));
            lab.drain();
            pause(lab);
            lab.truncate("app.log");
            lab.append("app.log", banner() + "\n" + &lines(501..=500 + count));
            assert_eq!(lab.drain()[1..], numbered(501..=500 + count));
        });
    }
}

#[test]
fn a_truncation_is_acted_on_once_however_often_the_task_restarts() {
    let mut lab = Lab::following("app.log");
    lab.append("app.log", lines(1..=125));
    lab.drain();
    lab.truncate("app.log");
    lab.append("app.log", "x\n");
    for _ in 0..2 {
        lab.crash();
        lab.plan();
        lab.read_once();
    }
    assert_eq!(lab.drain(), ["x"]);
}

/// Delivers lines 1 to 100, and stalls with 101 to 1,000 planned.
fn stall(lab: &mut Lab) {
    lab.append("app.log", lines(1..=100));
    lab.drain();
    lab.append("app.log", lines(101..=1000));
    lab.plan();
}

#[test]
fn what_was_unread_at_a_truncation_comes_from_the_copy() {
    for copy in ["app.log.1", "backup"] {
        either_way(WITH_AND_WITHOUT_ROTATIONS, |lab, pause| {
            stall(lab);
            pause(lab);
            lab.copy("app.log", copy);
            lab.truncate("app.log");
            lab.append("app.log", lines(1001..=1010));
            lab.read_once();
            assert_eq!((lab.drain(), lab.lost), (numbered(101..=1010), 0));
        });
    }
}

#[test]
fn without_a_copy_the_loss_is_counted_once() {
    either_way(WITH_AND_WITHOUT_ROTATIONS, |lab, pause| {
        stall(lab);
        pause(lab);
        lab.truncate("app.log");
        lab.append("app.log", lines(1001..=1010));
        lab.read_once();
        assert_eq!(lab.drain(), numbered(1001..=1010));
        lab.crash();
        lab.drain();
        assert_eq!(lab.lost, lines(101..=1000).len() as u64);
    });
}

#[test]
fn a_copy_that_misses_the_last_lines_is_not_read_again() {
    either_way(WITH_AND_WITHOUT_ROTATIONS, |lab, pause| {
        lab.append("app.log", lines(1..=10));
        lab.drain();
        lab.copy("app.log", "unseen");
        lab.append("app.log", lines(11..=20));
        assert_eq!(lab.drain(), numbered(11..=20));
        pause(lab);
        lab.rename("unseen", "app.log.1");
        lab.truncate("app.log");
        assert_eq!(lab.drain_after(60), NOTHING);
    });
}

#[test]
fn copies_of_a_living_file_are_never_read() {
    either_way(WITH_AND_WITHOUT_ROTATIONS, |lab, pause| {
        lab.drain();
        for round in 1..=3 {
            lab.append("app.log", lines(round..=round));
            lab.copy("app.log", &format!("app.log.{round}"));
            assert_eq!(lab.drain_after(60), numbered(round..=round));
            pause(lab);
        }
        lab.delete("app.log");
        assert_eq!(lab.drain_after(120), NOTHING);
    });
}

#[test]
fn lines_written_to_a_file_after_it_was_renamed_are_read() {
    for new_name in ["app.log.1", "elsewhere"] {
        either_way(WITH_AND_WITHOUT_ROTATIONS, |lab, pause| {
            lab.append("app.log", "one\n");
            lab.drain();
            lab.rename("app.log", new_name);
            lab.drain();
            pause(lab);
            lab.append(new_name, "late\n");
            lab.append("app.log", "new\n");
            assert_eq!(lab.drain(), ["late", "new"]);
        });
    }
}

#[test]
fn a_deleted_file_is_read_to_its_end_and_then_closed() {
    let mut lab = Lab::following("app.log");
    lab.append("app.log", "one\n");
    lab.drain();
    lab.append("app.log", "two\n");
    lab.delete("app.log");
    assert_eq!(lab.drain_after(60), ["two"]);
    assert!(lab.follower.unwrap().logs.iter().all(|log| log.file.is_none()));
}

#[test]
fn generations_that_came_and_were_compressed_unseen_are_read() {
    either_way(WITH_AND_WITHOUT_ROTATIONS, |lab, pause| {
        lab.append("app.log", lines(1..=5));
        lab.drain();
        pause(lab);
        for (archive, text) in [("app.log.2.gz", lines(6..=7)), ("app.log.1.gz", lines(8..=8))] {
            lab.append("app.log", text);
            lab.compress("app.log", archive);
        }
        lab.append("app.log", lines(9..=9));
        let mut events = lab.drain_after(60);
        events.sort();
        assert_eq!(events, numbered(6..=9));
    });
}

#[test]
fn generations_dated_before_their_extension_are_read_and_a_numbered_sibling_is_not() {
    either_way(&["app.log"], |lab, pause| {
        lab.append("app.log", lines(1..=5));
        lab.drain();
        pause(lab);
        lab.append("app-8080.log", "another program\n");
        for (archive, text) in [("app-2026-01-30-1.log.gz", lines(6..=7)), ("app.2026-01-31.0.log.gz", lines(8..=8))] {
            lab.append("app.log", text);
            lab.compress("app.log", archive);
        }
        lab.append("app-20260201.log", lines(9..=9));
        let mut events = lab.drain_after(60);
        events.sort();
        assert_eq!(events, numbered(6..=9));
    });
}

#[test]
fn rotations_from_before_the_task_are_read_only_if_a_glob_names_them() {
    for (glob, expected) in [("app.log", &["new"][..]), ("app.log*", &["old", "new"])] {
        let mut lab = Lab::following(glob);
        lab.append("app.log.1", "old\n");
        lab.append("app.log", "new\n");
        assert_eq!(lab.drain_after(60), expected);
    }
}

#[test]
fn an_old_rotation_is_not_read_for_being_compressed() {
    let mut lab = Lab::following("app.log");
    lab.append("app.log.1", "old\n");
    File::open(lab.path("app.log.1")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    lab.drain();
    lab.append("app.log.1.gz", gzipped(b"old\n"));
    assert_eq!(lab.drain_after(5), NOTHING);
}

#[test]
fn an_archive_that_is_given_its_originals_time_carries_on_without_complaint() {
    let mut lab = Lab::following("app.log");
    lab.drain();
    lab.append("app.log.1.gz", gzipped(lines(1..=50_000).as_bytes()));
    lab.plan();
    lab.read_once();
    File::open(lab.path("app.log.1.gz")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    lab.plan();
    assert_eq!(lab.report.unreadable, NOTHING);
    assert!(lab.drain() == numbered(1..=50_000));
}

#[test]
fn generations_with_the_same_text_are_each_read() {
    either_way(WITH_AND_WITHOUT_ROTATIONS, |lab, pause| {
        for day in 1..=3 {
            lab.append("app.log", "backup done\n");
            assert_eq!(lab.drain_after(5), ["backup done"]);
            pause(lab);
            lab.rename("app.log", &format!("app.log-2026010{day}"));
        }
    });
}

#[test]
fn unrelated_files_with_the_same_text_are_each_read() {
    either_way(&["*.log"], |lab, pause| {
        for name in ["web1.log", "web2.log"] {
            lab.append(name, lines(1..=1000));
            assert_eq!(lab.drain_after(5), numbered(1..=1000));
            pause(lab);
        }
    });
}

#[test]
fn a_file_replaced_by_a_longer_version_of_itself_is_not_read_again() {
    either_way(&["app.log", "*.log", "*"], |lab, pause| {
        lab.append("app.log", "one\n");
        lab.drain();
        lab.append(".app.log.402913", "one\ntwo\n");
        assert_eq!(lab.drain_after(5), NOTHING);
        pause(lab);
        lab.rename(".app.log.402913", "app.log");
        assert_eq!(lab.drain_after(5), ["two"]);
    });
}

#[test]
fn a_directory_that_was_away_for_a_while_is_not_read_again() {
    either_way(&["mount/*.log"], |lab, pause| {
        fs::create_dir(lab.path("mount")).unwrap();
        lab.append("mount/a.log", "one\n");
        lab.drain();
        lab.rename("mount", "away");
        pause(lab);
        lab.drain_after(3600);
        lab.rename("away", "mount");
        lab.append("mount/a.log", "two\n");
        assert_eq!(lab.drain(), ["two"]);
    });
}

/// Appends line 2 to `app.log`, then rotates it twice to the name that has `#` for the generation.
pub(super) fn rotate_twice(lab: &Lab, name: &str) {
    lab.append("app.log", lines(2..=2));
    for generation in 3..=4 {
        let name = name.replace('#', &generation.to_string()).replace('@', ["Mon", "Tue"][generation as usize - 3]);
        if [".gz", ".zst", ".xz", ".bz2"].iter().any(|extension| name.ends_with(extension)) {
            lab.compress("app.log", &name);
        } else {
            lab.rename("app.log", &name);
        }
        lab.append("app.log", lines(generation..=generation));
    }
}

#[test]
fn generations_are_found_however_they_are_named_and_other_programs_logs_are_left_alone() {
    let names = ["app.log.#.zst", "app.log.#.xz", "app.log.#.bz2", "app.#.log", "app_#.log.gz", "app.log.#.log"];
    for name in names.into_iter().chain(["app-2026-03-0#T10-00-00.000.log", "2026-03-0#-app.log", "app.log.@"]) {
        println!("rotating to {name}");
        either_way(&["app.log"], |lab, pause| {
            lab.append("app.log", lines(1..=1));
            lab.drain();
            pause(lab);
            for other in
                ["app-2.log", "app-2-2026-03-05.log", "app-error.log", "app-192.168.10.20.log", "app-8080-31337.log"]
            {
                lab.append(other, "another program\n");
            }
            for other in ["app-2.1.log.gz", "app-7.log.gz"] {
                lab.append(other, gzipped(b"another program\n"));
            }
            rotate_twice(lab, name);
            assert_eq!((lab.drain_sorted(), lab.lost_files), (numbered(2..=4), 0));
        });
    }
}

#[test]
fn an_older_programs_log_is_left_alone_though_it_is_named_like_the_rotations() {
    either_way(&["app.log"], |lab, pause| {
        lab.append("app-9.log", "another program\n");
        lab.append("app.log", lines(1..=1));
        lab.drain();
        pause(lab);
        lab.append("app-9.log", "that goes on\n");
        rotate_twice(lab, "app-#.log");
        assert_eq!(lab.drain_sorted(), numbered(2..=4));
    });
}

#[test]
fn a_file_that_was_last_seen_empty_is_followed_into_its_rotations() {
    for name in ["app.#.log", "app_#.log.gz", "app.log.@"] {
        either_way(&["app.log", "empty*"], |lab, pause| {
            lab.globs.push("app.log");
            (0..40).for_each(|number| lab.truncate(&format!("empty{number}")));
            lab.truncate("app.log");
            lab.drain();
            pause(lab);
            rotate_twice(lab, name);
            assert_eq!((lab.drain_sorted(), lab.lost_files), (numbered(2..=4), 0), "{name}");
        });
    }
}

#[test]
fn generations_are_found_beside_the_target_of_a_link() {
    for name in ["app.log.2026030#-100000", "app.log.2026030#-100000.gz", "app.#.log"] {
        either_way(&["containers/*.log"], |lab, pause| {
            fs::create_dir(lab.path("containers")).unwrap();
            lab.append("app.log", lines(1..=1));
            std::os::unix::fs::symlink("../app.log", lab.path("containers/web.log")).unwrap();
            lab.drain();
            pause(lab);
            rotate_twice(lab, name);
            assert_eq!((lab.drain_sorted(), lab.lost_files), (numbered(2..=4), 0));
        });
    }
}

#[test]
fn a_link_that_moves_on_to_each_days_file_misses_no_day() {
    either_way(&["current"], |lab, pause| {
        for day in 1..=3 {
            lab.append(&format!("app-2026030{day}.log"), lines(day..=day));
            lab.append(&format!("app-2-2026030{day}.log"), "another program\n");
            std::os::unix::fs::symlink(format!("app-2026030{day}.log"), lab.path("next")).unwrap();
            lab.rename("next", "current");
            if day == 1 {
                lab.drain();
                pause(lab);
            }
        }
        assert_eq!(lab.drain_sorted(), numbered(2..=3));
    });
}

#[test]
fn a_log_that_was_rotated_out_of_sight_is_counted_as_a_loss_once() {
    for (first_text, is_copied) in [("line 1\n", false), ("", false), ("line 1\n", true)] {
        let mut lab = Lab::following("app.log");
        fs::create_dir(lab.path("old")).unwrap();
        lab.append("app.log", first_text);
        lab.drain();
        lab.crash();
        lab.append("app.log", "unseen\n");
        if is_copied {
            lab.copy("app.log", "old/app.log.1")
        } else {
            lab.rename("app.log", "old/app.log.1")
        }
        lab.truncate("app.log");
        lab.append("app.log", "new\n");
        assert_eq!(lab.drain_sorted(), ["new"]);
        lab.crash();
        assert_eq!((lab.drain(), lab.lost_files), (Vec::new(), 1));
    }
}
