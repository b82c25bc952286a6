//! `towline drift`: the services that differ from their release.

use super::{
    Session, Verdict,
    args::OneCluster,
    output::{or_dash, table_by_cluster},
};
use crate::{db::reports::ServiceFilter, model::name::Id};

impl Session {
    pub(super) async fn drift(&self, tenant: Option<Id>, cluster: &OneCluster) -> Verdict {
        let db = cluster.confine_for(tenant.as_ref(), self.settings.db_for_reading().await?).await?;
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
                return if is_stale { "none is known, but the mirror is stale" } else { "no drift" }.into();
            }
            let rows = services.iter().map(|it| {
                let [tenant, drift] = [&it.tenant_id, &it.drift].map(|cell| or_dash(cell.as_ref()));
                (&it.cluster_id, [it.service_id.clone(), tenant, it.status.clone(), drift])
            });
            table_by_cluster(["SERVICE", "TENANT", "STATUS", "DRIFT"], rows)
        });
        Ok(services.is_empty() && !is_stale)
    }
}
