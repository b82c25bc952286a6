//! Scheduled runs that can't begin, and schedules that change.

use jiff::{SignedDuration, Timestamp};

use super::*;

/// An hourly schedule whose time was a minute or two ago, and that time.
fn just_past() -> (String, Timestamp) {
    let time = Timestamp::from_second((Timestamp::now().as_second() / 60 - 1) * 60).unwrap();
    (format!("schedule: '{} * * * *'", time.strftime("%-M")), time)
}

fn job(fields: &str) -> String {
    format!("{{id: task, kind: job, image: localhost/web:1, command: ['true'], {fields}}}")
}

impl World {
    /// Makes the CronJob one that last ran an hour ago, so that a time which is just past is due.
    async fn age_cron_job(&self) {
        let status = json!({"status": {"lastScheduleTime": Timestamp::now() - SignedDuration::from_hours(1)}});
        self.kubectl(&format!("patch cronjob task --subresource status --type merge -p {status}")).await;
    }

    async fn until_blocked_by(&self, cause: &str) {
        until_equal(async || self.status("task").await, "abnormal").await;
        assert_has(&self.cli("status task").await.ok(), cause);
        assert_has(&self.doctors_faults().await["schedules"], cause);
    }

    async fn until_unblocked(&self) {
        until_equal(async || self.status("task").await, "running").await;
        until_true("the doctor is content", async || !self.doctors_faults().await.contains_key("schedules")).await;
    }
}

#[tokio::test]
async fn a_run_that_fits_no_node_shows_and_makes_way_for_the_corrected_job() {
    let (world, (schedule, _)) = (World::new().await, just_past());
    let worker = world.worker(&[]).await;
    world.define(&job(&format!("{schedule}, cpu: 64000"))).await;
    world.run("start", "task").await.is("succeeded");
    world.age_cron_job().await;
    world.until_blocked_by("Insufficient cpu").await;
    worker.until_logged("stalled: task: starting the job: pod").await;
    until_equal(async || worker.metric(r#"towline_stalls{kind="schedule"}"#).await, 1.0).await;

    world.define(&job(&schedule)).await;
    world.run("rolling_upgrade", "task").await.is("succeeded");
    until_equal(async || world.runs().await, ["schedule cancelled"]).await;
    world.until_unblocked().await;
    world.age_cron_job().await;
    until_equal(async || world.runs().await, ["schedule cancelled", "schedule succeeded 0"]).await;
}

#[tokio::test]
async fn a_quota_that_refuses_the_job_or_its_pod_shows_until_a_run_begins() {
    let world = World::with(&job(&just_past().0)).await;
    world.run("start", "task").await.is("succeeded");
    world.set_quota(json!({"count/jobs.batch": "0", "pods": "0"})).await;
    world.age_cron_job().await;
    world.until_blocked_by("won't create its Job").await;

    world.kubectl(r#"patch quota quota -p {"spec":{"hard":{"count/jobs.batch":"1"}}}"#).await;
    let shown = async || world.cli("status task").await.ok();
    until_true("the pod's refusal shows", async || shown().await.contains("won't create pods")).await;

    world.kubectl("delete quota quota").await;
    // A change ends Kubernetes' pause before its next try.
    world.kubectl("annotate job --all again=1").await;
    until_equal(async || world.runs().await, ["schedule succeeded 0"]).await;
    world.until_unblocked().await;
}

#[tokio::test]
async fn neither_a_new_time_nor_the_end_of_a_suspension_starts_a_run_for_the_past() {
    let (schedule, time) = just_past();
    let world = World::with(&job(&format!("{schedule}, time_zone: Asia/Kathmandu"))).await;
    let last_time = async || world.object("cronjobs", "task").await["status"]["lastScheduleTime"].take();
    let next_run = async || world.cli_json("status task").await["schedule"]["next_run"].take();
    world.run("start", "task").await.is("succeeded");
    world.age_cron_job().await;
    world.define(&job(&schedule)).await;
    world.run("rolling_upgrade", "task").await.is("succeeded");
    assert_eq!(last_time().await, time.to_string());
    world.assert_no_drift().await;

    world.kubectl(r#"patch cronjob task -p {"spec":{"suspend":true}}"#).await;
    world.age_cron_job().await;
    until_equal(next_run, Value::Null).await;
    assert_has(&world.cli("status task").await.ok(), "its CronJob is suspended");
    world.run("converge", "task").await.is("succeeded");
    assert_eq!(last_time().await, time.to_string());
    until_true("there is a next run", async || next_run().await.is_string()).await;
    assert_eq!(world.objects("jobs", "task").await.len() + world.runs().await.len(), 0);
}
