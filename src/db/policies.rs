//! A tenant's policy, and the record of where it has been applied.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Db, Result, json, parsed};
use crate::model::{
    definition::{Isolation, Mistake, PodSecurity, Policy, from_stored},
    name::Id,
    release::Network,
    task::TaskType,
};

/// How things stand with a tenant's policy.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct PolicyState {
    /// The tenant's row has more than the default.
    pub is_set: bool,
    /// Its row leaves `isolated` unset.
    pub wants_default: bool,
    /// Its row, or its cluster's settings, may have something that only `apply_tenant` would bring about.
    pub is_due: bool,
    /// Its namespace may have labels or objects of one.
    pub is_applied: bool,
    /// All of one was written to the cluster that the pool has now.
    pub is_current: bool,
    /// Of the one that was applied.
    pub isolation: Option<Isolation>,
    /// Its row has `pod_security: restricted`.
    pub is_restricted: bool,
    /// Its row has a quota on CPU.
    pub caps_cpu: bool,
    pub caps_memory: bool,
}

/// What a tenant's policy has to know of one of its open services.
#[derive(Debug, Deserialize)]
pub struct OpenService {
    pub id: Id,
    /// Only with its ports and rules.
    pub network: Network,
    pub has_pods: bool,
    pub is_restricted: bool,
}

/// What a namespace has been given.
#[derive(Debug, Deserialize)]
pub struct AppliedPolicy {
    /// As the tenant's row had it. `None` if version 0.2.0 has applied it.
    pub policy: Option<Policy>,
    pub pod_security: Option<PodSecurity>,
    pub isolation: Option<Isolation>,
}

pub struct DefaultIsolation {
    pub namespace: String,
    /// It isn't where the namespace had a policy of someone else's.
    pub is_in_place: bool,
}

pub(super) async fn policy_state(db: &mut sqlx::PgConnection, tenant: &str) -> Result<PolicyState> {
    let state = sqlx::query_scalar!("select towline.policy_state($1)", tenant);
    Ok(parsed::<Option<_>>(state.fetch_one(db).await?)?.unwrap_or_default())
}

impl Db {
    /// `None` if there is no such tenant.
    pub async fn policy(&self, tenant: &str) -> Result<Option<std::result::Result<Policy, Mistake>>> {
        let row = sqlx::query_scalar!(
            r#"select json_build_object('id', id, 'namespace', namespace, 'pod_security', pod_security, 'quota', quota,
                                        'isolated', isolated, 'labels', labels)::text as "json!"
               from towline.tenants where id = $1::text"#,
            tenant
        );
        let Some(json) = self.run(async |db| row.fetch_optional(db).await).await? else { return Ok(None) };
        let policy = from_stored::<Policy>(&RawValue::from_string(json)?);
        Ok(Some(policy.and_then(|policy| policy.check().map(|()| policy)).map_err(|mistake| mistake.under("tenant"))))
    }

    pub async fn policy_state(&self, tenant: &str) -> Result<PolicyState> {
        self.run(async |db| policy_state(db, tenant).await).await
    }

    pub async fn open_services(&self, tenant: &str) -> Result<Vec<OpenService>> {
        let services = sqlx::query_scalar!(
            r#"select coalesce(jsonb_agg(jsonb_build_object(
                   'id', service_id, 'has_pods', spec -> 'pod' <> 'null',
                   'network', spec -> 'network' || '{"certificates": [], "endpoints": []}',
                   'is_restricted', spec #> '{pod,template,spec,securityContext,runAsNonRoot}'
                                    is not distinct from 'true')), '[]')
               from towline.open_releases($1)"#,
            tenant
        );
        parsed(self.run(async |db| services.fetch_one(db).await).await?)
    }

    /// Comes before the first write, so the record errs on the side of their being there. Returns the cluster's epoch.
    pub async fn begin_policy(&self, policy: &Policy, is_outdated: bool) -> Result<i64> {
        let begin = sqlx::query_scalar!(
            r#"insert into towline.applied_policies as a (namespace, cluster_number, tenant_id, isolation)
               select $1, own, $2, $3 from towline.cluster_number($5) own, towline.use_namespace(own, $1, $2)
               on conflict (namespace, cluster_number) do update
               set tenant_id = $2, cluster_epoch = case when not $4 then a.cluster_epoch end,
                   isolation = coalesce(a.isolation, $3)
               returning (select epoch from towline.cluster_records where number = cluster_number) as "epoch!""#,
            &*policy.namespace,
            &*policy.id,
            policy.isolation().map(|isolation| isolation.to_string()),
            is_outdated,
            self.cluster()
        );
        self.run(async |db| begin.fetch_one(db).await).await
    }

    pub async fn finish_policy(
        &self,
        namespace: &str,
        epoch: i64,
        applied: &AppliedPolicy,
        is_default: bool,
    ) -> Result<()> {
        let finish = sqlx::query!(
            "update towline.applied_policies
             set cluster_epoch = $2, isolation = $3, is_default = $4, policy = $5, pod_security = $6
             where namespace = $1 and cluster_number = (select towline.cluster_number($7))",
            namespace,
            epoch,
            applied.isolation.map(|isolation| isolation.to_string()),
            is_default,
            json(&applied.policy),
            applied.pod_security.map(|level| level.to_string()),
            self.cluster()
        );
        self.run(async |db| finish.execute(db).await).await.map(drop)
    }

    /// The last that was applied whole to the namespace that the tenant has now.
    pub async fn applied_policy(&self, tenant: &str) -> Result<Option<AppliedPolicy>> {
        let read = sqlx::query_scalar!(
            "select to_jsonb(a) from towline.applied_policies a join towline.tenants t using (namespace)
             where a.tenant_id = $1 and t.id = $1",
            tenant
        );
        parsed(self.run(async |db| read.fetch_optional(db).await).await?.flatten())
    }

    /// The namespaces in which a policy of that tenant's may have objects.
    pub async fn policed_namespaces(&self, tenant: &str) -> Result<Vec<String>> {
        let namespaces =
            sqlx::query_scalar!("select namespace from towline.applied_policies where tenant_id = $1", tenant);
        self.run(async |db| namespaces.fetch_all(db).await).await
    }

    /// Those of them that the tenant has left, with all of its services.
    pub async fn abandoned_namespaces(&self, tenant: &str) -> Result<Vec<String>> {
        let namespaces = sqlx::query_scalar!(
            "select namespace from towline.applied_policies a where tenant_id = $1
             and not exists (select from towline.tenants t
                             where (t.namespace, t.cluster_number) = (a.namespace, a.cluster_number))
             and not exists (select from towline.service_states s
                             where s.tenant_id = $1 and s.namespace = a.namespace)",
            tenant
        );
        self.run(async |db| namespaces.fetch_all(db).await).await
    }

    pub async fn forget_policy(&self, namespace: &str) -> Result<()> {
        let forget = sqlx::query!(
            "delete from towline.applied_policies
             where namespace = $1 and cluster_number = (select towline.cluster_number($2))",
            namespace,
            self.cluster()
        );
        self.run(async |db| forget.execute(db).await).await.map(drop)
    }

    /// Of the tenants whose policy is applied, and leaves `isolated` unset.
    pub async fn default_isolations(&self) -> Result<Vec<DefaultIsolation>> {
        let defaults = sqlx::query_as!(
            DefaultIsolation,
            r#"select a.namespace, isolation is not null as "is_in_place!"
               from towline.applied_policies a join towline.tenants t using (namespace, cluster_number)
               where t.isolated is null and isolation is distinct from 'strict' and cluster_epoch is not null
                 and ($1::text is null or cluster_number = (select towline.cluster_number($1)))"#,
            self.cluster()
        );
        self.run(async |db| defaults.fetch_all(db).await).await
    }

    /// Queues `apply_tenant`. The policy counts as not applied from now on, so it is queued once.
    pub async fn queue_policy(&self, default: &DefaultIsolation) -> Result<()> {
        let queue = sqlx::query!(
            "with outdated as (update towline.applied_policies set cluster_epoch = null
                               where namespace = $1 and cluster_number = (select towline.cluster_number($3))
                                 and cluster_epoch is not null returning tenant_id)
             select from outdated, towline.enqueue($2, jsonb_build_object('tenant_id', tenant_id))",
            default.namespace,
            TaskType::ApplyTenant.to_string(),
            self.cluster()
        );
        self.run(async |db| queue.execute(db).await).await.map(drop)
    }

    /// The tenants that have `isolated: false`.
    pub async fn open_tenants(&self) -> Result<Vec<String>> {
        let ids = sqlx::query_scalar!(r#"select id::text as "id!" from towline.tenants where not isolated order by 1"#);
        self.run(async |db| ids.fetch_all(db).await).await
    }
}
