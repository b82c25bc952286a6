//! The checks that handlers share. Each ends the task if it doesn't apply to the service or the tenant.

use super::{
    facts::{Need, Result},
    input::Input,
};
use crate::model::{
    definition::Mistake,
    name::Id,
    outcome::{Code, Outcome},
    release::Release,
    text,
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
        Err(Outcome::skipped("the service is closed").into())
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

    /// The guard of tasks that take a third-party service's endpoints.
    pub(in crate::handlers) fn require_own_endpoints(&self, release: &Release) -> Result<()> {
        let addresses = Vec::from_iter(release.network.endpoints.iter().map(|endpoint| endpoint.address.to_string()));
        if addresses.is_empty() {
            return Ok(());
        }
        let need = Need::IsolatedAddresses { tenant: release.identity.tenant_id.clone(), addresses };
        match &need.met_by(&self.facts.isolated_addresses)?[..] {
            [] => Ok(()),
            refused => {
                let reason =
                    format!("these are in the namespace of another tenant, which is isolated: {}", text::list(refused));
                Err(Outcome::from(Mistake::new("endpoints", reason)).into())
            }
        }
    }
}
