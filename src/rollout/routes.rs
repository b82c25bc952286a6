//! The steps by which a service's routes come into force.

use std::time::Duration;

use super::{Action, Course, Effect, Goal, Pending, Program, Run, Seen, Step, Takings, plan, step::StepResult};
use crate::{
    model::{
        gateway::listener_holder,
        kind::{Key, Kind},
        outcome::Code,
        release::{PROXY_SECONDS, Release, Write},
    },
    render::{gateway::holder_kind, issued_secret_name},
    store::{
        Detail, Owner, View,
        route::{Answer, Route},
    },
};

/// How long a way back, or a canary's removal, waits for a controller that has never spoken of a route.
const SILENCE: Duration = Duration::from_secs(10);
/// A controller may judge a route before it has seen the Service, listener or Secret that came with it.
const REFUSAL_SECONDS: u64 = 5;

/// What the controller says of a route, from the best to the worst. The text names the route, mostly by its domain.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Acceptance {
    InForce,
    Silent(String),
    /// The text is the whole message.
    Refused(String),
    Outdated(String),
}

pub fn have_work(goal: &Goal, view: &View, writes: &[Write]) -> bool {
    acceptance(goal, view, writes) != Acceptance::InForce
}

pub(super) fn is_proxys_time(step: &Step) -> bool {
    matches!(step, Step::AwaitRoutes | Step::AwaitListeners | Step::AwaitShift | Step::Pause { .. })
}

/// A long pause gives up the task's slot, and lets a cancellation through.
pub(super) fn pause(seconds: u64, run: &Run, seen: &Seen) -> StepResult {
    let length = Duration::from_secs(seconds);
    if seconds <= PROXY_SECONDS.into() {
        return StepResult::Do(Effect::Sleep(length));
    }
    let until = run.waiting.began() + length;
    if seen.waited >= until {
        return StepResult::Next;
    }
    let message = format!("giving the load balancer {seconds} s to follow");
    StepResult::Idle { pending: Pending::new(Code::NotReady, message), until }
}

/// The tasks are queued first. Without its own, a sibling would take a deleted route for drift.
pub(super) fn takeover(takings: &Takings, run: &Run, seen: &Seen) -> Vec<Action> {
    let mut actions = Vec::from_iter(takings.followers.iter().cloned().map(Action::HaveFollow));
    for key in &takings.routes {
        let views = takings.followers.iter().map(|id| (seen.view_of)(&Owner::new(&key.namespace, id)));
        let live = views.filter_map(|view| view.get(key).cloned());
        actions.extend(live.filter(|route| !run.deleted.contains(&route.uid)).map(Action::Delete));
    }
    actions
}

pub(super) fn secrets_to_issue(program: &Program, goal: &Goal) -> Vec<Key> {
    if matches!(program.course, Course::Back { .. }) {
        return Vec::new();
    }
    let identity = &goal.release.identity;
    let domains = goal.release.network.gateway.iter().flat_map(|gateway| &gateway.domains);
    let secrets = domains.filter(|(_, attachment)| attachment.awaits_issuer).map(|(domain, _)| Key {
        kind: Kind::Secret,
        namespace: identity.namespace.to_string(),
        name: issued_secret_name(identity, domain),
    });
    secrets.collect()
}

/// A controller accepts routes for a listener that has no address or proxy yet, and may never get one.
pub(super) fn await_listeners(program: &Program, goal: &Goal, run: &Run, seen: &Seen) -> StepResult {
    let is_way_back = matches!(program.course, Course::Back { .. });
    let Some(message) = unserved_listener(goal, seen.view).filter(|_| !is_way_back) else { return StepResult::Next };
    let deadline = run.waiting.began() + goal.release.listener_deadline();
    StepResult::Await { pending: on_controller(message), on: seen.owner.cloned(), deadline }
}

/// One that lacks its certificate can't be served yet, and the outcome says that it waits for the issuer.
pub(super) fn unserved_listener(goal: &Goal, view: &View) -> Option<String> {
    let Release { identity, network, .. } = &goal.release;
    let gateway = network.gateway.as_ref()?;
    let mut domains = gateway
        .domains
        .iter()
        .filter(|(domain, attachment)| network.securing(domain).is_some() && !attachment.awaits_issuer);
    domains.find_map(|(domain, _)| {
        let name = listener_holder(&identity.service_id, domain);
        let key = Key { kind: holder_kind(gateway.tls), namespace: identity.namespace.to_string(), name };
        let fault = match view.get(&key).map(|holder| &holder.detail) {
            Some(Detail::Unprogrammed(fault)) => fault,
            Some(_) => return None,
            None => "it is not there yet",
        };
        Some(format!("{key}, which serves {domain}, is not Programmed: {fault}"))
    })
}

/// For [`Step::AwaitRoutes`] and [`Step::AwaitShift`].
pub(super) fn run_step(program: &Program, step: &Step, goal: &Goal, run: &mut Run, seen: &Seen) -> StepResult {
    let began = run.waiting.began();
    let deadline = began + goal.release.route_deadline().max(SILENCE);
    // Nothing about the routes may keep good pods from coming back.
    let is_way_back = matches!(program.course, Course::Back { .. });
    let may_go_on = is_way_back || *step == Step::AwaitShift;
    let pending = match acceptance(goal, seen.view, run.writes()) {
        Acceptance::InForce => return StepResult::Next,
        // Silence is no acceptance, so what serves now stays until the controller speaks.
        Acceptance::Silent(domain) if !may_go_on => unacknowledged(&domain),
        Acceptance::Silent(_) if run.has_met_silence || seen.waited >= began + SILENCE => {
            run.has_met_silence = true;
            return StepResult::Next;
        }
        Acceptance::Silent(domain) => Pending { ends_at: Some(began + SILENCE), ..unacknowledged(&domain) },
        Acceptance::Refused(_) if may_go_on => return StepResult::Next,
        Acceptance::Refused(words) => Pending::new(Code::RouteRefused, words).hopeless_after(REFUSAL_SECONDS),
        // A canary's pods must stay for as long as a route may still lead to them.
        Acceptance::Outdated(_) if is_way_back && seen.waited >= deadline && *step != Step::AwaitShift => {
            return StepResult::Next;
        }
        Acceptance::Outdated(domain) => unanswered(&domain),
    };
    StepResult::Await { pending, on: seen.owner.cloned(), deadline }
}

fn unanswered(domain: &str) -> Pending {
    on_controller(format!("waiting for the Gateway's controller to take up the route for {domain}"))
}

fn unacknowledged(domain: &str) -> Pending {
    on_controller(format!("no controller has said that it serves the route for {domain}"))
}

fn on_controller(message: String) -> Pending {
    Pending { is_routine: true, ..Pending::new(Code::GatewayUnavailable, message) }
}

fn acceptance(goal: &Goal, view: &View, writes: &[Write]) -> Acceptance {
    let mut worst = Acceptance::InForce;
    for (key, _) in goal.keys().filter(|(key, _)| key.kind.is_gateway_route()) {
        let is_shown = |live| plan::last_write(writes, key).is_none_or(|write| plan::shows(live, write));
        let of_route = match view.get(key).filter(|live| is_shown(live)).map(|live| &live.detail) {
            Some(Detail::Route(route)) => judge(route, goal, view),
            _ => Acceptance::Outdated(key.to_string()),
        };
        worst = worst.max(of_route);
    }
    worst
}

/// It must be accepted by the operator's Gateway, if it names that, and likewise by a listener with its
/// certificate. That may be another service's.
fn judge(route: &Route, goal: &Goal, view: &View) -> Acceptance {
    let release = &goal.release;
    let Some(gateway) = &release.network.gateway else { return Acceptance::InForce };
    let domain = &route.domain;
    let attachment = gateway.domains.iter().find(|(name, _)| ***name == **domain).map(|(_, attachment)| attachment);
    let own_holder = listener_holder(&release.identity.service_id, domain);
    let (shared, holders): (Vec<_>, Vec<_>) = route
        .parents
        .iter()
        .partition(|(parent, _)| parent.namespace == gateway.namespace && parent.name == gateway.name);
    let needs_holder = holders.iter().any(|(parent, _)| parent.name == own_holder);
    // A listener is refused until it has its Secret, and the outcome says that it waits for the issuer.
    let awaits_issuer = attachment.is_some_and(|attachment| attachment.awaits_issuer);
    let is_excused = |answer: &&Answer| awaits_issuer && matches!(answer, Answer::Refused(_) | Answer::Unresolved(_));
    let of_shared = shared.into_iter().map(|(_, answer)| answer).max();
    let of_holders = holders.into_iter().map(|(_, answer)| answer).max();
    let answers = of_shared.into_iter().chain(of_holders.filter(|answer| needs_holder && !is_excused(answer)));

    let has_endpoints = view.pods().any(|(_, pod)| pod.ready) || view.endpoints().any(|(_, set)| set.is_healthy());
    let acceptances = answers.map(|answer| match answer {
        Answer::Accepted => Acceptance::InForce,
        // Some controllers count a Service without endpoints as missing.
        Answer::Unresolved(_) if !has_endpoints => Acceptance::InForce,
        Answer::Unresolved(reason) | Answer::Refused(reason) => {
            Acceptance::Refused(format!("the Gateway's controller refuses the route for {domain}: {reason}"))
        }
        Answer::Outdated => Acceptance::Outdated(domain.clone()),
        Answer::Silent => Acceptance::Silent(domain.clone()),
    });
    acceptances.max().unwrap_or(Acceptance::InForce)
}
