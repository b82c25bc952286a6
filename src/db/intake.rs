//! Gives tasks their places in line.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde_json::Value;
use sqlx::PgConnection;

use super::{Db, Error, Result, json, ledger::Ticket, parsed};
use crate::model::{
    message::Message,
    name::Id,
    order,
    outcome::{Code, State},
    task::{ApplyRule, Group, Lifecycle, Scope, Task},
};

const INBOX_BATCH: i64 = 500;

/// A message, and where it came from.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub message: Message,
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Origin {
    pub reply_to: Option<String>,
    pub correlation_id: Option<String>,
    pub traceparent: Option<String>,
    pub retry_of: Option<String>,
}

#[derive(Debug, Default)]
pub struct Recorded {
    pub tickets: Vec<Ticket>,
    /// The position of each arrival that is no task, and why.
    pub refused: Vec<(usize, String)>,
}

#[derive(Clone, Serialize)]
struct Row {
    id: String,
    r#type: String,
    scope: Scope,
    service_id: Option<Id>,
    tenant_id: Option<Id>,
    group_id: Option<String>,
    event_id: Option<String>,
    username: Option<String>,
    body: Value,
    password: Option<Value>,
    digest: String,
    state: State,
    code: Option<Code>,
    message: Option<String>,
    #[serde(flatten)]
    origin: Origin,
}

pub fn new_id() -> String {
    uuid::Uuid::now_v7().to_string()
}

impl Row {
    fn new(Arrival { message, origin }: &Arrival, id: String) -> Self {
        let envelope = message.envelope.clone();
        let rejected = Self {
            id,
            r#type: envelope.kind.map_or("unknown".into(), |kind| kind.to_string()),
            scope: Scope::Service,
            service_id: envelope.service_id,
            tenant_id: None,
            group_id: None,
            event_id: envelope.event_id,
            username: envelope.user,
            body: serde_json::json!({}),
            password: None,
            digest: message.digest(),
            state: State::Rejected,
            code: Some(Code::BadMessage),
            message: message.task.as_ref().err().cloned(),
            origin: origin.clone(),
        };
        match &message.task {
            Ok(task) => rejected.queued(task),
            Err(_) => rejected,
        }
    }

    fn queued(self, task: &Task) -> Self {
        let ((body, password), (service, tenant)) = (task.body_and_password(), task.ids());
        let (service_id, tenant_id, r#type) = (service.cloned(), tenant.cloned(), task.kind().to_string());
        Self {
            r#type,
            scope: task.scope(),
            service_id,
            tenant_id,
            body,
            password,
            state: State::Queued,
            code: None,
            ..self
        }
    }

    /// The group's body is set aside, or each member would copy the whole list.
    fn members(&mut self, tasks: &[Task]) -> Vec<Self> {
        let (body, origin) =
            (self.body.take(), Origin { traceparent: self.origin.traceparent.clone(), ..Origin::default() });
        let template = Self { group_id: Some(self.id.clone()), origin, ..self.clone() };
        self.body = body;
        tasks.iter().map(|task| Self { id: new_id(), ..template.clone() }.queued(task)).collect()
    }
}

impl Db {
    /// Records arrivals in their order, all or none. It commits only if `still_active` says yes
    /// once the order lock is held, so that an intake which was deposed meanwhile adds nothing.
    pub async fn record(
        &self,
        arrivals: &[Arrival],
        still_active: impl Future<Output = bool>,
    ) -> Result<Option<Recorded>> {
        self.transact(BEGIN, async |mut transaction| {
            lock_order(&mut transaction).await?;
            if !still_active.await {
                transaction.rollback().await?;
                return Ok(None);
            }
            let recorded = record(&mut transaction, arrivals).await?;
            transaction.commit().await?;
            Ok::<_, Error>(Some(recorded))
        })
        .await
    }

    /// Moves a batch from the inbox into the lines; `None` if the inbox is empty.
    pub async fn record_inbox(&self) -> Result<Option<Recorded>> {
        let waiting = sqlx::query_scalar!("select seq from towline.inbox order by seq limit 1");
        if self.run(async |db| waiting.fetch_optional(db).await).await?.is_none() {
            return Ok(None);
        }
        self.transact(BEGIN, async |mut transaction| {
            lock_order(&mut transaction).await?;
            let rows = sqlx::query!(
                r#"with taken as (delete from towline.inbox where seq = any(array(select seq from towline.inbox order by seq limit $1)) returning *)
                   select id, retry_of, octet_length(body::text) as "bytes!",
                          case when octet_length(body::text) <= $2 then jsonb_build_object('type', type, 'body', body)::text else '' end as "text!"
                   from taken order by seq"#,
                INBOX_BATCH,
                crate::model::message::MAX_BYTES as i32
            )
            .fetch_all(&mut *transaction)
            .await?;
            let arrivals = Vec::from_iter(rows.into_iter().map(|row| Arrival {
                message: Message::decode(row.text.as_bytes(), Some(&row.id)).limited(row.bytes as usize),
                origin: Origin { retry_of: row.retry_of, ..Origin::default() },
            }));
            let recorded = record(&mut transaction, &arrivals).await?;
            transaction.commit().await?;
            Ok::<_, Error>(Some(recorded))
        })
        .await
    }

    /// Those of the given ids that are taken, each with the digest of its task's content.
    pub async fn digests(&self, ids: &[&str]) -> Result<HashMap<String, String>> {
        self.run(async |db| digests(db, ids).await).await
    }

    /// Queues a task through the inbox, and returns its id.
    pub async fn enqueue(&self, task: &Task, retry_of: Option<&str>, event_id: Option<&str>) -> Result<String> {
        self.run(async |db| enqueue(db, task, retry_of, event_id).await).await
    }
}

pub(super) async fn enqueue(
    db: &mut PgConnection,
    task: &Task,
    retry_of: Option<&str>,
    event_id: Option<&str>,
) -> sqlx::Result<String> {
    let (kind, mut body) = (task.kind().to_string(), task.body());
    body["event_id"] = event_id.into();
    let insert = sqlx::query_scalar!(
        "insert into towline.inbox (type, body, retry_of) select $1, $2, $3 from pg_notify('towline_inbox', '') returning id",
        kind,
        body,
        retry_of
    );
    insert.fetch_one(db).await
}

/// The idle timeout frees the lock of a worker that freezes while it holds it.
const BEGIN: &str = "begin isolation level read committed; set local idle_in_transaction_session_timeout = '5s';
                     set local enable_seqscan = off; set local jit = off";

async fn lock_order(db: &mut PgConnection) -> Result<()> {
    sqlx::query!("select from towline.lock_order(alone => true)").execute(db).await?;
    Ok(())
}

async fn digests(db: &mut PgConnection, ids: &[&str]) -> Result<HashMap<String, String>> {
    let known =
        sqlx::query!("select id, digest from towline.tasks where id = any($1)", ids as &[&str]).fetch_all(db).await?;
    Ok(known.into_iter().map(|task| (task.id, task.digest)).collect())
}

async fn record(db: &mut PgConnection, arrivals: &[Arrival]) -> Result<Recorded> {
    let given: Vec<&str> = arrivals.iter().filter_map(|arrival| arrival.message.envelope.id.as_deref()).collect();
    let mut digests = digests(db, &given).await?;
    let (mut rows, mut waits, mut refused) = (Vec::new(), Vec::new(), Vec::new());

    for (position, arrival) in arrivals.iter().enumerate() {
        let Message { envelope, task } = &arrival.message;
        refused.extend(task.as_ref().err().map(|reason| (position, reason.clone())));
        let Some(id) = envelope.id.clone().or_else(|| task.is_ok().then(new_id)) else { continue };
        let mut row = Row::new(arrival, id);
        match digests.get(&row.id) {
            Some(digest) if task.is_ok() && *digest != row.digest => {
                refused.push((position, format!("the id {:?} belongs to a task with other content", row.id)))
            }
            Some(_) => {}
            None => {
                digests.insert(row.id.clone(), row.digest.clone());
                if let (Ok(task), Scope::Group) = (task, row.scope) {
                    let members = row.members(&members(db, task).await?);
                    waits.extend(order_members(db, task, &members).await?);
                    rows.extend(members);
                }
                rows.push(row);
            }
        }
    }
    Ok(Recorded { tickets: insert(db, &rows, waits).await?, refused })
}

async fn insert(db: &mut PgConnection, rows: &[Row], waits: Vec<(String, String)>) -> Result<Vec<Ticket>> {
    // A task is ordered against the tenant that its service really has, whatever its body says.
    let ids = sqlx::query_scalar!(
        "insert into towline.tasks (id, type, scope, service_id, tenant_id, group_id, retry_of, event_id, username, body, password,
                                    digest, reply_to, correlation_id, traceparent, state, code, message, finished_at)
         select id, type, scope, service_id,
                coalesce((select tenant_id from towline.services s where s.id = r.service_id),
                         (select tenant_id from towline.service_states s where s.service_id = r.service_id), tenant_id),
                group_id, retry_of, event_id, username, body, password, digest, reply_to, correlation_id, traceparent,
                state, code, message, case when state = 'rejected' then clock_timestamp() end
         from jsonb_populate_recordset(null::towline.tasks, $1) with ordinality r order by ordinality returning id",
        sqlx::types::Json(rows) as _
    );
    let ids = ids.fetch_all(&mut *db).await?;
    if !waits.is_empty() {
        let pairs = sqlx::query!(
            "insert into towline.task_prerequisites select pair ->> 0, pair ->> 1 from jsonb_array_elements($1) pair",
            json(&waits)
        );
        pairs.execute(&mut *db).await?;
    }
    parsed(sqlx::query_scalar!("select towline.admit($1)", &ids).fetch_one(db).await?)
}

/// The tasks that a group stands for.
async fn members(db: &mut PgConnection, group: &Task) -> Result<Vec<Task>> {
    let tenant_id = group.ids().1.cloned();
    let (Group { services, .. }, member): (_, fn(Lifecycle) -> Task) = match group {
        Task::GroupStart(body) => (body, Task::Start),
        Task::GroupUpgrade(body) => (body, Task::RollingUpgrade),
        Task::GroupStop(body) => (body, Task::Stop),
        Task::ApplyRule(ApplyRule { certificate_id, .. }) => {
            let users = sqlx::query_scalar!(
                r#"select distinct service_id::text as "id!" from towline.http_rules where certificate_id = $1::text order by 1"#,
                certificate_id.as_deref()
            );
            let rule = |id: String| {
                Task::ApplyRule(ApplyRule {
                    service_id: id.parse().ok(),
                    tenant_id: tenant_id.clone(),
                    ..ApplyRule::default()
                })
            };
            return Ok(users.fetch_all(db).await?.into_iter().map(rule).collect());
        }
        _ => return Ok(Vec::new()),
    };
    let mut bodies = match services {
        Some(listed) => listed.clone(),
        None => {
            let all = sqlx::query_scalar!(
                r#"select id::text as "id!" from towline.services where tenant_id = $1::text
                   union select service_id from towline.service_states where tenant_id = $1 and open and $2 order by 1"#,
                tenant_id.as_deref(),
                matches!(group, Task::GroupStop(_))
            );
            all.fetch_all(db).await?.iter().filter_map(|id| id.parse().ok()).map(Lifecycle::of).collect()
        }
    };
    let mut seen = HashSet::new();
    bodies.retain(|body| seen.insert(body.service_id.clone()));
    Ok(bodies
        .into_iter()
        .map(|body| member(Lifecycle { tenant_id: tenant_id.clone().or(body.tenant_id), ..body }))
        .collect())
}

/// Pairs of a member's id and its prerequisite's.
async fn order_members(db: &mut PgConnection, group: &Task, members: &[Row]) -> Result<Vec<(String, String)>> {
    if matches!(group, Task::ApplyRule(_)) {
        return Ok(Vec::new());
    }
    let tasks: HashMap<&str, &str> =
        members.iter().filter_map(|row| Some((row.service_id.as_deref()?, &*row.id))).collect();
    let services: Vec<&str> = tasks.keys().copied().collect();
    let edges = super::services::dependency_closure(db, &services).await?;
    let edges: Vec<(&str, &str)> = edges.iter().map(|(service, dependency)| (&**service, &**dependency)).collect();
    let pair = |(service, dependency): (&str, &str)| {
        let (later, earlier) =
            if matches!(group, Task::GroupStop(_)) { (dependency, service) } else { (service, dependency) };
        Some((tasks.get(later)?.to_string(), tasks.get(earlier)?.to_string()))
    };
    Ok(order::prerequisites(&services, &edges).into_iter().filter_map(pair).collect())
}
