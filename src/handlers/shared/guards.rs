//! The checks that handlers share. Each ends the task if it doesn't apply to the service or the tenant.

use super::{
    facts::{Need, Result},
    input::Input,
};
use crate::{
    compose::Draft,
    model::{
        keyring::{self, Storage},
        name::Id,
        outcome::{Code, Outcome},
        release::Release,
        suspension,
        task::Task,
        text,
    },
};

impl<'a> Input<'a> {
    pub(in crate::handlers) fn wrong_tenant(&self, named: &str) -> Outcome {
        Outcome::rejected(Code::WrongTenant, format!("service {} does not belong to tenant {named}", self.service.id))
    }

    /// The guard of tasks for which a closed service will do.
    pub(in crate::handlers) fn require_service(&self) -> Result<()> {
        if self.service.exists() { Ok(()) } else { Err(self.service.not_found().into()) }
    }

    /// The guard of tasks that act only on an open service.
    pub(in crate::handlers) fn require_open(&self) -> Result<()> {
        if self.service.state().open {
            return Ok(());
        }
        self.require_service()?;
        // The service will come back without this change, which a `skipped` would hide.
        if self.service.state().awaits_resumption() {
            return Err(suspension::refusal().into());
        }
        Err(Outcome::skipped("the service is closed").into())
    }

    /// The guard of every task. It spares those that are sure to be refused any other work.
    pub(in crate::handlers) fn require_no_suspension(&self, task: &Task) -> Result<()> {
        if self.is_barred_from_pods(task) && task.is_for_pods() {
            return Err(suspension::refusal().into());
        }
        // Once a run has left its line, no later task would end it.
        if self.suspension.is_some() && matches!(task, Task::Run(_)) {
            return Err(suspension::supersession().into());
        }
        Ok(())
    }

    pub(in crate::handlers) fn is_barred_from_pods(&self, task: &Task) -> bool {
        // A dry run of the group has not ended the suspension.
        self.is_suspended() && !(self.is_dry_run && self.is_member && matches!(task, Task::Resume(_)))
    }

    /// The guard of tasks that act only on running pods. Returns the release to build on.
    pub(in crate::handlers) fn require_pods(&self) -> Result<&'a Release> {
        self.require_open()?;
        let base = self.base().filter(|base| base.pod.is_some());
        Ok(base.ok_or_else(|| Outcome::skipped("a third-party service has no pods"))?)
    }

    /// The guard of tasks that change the number of pods.
    pub(in crate::handlers) fn require_replicas(&self) -> Result<()> {
        if self.require_pods()?.is_job() { Err(Outcome::skipped("a job has no replicas").into()) } else { Ok(()) }
    }

    /// The guard of a task that has an `if_version`.
    pub(in crate::handlers) fn require_version(&self, wanted: Option<&str>) -> Result<()> {
        let Some(wanted) = wanted else { return Ok(()) };
        let definition = self.definition()?;
        let found = match definition.service.version.as_deref() {
            Some(version) if version == wanted => return Ok(()),
            Some(version) => text::clip(version, 80),
            None => "none".into(),
        };
        let message = format!("the task is for version {}, but SQL has {found}", text::clip(wanted, 80));
        Err(Outcome::failed(Code::VersionMismatch, message).into())
    }

    /// The guard of a tenant's own tasks. Returns its namespace.
    pub(in crate::handlers) fn require_tenant(&self, tenant: &Id) -> Result<&'a str> {
        let namespace = Need::Namespace(tenant.clone()).met_by(&self.facts.namespace)?.as_deref();
        Ok(namespace.ok_or_else(|| Outcome::failed(Code::TenantNotFound, format!("no tenant has the id {tenant}")))?)
    }

    /// The guard of whatever writes to a namespace, or reads from it for a tenant.
    pub(in crate::handlers) fn require_own_namespace(&self, tenant: &Id, namespace: &str) -> Result<()> {
        let need = Need::NamespaceRefusal { tenant: tenant.clone(), namespace: namespace.to_owned() };
        need.met_by(&self.facts.namespace_refusal)?.clone().map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    /// The same for a release. A namespace in which the service lives already can't have been made anew by someone.
    pub(in crate::handlers) fn require_own_namespace_for(&self, release: &Release) -> Result<()> {
        if self.service.state().current.is_some() && !self.view.0.is_empty() {
            return Ok(());
        }
        self.require_own_namespace(&release.identity.tenant_id, &release.identity.namespace)
    }

    /// The guard of tasks that take secrets from the definition.
    pub(in crate::handlers) fn require_key_for(&self, release: &Release) -> Result<()> {
        let is_refusing = self.settings.keys.storage() == Storage::Refused;
        if !is_refusing || !release.adds_secret_to(self.service.state().release()) {
            return Ok(());
        }
        match &Need::UnsealableSecrets.met_by(&self.facts.unsealable_secrets)?[..] {
            [] => Ok(()),
            places => Err(keyring::missing(&text::list(places)).into()),
        }
    }

    /// The guard of tasks that take a third-party service's endpoints.
    pub(in crate::handlers) fn vet_endpoints(&self, draft: &mut Draft) -> Result<()> {
        let addresses = draft.release.network.addresses();
        if addresses.is_empty() {
            return Ok(());
        }
        let need = Need::EndpointObstacles { namespace: draft.release.identity.namespace.to_string(), addresses };
        let obstacles = need.met_by(&self.facts.endpoint_obstacles)?;
        Ok(draft.vet_endpoints(obstacles, self.service.state().release()).map_err(Outcome::from)?)
    }
}
