//! A seeded property test of the ledger's state changes, against a model of the lines.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

const TENANTS: usize = 2;
const SERVICES_A_TENANT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scope {
    Service(usize),
    Tenant,
    Group,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Queued,
    Running,
    Parked,
    Lapsed,
    /// An upgrade has taken it from its worker, and its lease has yet to end.
    Revoked,
    Ended,
}

/// Its id is its place in [`Model::tasks`].
struct Modelled {
    scope: Scope,
    tenant: usize,
    group: Option<usize>,
    awaits: Vec<usize>,
    is_aside: bool,
    state: State,
    /// That of each of its claims so far.
    tokens: Vec<i32>,
}

/// A call for a task, with the token of its present claim or of an earlier one.
struct Call {
    task: usize,
    token: i32,
    is_held: bool,
}

struct Model<'a> {
    world: &'a World,
    random: Rng,
    tasks: Vec<Modelled>,
    /// How often each of the rarer things has happened.
    tally: BTreeMap<&'static str, usize>,
}

fn ids(list: &Value) -> BTreeSet<usize> {
    list.as_array().unwrap().iter().map(|task| text(&task["id"]).parse().unwrap()).collect()
}

impl Model<'_> {
    fn having(&self, wanted: impl Fn(State) -> bool) -> BTreeSet<usize> {
        (0..self.tasks.len()).filter(|&id| wanted(self.tasks[id].state)).collect()
    }

    fn open(&self) -> BTreeSet<usize> {
        self.having(|state| state != State::Ended)
    }

    fn due(&self) -> BTreeSet<usize> {
        let open = self.open();
        let is_due = |&id: &usize| !open.range(..id).any(|&earlier| self.waits_for(id, earlier));
        open.iter().copied().filter(is_due).collect()
    }

    /// The whole rule of order.
    fn waits_for(&self, id: usize, earlier_id: usize) -> bool {
        let (task, earlier) = (&self.tasks[id], &self.tasks[earlier_id]);
        let is_ahead_in_line = match (task.scope, earlier.scope) {
            (Scope::Tenant, _) | (_, Scope::Tenant) => task.tenant == earlier.tenant,
            (Scope::Service(own), Scope::Service(other)) => own == other,
            _ => false,
        };
        is_ahead_in_line && !earlier.is_aside || task.awaits.contains(&earlier_id) || earlier.group == Some(id)
    }

    fn count(&mut self, event: &'static str, has_happened: bool) {
        *self.tally.entry(event).or_default() += usize::from(has_happened);
    }

    /// Calls for some of the tasks that have been claimed before.
    fn calls(&mut self, most: usize) -> Vec<Call> {
        let claimed = self.open().into_iter().filter(|&id| !self.tasks[id].tokens.is_empty());
        let chosen = self.random.choose_multiple(Vec::from_iter(claimed), most);
        let call = |id: usize| {
            let Modelled { tokens, state, .. } = &self.tasks[id];
            let claim = if self.random.u8(..4) == 0 { self.random.usize(..tokens.len()) } else { tokens.len() - 1 };
            let has_worker = matches!(state, State::Running | State::Parked | State::Lapsed);
            Call { task: id, token: tokens[claim], is_held: has_worker && claim == tokens.len() - 1 }
        };
        chosen.into_iter().map(call).collect()
    }

    fn add(&mut self, scope: Scope, tenant: usize, group: Option<usize>, awaits: Vec<usize>) -> Value {
        let row = json!({
            "id": self.tasks.len().to_string(), "type": "x", "state": "queued", "body": {}, "digest": "",
            "yields": false,
            "scope": match scope { Scope::Service(_) => "service", Scope::Tenant => "tenant", Scope::Group => "group" },
            "service_id": if let Scope::Service(service) = scope { Some(format!("s{service}")) } else { None },
            "tenant_id": format!("t{tenant}"), "group_id": group.map(|id| id.to_string()),
        });
        let state = State::Queued;
        self.tasks.push(Modelled { scope, tenant, group, awaits, is_aside: false, state, tokens: Vec::new() });
        row
    }

    /// Returns the tickets.
    async fn take_in(&mut self) -> Value {
        let (mut rows, mut gates, mut waits) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..self.random.usize(1..4) {
            let tenant = self.random.usize(..TENANTS);
            let mut services = Vec::from_iter(tenant * SERVICES_A_TENANT..(tenant + 1) * SERVICES_A_TENANT);
            self.random.shuffle(&mut services);
            match self.random.u8(..8) {
                0 => rows.push(self.add(Scope::Tenant, tenant, None, Vec::new())),
                1 => {
                    // The upper half of the members waits for the lower half: directly, or at a gate.
                    let (first, half) = (self.tasks.len(), SERVICES_A_TENANT / 2);
                    let (lower, upper) = (first..first + half, first + half..first + SERVICES_A_TENANT);
                    for (id, service) in (first..).zip(services) {
                        let awaits = if upper.contains(&id) { lower.clone().collect() } else { Vec::new() };
                        rows.push(self.add(Scope::Service(service), tenant, Some(upper.end), awaits));
                    }
                    rows.push(self.add(Scope::Group, tenant, None, Vec::new()));

                    let mut awaited = Vec::from_iter(lower.map(|id| id.to_string()));
                    if self.random.bool() {
                        let gate = format!("gate{first}");
                        waits.extend(awaited.iter().map(|member| json!([gate, member])));
                        awaited = vec![gate.clone()];
                        gates.push(gate);
                    }
                    for waiter in upper {
                        waits.extend(awaited.iter().map(|awaited| json!([waiter.to_string(), awaited])));
                    }
                }
                _ => rows.push(self.add(Scope::Service(services[0]), tenant, None, Vec::new())),
            }
        }
        self.count("a gate", !gates.is_empty());
        let (rows, gates, waits) = (json!(rows), gates.join(","), json!(waits));
        self.world.value(&format!("select towline.take_in('{rows}', '{{{gates}}}', '{waits}')")).await
    }

    async fn claim(&mut self) {
        let (most, token) = (self.random.usize(1..5), self.random.i32(..));
        let lapsed = self.having(|state| state == State::Lapsed);
        let runnable = &self.due() & &self.having(|state| state == State::Queued);
        let claim = format!("select towline.claim_fairly(1, 'w', {token}, {most}, '1 hour', '0', '', '{{}}', 1000)");
        let claimed = ids(&self.world.value(&claim).await);
        assert_eq!((&claimed & &lapsed).len(), most.min(lapsed.len()), "lapsed tasks come first");
        assert_eq!(claimed.len(), most.min(lapsed.len() + runnable.len()));
        assert!(claimed.is_subset(&(&lapsed | &runnable)), "claimed {claimed:?}");
        self.count("a batch of claims", claimed.len() > 1);

        for id in claimed {
            self.tasks[id].tokens.push(token);
            self.tasks[id].state = State::Running;
            // A crash takes the claim back, so the next one has the same count in `lease`.
            if runnable.contains(&id) && self.random.u8(..8) == 0 {
                let undo = "update towline.tasks set state = 'queued', lease = lease - 1, token = null";
                self.world.sql(&format!("{undo} where id = '{id}'")).await;
                self.tasks[id].state = State::Queued;
                self.count("a lost claim", true);
            }
        }
    }

    /// Returns the tickets.
    async fn finish(&mut self, calls: Vec<Call>) -> Value {
        let ending = |call: &Call| {
            let outcome = json!({"state": if call.token % 3 == 0 { "failed" } else { "succeeded" }, "message": ""});
            json!({"id": call.task.to_string(), "worker_id": "w", "token": call.token, "outcome": outcome})
        };
        let endings = Value::from_iter(calls.iter().map(ending));
        let mut answer = self.world.value(&format!("select towline.finish_all('{endings}')")).await;
        assert_eq!(answer["were_held"], Value::from_iter(calls.iter().map(|call| call.is_held)));
        self.count("a batch of outcomes", calls.iter().filter(|call| call.is_held).count() > 1);
        for call in calls {
            let is_claimed_anew = self.tasks[call.task].state == State::Running;
            self.count("an outcome of an earlier claim", !call.is_held && is_claimed_anew);
            if call.is_held {
                self.tasks[call.task].state = State::Ended;
            }
        }
        answer["tickets"].take()
    }

    async fn postpone(&mut self, Call { task, token, is_held }: Call) {
        let postpone = format!("select towline.postpone('{task}', 'w', {token}, 'waiting', 'later', '0', false, 0)");
        assert_eq!(self.world.value(&postpone).await, is_held);
        if is_held {
            self.tasks[task].state = State::Queued;
        }
    }

    async fn renew_or_park(&mut self, Call { task, token, is_held }: Call) {
        let parks = self.random.bool();
        let renewal = format!("'{{{task}}}', '{{{token}}}', '{{0}}', '{{{parks}}}'");
        let answers = self.world.value(&format!("select towline.keep_leases('w', {renewal}, 0, '1 hour')")).await;
        let is_answer = |answer: &Value| text(&answer["id"]) == task.to_string() && answer["token"] == token;
        assert_eq!(answers.as_array().unwrap().iter().any(is_answer), is_held);
        if is_held {
            self.tasks[task].state = if parks { State::Parked } else { State::Running };
        }
    }

    /// A `run` leaves its line. Returns the tickets.
    async fn step_aside(&mut self, Call { task, token, is_held }: Call) -> Value {
        if !matches!(self.tasks[task], Modelled { scope: Scope::Service(_), group: None, .. }) {
            return json!([]);
        }
        let run = json!({"id": task.to_string(), "name": "a", "cause": "run", "is_jobs_own": false, "is_aside": true});
        let begin = format!("select towline.begin_job('{task}', 'w', {token}, '{{}}', '{run}', null)");
        let tickets = self.world.value(&begin).await;
        assert_eq!(!tickets.is_null(), is_held);
        self.tasks[task].is_aside |= is_held;
        self.count("a task that steps aside", is_held);
        if is_held { tickets } else { json!([]) }
    }

    async fn lapse(&mut self) {
        if let Some(id) = self.random.choice(self.having(|state| matches!(state, State::Running | State::Revoked))) {
            let lapse = format!("update towline.tasks set lease_until = '2000-01-01' where id = '{id}'");
            self.world.sql(&lapse).await;
            self.mark_lapsed(id);
        }
    }

    fn mark_lapsed(&mut self, id: usize) {
        // No call holds a revoked lease, so its last token must no longer be the present one.
        if self.tasks[id].state == State::Revoked {
            self.tasks[id].tokens.clear();
        }
        self.tasks[id].state = State::Lapsed;
    }

    /// The worker has no heartbeat on record, and so counts as gone.
    async fn requeue_orphans(&mut self) {
        let parked = self.having(|state| state == State::Parked);
        assert_eq!(ids(&self.world.value("select towline.requeue_orphans('10 s', 200)").await), parked);
        self.count("a parked task whose worker is gone", !parked.is_empty());
        for id in parked {
            self.tasks[id].state = State::Queued;
        }
    }

    async fn upgrade(&mut self) {
        self.world.sql("select towline.revoke_leases()").await;
        for id in self.open() {
            let before = self.tasks[id].state;
            self.tasks[id].state = match before {
                State::Queued | State::Parked => State::Queued,
                _ => State::Revoked,
            };
            if before == State::Lapsed {
                self.mark_lapsed(id);
            }
        }
        self.count("a revoked lease", !self.having(|state| state == State::Revoked).is_empty());
    }

    async fn cancel(&mut self) {
        let Some(target) = self.random.choice(self.open()) else { return };
        let mut reached = self.open();
        reached.retain(|&id| id == target || self.tasks[id].group == Some(target));
        assert_eq!(self.world.value(&format!("select towline.cancel('{target}')")).await, reached.len());
        self.count("a cancelled group", reached.len() > 1);
        for id in reached {
            // No worker is ready to take a lapsed one over.
            if matches!(self.tasks[id].state, State::Queued | State::Lapsed) && self.tasks[id].scope != Scope::Group {
                self.tasks[id].state = State::Ended;
            }
        }
        let missed = self.world.value("select towline.fill_vacated_places(500)").await;
        assert_eq!(missed, json!([]), "with nothing going on beside it, a cancellation misses no task");
    }

    /// Returns the tickets, if the step is one that gives a ticket for each task that it makes runnable.
    async fn step(&mut self) -> Option<Value> {
        if self.open().len() < 20 && self.random.u8(..3) == 0 {
            return Some(self.take_in().await);
        }
        let most = self.random.usize(1..5);
        let mut calls = self.calls(most);
        match self.random.u8(..40) {
            0..12 if !calls.is_empty() => return Some(self.finish(calls).await),
            0..24 => self.claim().await,
            24..26 => self.postpone(calls.pop()?).await,
            26..31 => self.renew_or_park(calls.pop()?).await,
            31 => return Some(self.step_aside(calls.pop()?).await),
            32..35 => self.lapse().await,
            35..37 => self.requeue_orphans().await,
            37 => self.upgrade().await,
            _ => self.cancel().await,
        }
        None
    }
}

#[tokio::test]
async fn a_task_is_runnable_exactly_when_it_is_due_and_ends_once() {
    let world = World::new().await;
    let seed = std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut model = Model { world: &world, random: Rng::with_seed(seed), tasks: Vec::new(), tally: BTreeMap::new() };
    let runnable = "select coalesce(jsonb_agg(jsonb_build_object('id', id)), '[]') from towline.tasks
                    where finished_at is null and runnable_at is not null";
    for step in 0..1500 {
        let due_before = model.due();
        let tickets = model.step().await;
        assert_eq!(ids(&world.value(runnable).await), model.due(), "after step {step}");
        if let Some(tickets) = tickets {
            assert_eq!(ids(&tickets), &model.due() - &due_before, "the tickets of step {step}");
        }
    }

    let ended = model.having(|state| state == State::Ended).len();
    let outcomes = "select jsonb_build_array(count(*), count(distinct payload -> 'id'))
                    from towline.outbox where payload ->> 'step' <> 'appruntime'";
    assert_eq!(world.value(outcomes).await, json!([ended, ended]));
    let has_tried_it_all = model.tally.len() == 9 && model.tally.values().all(|&count| count > 0);
    assert!(ended > 200 && has_tried_it_all, "{ended} tasks ended: {:?}", model.tally);
}
