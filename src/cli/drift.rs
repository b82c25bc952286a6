//! `towline drift`: the services that differ from their release.

use super::{
    Session, Verdict,
    output::{or_dash, table},
};
use crate::{db::reports::ServiceFilter, model::name::Id};

impl Session {
    pub(super) async fn drift(&self, tenant: Option<Id>) -> Verdict {
        let db = self.settings.db_for_reading().await?;
        if let Some(tenant) = &tenant {
            // A mistyped id must not pass for a tenant without drift.
            anyhow::ensure!(db.has_namespace_on_record(tenant).await?, "no tenant has the id {tenant}");
        }
        let tenant = tenant.map(|id| id.to_string());
        let filter = ServiceFilter {
            tenants: tenant.map(|id| vec![id]),
            only_drifted: true,
            limit: u32::MAX,
            ..ServiceFilter::default()
        };
        let services = db.services(&filter).await?.items;
        let is_stale = self.check_mirror(&db).await?;
        self.out.show(&services, || {
            if services.is_empty() {
                return if is_stale { "not known, because the mirror is stale" } else { "no drift" }.into();
            }
            let rows = services.iter().map(|it| {
                [it.service_id.clone(), or_dash(it.tenant_id.as_ref()), it.status.clone(), or_dash(it.drift.as_ref())]
            });
            table(["SERVICE", "TENANT", "STATUS", "DRIFT"], rows)
        });
        Ok(services.is_empty() && !is_stale)
    }
}
