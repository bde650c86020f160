//! Jobs that follow one another.

use super::*;

fn definitions(jobs: &[(&str, &str)]) -> String {
    let job = |(name, keys): &(&str, &str)| format!("[jobs.{name}]\napp = 'hotseat'\nhandler = 'step'\n{keys}\n");
    jobs.iter().map(job).collect()
}

#[tokio::test]
async fn a_flow_runs_each_job_once_with_the_first_ones_parameter_and_resumes_where_it_failed() {
    let scratch = Scratch::new();
    let script =
        format!("cd {:?}; test ! -e broken-$JOB_NAME && echo $JOB_NAME $1 $JOB_SCHEDULED_FOR >>trail", scratch.path());
    let words = json!(["sh", scratch.write("script", script)]);
    let jobs = definitions(&[("a", ""), ("b", "after = ['a']"), ("c", "after = ['a']"), ("d", "after = ['b', 'c']")]);
    let node = admin(&scratch, "a").settings(&format!("executors.commands.step = {words}"));
    let node = node.args(&["--apply", &scratch.write("jobs.toml", jobs)]).start().await;

    let broken = scratch.write("broken-c", "");
    let ran = node.cli(&["job", "trigger", "a", "--param", "march", "--at", "2020-03-01T00:00:00Z", "--wait"]).await;
    ran.refused(1, &["skipped: not run, because c did not succeed"]);
    let first = ran.stdout.trim();
    assert!(node.cli(&["job", "flow", first]).await.ok().contains("not run"));

    fs::remove_file(broken).unwrap();
    assert_eq!(node.cli(&["job", "retry", first]).await.ok(), "Retrying 1 run.\n");
    assert_eq!(node.cli(&["job", "flow", first, "--wait"]).await.ok().matches("succeeded").count(), 4);
    let expected = ["a", "b", "c", "d"].map(|job| format!("{job} march 2020-03-01T00:00:00Z\n")).concat();
    assert_eq!(fs::read_to_string(scratch.join("trail")).unwrap(), expected);
    node.cli(&["job", "retry", first]).await.refused(1, &["nothing to retry"]);
}

#[tokio::test]
async fn a_flow_that_could_not_end_is_refused_and_so_is_removing_a_job_that_another_names() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").start().await;
    let apply =
        async |jobs: &[(&str, &str)]| node.cli(&["apply", &scratch.write("jobs.toml", definitions(jobs))]).await;
    apply(&[("a", "onSuccess = ['z']"), ("b", "after = ['a']"), ("c", "after = ['a', 'b']"), ("z", "")]).await.ok();
    for (job, cause) in [
        (("a", "after = ['c']"), "for ever"),
        (("c", "after = ['b']\nonSuccess = ['a']"), "for ever"),
        (("c", "after = ['b', 'z']"), "start apart"),
        (("b", ""), "`c` would wait for both"),
        (("c", "after = ['nothing']"), "there is no job `nothing`"),
    ] {
        apply(&[job]).await.refused(2, &[cause]);
    }
    for (job, user) in [("z", "jobs/a"), ("b", "jobs/c")] {
        let (status, reply) = node.call(Method::DELETE, &format!("/api/jobs/{job}"), None).await;
        assert!(status == 409 && reply["error"].as_str().unwrap().contains(user), "{reply}");
    }
}
