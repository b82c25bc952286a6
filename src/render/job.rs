//! The Job that a task makes, and the objects of a service of the kind `job`.

use std::time::Duration;

use k8s_openapi::{
    api::{batch::v1 as batch, core::v1 as core},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::json;

use super::{
    Manifest, RenderSettings, Renderer,
    check::Target,
    fields::{int, string_map},
    service_labels,
    template::{self, Plan, Role},
    volumes,
};
use crate::model::{
    definition::{Mistake, Overlap, Spread, Strategy, Toleration},
    digest,
    kind::Kind,
    labels::{self, Part},
    name,
    release::{Pod, PodSpec, Probes, Release, Timetable},
    run::Cause,
    schedule::LATEST_START,
};

/// Kubernetes deletes the pod at its own deadline, and the log with it. So a task's deadline comes this much earlier.
const DEADLINE_MARGIN: Duration = Duration::from_secs(10);
/// The leader deletes each scheduled Job that it has recorded. Without a leader, this many of each result stay.
const UNRECORDED_RUNS: i32 = 100;

/// One run, on behalf of one task.
pub struct OneOff<'a> {
    pub task_id: &'a str,
    pub cause: Cause,
    /// In Kubernetes' syntax. `None` for the release's own.
    pub command: Option<Vec<String>>,
    pub timeout: Duration,
    /// The member of a stateful service whose volumes it mounts.
    pub replica: u32,
    /// For a check, which a task may run several times.
    pub target: Option<Target>,
}

impl<'a> OneOff<'a> {
    pub fn new(task_id: &'a str, cause: Cause, command: Option<Vec<String>>, timeout: Duration) -> Self {
        Self { task_id, cause, command, timeout, replica: 0, target: None }
    }
}

/// The node that holds a job's volumes, because a pod there has them mounted.
pub struct Holder<'a> {
    pub node: &'a str,
    /// Those with which that pod got there.
    pub tolerations: &'a [Toleration],
}

/// In the order in which to make them.
#[derive(Clone, Debug, PartialEq)]
pub struct JobObjects {
    pub claims: Vec<Manifest>,
    /// It is suspended.
    pub job: Manifest,
    /// Copies that are the Job's own, so no other task changes or prunes them. A check has a Service too.
    pub config: Vec<Manifest>,
}

/// Stands for what a release's pods run. Unlike their revision, a restart leaves it as it is.
pub fn template_digest(release: &Release, salt: &str) -> Option<String> {
    // These two shape only the workload.
    let spec = PodSpec { strategy: Strategy::default(), min_ready_seconds: 0, ..release.pod_spec()?.clone() };
    let version = if spec.follows_version() { release.version.as_ref() } else { None };
    Some(match &release.pod.as_ref()?.builds {
        // SQL has digests that were made before there were builds.
        builds if builds.is_empty() => digest::of_json(&(salt, &spec, version), 16),
        builds => digest::of_json(&(salt, &spec, version, builds), 16),
    })
}

/// Stands for a release's pods together with its release command, so that a run is on record for just those two.
pub fn preparation_digest(release: &Release, salt: &str) -> Option<String> {
    let template = template_digest(release, salt)?;
    let command = &release.commands.release;
    Some(if command.is_empty() { template } else { digest::of_json(&(template, command), 16) })
}

/// Equal for the release commands of two services, if one run does for both. `None` without such a command.
pub fn command_digest(release: &Release, salt: &str) -> Option<String> {
    let pod = release.pod.as_ref().filter(|_| !release.commands.release.is_empty())?;
    let PodSpec { main, files, .. } = &pod.spec;
    // What it writes to a service's own volume is there for no other.
    let owner = volumes::persistent(release).next().map(|_| &release.identity.service_id);
    let build = (&main.image, pod.digest_of(&main.image));
    Some(digest::of_json(&(salt, &release.commands.release, build, &main.env, files, owner), 16))
}

/// `None` for a release without a pod.
pub fn one_off(
    release: &Release,
    run: OneOff,
    holder: Option<Holder>,
    settings: &RenderSettings,
    salt: &str,
) -> Result<Option<JobObjects>, Mistake> {
    let Some(released) = &release.pod else { return Ok(None) };
    let identity = &release.identity;
    // A Job's template can't change, so a task that decides on another takes another name.
    let occasion = run.target.as_ref().map_or(run.task_id, |target| &target.name);
    let key = digest::of_json(&(&identity.service_id, occasion, &released.revision, &run.command), 16);
    let name = name::derived(&identity.name, &key[..8], &key, 58);
    // Only a job's own command is tried again.
    let retries = match (&release.job, &run.command) {
        (Some(job), None) => job.retries,
        _ => 0,
    };

    let mut spec = one_off_spec(&released.spec, run.command);
    volumes::borrow_from_member(&mut spec, identity, run.replica);
    if let Some(holder) = holder {
        keep_to(holder, &mut spec);
    }
    let plan = Plan { spec, restart: None, ..Plan::of(released) };
    let pod = template::render_as(Role::OneOff(&name), plan, release, settings, salt)?;
    let renderer = Renderer { release, settings, canary_weight: None };
    // A job that has left its service's line makes nothing that the service shares.
    let claims = if stays_in_line(run.cause, release) {
        [renderer.claims(), renderer.claims_of_member(run.replica)].concat()
    } else {
        Vec::new()
    };

    let annotations =
        string_map([(labels::TASK, run.task_id), (labels::CAUSE, &run.cause.to_string()), (labels::HELD, "true")]);
    let job = batch::Job {
        metadata: ObjectMeta { annotations: Some(annotations), ..Default::default() },
        spec: Some(batch::JobSpec { suspend: Some(true), ..job_spec(retries, run.timeout + DEADLINE_MARGIN) }),
        ..Default::default()
    };
    let mut job = renderer.manifest(Kind::Job, Part::Job, name.clone(), job);
    job.json["spec"]["template"] = pod.template.clone();
    if retries == 0 {
        job.json["spec"]["template"]["spec"]["schedulingGates"] = json!([{"name": labels::GATE}]);
    }
    let mut config = renderer.config(Role::OneOff(&name), &pod);
    config.extend(run.target.and_then(|target| renderer.target_service(&target)));
    Ok(Some(JobObjects { claims, job, config }))
}

/// Later tasks go on beside a `run`, unless they could give one of its volumes a further writer.
pub fn stays_in_line(cause: Cause, release: &Release) -> bool {
    cause != Cause::Run || volumes::persistent(release).next().is_some()
}

fn one_off_spec(released: &PodSpec, command: Option<Vec<String>>) -> PodSpec {
    let mut spec = PodSpec { ports: Vec::new(), probes: Probes::default(), ..released.clone() };
    spec.options.spread = Some(Spread::Off);
    if let Some(command) = command {
        spec.main.command = command;
        spec.main.args = Vec::new();
    }
    spec
}

/// No other node can mount the volumes meanwhile, wherever the new release is to run.
fn keep_to(holder: Holder, spec: &mut PodSpec) {
    spec.configs.select_only(holder.node);
    spec.node_selector.clear();
    for toleration in holder.tolerations {
        if !spec.tolerations.contains(toleration) {
            spec.tolerations.push(toleration.clone());
        }
    }
}

fn job_spec(retries: u32, timeout: Duration) -> batch::JobSpec {
    batch::JobSpec {
        backoff_limit: Some(int(retries)),
        active_deadline_seconds: timeout.as_secs().try_into().ok(),
        // A second try must not overlap a pod that is still leaving. Without retries, the default is better: it
        // counts such a pod as failed, even if its program answers SIGTERM with 0.
        pod_replacement_policy: (retries > 0).then(|| "Failed".into()),
        ..Default::default()
    }
}

impl Renderer<'_> {
    pub(super) fn job(&self, pod: &Pod) -> Vec<Manifest> {
        match self.release.timetable() {
            Some(timetable) => [self.config(Role::Scheduled, pod), vec![self.cron_job(timetable, pod)]].concat(),
            None => vec![self.receipt(pod)],
        }
    }

    /// A job without a schedule is released only once it has succeeded. This shows that to its dependants.
    fn receipt(&self, pod: &Pod) -> Manifest {
        let receipt = core::ConfigMap { data: Some(string_map([("revision", &*pod.revision)])), ..Default::default() };
        self.manifest(Kind::ConfigMap, Part::Workload, self.release.identity.name_for("done", ""), receipt)
    }

    fn cron_job(&self, timetable: &Timetable, pod: &Pod) -> Manifest {
        let identity = &self.release.identity;
        let retries = self.release.job.as_ref().map_or(0, |job| job.retries);
        let labels = service_labels(&self.settings.pool, identity, Part::Workload);
        let concurrency_policy = match timetable.overlap {
            Overlap::Forbid => "Forbid",
            Overlap::Allow => "Allow",
            Overlap::Replace => "Replace",
        };
        let spec = batch::CronJobSpec {
            schedule: timetable.schedule.clone(),
            time_zone: Some(timetable.time_zone.clone()),
            concurrency_policy: Some(concurrency_policy.into()),
            starting_deadline_seconds: Some(LATEST_START.as_secs()),
            successful_jobs_history_limit: Some(UNRECORDED_RUNS),
            failed_jobs_history_limit: Some(UNRECORDED_RUNS),
            suspend: Some(false),
            job_template: batch::JobTemplateSpec {
                metadata: Some(ObjectMeta { labels: Some(labels), ..Default::default() }),
                spec: Some(job_spec(retries, self.release.job_timeout())),
            },
        };
        let cron_job = batch::CronJob { spec: Some(spec), ..Default::default() };
        let mut manifest = self.manifest(Kind::CronJob, Part::Workload, identity.object_name(), cron_job);
        manifest.json["spec"]["jobTemplate"]["spec"]["template"] = pod.template.clone();
        manifest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// SQL has such digests, and a release command runs again for any pod whose digest has changed.
    #[test]
    fn the_digest_of_a_stored_pod_never_changes() {
        let stored = [
            include_str!("../model/release/golden/format-1/stateless.json"),
            include_str!("../model/release/golden/format-2/stateful.json"),
            include_str!("../model/release/golden/format-2/options.json"),
        ];
        let digests = stored.map(|json| template_digest(&serde_json::from_str(json).unwrap(), "salt").unwrap());
        assert_eq!(digests, ["4d3619da69d49548", "063113ba57ceb082", "bae435d7ec5ec9ac"]);
    }
}
