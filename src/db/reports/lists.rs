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
    /// Any of these.
    pub services: Option<Vec<String>>,
    pub tenants: Option<Vec<String>>,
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
    /// Any of these.
    pub tenants: Option<Vec<String>>,
    pub app: Option<String>,
    /// Part of a service's or its tenant's id. The whole id of a tenant stands for no other tenant.
    pub search: Option<String>,
    pub status: Option<String>,
    pub only_drifted: bool,
    /// Only those that are abnormal, or show drift, or whose canary is abnormal.
    pub only_unwell: bool,
    /// Those come first. It doesn't go with `after`.
    pub is_by_urgency: bool,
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
    /// Those with services that are unwell come first.
    pub is_by_urgency: bool,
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

    /// Newest first, and with those in the inbox.
    pub async fn tasks(&self, filter: &TaskFilter) -> Result<Vec<TaskSummary>> {
        Ok(self.find_tasks(filter, 0).await?.items)
    }

    /// The same, with a count.
    pub async fn page_of_tasks(&self, filter: &TaskFilter) -> Result<Page<TaskSummary>> {
        self.find_tasks(filter, COUNTED).await
    }

    async fn find_tasks(&self, filter: &TaskFilter, counted: i64) -> Result<Page<TaskSummary>> {
        let [since, until] = [filter.since, filter.until].map(|time| time.map(|time| time.to_string()));
        let states = names(filter.state);
        let offset = i64::from(filter.offset);
        report!(
            self,
            "with found as materialized (
                 select * from towline.find_tasks($1, $2, $3, $4::text::timestamptz, $5::text::timestamptz,
                                                  towline.last_number_of($10), $6, $9::bigint + 1)
                 with ordinality ids (id, place)
                 where $10::text is null or towline.last_number_of($10) is not null)
             select jsonb_build_object('total', least(count(*), $9), 'is_longer', count(*) > $9, 'items', array(
                 select towline.describe_task(page.id)
                 from (select * from found order by place offset $7 limit $8) page order by place))
             from found",
            filter.services.as_deref(),
            filter.tenants.as_deref(),
            states.as_deref(),
            since,
            until,
            filter.after,
            offset,
            i64::from(filter.limit),
            offset + counted.max(filter.limit.into()),
            self.cluster()
        )
    }

    /// Those that no later task has made good, newest first. They have only the first line of their message.
    pub async fn unmended_failures(&self) -> Result<Vec<TaskSummary>> {
        let mending = TaskType::ALL.iter().filter(|kind| kind.mends_failures());
        report!(
            self,
            "select to_jsonb(array(
                 select towline.describe(t) || jsonb_build_object('message', split_part(message, E'\n', 1))
                 from towline.unmended_failures($1, $2) t
                 where $3::text is null or cluster_number = (select towline.cluster_number($3)) order by seq desc))",
            &Vec::from_iter(mending.map(TaskType::to_string)),
            &TaskSummary::CONSEQUENCES.map(|code| code.to_string()),
            self.cluster()
        )
    }

    /// The ids of the services, or of the tenants, that someone may mean by these letters. A whole id means no other.
    pub async fn ids_like(&self, typed: &str, of_tenants: bool) -> Result<Vec<String>> {
        report!(
            self,
            "with known (id) as materialized (
                 select id::text from towline.tenants where $2
                 union select tenant_id from towline.used_namespaces where $2
                 union select id from towline.services where not $2
                 union select service_id from towline.service_states where not $2)
             select to_jsonb(coalesce(
                 (select array_agg(id) from known where id = $1),
                 (select array_agg(id) from known where lower(id) = lower($1)),
                 $1::text || array(select id from known where strpos(lower(id), lower($1)) > 0)))",
            typed,
            of_tenants
        )
    }

    /// In the order of their ids.
    pub async fn services(&self, filter: &ServiceFilter) -> Result<Page<ServiceSummary>> {
        report!(
            self,
            r#"with found as materialized (
                   select o.service_id, coalesce(d.tenant_id, s.tenant_id) as tenant_id, d.kind, d.app, o.status,
                          o.replicas, o.ready_replicas, o.drift, coalesce(s.open, false) as open, s.release,
                          o.cluster_id, o.stale or (select towline.looks_restored()) as stale,
                          case when $10 then o.service_id in (select towline.unwell_services()) end as is_unwell
                   from towline.service_status o
                   left join towline.services d on d.id = o.service_id
                   left join towline.service_states s on s.service_id = o.service_id
                   where o.service_id > coalesce($1, '') and ($2::text is null or o.service_id = $2)
                     and ($3::text is null or o.status = $3)
                     and ($4::text is null or strpos(lower(o.service_id), lower($4)) > 0
                          or case when exists (select from towline.tenants where id = $4)
                                  then coalesce(d.tenant_id, s.tenant_id) = $4
                                  else strpos(lower(coalesce(d.tenant_id, s.tenant_id)), lower($4)) > 0 end)
                     and ($5::text[] is null or coalesce(d.tenant_id, s.tenant_id) = any($5))
                     and ($11::text is null or d.app = $11) and ($12::text is null or o.cluster_id = $12)
                     and (not $6 or o.drift is not null)
                     and (not $7 or o.service_id in (select towline.unwell_services())))
               select jsonb_build_object('total', count(*), 'items', array(
                   select to_jsonb(page) || jsonb_build_object(
                       'keeps_crashing', exists (select from towline.resources pod
                                                 where service_id = page.service_id and towline.keeps_crashing(pod)
                                                   and towline.is_own(pod)),
                       'canary', (select canary from towline.canaries c where c.service_id = page.service_id limit 1),
                       'image', (select stable_image from towline.release_history r
                                 where r.service_id = page.service_id and number = page.release),
                       'task', (select towline.describe(t) from towline.tasks t
                                where id = (select towline.head_of_line(page.service_id))))
                   from (select * from found order by is_unwell desc, service_id offset $8 limit $9) page
                   order by is_unwell desc, service_id))
               from found"#,
            filter.after,
            filter.id,
            filter.status,
            filter.search,
            filter.tenants.as_deref(),
            filter.only_drifted,
            filter.only_unwell,
            i64::from(filter.offset),
            i64::from(filter.limit),
            filter.is_by_urgency,
            filter.app,
            self.cluster()
        )
    }

    /// In the order of their ids.
    pub async fn tenants(&self, filter: &TenantFilter) -> Result<Page<TenantSummary>> {
        report!(
            self,
            "with unwell as materialized (
                 select towline.tenant_of(service) as id, count(*) from towline.unwell_services() service group by 1),
             found as materialized (
                 select id, namespace, max_tasks, coalesce(count, 0) as unwell_services, cluster_number
                 from towline.tenants left join unwell using (id)
                 where ($1::text is null or id = $1) and ($2::text is null or strpos(lower(id), lower($2)) > 0)
                   and ($6::text is null or cluster_number = (select towline.cluster_number($6))))
             select jsonb_build_object('total', count(*), 'items', array(
                 select to_jsonb(page) || jsonb_build_object(
                     'services', (select count(*) from towline.services where tenant_id = page.id),
                     'abnormal_services', (select count(*) from towline.services s
                                           join towline.observed_status o on o.service_id = s.id
                                           where s.tenant_id = page.id and o.status in ('abnormal', 'some_abnormal')),
                     'is_suspended', towline.is_suspended(page.id), 'cluster_id', towline.cluster_id(cluster_number),
                     'unfinished_tasks', (select count(*) from towline.tasks
                                          where tenant_id = page.id and finished_at is null))
                 from (select * from found order by $5 and unwell_services > 0 desc, id offset $3 limit $4) page
                 order by $5 and unwell_services > 0 desc, id))
             from found",
            filter.id,
            filter.search,
            i64::from(filter.offset),
            i64::from(filter.limit),
            filter.is_by_urgency,
            self.cluster()
        )
    }

    /// Newest first.
    pub async fn dead_letters(&self, offset: u32, limit: u32) -> Result<Page<DeadLetter>> {
        report!(
            self,
            "select jsonb_build_object('total', count(*), 'items', array(
                 select to_jsonb(d) || jsonb_build_object(
                     'created_at', towline.rfc3339(created_at),
                     'has_task', exists (select from towline.tasks t
                                         where t.id = d.task_id and t.state = 'rejected' and t.message = d.reason))
                 from towline.dead_letters d order by created_at desc, id desc offset $1 limit $2))
             from towline.dead_letters",
            i64::from(offset),
            i64::from(limit)
        )
    }
}
