//! Compares the objects that are wanted with those that are there. No I/O.

use std::{collections::HashSet, sync::Arc};

use serde_json::Value;

use super::{Action, Goal, census, growth};
use crate::{
    model::{
        digest,
        kind::{Key, Kind},
        labels::Part,
        release::{Release, RulePorts, Write},
        run::Cause,
    },
    render::{Manifest, variants},
    store::{
        Detail, Object, Owner, View,
        job::Job,
        likeness::{Likeness, likeness},
        object::node_port,
    },
};

/// The writes that put these parts of the goal in place. They delete only what is in the way.
pub fn apply(goal: &Goal, parts: &[Part], view: &View, writes: &[Write]) -> Vec<Action> {
    let mut actions = Vec::new();
    if parts.contains(&Part::Volume) {
        actions.extend(growth::of_claims(&goal.release, view));
        actions.extend(growth::claims_of_new_members(goal, view));
    }
    // An autoscaler that is switched off must go before the count is set.
    if parts.contains(&Part::Autoscaler) {
        actions.extend(stale(goal, &[Part::Autoscaler], view).into_iter().map(Action::Delete));
    }
    let manifests = goal.manifests.iter().filter(|manifest| parts.contains(&manifest.part));
    actions.extend(apply_these(goal, manifests, view, writes));
    actions
}

/// A write is left out only if the view shows the object just as the same manifest left it.
pub fn apply_these<'a>(
    goal: &Goal,
    manifests: impl Iterator<Item = &'a Manifest>,
    view: &View,
    writes: &[Write],
) -> Vec<Action> {
    let due = Vec::from_iter(manifests.filter(|manifest| !is_in_place(manifest, &goal.release, view, writes)));
    // A Service must go before another takes its node port.
    let is_in_the_way = |unwanted: &Arc<Object>| match unwanted.detail {
        Detail::NodePort(port) => due.iter().any(|manifest| node_port(&manifest.json) == Some(port)),
        _ => false,
    };
    let deletions = stale(goal, &[Part::Network], view).into_iter().filter(is_in_the_way).map(Action::Delete);
    let deletions = deletions.chain(due.iter().filter_map(|manifest| unchangeable(manifest, view)).map(Action::Delete));
    deletions.chain(due.iter().map(|&manifest| Action::Apply(manifest.clone()))).collect()
}

/// The live Service, if it is to get or lose its cluster IP, which Kubernetes allows only for a new one.
fn unchangeable(manifest: &Manifest, view: &View) -> Option<Arc<Object>> {
    let live = view.get(&manifest.key).filter(|live| live.key.kind == Kind::Service)?;
    let is_headless = matches!(live.detail, Detail::Headless);
    (is_headless != (manifest.json["spec"]["clusterIP"] == "None")).then(|| live.clone())
}

fn is_in_place(manifest: &Manifest, release: &Release, view: &View, writes: &[Write]) -> bool {
    let Some(live) = view.get(&manifest.key).filter(|live| !live.terminating) else { return false };
    if manifest.part == Part::Volume {
        return true;
    }
    let Some(write) = last_write(writes, &manifest.key) else { return false };
    let has_count = live.replicas().is_none_or(|count| count == replicas_of(manifest, release, Some(live)));
    is_untouched(live, write) && has_count && write.sent == sent(manifest)
}

/// The objects of these parts that the goal doesn't have. It never names a claim, a pod or a Job.
pub fn stale(goal: &Goal, parts: &[Part], view: &View) -> Vec<Arc<Object>> {
    let is_stale = |object: &Object| {
        let is_removable = object.key.kind.is_kept_as_applied() && !object.terminating;
        is_removable && object.part.is_some_and(|part| parts.contains(&part)) && !goal.wants(&object.key)
    };
    let mut stale = Vec::from_iter(view.iter().filter(|object| is_stale(object)).cloned());
    stale.sort_by_key(|object| object.key.kind);
    stale
}

/// The stale objects, less any config while there are old pods that may read it.
pub fn prunable(goal: &Goal, parts: &[Part], view: &View) -> Vec<Arc<Object>> {
    let mut stale = stale(goal, parts, view);
    // An old run's secrets are needed until it is recorded, to mask its output.
    let is_old_run = |job: &Job| job.cause == Cause::Schedule && Some(&*job.revision) != goal.release.revision();
    let has_old_canary =
        view.canary_side().pods().any(|(_, pod)| Some(&*pod.revision) != goal.release.canary_revision());
    if census::old_pods(&goal.release, view) > 0 || has_old_canary || view.jobs().any(|(_, job)| is_old_run(job)) {
        stale.retain(|object| !matches!(object.part, Some(Part::Config | Part::Plugins)));
    }
    stale
}

/// Sets only the count, so that what people have done to the pods stays. A missing workload is made again.
pub fn scale(goal: &Goal, from: u32, view: &View, writes: &[Write]) -> Vec<Action> {
    match goal.workload() {
        Some(manifest) if view.get(&manifest.key).is_some() => {
            let mut actions = growth::claims_of_new_members(goal, view);
            actions.push(Action::SetCount { manifest: manifest.clone(), from });
            actions
        }
        _ => apply(goal, &[Part::Workload], view, writes),
    }
}

/// The record of a workload whose count was set. It says that the manifest is in place only if the
/// one before was, so that the next upgrade still finds any other difference.
pub fn write_of_count(live: &Object, manifest: &Manifest, from: u32, writes: &[Write]) -> Write {
    let earlier = last_write(writes, &live.key).filter(|write| write.uid == live.uid);
    let sent_before = sent(&variants::with_count(manifest, from));
    let sent = match earlier {
        Some(write) if write.sent == sent_before => sent(manifest),
        Some(write) => write.sent.clone(),
        None => String::new(),
    };
    let fingerprint = earlier.map(|write| write.fingerprint.clone()).unwrap_or_default();
    let imprint = earlier.and_then(|write| write.imprint);
    Write { sent, fingerprint, imprint, ..write_of_apply(live, manifest) }
}

pub fn write_of_apply(answer: &Object, manifest: &Manifest) -> Write {
    Write {
        key: answer.key.clone(),
        uid: answer.uid.clone(),
        version: answer.version,
        generation: answer.generation,
        sent: sent(manifest),
        fingerprint: answer.fingerprint.clone(),
        imprint: Some(answer.imprint),
    }
}

/// The count that an autoscaler had chosen stays on the workload, for whichever task fills it again.
pub fn empty(goal: &Goal, view: &View) -> Vec<Action> {
    let Some(manifest) = goal.workload() else { return Vec::new() };
    if census::old_pods(&goal.release, view) == 0 {
        return Vec::new();
    }
    let emptied = variants::emptied(manifest, census::count(&goal.release, view));
    vec![Action::Empty(with_live_claim_sizes(emptied, view.workload().map(|(live, _)| live)))]
}

fn with_live_claim_sizes(workload: Manifest, live: Option<&Object>) -> Manifest {
    match live.map(|live| &live.detail) {
        Some(Detail::Workload(live)) => variants::with_claim_sizes(workload, &live.claim_sizes),
        _ => workload,
    }
}

pub fn surge(goal: &Goal, view: &View, writes: &[Write]) -> Vec<Action> {
    let Some(manifest) = goal.workload() else { return Vec::new() };
    apply_these(goal, [variants::surging(manifest, census::count(&goal.release, view))].iter(), view, writes)
}

pub fn admission(goal: Option<&Goal>, also: &RulePorts, owner: Option<&Owner>) -> Vec<Action> {
    let Some(owner) = owner else { return Vec::new() };
    let mut ports = goal.map(Goal::rule_ports).unwrap_or_default();
    ports.add(also.clone());
    vec![Action::Admit { namespace: owner.namespace.clone(), ports }]
}

/// A DNS alias has no endpoints to wait for.
pub fn services_with_endpoints(goal: &Goal) -> Vec<Key> {
    let is_awaited = |manifest: &&Manifest| {
        manifest.key.kind == Kind::Service
            && manifest.part == Part::Network
            && manifest.json["spec"]["type"] == "ClusterIP"
    };
    goal.manifests.iter().filter(is_awaited).map(|service| service.key.clone()).collect()
}

pub fn nudges(view: &View, round: u8) -> Vec<Action> {
    let is_running = |object: &Object| !object.terminating && matches!(&object.detail, Detail::Pod(pod) if !pod.ended);
    view.iter().filter(|object| is_running(object)).map(|pod| Action::Nudge { object: pod.clone(), round }).collect()
}

/// The goal's domains, and those of deleted routes that a finalizer keeps.
pub fn served_domains(goal: Option<&Goal>, view: &View) -> Vec<String> {
    let mut served = goal.map(Goal::domains).unwrap_or_default();
    for object in view.iter() {
        match &object.detail {
            Detail::LingeringDomain(domain) => served.push(domain.clone()),
            Detail::Route(route) if route.lingers => served.push(route.domain.clone()),
            _ => {}
        }
    }
    served
}

/// Whether the workload is as Towline wrote it for this release, so that its pods speak for the release.
pub fn has_own_template(release: &Release, view: &View, writes: &[Write]) -> bool {
    let Some((live, workload)) = view.workload() else { return false };
    let is_untouched = last_write(writes, &live.key).is_some_and(|write| is_untouched(live, write));
    is_untouched && Some(&*workload.revision) == release.revision()
}

pub fn last_write<'a>(writes: &'a [Write], key: &Key) -> Option<&'a Write> {
    writes.iter().find(|write| write.key == *key)
}

/// Whether a write to the object is on record, and the store has caught up with it.
pub fn shows_last_write(live: &Object, writes: &[Write]) -> bool {
    last_write(writes, &live.key).is_some_and(|write| shows(live, write))
}

/// Whether the store's copy is of that write, or later.
pub fn shows(live: &Object, write: &Write) -> bool {
    live.uid == write.uid && live.version >= write.version
}

fn is_untouched(live: &Object, write: &Write) -> bool {
    shows(live, write) && likeness(live, Some(write)) == Likeness::Same
}

fn sent(manifest: &Manifest) -> String {
    // A digest would let guesses at a pod's secrets be tested, and the name of their Secret changes with them.
    if manifest.key.kind == Kind::Secret && manifest.part == Part::Config {
        return "named".into();
    }
    digest::of_json(&manifest.json, 16)
}

/// The count for one of a release's workloads.
fn replicas_of(workload: &Manifest, release: &Release, live: Option<&Object>) -> u32 {
    match &release.canary {
        Some(canary) if workload.part == Part::Canary => canary.replicas,
        _ => census::replicas(release, live),
    }
}

/// The manifest, with what others are in charge of taken from the live object.
pub fn respecting(manifest: &Manifest, release: &Release, live: Option<&Object>) -> Value {
    if manifest.key.kind.is_workload() {
        let counted = variants::with_count(manifest, replicas_of(manifest, release, live));
        return with_live_claim_sizes(variants::with_partition(counted), live).json;
    }
    match live.map(|live| &live.detail) {
        Some(Detail::Endpoints(known)) if known.is_barred => variants::still_barred(manifest, &known.addresses).json,
        Some(Detail::Endpoints(known)) => {
            let healthy = known.addresses.iter().filter(|(_, is_healthy)| *is_healthy);
            variants::with_ready(manifest, &HashSet::from_iter(healthy.map(|(address, _)| &**address))).json
        }
        Some(Detail::NodePort(port))
            if matches!(manifest.json["spec"]["type"].as_str(), Some("NodePort" | "LoadBalancer")) =>
        {
            variants::with_node_port(manifest, *port).json
        }
        _ => manifest.json.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::kind::Kind,
        testing::{definitions, release, render_settings, view},
    };

    /// The goal of a one-service file, its objects as if applied, and the record of that.
    fn applied(fields: &str) -> (Goal, Vec<Object>, Vec<Write>) {
        let file = format!("services: [{{id: a, image: a, ports: [{{port: 80}}], {fields}}}]");
        let goal = Goal::new(release(&definitions(&file)[0]), true, &render_settings());
        let apply = |manifest: &Manifest| {
            let live = Object { version: 5, ..Object::project(manifest.key.kind, &manifest.json) };
            let write = write_of_apply(&live, manifest);
            (live, write)
        };
        let (objects, writes) = goal.manifests.iter().map(apply).unzip();
        (goal, objects, writes)
    }

    fn to_apply(goal: &Goal, objects: &[Object], writes: &[Write]) -> Vec<Kind> {
        let kind = |action| match action {
            Action::Apply(manifest) => manifest.key.kind,
            other => panic!("{other:?}"),
        };
        apply(goal, Part::ALL, &view(objects.to_vec()), writes).into_iter().map(kind).collect()
    }

    #[test]
    fn a_write_is_left_out_only_when_the_store_shows_the_last_one() {
        let (goal, objects, writes) = applied("");
        assert_eq!(to_apply(&goal, &objects, &writes), []);
        assert_eq!(to_apply(&goal, &objects[1..], &writes), [Kind::Service]);
        let edit = |object: &mut Object| {
            object.fingerprint = "edited".into();
            object.imprint.content += 1;
        };
        let spoil: [fn(&mut Object); 3] = [|it| it.version = 4, |it| it.uid = "other".into(), edit];
        for spoil in spoil {
            let mut objects = objects.clone();
            spoil(&mut objects[1]);
            assert_eq!(to_apply(&goal, &objects, &writes), [Kind::Deployment]);
        }
    }

    #[test]
    fn a_part_removes_nothing_of_another_and_never_a_claim() {
        let (_, objects, _) = applied("config_files: [{path: /a, content: a}], volumes: [{name: v, path: /v}]");
        let (bare, ..) = applied("");
        let removed = |parts| Vec::from_iter(stale(&bare, parts, &view(objects.clone())).iter().map(|it| it.key.kind));
        assert_eq!(removed(&[Part::Plugins, Part::Network]), []);
        assert_eq!(removed(Part::ALL), [Kind::ConfigMap]);
    }

    #[test]
    fn an_autoscalers_count_is_kept_within_its_bounds() {
        let (Goal { release, .. }, ..) = applied("replicas: 1, autoscale: {min: 2, max: 5, cpu_percent: 50}");
        let count = |live: Option<u32>| {
            census::replicas(&release, live.map(|count| crate::testing::deployment(count, 0)).as_ref())
        };
        assert_eq!([None, Some(0), Some(4), Some(9)].map(count), [2, 2, 4, 5]);
    }
}
