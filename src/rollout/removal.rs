//! What a removal has left to do.
//!
//! The store is a good first guess at what there is to remove. Only a live list says that all is gone.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use super::{Action, Pending, Read, Seen, Tier, collector, leaving, read::Survey, selection::Selection};
use crate::{
    model::{kind::Kind, name, outcome::Code, text},
    store::{Object, Owner, View},
};

#[derive(Debug, Default)]
pub struct Removal {
    pub selection: Selection,
    pub deadline: Duration,
    pub survey: Survey,
    /// In the order of removal.
    objects: Vec<Arc<Object>>,
    /// The services that have not yet been seen to lose the objects that the present step waits for.
    awaited: Option<Vec<(Owner, HashSet<String>)>>,
    collector_was_late: bool,
    has_listed: bool,
}

/// What to do about a live list.
pub enum Leftovers {
    None,
    ToRemove,
    Leaving,
}

fn tier_of(object: &Object) -> Tier {
    if object.key.kind <= Kind::Pod { Tier::Serving } else { Tier::Contents }
}

fn is_running(object: &Object) -> bool {
    object.key.kind.owns_pods() || object.key.kind == Kind::Pod
}

impl Removal {
    pub fn new(selection: Selection, deadline: Duration, view: &View) -> Self {
        let known = view.iter().filter(|object| selection.includes(object)).cloned().collect();
        let mut removal = Self { selection, deadline, ..Self::default() };
        removal.set_objects(known);
        removal
    }

    fn set_objects(&mut self, mut objects: Vec<Arc<Object>>) {
        objects.sort_by_key(|object| object.key.kind);
        self.objects = objects;
    }

    pub fn take_list(&mut self, objects: Vec<Arc<Object>>, waited: Duration) -> Leftovers {
        self.set_objects(objects);
        // A workload that was deleted before this task began may still need its sweep.
        let is_first = !self.has_listed;
        self.has_listed = true;
        let has_undeleted = self.objects.iter().any(|object| !object.terminating);
        if self.objects.is_empty() {
            Leftovers::None
        } else if is_first || (has_undeleted && waited < self.deadline) {
            Leftovers::ToRemove
        } else {
            Leftovers::Leaving
        }
    }

    /// Pods are left to their workload.
    pub fn deletions(&self, tier: Tier) -> Vec<Action> {
        let is_due = |object: &Object| tier_of(object) == tier && !object.terminating && object.key.kind != Kind::Pod;
        self.objects.iter().filter(|object| is_due(object)).cloned().map(Action::Delete).collect()
    }

    /// The wait for the collector, which began at `began`, unless it is over.
    pub fn await_collector(&mut self, began: Duration, seen: &Seen) -> Option<(Owner, Pending)> {
        let has_workload = self.objects.iter().any(|object| object.key.kind.owns_pods());
        let ends_at = if has_workload { began + collector::PATIENCE } else { began };
        self.collector_was_late = seen.waited >= ends_at;
        if self.collector_was_late {
            self.awaited = None;
            return None;
        }
        let (owner, pending) = self.await_those(is_running, seen)?;
        Some((owner, Pending { ends_at: Some(ends_at), ..pending }))
    }

    /// Does what the collector has not.
    pub fn sweep(&self) -> Vec<Action> {
        let running = Vec::from_iter(self.objects.iter().filter(|object| is_running(object)).cloned());
        if running.is_empty() {
            return Vec::new();
        }
        let replica_sets = Action::DeleteReplicaSets(self.selection.clone());
        if !self.collector_was_late {
            return vec![replica_sets];
        }
        let (pods, workloads): (Vec<_>, Vec<_>) = running.into_iter().partition(|object| object.key.kind == Kind::Pod);
        let mut actions = Vec::from_iter(workloads.into_iter().map(Action::Abandon));
        actions.push(replica_sets);
        actions.extend(pods.into_iter().filter(|pod| !pod.terminating).map(Action::Delete));
        actions
    }

    pub fn await_gone(&mut self, tier: Tier, seen: &Seen) -> Option<(Owner, Pending)> {
        self.await_those(|object| tier_of(object) == tier, seen)
    }

    /// It looks at one service at a time, because a tenant may have thousands.
    fn await_those(&mut self, is_awaited: impl Fn(&Object) -> bool, seen: &Seen) -> Option<(Owner, Pending)> {
        let awaited = self.awaited.get_or_insert_with(|| by_owner(self.objects.iter().filter(|it| is_awaited(it))));
        while let Some((owner, uids)) = awaited.last() {
            let view = (seen.view_of)(owner);
            let left = Vec::from_iter(view.iter().filter(|object| uids.contains(&object.uid)).cloned());
            if !left.is_empty() {
                let others: usize = awaited.iter().rev().skip(1).map(|(_, uids)| uids.len()).sum();
                return Some((owner.clone(), Pending { left: left.len() + others, ..departure(&left) }));
            }
            awaited.pop();
        }
        self.awaited = None;
        None
    }

    /// The wait for what the last list showed.
    pub fn await_listed(&self) -> Pending {
        Pending { read: Some(Read::Objects(self.selection.clone())), ..departure(&self.objects) }
    }

    /// Decides on each namespace that Towline created. Returns the deletions, and a remark on each.
    pub fn decide_on_namespaces(&mut self, occupied: &BTreeMap<String, String>) -> (Vec<Action>, Vec<String>) {
        let mut actions = Vec::new();
        let mut remarks = Vec::new();
        for (name, uid) in std::mem::take(&mut self.survey.created) {
            if name == "default" || name.parse::<name::Namespace>().is_err() {
                remarks.push(format!("namespace {name} stays, because it is a system namespace"));
            } else if let Some(reason) = occupied.get(&name) {
                remarks.push(format!("namespace {name} stays, because {reason}"));
            } else {
                remarks.push(format!("deleted namespace {name}"));
                self.survey.created.push((name.clone(), uid.clone()));
                actions.push(Action::DeleteNamespace { name, uid });
            }
        }
        (actions, remarks)
    }

    pub fn await_namespaces(&self) -> Option<Pending> {
        let (name, _) = self.survey.created.first()?;
        Some(Pending {
            left: self.survey.created.len(),
            read: Some(Read::Namespaces(self.selection.clone())),
            ..Pending::new(Code::StillTerminating, format!("waiting for namespace {name} to go"))
        })
    }

    pub fn remark_on_copies(&self) -> Option<String> {
        if self.survey.foreign.is_empty() {
            return None;
        }
        let namespaces = text::list(&self.survey.foreign);
        Some(format!("what has its labels in {namespaces} stays, because that is not its namespace"))
    }
}

fn by_owner<'a>(objects: impl Iterator<Item = &'a Arc<Object>>) -> Vec<(Owner, HashSet<String>)> {
    let mut uids = BTreeMap::<Owner, HashSet<String>>::new();
    for object in objects {
        if let Some(owner) = object.owner() {
            uids.entry(owner).or_default().insert(object.uid.clone());
        }
    }
    uids.into_iter().collect()
}

fn departure(objects: &[Arc<Object>]) -> Pending {
    let pods = Vec::from_iter(objects.iter().map(Arc::as_ref).filter(|object| object.key.kind == Kind::Pod));
    let pending = match pods.len() {
        0 => leaving::wait(&text::count(objects.len(), "object"), objects.iter().map(Arc::as_ref)),
        count => leaving::wait(&text::count(count, "pod"), pods),
    };
    Pending { left: objects.len(), ..pending }
}
