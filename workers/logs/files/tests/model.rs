//! Random histories of writes, rotations and crashes, with the follower's steps anywhere among them.

use proptest::prelude::*;

use super::*;

#[derive(Clone, Copy, Debug)]
enum Step {
    Write(u32),
    /// Takes the next step of a rotation, which the follower may see half done.
    Rotate,
    Plan,
    Read,
    Crash,
    Wait(u64),
}

#[derive(Clone, Copy, Debug)]
struct Habits {
    copy_truncate: bool,
    compress: bool,
    banner: bool,
}

/// A program that logs numbered lines, and the rotation of its file.
struct Writer {
    habits: Habits,
    written: u32,
    banners: usize,
    generation: u32,
    stage: u8,
}

impl Writer {
    fn write(&mut self, lab: &Lab, count: u32) {
        // Whatever is written between a copy and its truncation is lost to every reader.
        while self.habits.copy_truncate && matches!(self.stage, 1 | 2) {
            self.rotate(lab);
        }
        let name = if self.stage == 1 { self.rotated() } else { "app.log".into() };
        if self.habits.banner && fs::metadata(lab.path(&name)).unwrap().len() == 0 {
            lab.append(&name, banner() + "\n");
            self.banners += 1;
        }
        lab.append(&name, lines(self.written + 1..=self.written + count));
        self.written += count;
    }

    fn rotated(&self) -> String {
        format!("app.log.{}", self.generation)
    }

    fn rotate(&mut self, lab: &Lab) {
        let (rotated, archive) = (self.rotated(), self.rotated() + ".gz");
        let text = |name: &str| fs::read(lab.path(name)).unwrap();
        let halves = |text: Vec<u8>| (text[..text.len() / 2].to_vec(), text[text.len() / 2..].to_vec());
        match (self.stage, self.habits.copy_truncate) {
            (0, true) => lab.append(&rotated, halves(text("app.log")).0),
            (1, true) => lab.append(&rotated, halves(text("app.log")).1),
            (2, true) | (1, false) => lab.truncate("app.log"),
            (0, false) => lab.rename("app.log", &rotated),
            (3, _) if self.habits.compress => lab.append(&archive, halves(gzipped(&text(&rotated))).0),
            (4, _) if self.habits.compress => lab.append(&archive, halves(gzipped(&text(&rotated))).1),
            (5, _) if self.habits.compress => lab.delete(&rotated),
            _ => {}
        }
        self.stage = (self.stage + 1) % 6;
        self.generation += u32::from(self.stage == 0);
    }
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => prop::sample::select(vec![1, 3, 20, 700]).prop_map(Step::Write),
        10 => Just(Step::Rotate),
        4 => Just(Step::Plan),
        3 => Just(Step::Read),
        2 => Just(Step::Crash),
        1 => prop::sample::select(vec![2, 100]).prop_map(Step::Wait),
    ]
}

proptest! {
    #[test]
    fn every_line_is_indexed_once_whatever_rotates_or_crashes(
        steps in prop::collection::vec(step(), 0..80),
        glob in prop::sample::select(vec!["app.log", "app.log*"]),
        (copy_truncate, compress, banner) in any::<(bool, bool, bool)>(),
        most_open in prop::sample::select(vec![0, 500]),
    ) {
        let mut lab = Lab { most_open, ..Lab::following(glob) };
        let mut writer = Writer { habits: Habits { copy_truncate, compress, banner }, written: 0, banners: 0, generation: 1, stage: 0 };
        lab.truncate("app.log");
        lab.plan();
        for step in steps {
            match step {
                Step::Write(count) => writer.write(&lab, count),
                Step::Rotate => writer.rotate(&lab),
                Step::Plan => lab.plan(),
                Step::Read => lab.read_once(),
                Step::Crash => lab.crash(),
                Step::Wait(seconds) => lab.waited += Duration::from_secs(seconds),
            }
        }
        let events = lab.drain_after(100);
        let mut numbers: Vec<u32> = events.iter().filter_map(|event| event.strip_prefix("line ")?.parse().ok()).collect();
        let banners = events.len() - numbers.len();
        numbers.sort_unstable();
        prop_assert!(numbers.iter().copied().eq(1..=writer.written), "{} lines of {}", numbers.len(), writer.written);
        prop_assert_eq!(banners, writer.banners);
        prop_assert_eq!(lab.lost_files, 0);
    }
}
