//! Read-only queries for people. None selects a secret.

use jiff::Timestamp;

use super::{Db, Result, parsed};
use crate::model::{outcome::State, report::*, run::OUTPUT_FOLLOWS};

#[derive(Clone, Debug, Default)]
pub struct TaskFilter {
    pub service: Option<String>,
    pub state: Option<State>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The id of the last task on the page before.
    pub after: Option<String>,
    pub limit: u32,
}

#[derive(Clone, Debug, Default)]
pub struct ServiceFilter {
    pub id: Option<String>,
    /// Part of a service's or its tenant's id.
    pub search: Option<String>,
    pub status: Option<String>,
    pub only_drifted: bool,
    /// The id of the last service on the page before.
    pub after: Option<String>,
    pub limit: u32,
}

/// Runs a query for one JSON value, and reads that as whatever is wanted.
macro_rules! report {
    ($db:expr, $($query:tt)*) => {{
        let query = sqlx::query_scalar!($($query)*);
        parsed($db.run(async |db| query.fetch_optional(db).await).await?.flatten())
    }};
}

impl Db {
    /// Newest first.
    pub async fn tasks(&self, filter: &TaskFilter) -> Result<Vec<TaskSummary>> {
        let [since, until] = [filter.since, filter.until].map(|time| time.map(|time| time.to_string()));
        let state = filter.state.map(<&str>::from);
        report!(
            self,
            "select towline.list_tasks($1, $2, $3::text::timestamptz, $4::text::timestamptz, $5, $6)",
            filter.service,
            state,
            since,
            until,
            filter.after,
            i64::from(filter.limit)
        )
    }

    pub async fn task(&self, id: &str) -> Result<Option<TaskDetail>> {
        report!(
            self,
            "select towline.describe(t) || jsonb_build_object(
                 'body', body, 'attempts', lease,
                 'due_at', case when state = 'queued' and runnable_at > now() then towline.rfc3339(runnable_at) end,
                 'behind', case when state = 'queued' and runnable_at is null then
                     (select towline.describe(b) from towline.tasks b where b.id = (select towline.blocker(t))) end,
                 'members', array(select towline.describe(m) from towline.tasks m where m.group_id = t.id order by seq),
                 'runs', array(select towline.describe_run(r) from towline.runs r where r.task_id = t.id order by r.started_at),
                 'timeline', array(
                     select jsonb_build_object('time', towline.rfc3339(time), 'state', state, 'attempt', attempt,
                                               'worker_id', worker_id, 'message', message)
                     from towline.task_events e where e.task_id = t.id and not starts_with(e.message, $2) order by e.id))
             from towline.tasks t where id = $1",
            id,
            OUTPUT_FOLLOWS
        )
    }

    /// In the order of their ids.
    pub async fn services(&self, filter: &ServiceFilter) -> Result<Vec<ServiceSummary>> {
        report!(
            self,
            r#"select coalesce(jsonb_agg(to_jsonb(page) || jsonb_build_object(
                   'image', (select spec #>> '{pod,spec,main,image}' from towline.releases r
                             where r.service_id = page.service_id and number = page.release),
                   'task', (select towline.describe(t) from towline.tasks t where id = (select towline.head_of_line(page.service_id))))
                   order by service_id), '[]')
               from (select o.service_id, coalesce(d.tenant_id, s.tenant_id) as tenant_id, d.kind, o.status, o.replicas,
                            o.ready_replicas, o.drift, o.canary, coalesce(s.open, false) as open, s.release
                     from towline.service_status o
                     left join towline.services d on d.id = o.service_id
                     left join towline.service_states s on s.service_id = o.service_id
                     where o.service_id > coalesce($1, '') and ($2::text is null or o.service_id = $2) and ($3::text is null or o.status = $3)
                       and ($4::text is null or strpos(lower(concat(o.service_id, ' ', coalesce(d.tenant_id, s.tenant_id))), lower($4)) > 0)
                       and (not $6 or o.drift is not null)
                     order by o.service_id limit $5) page"#,
            filter.after,
            filter.id,
            filter.status,
            filter.search,
            i64::from(filter.limit),
            filter.only_drifted
        )
    }

    /// `pending`, `settings` and `schedule` are left empty: they take the whole release.
    pub async fn service(&self, id: &str) -> Result<Option<ServiceDetail>> {
        let filter = ServiceFilter { id: Some(id.to_owned()), limit: 1, ..ServiceFilter::default() };
        let Some(service) = self.services(&filter).await?.pop() else { return Ok(None) };
        report!(
            self,
            r#"select $2::jsonb || jsonb_build_object(
                   'pods', array(
                       select jsonb_build_object(
                           'name', name, 'node', data #> '{spec,nodeName}', 'ip', data #> '{status,podIP}',
                           'created_at', data #> '{metadata,creationTimestamp}',
                           'restarts', (select coalesce(sum(n::integer), 0) from jsonb_path_query(data, 'lax $.status.*[*].restartCount') n),
                           'state', case
                               when data -> 'metadata' ? 'deletionTimestamp' then 'Terminating'
                               when data @? '$.status.conditions[*] ? (@.type == "Ready" && @.status == "True")' then 'Ready'
                               else coalesce(jsonb_path_query_first(data, '$.status.initContainerStatuses[*].state.*.reason
                                                                                 ? (@ != "Completed" && @ != "PodInitializing")') #>> '{}',
                                             jsonb_path_query_first(data, '$.status.containerStatuses[*].state.*.reason') #>> '{}',
                                             nullif(data #>> '{status,phase}', 'Running'), 'NotReady') end)
                       from towline.resources where service_id = $1 and kind = 'Pod' and namespace = towline.namespace_of($1)
                       order by name),
                   'routes', array(
                       select jsonb_build_object(
                           'from', concat(case when data -> 'spec' ? 'tls' then 'https://' else 'http://' end,
                                          data #>> '{spec,rules,0,host}', data #>> '{spec,rules,0,http,paths,0,path}'),
                           'port', coalesce(data #> '{spec,rules,0,http,paths,0,backend,service,port,number}', '0'))
                       from towline.resources where service_id = $1 and kind = 'Ingress' and namespace = towline.namespace_of($1)
                       union all
                       select jsonb_build_object(
                           'from', concat(case when data @? '$.spec.parentRefs[*] ? (@.sectionName == "https")'
                                               then 'https://' else 'http://' end, data #>> '{spec,hostnames,0}',
                                          data #>> '{spec,rules,0,matches,0,path,value}',
                                          '/' || (data #>> '{spec,rules,0,matches,0,method,service}'),
                                          '/' || (data #>> '{spec,rules,0,matches,0,method,method}')),
                           'port', data #> '{spec,rules,0,backendRefs,0,port}')
                       from towline.resources where service_id = $1 and kind in ('HTTPRoute', 'GRPCRoute')
                         and data #> '{spec,rules,0,backendRefs,0}' ? 'port' and namespace = towline.namespace_of($1)
                       union all
                       select jsonb_build_object(
                           'from', concat(data #>> '{spec,type}', ' ', data #>> '{spec,ports,0,nodePort}', '/', data #>> '{spec,ports,0,protocol}',
                                          '+' || (data #>> '{spec,ports,1,protocol}')),
                           'port', data #> '{spec,ports,0,port}')
                       from towline.resources where service_id = $1 and kind = 'Service' and data #> '{spec,ports,0}' ? 'nodePort'
                         and namespace = towline.namespace_of($1)
                       order by 1),
                   'releases', array(
                       select jsonb_build_object(
                           'number', number, 'cause', cause, 'task_id', task_id, 'restores', restores, 'good', good,
                           'image', spec #> '{pod,spec,main,image}', 'version', spec -> 'version', 'replicas', spec -> 'replicas',
                           'canary_weight', spec #> '{canary,weight}', 'created_at', towline.rfc3339(created_at))
                       from towline.releases where service_id = $1 order by number desc),
                   'runs', array(
                       select towline.describe_run(r) from towline.runs r
                       where service_id = $1 and tenant_id = $2::jsonb ->> 'tenant_id' order by started_at desc limit 10),
                   'dependencies', array(
                       select jsonb_build_object('service_id', depends_on, 'status', coalesce(status, 'undeploy'))
                       from towline.dependencies d left join towline.observed_status o on o.service_id = depends_on
                       where d.service_id = $1 order by depends_on),
                   'dependants', array(
                       select jsonb_build_object('service_id', d.service_id, 'status', coalesce(status, 'undeploy'))
                       from towline.dependencies d left join towline.observed_status o on o.service_id = d.service_id
                       where depends_on = $1 order by d.service_id))"#,
            id,
            super::json(&service)
        )
    }

    /// The run with that id, or else the last one of the task with that id.
    pub async fn job_run(&self, id: &str) -> Result<Option<RunSummary>> {
        report!(
            self,
            "select towline.describe_run(r) from towline.runs r where id = $1 or task_id = $1 order by started_at desc limit 1",
            id
        )
    }

    /// Those that were heard from in the last few seconds.
    pub async fn workers(&self) -> Result<Vec<Worker>> {
        report!(
            self,
            "select coalesce(jsonb_agg(to_jsonb(w) || jsonb_build_object(
                 'started_at', towline.rfc3339(started_at),
                 'roles', array(select role from towline.leaders where worker_id = w.id and lease_until > now() order by role)) order by id), '[]')
             from towline.workers w where seen_at > now() - interval '6 s'"
        )
    }

    /// Newest first.
    pub async fn dead_letters(&self, limit: u32) -> Result<Vec<DeadLetter>> {
        report!(
            self,
            "select coalesce(jsonb_agg(to_jsonb(d) || jsonb_build_object('created_at', towline.rfc3339(created_at)) order by created_at desc), '[]')
             from (select * from towline.dead_letters order by created_at desc limit $1) d",
            i64::from(limit)
        )
    }

    pub async fn backlog(&self) -> Result<Backlog> {
        report!(
            self,
            "select jsonb_build_object('runnable', runnable, 'running', running, 'waiting', unfinished - runnable - running) from
                 (select count(*) from towline.tasks where state = 'queued' and runnable_at <= now()) a (runnable),
                 (select count(*) from towline.tasks where state = 'running') b (running),
                 (select count(*) from towline.tasks where finished_at is null) c (unfinished)"
        )
    }

    pub async fn mirror_health(&self) -> Result<MirrorHealth> {
        report!(
            self,
            "select jsonb_build_object('current_at', towline.rfc3339(current_at),
                 'stale', coalesce(current_at < now() - interval '10 s', true) or towline.looks_restored())
             from towline.mirror_health"
        )
    }

    pub async fn overview(&self) -> Result<Overview> {
        let known = serde_json::json!({"backlog": self.backlog().await?, "mirror": self.mirror_health().await?});
        report!(
            self,
            "select $1::jsonb || jsonb_build_object(
                 'services', (select coalesce(jsonb_object_agg(status, count), '{}')
                              from (select status, count(*) from towline.service_status group by status) counts),
                 'drifted_services', (select count(drift) from towline.drifts),
                 'dead_letters', (select count(*) from towline.dead_letters),
                 'throughput', array(
                     select jsonb_build_object('time', towline.rfc3339(minute), 'done', done, 'other', ended - done)
                     from generate_series(date_trunc('minute', now()) - interval '59 min', now(), interval '1 min') minute,
                     lateral (select count(*) as ended, count(*) filter (where state in ('succeeded', 'skipped')) as done
                              from towline.tasks where finished_at >= minute and finished_at < minute + interval '1 min') counts
                     order by minute))",
            known
        )
    }
}
