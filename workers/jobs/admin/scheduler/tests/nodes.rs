//! Executors that are nodes of the cluster.

use State::*;

use super::*;

#[test]
fn a_node_is_sent_only_the_runs_that_it_can_start_and_one_is_killed_alone() {
    let mut world = World::of_nodes(1, json!({ "concurrency": 2 }));
    let [first, _, third, _] = [(); 4].map(|()| world.trigger());
    assert_eq!(world.states(), [Running, Running, Queued, Queued]);
    for run in [third, first] {
        world.post(&Message::Kill { job: "job".into(), run: Some(run) });
    }
    world.pass(5);
    assert_eq!((world.states(), world.held.len()), (vec![Killed, Running, Killed, Running], 2));
}

#[test]
fn the_next_admin_starts_a_run_once_whether_or_not_it_had_arrived() {
    for had_arrived in [false, true] {
        let mut world = World::of_nodes(1, json!({}));
        world.post_trigger("job", "");
        world.round();
        if had_arrived {
            world.answer(Err(CallError::Unanswered("reset".into())));
        }
        world.fail_over(1);
        world.pass(1);
        assert_eq!((world.states(), world.received.len()), (vec![Running], 1));
    }
}

#[test]
fn a_run_that_never_started_does_not_time_out() {
    let mut world = World::of_nodes(2, json!({ "timeout": "20s" }));
    world.draining.push("e0".into());
    world.post_trigger("job", "");
    world.round();
    // This wakes the job while its run is being sent.
    world.heartbeats();
    world.round();
    world.answer(Err(CallError::Unanswered("slow".into())));
    world.now += Duration::from_secs(23);
    world.pass(1);
    assert_eq!((world.addresses(), world.states()), (vec!["e1"], vec![Running]));
}

#[test]
fn a_run_that_a_draining_node_declines_goes_elsewhere_or_waits_however_long() {
    let mut world = World::of_nodes(2, json!({}));
    world.draining.push("e0".into());
    let first = world.trigger();
    world.finish(first, Succeeded);
    world.dead.push("e1".into());
    world.trigger();
    world.pass(300);
    assert_eq!((world.addresses(), world.states()), (vec!["e1"], vec![Succeeded, Queued]));
    world.draining.clear();
    world.pass(1);
    assert_eq!(world.addresses(), ["e1", "e0"]);
}

#[test]
fn a_nodes_death_costs_only_the_run_that_it_had_started() {
    let deaths: [fn(&mut World); 2] = [|world| world.restart("e0"), |world| world.dead.push("e0".into())];
    for die in deaths {
        let mut world = World::of_nodes(2, json!({}));
        (0..3).for_each(|_| _ = world.trigger());
        die(&mut world);
        world.pass(5);
        assert_eq!(world.states(), [Lost, Running, Queued]);
        assert!(world.runs("job")[0].message.as_ref().unwrap().contains("died with it"));
    }
}

#[test]
fn a_run_that_never_reached_a_node_which_then_stops_in_order_goes_elsewhere() {
    let mut world = World::of_nodes(2, json!({}));
    world.post_trigger("job", "");
    world.round();
    world.dead.push("e0".into());
    world.fail_over(0);
    world.post(&Message::Stopped { owner: "e0".into() });
    world.pass(5);
    assert_eq!((world.states(), world.addresses()), (vec![Running], vec!["e1"]));
}

#[test]
fn a_shard_that_waits_for_a_busy_node_stays_with_it_when_another_leaves() {
    let mut world = World::of_nodes(3, json!({ "routing": "broadcast" }));
    (0..2).for_each(|_| _ = world.trigger());
    let slow = world.held[2];
    while let Some(&run) = world.held.iter().find(|run| **run != slow) {
        world.finish(run, Succeeded);
    }
    world.dead.push("e0".into());
    world.pass(1);
    world.finish(slow, Succeeded);
    assert_eq!(world.addresses()[3..], ["e0", "e1", "e2"]);
}

#[test]
fn of_the_firings_that_wait_for_a_node_only_the_last_runs() {
    let mut world = World::of_nodes(1, json!({ "every": "1m" }));
    world.dead.push("e0".into());
    world.pass(230);
    world.dead.clear();
    world.pass(1);
    assert_eq!(world.states(), [Misfired, Misfired, Running]);
}

#[test]
fn a_delayed_run_meets_the_overlap_policy_only_when_it_is_due() {
    let mut world = World::of_nodes(1, json!({ "overlap": "skip" }));
    let run = Run::new(world.scheduler.context.next_id(), "job", Cause::Trigger, "", world.now);
    world.post(&Message::Trigger(Box::new(Run { not_before: Some(world.now + Duration::from_secs(10)), ..run })));
    let prompt = world.trigger();
    world.finish(prompt, Succeeded);
    world.fail_over(0);
    world.pass(9);
    assert_eq!(world.states(), [Queued, Succeeded]);
    world.pass(1);
    assert_eq!(world.states(), [Running, Succeeded]);
}

#[test]
fn runs_are_sent_while_a_long_queue_that_fell_due_at_once_is_being_admitted() {
    let mut world = World::of_nodes(1, json!({}));
    for _ in 0..100 {
        let run = Run::new(world.scheduler.context.next_id(), "job", Cause::Trigger, &"x".repeat(8_000), world.now);
        world.post(&Message::Trigger(Box::new(Run { not_before: Some(world.now + Duration::from_secs(1)), ..run })));
    }
    world.settle();
    world.now += Duration::from_secs(1);
    world.round();
    assert_eq!(world.calls.len(), 1);
}

#[test]
fn a_slow_node_holds_back_only_its_own_shards_which_keep_their_order() {
    let mut world = World::of_nodes(2, json!({ "routing": "broadcast" }));
    let triggers = [(); 5].map(|()| world.trigger());
    triggers.iter().for_each(|first_shard| world.finish(*first_shard, Succeeded));
    assert_eq!(world.addresses(), ["e0", "e1", "e0", "e0", "e0", "e0"]);
    while let Some(&run) = world.held.first() {
        world.finish(run, Succeeded);
    }
    let on_e1 = world.received.iter().filter(|it| it.address == "e1").map(|it| it.run);
    assert!(on_e1.is_sorted() && world.states() == [Succeeded; 10]);
}
