//! Release commands, `run`, services of the kind `job`, and `logs`.

mod evictions;
mod exactly_once;
mod logs;
mod release_commands;
mod runs;
mod schedules;
mod services;
mod surroundings;

use crate::support::{journal::Journal, *};

const PASSWORD: &str = "env: [{name: PASSWORD, value: hunter2, secret: true}]";

/// The service `web`, with that release command. `$V` is its version.
fn migrating(journal: &Journal, version: u32, script: &str) -> String {
    let command = journal.command(script);
    format!(
        "{{id: web, {WEB}, settle_seconds: 0, release_command: {command}, http_rules: [{{domain: NAME.test}}],
          env: [{{name: V, value: v{version}}}, {{name: PASSWORD, value: hunter2, secret: true}}],
          config_files: [{{path: /etc/v, content: file{version}}}]}}"
    )
}

impl World {
    /// Drift is not known until the mirror has been written in full.
    async fn assert_no_drift(&self) {
        until_true("drift is known", async || !self.cli("drift").await.stdout.contains("is stale")).await;
        self.cli("drift").await.ok();
    }

    /// The pods of all of its jobs.
    async fn job_pods(&self) -> Vec<Value> {
        let mut pods = self.objects("pods", "").await;
        pods.retain(|pod| pod["metadata"]["labels"]["towline/job-of"].is_string());
        pods
    }

    /// Waits until no task's Job, nor anything that it owns, is left.
    async fn until_jobs_are_gone(&self) {
        for plural in ["jobs", "pods", "configmaps", "secrets"] {
            let is_of_a_job = |object: &&Value| object["metadata"]["labels"]["towline/part"] == "job";
            until_equal(async || self.objects(plural, "").await.iter().filter(is_of_a_job).count(), 0).await;
        }
    }

    async fn send_run(&self, service: &str, command: Value) -> String {
        self.send_with("run", json!({"service_id": service, "command": command})).await
    }

    /// The cause, state and exit code of each run, oldest first.
    async fn runs(&self) -> Vec<Value> {
        self.column("select concat_ws(' ', cause, state, exit_code) from towline.runs order by started_at").await
    }
}
