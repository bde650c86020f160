//! Flows, and retries on request.

use State::*;
use proptest::prelude::*;

use super::*;

/// job → (b, c) → d → e.
fn diamond(c: Value) -> World {
    let mut world = World::of_nodes(2, json!({ "concurrency": 9 }));
    for (name, mut job, after) in
        [("b", json!({}), &["job"][..]), ("c", c, &["job"]), ("d", json!({}), &["b", "c"]), ("e", json!({}), &["d"])]
    {
        (job["after"], job["concurrency"]) = (json!(after), json!(9));
        world.define(name, job);
    }
    world
}

impl World {
    fn finish_job(&mut self, job: &str, state: State) {
        let run = self.runs(job).into_iter().find(|run| run.state == Running).unwrap();
        self.finish(run.id, state);
    }

    fn last_states(&self) -> Vec<State> {
        ["job", "b", "c", "d", "e"].map(|job| self.runs(job).pop().unwrap().state).into()
    }

    fn retry(&mut self, job: &str) {
        self.post(&Message::Retry { job: job.to_owned(), run: None, before: self.now });
        self.settle();
    }
}

#[test]
fn a_failure_marks_what_follows_as_not_run_and_a_retry_resumes_from_there() {
    let mut world = diamond(json!({}));
    world.post_trigger("job", "march");
    world.settle();
    for (job, state) in [("job", Succeeded), ("b", Failed), ("c", Failed)] {
        world.finish_job(job, state);
    }
    assert_eq!(world.last_states(), [Succeeded, Failed, Failed, Skipped, Skipped]);
    assert_eq!(world.runs("d")[0].message.as_deref(), Some("not run, because b and c did not succeed"));

    world.fail_over(0);
    world.retry("b");
    world.finish_job("b", Succeeded);
    assert_eq!(world.last_states(), [Succeeded, Succeeded, Failed, Skipped, Skipped]);
    world.retry("c");
    assert_eq!(world.last_states(), [Succeeded, Succeeded, Running, Queued, Queued]);
    ["c", "d", "e"].into_iter().for_each(|job| world.finish_job(job, Succeeded));
    assert_eq!((world.runs("e").len(), world.runs("e")[0].param.as_str()), (1, "march"));
}

#[test]
fn a_job_in_the_middle_starts_only_what_waits_for_it_alone() {
    let mut world = diamond(json!({}));
    for job in ["b", "d"] {
        world.post_trigger(job, "");
    }
    world.settle();
    assert_eq!(["job", "b", "c", "d", "e"].map(|job| world.runs(job).len()), [0, 1, 0, 1, 1]);
}

#[test]
fn runs_that_gave_up_keep_their_parameter_outlast_successes_and_are_retried_once() {
    let (mut world, param) = (World::of_nodes(1, json!({})), "x".repeat(8_000));
    world.limits.history = 10;
    world.fail_over(0);
    for state in [Failed; 2].into_iter().chain([Succeeded; 30]) {
        world.post_trigger("job", &param);
        world.settle();
        world.finish_job("job", state);
    }
    world.retry("job");
    world.retry("job");
    let retries: Vec<_> = world.runs("job").into_iter().filter(|run| run.state.is_open()).collect();
    assert!(retries.len() == 2 && retries.iter().all(|run| run.param == param && run.origin != run.id));
}

#[test]
fn the_largest_flows_fit_a_transaction() {
    let (mut world, mut earlier) = (World::of_nodes(1, json!({})), vec!["job".to_owned()]);
    for number in 1..MOST_JOBS_IN_A_FLOW {
        let name = format!("{number:x<64}");
        world.define(&name, json!({ "after": earlier }));
        earlier.push(name);
    }
    (0..5).for_each(|_| _ = world.post_trigger("job", &"x".repeat(8 << 10)));
    world.settle();
    world.post(&Message::Kill { job: "job".into(), run: None });
    world.pass(5);
    assert_eq!(world.scheduler.open_runs(), 0);
}

#[test]
fn many_flows_start_and_are_killed_in_one_transaction_and_the_first_is_sent_at_once() {
    let mut world = diamond(json!({}));
    (0..20).for_each(|_| _ = world.post_trigger("job", ""));
    world.round();
    assert_eq!((world.runs("e").len(), world.calls.len()), (20, 1));
    assert!(world.scheduler.apply_message(&Message::Kill { job: "e".into(), run: None }));
    assert!(world.scheduler.apply_message(&Message::Kill { job: "b".into(), run: None }));
    world.commit();
    assert!(world.runs("d").iter().all(|run| run.state == Skipped));
}

#[test]
fn flows_wait_to_start_while_the_queue_is_full_and_all_of_them_end() {
    let mut world = diamond(json!({}));
    world.limits.open_runs = 50;
    world.fail_over(0);
    (0..50).for_each(|_| _ = world.post_trigger("job", ""));
    for _ in 0..250 {
        world.pass(1);
        assert!(world.scheduler.open_runs() <= 54);
        world.held.clone().into_iter().for_each(|run| world.post_result(run, Succeeded));
    }
    assert_eq!(world.runs("e").iter().filter(|run| run.state == Succeeded).count(), 50);
}

#[test]
fn later_jobs_and_retries_have_higher_ids_than_a_run_from_a_node_whose_clock_is_ahead() {
    for job in ["job", "alone"] {
        let mut world = diamond(json!({}));
        world.define("alone", json!({ "retries": 1 }));
        let id = Ids::default().next(world.now + Duration::from_secs(5)) + 1;
        world.post(&Message::Trigger(Box::new(Run::new(id, job, Cause::Trigger, "", world.now))));
        world.settle();
        world.finish(id, Failed);
        let run = world.runs(job).into_iter().find(|run| run.id == id).unwrap();
        let later = run.next.iter().map(|next| next.run).chain(run.followers);
        assert!(later.min() > Some(id));
    }
}

#[test]
fn a_firing_that_is_retried_on_request_does_not_misfire_in_a_failover() {
    let mut world = World::of_nodes(1, json!({ "every": "1m", "misfire": "skip" }));
    world.pass(60);
    world.finish_job("job", Failed);
    world.post(&Message::Retry { job: "job".into(), run: None, before: world.now });
    world.commit();
    world.fail_over(10);
    world.pass(0);
    assert_eq!(world.states(), [Failed, Running]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(50))]

    #[test]
    fn each_job_succeeds_once_for_each_flow_and_only_after_those_before_it(
        steps in prop::collection::vec((0..9_usize, prop::bool::weighted(0.3), prop::bool::weighted(0.2)), 0..40),
    ) {
        let mut world = diamond(json!({ "routing": "broadcast", "retries": 1, "retryDelay": "1s" }));
        ["one", "two"].into_iter().for_each(|param| _ = world.post_trigger("job", param));
        let mut succeeded = Vec::new();
        for (which, fails, fails_over) in steps.into_iter().chain([(0, false, false); 30]) {
            world.pass(1);
            let Some(&id) = world.held.get(which % world.held.len().max(1)) else {
                ["job", "b", "c", "d", "e"].into_iter().for_each(|job| world.retry(job));
                continue;
            };
            let run = ["job", "b", "c", "d", "e"].iter().flat_map(|job| world.runs(job)).find(|run| run.id == id).unwrap();
            for earlier in &run.after {
                let done = succeeded.iter().filter(|done| **done == (earlier.job.clone(), run.param.clone()));
                prop_assert_eq!(done.count(), if earlier.job == "c" { 2 } else { 1 });
            }
            succeeded.extend((!fails).then_some((run.job, run.param)));
            world.finish(id, if fails { Failed } else { Succeeded });
            if fails_over {
                world.fail_over(0);
            }
        }
        prop_assert_eq!((succeeded.len(), world.scheduler.open_runs()), (12, 0));
    }
}
