//! The waits for other services, before pods start or a job runs.

use std::time::Duration;

use super::{
    facts::{Need, Result},
    input::Input,
};
use crate::{
    controller::{Commit, Decision},
    model::{cohort::Milestone, configs::Awaited, definition::Service, release::Release},
    rollout::{Course, Program, Step},
    store::Owner,
};

impl Input<'_> {
    /// The wait that keeps to `startup_sequence`, if any dependency is not up.
    pub(super) fn await_startup_sequence(&self, service: &Service, release: &Release) -> Result<Option<Decision>> {
        let candidates = match release.configs.awaited() {
            Awaited::None => return Ok(None),
            Awaited::All => service.depends_on.iter().map(|id| id.to_string()).collect(),
            Awaited::Only(ids) => ids.into_iter().map(str::to_owned).collect(),
        };
        let need = Need::Dependencies { namespace: release.identity.namespace.to_string(), candidates };
        let unready = need.met_by(&self.facts.unready_dependencies)?;
        let deadline = release.deadline(release.replicas);
        Ok(self.postpone(release, unready, |services| Step::AwaitDependencies { services, deadline }))
    }

    /// A pod that can't reach a dependency starts again, but a command has only one try. It waits for at least as long
    /// as it may run.
    pub(in crate::handlers) fn await_starting_dependencies(
        &self,
        release: &Release,
        timeout: Duration,
    ) -> Result<Option<Decision>> {
        let namespace = release.identity.namespace.to_string();
        let starting = Need::StartingDependencies { namespace }.met_by(&self.facts.starting_dependencies)?;
        let deadline = timeout.max(release.deadline(1));
        Ok(self.postpone(release, starting, |services| Step::AwaitStarts { services, deadline }))
    }

    fn postpone(&self, release: &Release, ids: &[String], wait: impl FnOnce(Vec<Owner>) -> Step) -> Option<Decision> {
        if ids.is_empty() || self.is_dry_run || self.is_before(Milestone::Checked) {
            return None;
        }
        let services = ids.iter().map(|id| Owner::new(&release.identity.namespace, id)).collect();
        let program = Program::new(vec![wait(services)], Course::Preparing, Vec::new());
        Some(Decision::run(program, Commit::Postponed(Box::new(release.clone()))))
    }
}
