use proptest::prelude::*;

use super::*;

fn firings(cron: &str, zone: &str, start: &str) -> Vec<String> {
    let schedule = Schedule::cron(cron, zone).unwrap();
    let times = std::iter::successors(start.parse().ok(), |time| schedule.first_after(*time));
    times.skip(1).take(2).map(|time| time.strftime("%F %T").to_string()).collect()
}

#[test]
fn quartz_expressions_fire_when_quartz_would() {
    for (cron, expected) in [
        ("0/20 * * * * ?", ["2030-01-01 00:00:20", "2030-01-01 00:00:40"]),
        ("0 0/60 * * * ?", ["2030-01-01 01:00:00", "2030-01-01 02:00:00"]),
        ("0 0 12 ? * 1", ["2030-01-06 12:00:00", "2030-01-13 12:00:00"]),
        (" 0 15 10 ? *  mon-fri", ["2030-01-01 10:15:00", "2030-01-02 10:15:00"]),
        ("0 0 0 L * ?", ["2030-01-31 00:00:00", "2030-02-28 00:00:00"]),
        ("0 15 10 L-2 * ?", ["2030-01-29 10:15:00", "2030-02-26 10:15:00"]),
        ("* * * L-27 2 ?", ["2030-02-01 00:00:00", "2030-02-01 00:00:01"]),
        ("0 0 0 L-28 * ?", ["2030-01-03 00:00:00", "2030-03-03 00:00:00"]),
        ("0 0 0 L-30 * ?", ["2030-03-01 00:00:00", "2030-05-01 00:00:00"]),
        ("0 0 0 L-3W 4,7 ?", ["2030-04-26 00:00:00", "2030-07-29 00:00:00"]),
        ("0 0 0 1W 6,9 ?", ["2030-06-03 00:00:00", "2030-09-02 00:00:00"]),
        ("0 0 0 15,L * ?", ["2030-01-15 00:00:00", "2030-01-31 00:00:00"]),
        ("0 0 0 ? * MON/2", ["2030-01-07 00:00:00", "2030-01-14 00:00:00"]),
        ("0 0 0 ? * 2/2", ["2030-01-02 00:00:00", "2030-01-04 00:00:00"]),
        ("0 0 0 ? * WED-FRI/2", ["2030-01-02 00:00:00", "2030-01-03 00:00:00"]),
        ("0 0 0 ? july FRIL", ["2030-07-26 00:00:00", "2031-07-25 00:00:00"]),
        ("/30 0 0 1 1 ? */4", ["2030-01-01 00:00:30", "2034-01-01 00:00:00"]),
        ("0 0 0 ? * L", ["2030-01-05 00:00:00", "2030-01-12 00:00:00"]),
        ("0 0 0 LW 3,8 ?", ["2030-03-29 00:00:00", "2030-08-30 00:00:00"]),
        ("0 0 0 15W 6,9 ?", ["2030-06-14 00:00:00", "2030-09-16 00:00:00"]),
        ("0 0 0 ? * 6L", ["2030-01-25 00:00:00", "2030-02-22 00:00:00"]),
        ("0 0 0 ? * 6#3", ["2030-01-18 00:00:00", "2030-02-15 00:00:00"]),
        ("0 0 0 1 1 ? 2032,2040", ["2032-01-01 00:00:00", "2040-01-01 00:00:00"]),
        ("0 0 0 1 1 ? 2027/4", ["2031-01-01 00:00:00", "2035-01-01 00:00:00"]),
        ("0 0 23-1 * * ?", ["2030-01-01 01:00:00", "2030-01-01 23:00:00"]),
        ("0 0 0 ? * SAT-SUN", ["2030-01-05 00:00:00", "2030-01-06 00:00:00"]),
        ("0 0 0 ? * 6-2/3", ["2030-01-04 00:00:00", "2030-01-07 00:00:00"]),
        ("0 0 0 2 DEC-JAN ?", ["2030-01-02 00:00:00", "2030-12-02 00:00:00"]),
    ] {
        assert_eq!(firings(cron, "UTC", "2030-01-01T00:00:00.5Z"), expected, "{cron}");
    }
}

#[test]
fn a_daily_job_fires_once_on_the_days_that_clocks_change() {
    let daily = |start| firings("0 30 2 * * ?", "europe/berlin", start);
    assert_eq!(daily("2030-03-30T12:00:00Z"), ["2030-03-31 01:00:00", "2030-04-01 00:30:00"]);
    assert_eq!(daily("2030-10-26T12:00:00Z"), ["2030-10-27 00:30:00", "2030-10-28 01:30:00"]);
}

#[test]
fn a_step_over_some_hours_fires_once_when_clocks_change_and_a_rate_goes_on_steadily() {
    let paris = |cron, start| firings(cron, "Europe/Paris", start);
    assert_eq!(paris("0 0 2/12 * * ?", "2027-10-30T23:00:00Z"), ["2027-10-31 00:00:00", "2027-10-31 13:00:00"]);
    assert_eq!(paris("0 0 2/12 * * ?", "2027-03-28T00:59:59Z"), ["2027-03-28 01:00:00", "2027-03-28 12:00:00"]);
    assert_eq!(paris("0 30 0-23 * * ?", "2027-10-31T00:00:00Z"), ["2027-10-31 00:30:00", "2027-10-31 01:30:00"]);
    assert_eq!(paris("0 30 0-23 * * ?", "2027-03-28T00:00:00Z"), ["2027-03-28 00:30:00", "2027-03-28 01:30:00"]);
}

#[test]
fn javas_names_for_zones_are_read_and_an_ignored_step_is_pointed_out() {
    for (zone, noon) in [("GMT+8", "04:00"), ("gmt-03:30", "15:30"), ("UTC+0530", "06:30"), ("CTT", "04:00")] {
        assert_eq!(firings("0 0 12 * * ?", zone, "2030-01-01T00:00:00Z")[0], format!("2030-01-01 {noon}:00"));
    }
    assert!(Schedule::cron("0 0 0 ? * MON/2", "UTC").unwrap().warnings()[0].contains("the same as `MON`"));
}

#[test]
fn a_bad_expression_is_refused_with_its_cause() {
    for (cron, zone, cause) in [
        ("30 2 * * *", "UTC", "seconds first"),
        ("0 61 * * * ?", "UTC", "is not valid"),
        ("0 0 0 ? * 0", "UTC", "is not valid"),
        ("0 0/90 * * * ?", "UTC", "use `every`"),
        ("0 0 */36 * * ?", "UTC", "24 values"),
        ("0 0 0 L-31 * ?", "UTC", "up to 30"),
        ("0 0 0 1 * MON", "UTC", "write `?` for one"),
        ("0 0 0 * * ?", "Mars/Olympus", "not a time zone"),
    ] {
        assert!(Schedule::cron(cron, zone).unwrap_err().message.contains(cause), "{cron}");
    }
}

#[test]
fn a_fixed_rate_keeps_its_phase_over_a_gap() {
    let at = |second| Timestamp::from_second(second).unwrap();
    assert_eq!(Schedule(Rule::Every(Period::from_secs(10))).resume(at(3), at(1_000)), Some(at(1_003)));
}

proptest! {
    #[test]
    fn any_expression_is_refused_or_moves_forward(
        cron in r"((\*|[0-9]|[0-9]-[0-9](/[0-9])?|[*0-9]/[0-9]{1,3}) ){3}(\?|L|[0-9]W?|é) (\*|[0-9]-[0-9]) (\?|[0-9][L#]?)",
        start in 0..4_000_000_000_000_i64,
    ) {
        let start = Timestamp::from_millisecond(start).unwrap();
        let next = Schedule::cron(&cron, "America/Havana").ok().and_then(|schedule| schedule.first_after(start));
        prop_assert!(next.is_none_or(|next| next > start && next.subsec_nanosecond() == 0));
    }

    #[test]
    fn steps_ranges_and_lists_of_the_same_values_fire_alike_when_clocks_change(
        fields in [(0..60_usize, 20..60_usize), (0..4_usize, 1..13_usize)],
        zone in prop::sample::select(vec!["Europe/Paris", "America/Havana", "Australia/Lord_Howe"]),
        change in 0..6_usize,
    ) {
        let spellings = |(first, step): (usize, usize), last: usize| {
            let list: Vec<_> = (first..=last).step_by(step).map(|value| value.to_string()).collect();
            let star = if first == 0 { "*".to_owned() } else { first.to_string() };
            [list.join(","), format!("{first}/{step}"), format!("{first}-{last}/{step}"), format!("{star}/{step}")]
        };
        let since: Timestamp = "2027-01-01T00:00:00Z".parse().unwrap();
        let change = TimeZone::get(zone).unwrap().following(since).nth(change).unwrap().timestamp();
        let all = spellings(fields[0], 59).into_iter().zip(spellings(fields[1], 23)).map(|(minutes, hours)| {
            let schedule = Schedule::cron(&format!("0 {minutes} {hours} * * ?"), zone).unwrap();
            let times = std::iter::successors(Some(change - SECOND * 14_400), |time| schedule.first_after(*time));
            times.take(20).collect::<Vec<_>>()
        });
        let all: Vec<_> = all.collect();
        prop_assert!(all.iter().all(|times| *times == all[0] && times.is_sorted_by(|a, b| a < b)));
    }
}

#[test]
fn a_schedule_in_one_text_is_read_and_written_back() {
    for (text, written) in [
        ("0 30 2 * * MON", "0 30 2 * * MON UTC"),
        ("0 30 2 * * ? 2030  Europe/Paris", "0 30 2 * * ? 2030 Europe/Paris"),
        ("0 30 2 * * ? +05:30", "0 30 2 * * ? GMT+05:30"),
        ("Every 1m 30s", "every 1m 30s"),
    ] {
        for text in [text, written] {
            assert_eq!(text.parse::<Schedule>().unwrap().to_string(), written);
        }
    }
    assert!("0 30 2 * * ? Mars".parse::<Schedule>().unwrap_err().contains("is not a time zone"));
}
