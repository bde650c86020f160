//! Tasks with more files than descriptors, and with more than they may follow.

use super::*;

#[test]
fn files_beyond_the_descriptors_are_opened_for_each_read() {
    let mut lab = Lab { most_open: 4, ..Lab::following("*.log") };
    for day in 0..3 {
        (1..=30).for_each(|file| lab.append(&format!("{file}.log"), format!("day {day} of {file}\n")));
        assert_eq!(lab.drain().len(), 30);
        let links =
            fs::read_dir("/proc/self/fd").into_iter().flatten().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        assert!(links.filter(|link| link.starts_with(lab.path(""))).count() <= 4);
        for file in 1..=30 {
            lab.append(&format!("{file}.log"), format!("late on day {day} of {file}\n"));
            lab.rename(&format!("{file}.log"), &format!("{file}.log-2026010{day}"));
        }
        assert_eq!((lab.drain().len(), lab.lost_files), (30, 0));
    }
}

#[test]
fn finished_rotations_give_way_to_new_files() {
    let mut lab = Lab { most_logs: 50, ..Lab::following("*.log") };
    for day in 0..9 {
        (1..=20).for_each(|file| lab.append(&format!("{file}.log"), format!("day {day} of {file}\n")));
        assert_eq!((lab.drain().len(), &lab.report.unreadable[..]), (20, &[][..]));
        for file in 1..=20 {
            let rotation = format!("{file}.log-2026010{day}");
            lab.rename(&format!("{file}.log"), &rotation);
            let a_minute_ago = std::time::SystemTime::now() - Duration::from_secs(60);
            File::open(lab.path(&rotation)).unwrap().set_modified(a_minute_ago).unwrap();
        }
        assert_eq!(lab.drain(), NOTHING);
    }
    assert!(lab.follower.unwrap().logs.len() <= 50);
}

#[test]
fn files_beyond_the_limit_are_refused_by_name() {
    let mut lab = Lab { most_logs: 10, ..Lab::following("*") };
    (10..22).for_each(|number| lab.append(&number.to_string(), format!("{number}\n")));
    assert_eq!((lab.drain().len(), lab.report.unreadable.len()), (10, 2));
    assert!(lab.report.unreadable[0].contains("follows 10 files already"));

    // A log that has moved takes no more room.
    lab.crash();
    lab.append("10", "more\n");
    lab.compress("10", "10.gz");
    assert_eq!((lab.drain(), lab.report.unreadable.len()), (vec!["more".to_owned()], 2));
}
