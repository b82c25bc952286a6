//! What people read of an app.

use serde::Deserialize;

use super::report;
use crate::{
    db::{Db, Result},
    model::app::{builds::MemberBuilds, report::AppRelease},
};

#[derive(Deserialize)]
pub struct AppState {
    /// With their pods as the mirror has them.
    pub members: Vec<MemberBuilds>,
    /// Its last good one.
    pub release: Option<i32>,
    /// The members whose pods have changed since.
    pub changed: Vec<String>,
    /// The group that is releasing it, and the phase that it is in.
    pub under_way: Option<(String, Option<String>)>,
}

impl Db {
    /// `None` if the tenant has no such app.
    pub async fn app_state(&self, tenant: &str, app: &str) -> Result<Option<AppState>> {
        report!(
            self,
            "select jsonb_build_object(
                 'members', array(
                     select member || jsonb_build_object('pods', array(
                         select jsonb_build_array(data #> '{metadata,labels,towline/revision}',
                             data @? '$.status.conditions[*] ? (@.type == \"Ready\" && @.status == \"True\")')
                         from towline.resources pod
                         where service_id = member ->> 'service_id' and kind = 'Pod'
                           and towline.is_own(pod) and data #> '{metadata,labels}' ? 'towline/revision'
                           and not data -> 'metadata' ? 'deletionTimestamp'
                           and data #>> '{status,phase}' in ('Pending', 'Running')))
                     from jsonb_array_elements(towline.builds_of_members(a.tenant_id, a.id)) member),
                 'release', last.number,
                 'changed', case when under_way is null then towline.changed_since(last) else '{}' end,
                 'under_way', under_way)
             from towline.apps a, towline.last_good_release(a.tenant_id, a.id) last left join lateral (
                 select jsonb_build_array(group_id, phases[cardinality(phases)]) from towline.cohorts c
                 where (c.tenant_id, c.app) = ($1::text, $2::text) and verdict is null
                 order by c.id limit 1) first (under_way) on true
             where a.tenant_id = $1::text and a.id = $2::text",
            tenant,
            app
        )
    }

    pub async fn apps_of(&self, tenant: &str) -> Result<Vec<String>> {
        report!(
            self,
            "select to_jsonb(array(select id from towline.apps where tenant_id = $1::text order by 1))",
            tenant
        )
    }

    /// Newest first.
    pub async fn app_releases(&self, tenant: &str, app: &str) -> Result<Vec<AppRelease>> {
        report!(
            self,
            "select to_jsonb(array(
                 select to_jsonb(r) || jsonb_build_object(
                     'created_at', towline.rfc3339(created_at), 'ended_at', towline.rfc3339(ended_at),
                     'members', array(
                         select jsonb_build_object(
                             'service_id', key, 'release', value::integer, 'image', image, 'version', version,
                             'digest', digest,
                             'changes', case when h.created_at > r.created_at then coalesce(changes, 'new') end)
                         from jsonb_each_text(releases) left join towline.release_history h
                             on (h.service_id, h.number) = (key, value::integer)
                         order by key))
                 from towline.app_releases r where tenant_id = $1 and app = $2 order by number desc))",
            tenant,
            app
        )
    }
}
