//! Gives tasks their places in line.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use sqlx::PgConnection;

use super::{Db, Error, Result, groups::Expansion, ledger::Ticket, parsed, schema, suspensions::Suspensions};
use crate::model::{
    body_keys,
    keyring::{self, Keyring, Storage},
    message::Message,
    name::Id,
    order::{self, Node, Order},
    outcome::{Code, Outcome, State},
    task::{Precedence, Scope, Task, TaskType},
};

pub const BATCH_MESSAGES: usize = 500;
/// A batch ends with the message that takes it past this.
pub const BATCH_BYTES: usize = 2 * 1024 * 1024;
/// As [`SETTINGS`] has it.
pub const BATCH_SECONDS: u32 = 10;

const SETTINGS: &str = "set local statement_timeout = '10s'";

/// A message, and where it came from.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub message: Message,
    pub origin: Origin,
    pub inbox_row: Option<InboxRow>,
}

/// It goes as its task is recorded.
#[derive(Clone, Debug)]
pub struct InboxRow {
    pub seq: i64,
    /// By service, the marks of the definitions when it was committed.
    pub queued_for: BTreeMap<String, Box<RawValue>>,
}

/// The mark that a task is recorded with.
#[derive(Clone, Serialize)]
#[serde(untagged)]
enum QueuedFor {
    Mark(Box<RawValue>),
    /// With `true`, the one that its service has as it is recorded.
    Present(bool),
}

impl Arrival {
    pub fn group(&self) -> Option<&Task> {
        self.message.task.as_ref().ok().filter(|task| task.scope() == Scope::Group)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Origin {
    pub reply_to: Option<String>,
    pub correlation_id: Option<String>,
    pub traceparent: Option<String>,
    pub retry_of: Option<String>,
    /// Of its AMQP message.
    #[serde(skip)]
    pub priority: Option<i16>,
}

/// Where arrivals come from: the inbox, or a subscription to the task queue.
pub trait ArrivalSource {
    /// The id of the subscription, if it is one.
    fn subscription(&self) -> Option<&str>;
    /// Whether its arrivals are still this worker's to record, given which subscription recorded last.
    async fn is_active(&self, last_subscription: &str) -> bool;
}

#[derive(Debug, Default)]
pub struct Recorded {
    /// How many arrivals were dealt with, from the first on.
    pub taken: usize,
    pub tickets: Vec<Ticket>,
    /// The position of each arrival that is no task, and why.
    pub refused: Vec<(usize, String)>,
    /// Some of them have their outcome already.
    pub has_outcomes: bool,
}

#[derive(Clone, Serialize)]
struct Row {
    id: String,
    r#type: String,
    scope: Scope,
    precedence: Option<Precedence>,
    yields: bool,
    service_id: Option<Id>,
    tenant_id: Option<Id>,
    group_id: Option<String>,
    cohort_id: Option<String>,
    event_id: Option<String>,
    username: Option<String>,
    body: Value,
    password: Option<Value>,
    digest: String,
    state: State,
    code: Option<Code>,
    message: Option<String>,
    notes: Vec<String>,
    queued_for: Option<QueuedFor>,
    #[serde(skip)]
    is_dry_run: bool,
    #[serde(flatten)]
    origin: Origin,
}

pub fn new_id() -> String {
    uuid::Uuid::now_v7().to_string()
}

impl Row {
    fn new(arrival: &Arrival, id: String, keys: &Keyring) -> Result<Self> {
        let Arrival { message, origin, .. } = arrival;
        let envelope = message.envelope.clone();
        let rejected = Self {
            id,
            r#type: envelope.kind.map_or("unknown".into(), |kind| kind.to_string()),
            scope: Scope::Service,
            precedence: None,
            yields: false,
            service_id: envelope.service_id,
            tenant_id: None,
            group_id: None,
            cohort_id: None,
            event_id: envelope.event_id,
            username: envelope.user,
            body: json!({}),
            password: None,
            digest: message.digest(),
            state: State::Rejected,
            code: Some(Code::BadMessage),
            message: message.task.as_ref().err().cloned(),
            notes: message.notes(),
            queued_for: None,
            is_dry_run: envelope.is_dry_run,
            origin: origin.clone(),
        };
        Ok(match &message.task {
            Ok(task) if task.has_plain_password() && keys.storage() == Storage::Refused => {
                rejected.queued(task, arrival).failed(keyring::missing("its password"))
            }
            Ok(task) => rejected.queued(task.to_sealed(keys)?.as_ref().unwrap_or(task), arrival),
            Err(_) => rejected,
        })
    }

    fn queued(self, task: &Task, arrival: &Arrival) -> Self {
        let (mut body, password) = task.body_and_password();
        if self.is_dry_run {
            body[body_keys::DRY_RUN] = true.into();
        }
        let (service, tenant) = task.ids();
        let queued_for = match (service.filter(|_| task.takes_definition()), &arrival.inbox_row) {
            (Some(service), Some(row)) => row.queued_for.get(&**service).cloned().map(QueuedFor::Mark),
            (Some(_), None) => Some(QueuedFor::Present(true)),
            (None, _) => None,
        };
        Self {
            queued_for,
            r#type: task.kind().to_string(),
            scope: task.scope(),
            // A dry run ends no other task's waiting.
            precedence: task.kind().precedence().filter(|_| !self.is_dry_run),
            yields: task.yields(),
            service_id: service.cloned(),
            tenant_id: tenant.cloned(),
            body,
            password,
            state: State::Queued,
            code: None,
            ..self
        }
    }

    fn failed(self, Outcome { state, code, message, .. }: Outcome) -> Self {
        Self { state, code, message: Some(message), password: None, ..self }
    }

    /// The group's body is set aside, or each member would copy the whole list.
    fn members(&mut self, tasks: &[Task], arrival: &Arrival) -> Vec<Self> {
        let body = self.body.take();
        let origin = Origin { traceparent: self.origin.traceparent.clone(), ..Origin::default() };
        let template = Self { group_id: Some(self.id.clone()), origin, notes: Vec::new(), ..self.clone() };
        self.body = body;
        tasks.iter().map(|task| Self { id: new_id(), ..template.clone() }.queued(task, arrival)).collect()
    }
}

impl Db {
    /// Records as many of the arrivals as make a batch, from the first on, and at least that one.
    /// A group that is past a limit becomes a bad message.
    ///
    /// It commits only if the source still has them once the order lock is held, so that an intake
    /// which was deposed meanwhile adds nothing. Otherwise it returns `None`.
    pub async fn record(&self, arrivals: &mut [Arrival], source: &impl ArrivalSource) -> Result<Option<Recorded>> {
        // Groups are expanded before the lock is taken, because no task can end while it is held.
        let expansions = self.expand_batch(arrivals).await?;
        let arrivals = &arrivals[..expansions.len()];
        self.transact(SETTINGS, async |mut transaction| {
            let Opening { last_subscription, digests, has_its_rows } =
                begin_batch(&mut transaction, source.subscription(), arrivals).await?;
            let write = async {
                if !has_its_rows {
                    return Ok(None);
                }
                record(&mut transaction, arrivals, expansions, digests, self).await.map(Some)
            };
            // Side by side, these hold the lock for one round trip less.
            let (is_active, written) = tokio::join!(source.is_active(&last_subscription), write);
            let Some(recorded) = (if is_active { written? } else { None }) else {
                transaction.rollback().await?;
                return Ok(None);
            };
            transaction.commit().await?;
            Ok(Some(recorded))
        })
        .await
    }

    /// One entry for each arrival that fits the batch, with an expansion if it is a group.
    async fn expand_batch(&self, arrivals: &mut [Arrival]) -> Result<Vec<Option<Expansion>>> {
        let groups = Vec::from_iter(arrivals.iter().filter_map(Arrival::group));
        let mut expanded = self.expand(&groups).await?.into_iter();
        let mut batch = Vec::new();
        for arrival in arrivals {
            if arrival.group().is_none() {
                batch.push(None);
                continue;
            }
            match expanded.next() {
                Some(Ok(expansion)) => batch.push(Some(expansion)),
                Some(Err(reason)) => {
                    arrival.message.task = Err(reason);
                    batch.push(None);
                }
                None => break,
            }
        }
        Ok(batch)
    }

    /// The subscription to the task queue that recorded last.
    pub async fn last_subscription(&self) -> Result<String> {
        let last = sqlx::query_scalar!("select subscription from towline.intake");
        self.run(async |db| last.fetch_one(db).await).await
    }

    /// The AMQP priorities that tasks have come with in the last hour.
    pub async fn recent_priorities(&self) -> Result<Vec<String>> {
        let recent = sqlx::query_scalar!(
            r#"select key as "priority!" from towline.intake, jsonb_each_text(priorities)
               where value::timestamptz > now() - interval '1 hour' order by 1"#
        );
        self.run(async |db| recent.fetch_all(db).await).await
    }

    /// Those of the given ids that are taken, each with the digest of its task's content.
    pub async fn digests(&self, ids: &[&str]) -> Result<HashMap<String, String>> {
        let known = sqlx::query_scalar!("select towline.digests_of($1)", ids as &[&str]);
        parsed(self.run(async |db| known.fetch_one(db).await).await?)
    }
}

/// What a batch finds once it holds the order lock.
#[derive(Deserialize)]
struct Opening {
    last_subscription: String,
    /// By id, those of the batch's tasks that the ledger has already.
    digests: HashMap<String, String>,
    /// False if another worker has taken any of them from the inbox meanwhile.
    has_its_rows: bool,
}

async fn begin_batch(db: &mut PgConnection, subscription: Option<&str>, arrivals: &[Arrival]) -> Result<Opening> {
    let ids = Vec::from_iter(arrivals.iter().filter_map(|arrival| arrival.message.envelope.id.as_deref()));
    let priorities = BTreeSet::from_iter(arrivals.iter().filter_map(|arrival| arrival.origin.priority));
    let inbox_rows = Vec::from_iter(arrivals.iter().filter_map(|arrival| Some(arrival.inbox_row.as_ref()?.seq)));
    let begin = sqlx::query_scalar!(
        "select towline.begin_batch($1, $2, $3, $4, $5) from towline.require_comparison()",
        subscription,
        schema::own_version(),
        &Vec::from_iter(priorities),
        &ids as &[&str],
        &inbox_rows
    );
    match begin.fetch_one(db).await.map_err(Error::from) {
        // The time went on waiting, so it says nothing against the batch.
        Err(Error::TooSlow(_)) => Err(Error::Locked(None)),
        result => parsed(result?),
    }
}

async fn record(
    db: &mut PgConnection,
    arrivals: &[Arrival],
    expansions: Vec<Option<Expansion>>,
    mut digests: HashMap<String, String>,
    worker: &Db,
) -> Result<Recorded> {
    let mut additions = Additions::default();
    let mut refused = Vec::new();
    let mut cancels = Vec::new();
    let mut suspensions = Suspensions::read(db, expansions.iter().flatten()).await?;
    let mut has_outcomes = false;

    for (position, (arrival, expansion)) in arrivals.iter().zip(expansions).enumerate() {
        let Message { envelope, task } = &arrival.message;
        refused.extend(task.as_ref().err().map(|reason| (position, reason.clone())));
        let Some(id) = envelope.id.clone().or_else(|| task.is_ok().then(new_id)) else { continue };
        let mut row = Row::new(arrival, id, worker.keys())?;
        match digests.get(&row.id) {
            Some(digest) if task.is_ok() && *digest != row.digest => {
                refused.push((position, format!("the id {:?} belongs to a task with other content", row.id)))
            }
            Some(_) => {}
            None => {
                digests.insert(row.id.clone(), row.digest.clone());
                if let (Some(mut expansion), Ok(group)) = (expansion, task) {
                    if !row.is_dry_run {
                        suspensions.follow(&row.id, group, &mut expansion);
                    }
                    let members = row.members(&expansion.members, arrival);
                    additions.add_members(&row, members, &expansion);
                    row.tenant_id = row.tenant_id.or(expansion.tenant);
                }
                if task.as_ref().is_ok_and(|task| task.kind() == TaskType::Cancel) {
                    cancels.push(row.id.clone());
                }
                has_outcomes |= row.state.is_final();
                additions.rows.push(row);
            }
        }
    }
    let mut tickets = additions.insert(db, worker.cluster()).await?;
    suspensions.store(db).await?;
    tickets.extend(carry_out(db, &cancels).await?);
    has_outcomes |= !refused.is_empty() || !cancels.is_empty();
    Ok(Recorded { taken: arrivals.len(), tickets, refused, has_outcomes })
}

/// Runs the `cancel` tasks with these ids.
async fn carry_out(db: &mut PgConnection, cancels: &[String]) -> Result<Vec<Ticket>> {
    if cancels.is_empty() {
        return Ok(Vec::new());
    }
    let cancel = sqlx::query_scalar!(
        "select to_jsonb(array(select jsonb_array_elements(towline.carry_out_cancel(id)) from unnest($1::text[]) id))",
        cancels
    );
    parsed(cancel.fetch_one(db).await?)
}

/// What a batch adds to the ledger.
#[derive(Default)]
struct Additions {
    rows: Vec<Row>,
    barriers: Vec<String>,
    /// Pairs of ids: of what waits, and of what it waits for.
    waits: Vec<(String, String)>,
    /// As `towline.add_cohorts` takes them.
    cohorts: Vec<Value>,
}

impl Additions {
    fn add_members(&mut self, group: &Row, mut members: Vec<Row>, Expansion { sequence, apps, .. }: &Expansion) {
        let mut pairs = Vec::from_iter(sequence.iter().map(|(later, earlier)| (&**later, &**earlier)));
        // A dry run changes nothing, so its members have nothing to wait for each other with.
        if !apps.is_empty() && !group.is_dry_run {
            self.add_cohorts(group, &mut members, apps, &mut pairs);
        }
        let task_ids: HashMap<&str, &String> =
            members.iter().filter_map(|row| Some((row.service_id.as_deref()?, &row.id))).collect();
        let services = Vec::from_iter(task_ids.keys().copied());
        let order = Order::new(&services, &pairs);

        let barrier_ids = Vec::from_iter((0..order.barriers).map(|_| new_id()));
        let id_of = |node: Node| match node {
            Node::Member(service) => task_ids[service].clone(),
            Node::Barrier(number) => barrier_ids[number].clone(),
        };
        self.waits.extend(order.waits.iter().map(|&(waiter, awaited)| (id_of(waiter), id_of(awaited))));
        self.barriers.extend(barrier_ids);
        self.rows.extend(members);
    }

    /// Makes a cohort of each app's rows, and adds the pairs by which those go together.
    fn add_cohorts<'a>(
        &mut self,
        group: &Row,
        rows: &mut [Row],
        apps: &'a BTreeMap<(String, String), Vec<String>>,
        pairs: &mut Vec<(&'a str, &'a str)>,
    ) {
        let dependencies = order::Dependencies::new(pairs);
        let mut rows: HashMap<String, &mut Row> =
            rows.iter_mut().filter_map(|row| Some((row.service_id.as_deref()?.to_owned(), row))).collect();
        for ((tenant, app), services) in apps {
            let id = new_id();
            let services = Vec::from_iter(services.iter().map(String::as_str));
            let mut members = Vec::new();
            for (service, after) in dependencies.among(&services) {
                let Some(row) = rows.remove(service) else { continue };
                row.cohort_id = Some(id.clone());
                members.push(json!({"task_id": row.id, "service_id": service, "after": after}));
            }
            self.cohorts
                .push(json!({"id": id, "group_id": group.id, "tenant_id": tenant, "app": app, "members": members}));
            pairs.extend(order::as_a_cycle(&services));
        }
    }

    async fn insert(self, db: &mut PgConnection, own_cluster: Option<&str>) -> Result<Vec<Ticket>> {
        let take_in = sqlx::query_scalar!(
            "select towline.take_in($1::text::json, $2, $3::text::json, $4::text::json, towline.cluster_number($5))",
            serde_json::to_string(&self.rows)?,
            &self.barriers,
            serde_json::to_string(&self.waits)?,
            serde_json::to_string(&self.cohorts)?,
            own_cluster
        );
        // The query has its own copy of the rows, which may have megabytes, so these are freed before the wait.
        drop(self);
        parsed(take_in.fetch_one(db).await?)
    }
}
