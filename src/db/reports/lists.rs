//! The reports that are lists, with their filters. Each comes a page at a time.

use jiff::Timestamp;

use super::report;
use crate::{
    db::{Db, Result},
    model::{
        outcome::StateFilter,
        report::{DeadLetter, Page, RunSummary, ServiceSummary, TaskSummary, TenantSummary},
        run::Cause,
        task::TaskType,
    },
};

/// The ledger can have millions of tasks, and a page that is open is read again every other second.
const COUNTED: i64 = 10_000;

#[derive(Clone, Debug, Default)]
pub struct TaskFilter {
    pub service: Option<String>,
    pub tenant: Option<String>,
    pub state: Option<StateFilter>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The id of the last task on the page before.
    pub after: Option<String>,
    pub offset: u32,
    pub limit: u32,
}

#[derive(Clone, Debug, Default)]
pub struct ServiceFilter {
    pub id: Option<String>,
    pub tenant: Option<String>,
    /// Part of a service's or its tenant's id. The whole id of a tenant stands for no other tenant.
    pub search: Option<String>,
    pub status: Option<String>,
    pub only_drifted: bool,
    /// Only those that are abnormal, or show drift, or whose canary is abnormal.
    pub only_unwell: bool,
    /// The id of the last service on the page before.
    pub after: Option<String>,
    pub offset: u32,
    pub limit: u32,
}

#[derive(Clone, Debug, Default)]
pub struct TenantFilter {
    pub id: Option<String>,
    /// Part of its id.
    pub search: Option<String>,
    pub offset: u32,
    pub limit: u32,
}

#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    pub service: String,
    pub state: Option<StateFilter>,
    pub cause: Option<Cause>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub offset: u32,
    pub limit: u32,
}

fn names(wanted: Option<StateFilter>) -> Option<Vec<String>> {
    wanted.map(|wanted| wanted.states().iter().map(ToString::to_string).collect())
}

impl Db {
    /// Newest first. They leave out those of another tenant that once had the service's id.
    pub async fn runs(&self, filter: &RunFilter) -> Result<Page<RunSummary>> {
        let [since, until] = [filter.since, filter.until].map(|time| time.map(|time| time.to_string()));
        let (states, offset) = (names(filter.state), i64::from(filter.offset));
        report!(
            self,
            "with found as materialized (
                 select id, started_at from towline.runs
                 where service_id = $1 and tenant_id = (select towline.tenant_of($1))
                   and ($2::text[] is null or state = any($2)) and ($3::text is null or cause = $3)
                   and started_at >= coalesce($4::text::timestamptz, '-infinity')
                   and started_at < coalesce($5::text::timestamptz, 'infinity')
                 order by started_at desc, id limit $8::bigint + 1)
             select jsonb_build_object('total', least(count(*), $8), 'is_longer', count(*) > $8, 'items', array(
                 select (select towline.describe_run(r) from towline.runs r where r.id = page.id)
                 from (select * from found order by started_at desc, id offset $6 limit $7) page
                 order by started_at desc, id))
             from found",
            filter.service,
            states.as_deref(),
            filter.cause.map(|cause| cause.to_string()),
            since,
            until,
            offset,
            i64::from(filter.limit),
            offset + COUNTED
        )
    }

    pub async fn latest_runs(&self, service: &str) -> Result<Vec<RunSummary>> {
        Ok(self.runs(&RunFilter { service: service.into(), limit: 10, ..RunFilter::default() }).await?.items)
    }

    /// Newest first.
    pub async fn tasks(&self, filter: &TaskFilter) -> Result<Page<TaskSummary>> {
        let [since, until] = [filter.since, filter.until].map(|time| time.map(|time| time.to_string()));
        let states = names(filter.state);
        let offset = i64::from(filter.offset);
        report!(
            self,
            "with found as materialized (
                 select * from towline.find_tasks($1, $2, $3, $4::text::timestamptz, $5::text::timestamptz,
                                                  $6, $9::bigint + 1)
                 with ordinality ids (id, place))
             select jsonb_build_object('total', least(count(*), $9), 'is_longer', count(*) > $9, 'items', array(
                 select (select towline.describe(t) from towline.tasks t where t.id = page.id)
                 from (select * from found order by place offset $7 limit $8) page order by place))
             from found",
            filter.service,
            filter.tenant,
            states.as_deref(),
            since,
            until,
            filter.after,
            offset,
            i64::from(filter.limit),
            offset + COUNTED.max(filter.limit.into())
        )
    }

    /// The latest failure of each service or tenant that no later task has made good, newest first.
    pub async fn unmended_failures(&self, limit: u32) -> Result<Page<TaskSummary>> {
        let mending = TaskType::ALL.iter().filter(|kind| kind.mends_failures());
        let mending = Vec::from_iter(mending.map(TaskType::to_string));
        report!(
            self,
            "with found as materialized (select t, seq from towline.unmended_failures($2) t)
             select jsonb_build_object('total', count(*),
                                       'items', array(select towline.describe(t) from found order by seq desc limit $1))
             from found",
            i64::from(limit),
            &mending
        )
    }

    /// In the order of their ids.
    pub async fn services(&self, filter: &ServiceFilter) -> Result<Page<ServiceSummary>> {
        report!(
            self,
            r#"with found as materialized (
                   select o.service_id, coalesce(d.tenant_id, s.tenant_id) as tenant_id, d.kind, d.app, o.status,
                          o.replicas, o.ready_replicas, o.drift, coalesce(s.open, false) as open, s.release
                   from towline.service_status o
                   left join towline.services d on d.id = o.service_id
                   left join towline.service_states s on s.service_id = o.service_id
                   where o.service_id > coalesce($1, '') and ($2::text is null or o.service_id = $2)
                     and ($3::text is null or o.status = $3)
                     and ($4::text is null or strpos(lower(o.service_id), lower($4)) > 0
                          or case when exists (select from towline.tenants where id = $4)
                                  then coalesce(d.tenant_id, s.tenant_id) = $4
                                  else strpos(lower(coalesce(d.tenant_id, s.tenant_id)), lower($4)) > 0 end)
                     and ($5::text is null or coalesce(d.tenant_id, s.tenant_id) = $5)
                     and (not $6 or o.drift is not null)
                     and (not $7 or o.drift is not null or o.status in ('abnormal', 'some_abnormal')
                          or o.service_id in (select service_id from towline.canaries
                                              where canary ->> 'status' = 'abnormal')))
               select jsonb_build_object('total', count(*), 'items', array(
                   select to_jsonb(page) || jsonb_build_object(
                       'canary', (select canary from towline.canaries c where c.service_id = page.service_id limit 1),
                       'image', (select stable_image from towline.release_history r
                                 where r.service_id = page.service_id and number = page.release),
                       'task', (select towline.describe(t) from towline.tasks t
                                where id = (select towline.head_of_line(page.service_id))))
                   from (select * from found order by service_id offset $8 limit $9) page order by service_id))
               from found"#,
            filter.after,
            filter.id,
            filter.status,
            filter.search,
            filter.tenant,
            filter.only_drifted,
            filter.only_unwell,
            i64::from(filter.offset),
            i64::from(filter.limit)
        )
    }

    /// In the order of their ids.
    pub async fn tenants(&self, filter: &TenantFilter) -> Result<Page<TenantSummary>> {
        report!(
            self,
            "with found as materialized (
                 select id, namespace, max_tasks from towline.tenants
                 where ($1::text is null or id = $1) and ($2::text is null or strpos(lower(id), lower($2)) > 0))
             select jsonb_build_object('total', count(*), 'items', array(
                 select to_jsonb(page) || jsonb_build_object(
                     'services', (select count(*) from towline.services where tenant_id = page.id),
                     'abnormal_services', (select count(*) from towline.services s
                                           join towline.observed_status o on o.service_id = s.id
                                           where s.tenant_id = page.id and o.status in ('abnormal', 'some_abnormal')),
                     'unfinished_tasks', (select count(*) from towline.tasks
                                          where tenant_id = page.id and finished_at is null))
                 from (select * from found order by id offset $3 limit $4) page order by id))
             from found",
            filter.id,
            filter.search,
            i64::from(filter.offset),
            i64::from(filter.limit)
        )
    }

    /// Newest first.
    pub async fn dead_letters(&self, offset: u32, limit: u32) -> Result<Page<DeadLetter>> {
        report!(
            self,
            "select jsonb_build_object('total', count(*), 'items', array(
                 select to_jsonb(d) || jsonb_build_object('created_at', towline.rfc3339(created_at))
                 from towline.dead_letters d order by created_at desc, id desc offset $1 limit $2))
             from towline.dead_letters",
            i64::from(offset),
            i64::from(limit)
        )
    }
}
