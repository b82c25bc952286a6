//! The rules for jobs and release commands.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Service, ServiceKind,
    check::{Checked, ensure, refuse_if_set},
};

/// Linux refuses an argument that is longer than this.
const MAX_COMMAND_BYTES: usize = 128 * 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Overlap {
    #[default]
    Forbid,
    Allow,
    Replace,
}

/// An empty command stands for none.
pub fn check_command(field: &str, command: &[String]) -> Checked {
    ensure(command.first().is_none_or(|program| !program.is_empty()), field, "its first word is empty")?;
    ensure(command.iter().map(String::len).sum::<usize>() < MAX_COMMAND_BYTES, field, "the limit is 128 KiB")
}

impl Service {
    pub(super) fn check_job(&self) -> Checked {
        let serves = matches!(self.kind, ServiceKind::Stateless | ServiceKind::Stateful);
        let reason = "only a stateless or stateful service has one";
        for (field, command) in [("release_command", &self.release_command), ("check_command", &self.check_command)] {
            check_command(field, command)?;
            ensure(serves || command.is_empty(), field, reason)?;
        }
        ensure(serves || self.drain_seconds.is_none(), "drain_seconds", reason)?;

        let of_schedule = [("time_zone", self.time_zone.is_some()), ("overlap", self.overlap.is_some())];
        if self.kind != ServiceKind::Job {
            let of_job = [("schedule", self.schedule.is_some()), ("retries", self.retries.is_some())];
            return refuse_if_set(of_job.into_iter().chain(of_schedule), "it goes with `kind: job`");
        }
        if self.schedule.is_none() {
            refuse_if_set(of_schedule, "it goes with a `schedule`")?;
        }
        let of_servers = [
            ("replicas", self.replicas.get() != 1),
            ("autoscale", self.autoscale.is_some()),
            ("probes", self.probes.each().next().is_some()),
        ];
        refuse_if_set(of_servers, "a job is one pod that runs to its end")
    }
}
