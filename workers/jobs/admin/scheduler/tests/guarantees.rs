use State::*;

use super::*;

fn addresses_under(routing: &str) -> Vec<String> {
    let concurrency = if routing == "busyOver" { 1 } else { 20 };
    let mut world = World::of_nodes(3, json!({ "routing": routing, "concurrency": concurrency }));
    (0..20).for_each(|_| _ = world.trigger());
    world.addresses().iter().map(ToString::to_string).collect()
}

#[test]
fn each_routing_picks_as_its_name_says() {
    assert_eq!(addresses_under("first"), ["e0"; 20]);
    assert_eq!(addresses_under("last"), ["e2"; 20]);
    assert_eq!(addresses_under("leastFrequentlyUsed")[..4], ["e0", "e1", "e2", "e0"]);
    assert_eq!(addresses_under("leastRecentlyUsed")[..4], ["e0", "e1", "e2", "e0"]);
    assert_eq!(addresses_under("failover"), ["e0"; 20]);
    assert_eq!(addresses_under("roundRobin")[..4], ["e0", "e1", "e2", "e0"]);
    assert_eq!(addresses_under("busyOver"), ["e0", "e1", "e2"]);
    assert_eq!(addresses_under("broadcast").len(), 60);
    assert!(addresses_under("random").windows(2).any(|pair| pair[0] != pair[1]));
}

#[test]
fn consistent_hashing_spreads_jobs_and_moves_only_those_of_an_executor_that_goes() {
    let mut world = World::new(3, json!({}));
    let names: Vec<_> = (10..40).map(|number| format!("job{number}")).collect();
    names.iter().for_each(|name| world.define(name, json!({ "routing": "consistentHash" })));
    for _ in 0..2 {
        names.iter().for_each(|name| _ = world.post_trigger(name, ""));
        world.pass(0);
        world.held.clone().into_iter().for_each(|run| world.finish(run, Succeeded));
        world.executors.remove("e1");
    }
    let homes = |name: &String| world.runs(name).into_iter().map(|run| run.executor.unwrap()).collect::<Vec<_>>();
    assert!(names.iter().map(homes).all(|homes| homes[1] != "e1" && (homes[0] == homes[1] || homes[0] == "e1")));
    assert!(["e0", "e1", "e2"].iter().all(|address| world.addresses().contains(address)));
}

#[test]
fn a_run_passes_over_a_dead_executor_and_fails_only_after_a_heartbeat_with_none() {
    let mut world = World::new(2, json!({}));
    world.dead.push("e0".into());
    let first = world.trigger();
    world.finish(first, Succeeded);
    world.dead.push("e1".into());
    world.trigger();
    world.pass(29);
    assert_eq!((world.addresses(), world.states()), (vec!["e1"], vec![Succeeded, Queued]));
    world.pass(2);
    assert_eq!(world.states(), [Succeeded, Failed]);
    assert!(world.runs("job")[1].message.as_ref().unwrap().contains("cannot be reached"));
}

#[test]
fn each_overlap_policy_holds_across_executors() {
    for (overlap, during, after) in [
        ("queue", [Running, Running, Running], [Succeeded, Running, Running]),
        ("wait", [Running, Queued, Queued], [Succeeded, Running, Queued]),
        ("skip", [Running, Skipped, Skipped], [Succeeded, Skipped, Skipped]),
        ("replace", [Killed, Killed, Running], [Killed, Killed, Running]),
    ] {
        let mut world = World::new(3, json!({ "overlap": overlap, "routing": "roundRobin" }));
        let [first, ..] = [(); 3].map(|()| world.trigger());
        world.pass(5);
        assert_eq!(world.states(), during, "{overlap}");
        world.finish(first, Succeeded);
        assert_eq!(world.states(), after, "{overlap}");
    }
}

#[test]
fn retries_are_new_runs_after_a_delay_that_doubles() {
    let mut world = World::new(1, json!({ "retries": 2, "retryDelay": "10s" }));
    world.trigger();
    for delay in [10, 20, 40] {
        world.finish(world.held[0], Failed);
        world.pass(delay - 1);
        assert!(world.held.is_empty());
        world.pass(1);
    }
    assert_eq!(
        world.runs("job").iter().map(|run| (run.attempt, run.state)).collect::<Vec<_>>(),
        [1, 2, 3].map(|n| (n, Failed))
    );
}

#[test]
fn an_unanswered_run_is_unknown_until_something_settles_it() {
    type Settle = fn(&mut World);
    let cases: [(_, Settle, _); 5] = [
        (json!({}), |world| world.finish(world.held[0], Succeeded), Succeeded),
        (json!({ "timeout": "1m" }), |_| {}, TimedOut),
        (json!({}), |world| world.dead.push("e0".into()), Lost),
        (json!({}), |world| world.held.clear(), Lost),
        (json!({}), |_| {}, Unknown),
    ];
    for (job, settle, outcome) in cases {
        let mut world = World::new(1, job);
        world.post_trigger("job", "");
        world.round();
        world.answer(Err(CallError::Unanswered("timed out".into())));
        world.pass(50);
        assert_eq!(world.states(), [Unknown]);
        settle(&mut world);
        world.pass(150);
        assert_eq!((world.states(), world.received.len()), (vec![outcome], 1));
    }
}

#[test]
fn unanswered_runs_may_end_in_any_order_but_a_run_that_an_accepted_one_overtakes_is_lost() {
    let unanswered = || Err(CallError::Unanswered("timed out".into()));
    for (answer, outcome) in [(unanswered(), Unknown), (Ok(()), Lost)] {
        let mut world = World::new(1, json!({}));
        let [_, second] = [(); 2].map(|()| world.post_trigger("job", ""));
        // The first send, the probe that follows it, and the second send.
        for answer in [unanswered(), Ok(()), answer] {
            world.round();
            world.answer(answer);
        }
        world.finish(second, Succeeded);
        world.pass(100);
        assert_eq!(world.states(), [outcome, Succeeded]);
    }
}

#[test]
fn a_run_that_waits_for_a_busy_executor_outlasts_its_short_absences() {
    let mut world = World::new(1, json!({ "routing": "busyOver" }));
    (0..2).for_each(|_| _ = world.trigger());
    for _ in 0..2 {
        world.dead.push("e0".into());
        world.pass(5);
        world.dead.clear();
        world.pass(60);
    }
    assert_eq!(world.states(), [Running, Queued]);
}

#[test]
fn a_timeout_counts_from_a_runs_turn_and_not_from_its_sending() {
    let mut world = World::new(1, json!({ "timeout": "10s" }));
    let [first, _] = [(); 2].map(|()| world.trigger());
    world.pass(9);
    world.finish(first, Succeeded);
    world.pass(9);
    assert_eq!(world.states(), [Succeeded, Running]);
    world.pass(5);
    assert_eq!((world.states(), world.held.len()), (vec![Succeeded, TimedOut], 0));
}

#[test]
fn a_failure_that_is_reported_as_the_time_runs_out_is_a_timeout() {
    for (millis, outcome) in [(9_000, Failed), (9_950, TimedOut)] {
        let mut world = World::new(1, json!({ "timeout": "10s" }));
        let run = world.trigger();
        world.now += Duration::from_millis(millis);
        world.round();
        world.finish(run, Failed);
        assert_eq!(world.states(), [outcome]);
    }
}

#[test]
fn an_executor_that_deregisters_keeps_its_run_while_it_is_still_busy() {
    let mut world = World::new(1, json!({}));
    world.trigger();
    world.executors.clear();
    world.pass(300);
    assert_eq!(world.states(), [Running]);
}

#[test]
fn a_kill_is_repeated_until_it_arrives_and_brings_no_retry() {
    let mut world = World::new(1, json!({ "retries": 3 }));
    let [first, _] = [(); 2].map(|()| world.trigger());
    world.dead.push("e0".into());
    world.post(&Message::Kill { job: "job".into(), run: Some(first) });
    world.pass(10);
    assert_eq!(world.states(), [Running, Queued]);
    world.fail_over(0);
    world.dead.clear();
    world.pass(60);
    assert_eq!(world.states(), [Killed, Running]);
}

#[test]
fn killing_one_of_the_runs_that_an_xxl_job_executor_holds_kills_the_others_and_says_so() {
    let mut world = World::new(1, json!({}));
    let [first, _] = [(); 2].map(|()| world.post_trigger("job", ""));
    world.round();
    world.answer(Err(CallError::Unanswered("timed out".into())));
    world.settle();
    world.post(&Message::Kill { job: "job".into(), run: Some(first) });
    world.pass(5);
    assert_eq!(world.states(), [Killed, Killed]);
    assert!(world.runs("job")[1].message.as_ref().unwrap().starts_with(&format!("killed with run {first}")));
}

#[test]
fn a_lost_callback_holds_the_next_run_back_only_briefly() {
    let mut world = World::new(1, json!({}));
    (0..2).for_each(|_| _ = world.trigger());
    world.held.clear();
    world.pass(2);
    assert_eq!(world.received.len(), 2);
}

#[test]
fn a_rate_resumes_when_the_clock_is_set_ahead_and_back_and_a_time_of_day_is_not_repeated() {
    let rates = [(json!({ "every": "2s" }), 5), (json!({ "cron": "*/2 * * * * ?" }), 5)];
    for (job, fired) in rates.into_iter().chain([(json!({ "cron": "15 0 0 * * ?" }), 0)]) {
        let mut world = World::of_nodes(1, job);
        for step in [1, -1].map(SignedDuration::from_hours) {
            world.now += step;
            world.scheduler.on_clock_step(world.now, step);
            world.pass(if step.is_positive() { 9 } else { 1 });
        }
        let before = world.runs("job").len();
        world.pass(10);
        assert_eq!(world.runs("job").len() - before, fired);
        assert!(!world.states().contains(&Lost));
    }
}

#[test]
fn killing_a_broadcasts_first_run_kills_every_shard_and_killing_another_only_that_one() {
    let mut world = World::new(3, json!({ "routing": "broadcast" }));
    let first = world.trigger();
    for (run, states) in [(world.held[1], [Running, Killed, Running]), (first, [Killed; 3])] {
        world.post(&Message::Kill { job: "job".into(), run: Some(run) });
        world.pass(5);
        assert_eq!(world.states(), states);
    }
}

#[test]
fn a_broadcast_to_more_executors_than_the_limit_fails_whole() {
    for (executors, param, most) in [(512, 0, 511), (57, 8 << 10, 56)] {
        let mut world = World::new(executors, json!({ "routing": "broadcast" }));
        world.post_trigger("job", &"x".repeat(param));
        world.settle();
        let [run] = &world.runs("job")[..] else { panic!("it was split") };
        let limit = format!("at most {most} executors");
        assert!(run.state == Failed && run.message.as_ref().unwrap().contains(&limit), "{run:?}");
        assert!(world.received.is_empty());
    }
}

#[test]
fn children_follow_once_and_only_if_every_shard_succeeds() {
    for (retries, children) in [(0, 0), (1, 1)] {
        let mut world = World::new(3, json!({ "routing": "broadcast", "retries": retries, "onSuccess": ["child"] }));
        world.define("child", json!({ "param": "its own" }));
        world.trigger();
        let shards = world.received.iter().map(|received| received.shard);
        assert_eq!(shards.collect::<Vec<_>>(), [(0, 3), (1, 3), (2, 3)]);
        world.finish(world.held[1], Failed);
        world.fail_over(10);
        world.pass(0);
        world.held.clone().into_iter().for_each(|run| world.finish(run, Succeeded));
        assert_eq!(world.runs("child").iter().filter(|run| run.param == "its own").count(), children);
    }
}

#[test]
fn missed_firings_are_recorded_and_the_policy_applies() {
    for (misfire, made_up) in [("skip", 0), ("fireOnce", 1)] {
        let mut world = World::of_nodes(1, json!({ "cron": "0 * * * * ?", "misfire": misfire, "concurrency": 2 }));
        world.fail_over(200);
        world.pass(0);
        let missed = &world.runs("job")[0];
        assert!(missed.state == Misfired && missed.message.as_ref().unwrap().contains("and 2 after it"), "{missed:?}");
        assert_eq!(world.received.len(), made_up);
        world.pass(40);
        assert_eq!(world.received.len(), made_up + 1);
    }
}

#[test]
fn a_firing_that_was_stored_as_the_store_stalled_is_a_misfire_too() {
    let mut world = World::new(1, json!({ "cron": "0 * * * * ?", "misfire": "skip" }));
    world.now += Duration::from_secs(60);
    world.round();
    world.fail_over(40);
    world.pass(0);
    assert_eq!(world.states(), [Misfired]);
}

#[test]
fn a_firing_that_was_missed_before_an_edit_or_a_pause_is_recorded() {
    for edited in [json!({ "every": "1h" }), json!({ "every": "1m", "paused": true })] {
        let mut world = World::new(1, json!({ "every": "1m" }));
        let due = world.now + Duration::from_secs(60);
        world.fail_over(100);
        world.define("job", edited);
        world.pass(100);
        assert_eq!((world.states(), world.runs("job")[0].scheduled_for), (vec![Misfired], Some(due)));
    }
}

#[test]
fn a_pause_is_no_misfire_and_an_edit_repeats_no_firing() {
    let mut world = World::new(1, json!({ "every": "1s", "paused": true }));
    world.pass(100);
    world.define("job", json!({ "cron": "* * * * * ?" }));
    world.pass(2);
    world.define("job", json!({ "cron": "*/1 * * * * ?" }));
    world.pass(1);
    assert_eq!(world.states(), [Running, Queued, Queued]);
}

#[test]
fn a_busy_job_crowds_no_other_out_of_the_history_and_a_removed_one_leaves_nothing() {
    let mut world = World::new(1, json!({}));
    world.limits.history = 10;
    world.fail_over(0);
    for name in ["daily", "removed"] {
        world.define(name, json!({}));
    }
    for job in ["daily", "removed"].into_iter().chain(["job"; 30]) {
        let run = world.post_trigger(job, "");
        world.settle();
        world.finish(run, Succeeded);
        if job == "removed" {
            world.scheduler.jobs.get_mut(job).unwrap().define(Definition::Missing, 0, world.now);
        }
    }
    assert_eq!((world.runs("daily").len(), world.runs("job").len(), world.store.len()), (1, 9, 14));
}

#[test]
fn a_full_queue_is_published_and_skips_firings_but_keeps_the_triggers_that_were_acknowledged() {
    let mut world = World::new(1, json!({ "every": "1s" }));
    (0..=LIMITS.open_runs_of_a_job).for_each(|_| _ = world.post_trigger("job", ""));
    world.pass(1);
    let (runs, full) =
        (world.runs("job"), |world: &World| serde_json::from_slice::<FullQueues>(&world.store[FULL]).unwrap());
    let (firing, triggers) = runs.split_last().unwrap();
    assert!(firing.state == Skipped && firing.message.as_ref().unwrap().contains("1000 open runs"));
    assert!(triggers.iter().all(|run| run.state.is_open()) && world.received.len() == 1);
    assert!(full(&world).jobs.contains_key("job") && full(&world).all.is_none());

    world.scheduler.context.job_of_run.extend((0..MOST_OPEN).map(|id| (id as u64, String::new())));
    world.round();
    assert!(full(&world).all.unwrap().contains("100000 runs"));
}

#[test]
fn broadcasts_are_split_only_as_the_limit_on_open_runs_allows() {
    let mut world = World::new(5, json!({ "routing": "broadcast" }));
    world.scheduler.context.job_of_run.extend((30..MOST_OPEN).map(|id| (id as u64, String::new())));
    (0..30).for_each(|_| _ = world.post_trigger("job", ""));
    world.settle();
    assert_eq!((world.scheduler.open_runs(), world.received.len()), (MOST_OPEN + 4, 5));
    while let Some(&run) = world.held.first() {
        world.finish(run, Succeeded);
    }
    assert_eq!(world.states(), [Succeeded; 150]);
}

#[test]
fn a_flood_of_triggers_stops_neither_schedules_nor_the_trimming_of_the_history() {
    let mut world = World::new(1, json!({ "every": "1s" }));
    world.limits.history = 10;
    world.fail_over(0);
    world.define("flooded", json!({ "overlap": "skip" }));
    for _ in 0..20 {
        world.now += Duration::from_millis(100);
        while world.scheduler.has_room() {
            world.post_trigger("flooded", "");
        }
        world.round();
    }
    assert_eq!(world.states(), [Sending, Queued]);
    assert!(world.store.len() < 1_000, "{}", world.store.len());
}

#[test]
fn the_largest_decisions_fit_a_transaction() {
    let param = "\u{1}".repeat(1_365);
    for (executors, sent) in [(56, 56), (57, 0)] {
        let mut world = World::new(executors, json!({ "routing": "broadcast" }));
        world.post_trigger("job", &param);
        world.settle();
        assert_eq!(world.received.len(), sent);
    }
    let mut world = World::new(0, json!({}));
    (0..200).for_each(|_| _ = world.post_trigger("job", &param));
    world.post(&Message::Kill { job: "job".into(), run: None });
    world.settle();
    assert_eq!(world.states(), [Killed; 200]);
}
