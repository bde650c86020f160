//! Several tasks on one host. The lab's index fails a test if a repeated id has another text or read time.

use super::super::sweep::forget_old_logs;
use super::*;

impl Lab {
    /// Goes on as another task, and returns the checkpoint of this one.
    fn switch_to(&mut self, task: &'static str, destination: &'static str, checkpoint: &str) -> String {
        (self.task, self.destination, self.follower) = (task, destination, None);
        std::mem::replace(&mut self.checkpoint, checkpoint.into())
    }
}

const NEW: &str = "null";

#[test]
fn a_task_under_another_name_carries_on_where_the_first_stopped() {
    let mut lab = Lab::following("app.log");
    lab.append("app.log", lines(1..=3));
    lab.drain();
    lab.switch_to("renamed", "index", NEW);
    lab.append("app.log", lines(4..=4));
    assert_eq!((lab.drain(), lab.repeats), (numbered(4..=4), 0));
}

#[test]
fn another_destination_or_a_reset_task_gets_the_very_same_events_again() {
    for (task, destination) in [("other", "file"), ("t", "index")] {
        let mut lab = Lab { multiline: Some(Duration::from_secs(60)), ..Lab::following("app.log") };
        lab.append("app.log", "1\n 2\n");
        assert_eq!(lab.drain_after(60), ["1\n 2"]);
        lab.append("app.log", " 3\n");
        lab.drain();
        lab.switch_to(task, destination, NEW);
        assert_eq!((lab.drain(), lab.repeats), (Vec::new(), 2));
    }
}

#[test]
fn a_reset_task_reads_again_the_rotations_that_it_had_read_and_no_older_one() {
    let mut lab = Lab::following("app.log");
    lab.append("app.log.9", lines(9..=9));
    let long_ago = std::time::SystemTime::now() - Duration::from_hours(24);
    fs::File::open(lab.path("app.log.9")).unwrap().set_modified(long_ago).unwrap();
    for number in 1..=3 {
        lab.append("app.log", lines(number..=number));
        assert_eq!(lab.drain_after(5), numbered(number..=number));
        if number < 3 {
            lab.rename("app.log", &format!("app.log.{number}"));
        }
    }
    lab.switch_to("t", "index", NEW);
    assert_eq!((lab.drain_after(60), lab.repeats), (Vec::new(), 3));
}

#[test]
fn two_tasks_that_take_turns_agree_on_every_event_through_rotations() {
    let (mut lab, mut other) = (Lab::following("app.log*"), NEW.to_owned());
    for day in 1..=6 {
        lab.append("app.log", lines(day..=day));
        assert_eq!(lab.drain_after(5), numbered(day..=day));
        match day % 3 {
            0 => lab.compress("app.log", &format!("app.log.{day}.gz")),
            1 => lab.rename("app.log", &format!("app.log.{day}")),
            _ => {}
        }
        let (task, destination) = if day % 2 == 1 { ("other", "file") } else { ("t", "index") };
        other = lab.switch_to(task, destination, &other);
    }
}

#[test]
fn a_new_task_knows_a_log_that_was_compressed_while_no_task_ran() {
    for (archive, destination) in [("app.log.1.gz", "index"), ("app.1.log.gz", "index"), ("app.1.log.gz", "file")] {
        let mut lab = Lab::following("*");
        lab.append("app.log", lines(1..=1000));
        lab.drain();
        lab.switch_to("renamed", destination, NEW);
        lab.append("app.log", lines(1001..=1001));
        lab.compress("app.log", archive);
        assert_eq!(lab.drain(), numbered(1001..=1001));
    }
}

#[test]
fn a_renamed_task_reads_the_rotations_that_the_first_had_not_finished_or_counts_their_loss() {
    for (rotation, expected, lost) in [("app.log.#", 2..=4, 0), ("app.#.log.gz", 2..=4, 0), ("old/app.log.#", 4..=4, 1)]
    {
        let mut lab = Lab::following("app.log");
        fs::create_dir(lab.path("old")).unwrap();
        lab.append("app.log", lines(1..=1));
        lab.drain();
        lab.switch_to("renamed", "index", NEW);
        super::rotation::rotate_twice(&lab, rotation);
        assert_eq!((lab.drain_sorted(), lab.lost_files), (numbered(expected), lost), "{rotation}");
    }
}

#[test]
fn a_file_that_repeats_old_text_is_new_to_a_new_task_too() {
    let mut lab = Lab::following("app.log");
    lab.append("app.log", banner() + "\n" + &lines(1..=500));
    lab.drain();
    lab.switch_to("renamed", "index", NEW);
    lab.truncate("app.log");
    lab.append("app.log", banner() + "\nafter\n");
    assert_eq!(lab.drain()[1..], ["after"]);

    // This task sees the truncation, and the next one only the same text again.
    lab.truncate("app.log");
    lab.drain();
    lab.switch_to("third", "index", NEW);
    lab.append("app.log", banner() + "\nafter\n");
    assert_eq!(lab.drain()[1..], ["after"]);
}

#[test]
fn a_task_that_saw_only_the_banner_learns_of_a_truncation_from_one_that_saw_more() {
    let mut lab = Lab::following("app.log");
    lab.append("app.log", "banner\n");
    lab.drain();
    let paused = lab.switch_to("other", "file", NEW);
    lab.append("app.log", "before\n");
    assert_eq!(lab.drain(), ["before"]);
    lab.switch_to("t", "index", &paused);
    lab.truncate("app.log");
    lab.append("app.log", "banner\nand after\n");
    assert_eq!(lab.drain(), ["banner", "and after"]);
}

#[test]
fn what_one_task_skipped_is_not_taken_as_delivered() {
    let mut lab = Lab { start_at_end: true, ..Lab::following("app.log") };
    lab.append("app.log", "old\n");
    lab.drain();
    lab.append("app.log", "new\n");
    assert_eq!(lab.drain(), ["new"]);
    lab.start_at_end = false;
    lab.switch_to("backfill", "index", NEW);
    assert_eq!(lab.drain(), ["old"]);
}

#[test]
fn a_checkpoint_from_before_the_history_seeds_it() {
    for task in ["renamed", "t"] {
        let mut lab = Lab::following("app.log");
        lab.append("app.log", lines(1..=3));
        lab.drain();
        (lab.follower, lab.history) = (None, History::new(""));
        assert_eq!(lab.drain(), NOTHING);
        lab.switch_to(task, "index", NEW);
        lab.append("app.log", lines(4..=4));
        assert_eq!((lab.drain(), lab.repeats), (numbered(4..=4), 0));
    }
}

#[test]
fn the_history_forgets_a_log_only_when_it_is_old_and_its_file_is_gone() {
    let mut lab = Lab::following("*.log");
    ["kept.log", "gone.log"].iter().for_each(|name| lab.append(name, format!("{name}\n")));
    lab.drain();
    lab.delete("gone.log");
    for (days, left) in [(1, 2), (8, 1)] {
        forget_old_logs(&mut lab.history, Timestamp::now() + jiff::SignedDuration::from_hours(24 * days));
        assert_eq!((lab.history.records.rows().count(), lab.history.files.rows().count()), (left, 2 * left));
    }
}
