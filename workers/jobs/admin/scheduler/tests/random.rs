use std::collections::BTreeSet;

use proptest::{prelude::*, sample::select};

use super::*;

#[derive(Clone, Debug)]
enum Happening {
    Trigger,
    Round,
    Answer(Result<(), CallError>),
    /// Of the run that an executor has had for longest.
    Callback(State),
    Kill,
    Wait(u64),
    FailOver(u64),
    Crash(usize),
    Revive,
    /// These two affect only nodes.
    Drain(usize),
    Restart(usize),
}

fn happening() -> impl Strategy<Value = Happening> {
    let answers = [Ok(()), Ok(()), Err(CallError::Refused("no".into())), Err(CallError::Unanswered("slow".into()))];
    prop_oneof![
        4 => Just(Happening::Trigger),
        6 => Just(Happening::Round),
        5 => select(answers.to_vec()).prop_map(Happening::Answer),
        3 => select(vec![State::Succeeded, State::Failed]).prop_map(Happening::Callback),
        1 => Just(Happening::Kill),
        2 => (0..40_u64).prop_map(Happening::Wait),
        2 => (0..40_u64).prop_map(Happening::FailOver),
        1 => (0..2_usize).prop_map(Happening::Crash),
        1 => Just(Happening::Revive),
        1 => (0..2_usize).prop_map(Happening::Drain),
        1 => (0..2_usize).prop_map(Happening::Restart),
    ]
}

fn job() -> impl Strategy<Value = Value> {
    let routing = select(vec!["first", "roundRobin", "consistentHash", "failover", "busyOver", "broadcast"]);
    let overlap = select(vec!["queue", "wait", "skip", "replace"]);
    (routing, overlap, 0..3, select(vec![None, Some("20s")])).prop_map(|(routing, overlap, retries, timeout)| {
        json!({ "routing": routing, "overlap": overlap, "retries": retries, "timeout": timeout, "every": "20s" })
    })
}

/// Gives the ids of the triggers that were stored.
fn live_through(world: &mut World, happenings: Vec<Happening>) -> Vec<u64> {
    let mut triggers = Vec::new();
    for happening in happenings {
        match happening {
            Happening::Trigger => {
                triggers.push(world.post_trigger("job", ""));
                world.commit();
            }
            Happening::Round => world.round(),
            Happening::Answer(answer) => _ = world.answer(answer),
            Happening::Callback(state) => {
                world.held.first().copied().into_iter().for_each(|run| world.post_result(run, state));
                // A node's result stays in the inbox until it is applied. Other executors' results can get lost.
                if !world.job_of_run.is_empty() {
                    world.commit();
                }
            }
            Happening::Kill => world.post(&Message::Kill { job: "job".into(), run: triggers.last().copied() }),
            Happening::Wait(seconds) => {
                world.now += Duration::from_secs(seconds);
                world.heartbeats();
            }
            Happening::FailOver(seconds) => world.fail_over(seconds),
            Happening::Crash(number) => world.dead.push(format!("e{number}")),
            Happening::Revive => (world.dead, world.draining) = Default::default(),
            Happening::Drain(number) => world.draining.extend(world.job_of_run.keys().nth(number).cloned()),
            Happening::Restart(number) => world.restart(&format!("e{number}")),
        }
    }
    triggers
}

/// How many firings a record stands for.
fn firings(run: &Run) -> i64 {
    let message = run.message.as_deref().unwrap_or_default();
    1 + message.strip_prefix("this firing and ").map_or(0, |rest| rest.split(' ').next().unwrap().parse().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(200))]

    #[test]
    fn whatever_happens_every_trigger_and_firing_ends_in_the_history_and_no_run_is_sent_twice(
        job in job(),
        on_nodes: bool,
        happenings in prop::collection::vec(happening(), 0..80),
    ) {
        let mut world = if on_nodes { World::of_nodes(2, job.clone()) } else { World::new(2, job.clone()) };
        let began = world.now;
        let died = |happening: &Happening| match happening {
            Happening::Crash(number) | Happening::Restart(number) => Some(format!("e{number}")),
            _ => None,
        };
        let died: BTreeSet<_> = happenings.iter().filter_map(died).collect();
        let triggers = live_through(&mut world, happenings);
        world.pass(0);
        let due = world.now.duration_since(began).as_secs() / 20;

        world.dead.clear();
        world.draining.clear();
        world.define("job", json!({ "routing": job["routing"], "overlap": job["overlap"] }));
        for _ in 0..400 {
            if world.scheduler.open_runs() > 0 {
                world.held.clone().into_iter().for_each(|run| world.post_result(run, State::Succeeded));
                world.pass(2);
            }
        }
        let runs = world.runs("job");
        prop_assert!(runs.iter().all(|run| !run.state.is_open()), "{runs:#?}");
        prop_assert!(runs.iter().all(|run| run.sent_at.is_some() || run.message.is_some()));
        prop_assert!(triggers.iter().all(|id| runs.iter().any(|run| run.id == *id)));
        let fired = runs.iter().filter(|run| run.cause == Cause::Schedule && run.origin == run.id);
        prop_assert_eq!(fired.map(firings).sum::<i64>(), due);
        let distinct: BTreeSet<_> = world.received.iter().map(|received| received.run).collect();
        prop_assert_eq!(distinct.len(), world.received.len());
        // Unless its node died just as it was sent, a run that no node started has not failed.
        let has_failed_unstarted = |run: &&Run| run.state.is_failure() && !distinct.contains(&run.id);
        let excused = |run: &Run| run.state == State::Lost && died.contains(run.executor.as_ref().unwrap());
        prop_assert!(!on_nodes || runs.iter().filter(has_failed_unstarted).all(excused), "{runs:#?}");
    }
}
