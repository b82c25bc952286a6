//! What a StatefulSet's controller leaves undone under the `Parallel` policy: it removes surplus
//! members all at once, and may never replace a broken one.

use std::{collections::BTreeSet, sync::Arc};

use super::{Pending, leaving};
use crate::{
    model::{kind::Kind, outcome::Code, release::Release},
    store::{
        Detail, Object, View,
        pod::{Crash, Trouble},
    },
};

/// What it takes next to get down to a count, one member at a time.
#[derive(Debug, PartialEq)]
pub enum Shrinking {
    Done,
    Await(Box<Pending>),
    LowerTo(u32),
}

/// `lowered_to` is the count that this attempt set last.
pub fn shrink(target: u32, lowered_to: Option<u32>, view: &View) -> Shrinking {
    let Some((_, workload)) = view.live_workload() else { return Shrinking::Done };
    // Someone has raised it again, and it would be a fight to go on.
    if lowered_to.is_some_and(|count| workload.wanted > count) {
        return Shrinking::Done;
    }
    let surplus = Vec::from_iter(view.pods().map(|(pod, _)| pod).filter(|pod| ordinal(pod) >= Some(workload.wanted)));
    if !surplus.is_empty() {
        let message =
            format!("members leave one at a time: waiting for {}", leaving::describe(surplus.iter().copied()));
        let left = surplus.len() + workload.wanted.saturating_sub(target) as usize;
        return Shrinking::Await(Box::new(Pending { left, ..Pending::new(Code::StillTerminating, message) }));
    }
    if workload.wanted > target { Shrinking::LowerTo(workload.wanted - 1) } else { Shrinking::Done }
}

/// The members of another revision that are not ready, and are to be deleted now. With the feature
/// `MaxUnavailableStatefulSet`, one such member stops a rollout for good.
///
/// A member in `replaced` is left alone, because the controller may have made it anew as it was.
pub fn broken(release: &Release, view: &View, replaced: &BTreeSet<String>) -> Vec<Arc<Object>> {
    let Some((_, workload)) = view.workload().filter(|(object, _)| object.key.kind == Kind::StatefulSet) else {
        return Vec::new();
    };
    if !workload.observed || Some(&*workload.revision) != release.revision() {
        return Vec::new();
    }
    let mut failing = Vec::new();
    let mut unready = Vec::new();
    let mut is_moving = view.pods().count() != workload.wanted as usize;
    for object in view.iter() {
        let Detail::Pod(pod) = &object.detail else { continue };
        let is_stale = pod.revision != workload.revision;
        if is_stale && ordinal(object) < Some(workload.partition) {
            continue;
        }
        if object.terminating || (!is_stale && !pod.ready) {
            is_moving = true;
        } else if is_stale && !pod.ready && !replaced.contains(&object.key.name) {
            // A container's last crash stays in its status, however long it has run since.
            let runs = matches!(pod.trouble, None | Some(Trouble::Crash(Crash { running: true, .. })));
            let list = if runs { &mut unready } else { &mut failing };
            list.push(object.clone());
        }
    }
    if !failing.is_empty() || is_moving {
        return failing;
    }
    // These may be good members that only miss a peer, so they go in turn, as in any rollout.
    let highest = unready.into_iter().max_by_key(|object| ordinal(object));
    Vec::from_iter(highest)
}

fn ordinal(member: &Object) -> Option<u32> {
    member.key.name.rsplit('-').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{crashed, definitions, deployment, pod, release, view};

    fn set(wanted: u32, members: impl IntoIterator<Item = Object>) -> View {
        let mut workload = deployment(wanted, 0);
        workload.key.kind = Kind::StatefulSet;
        view([workload].into_iter().chain(members).collect())
    }

    fn member(ordinal: u32, revision: &str, ready: bool) -> Object {
        pod(&format!("db-{ordinal}"), revision, ready, json!({}))
    }

    #[test]
    fn the_count_falls_by_one_when_the_last_member_is_gone() {
        let members = |count| (0..count).map(|ordinal| member(ordinal, "new", true));
        assert_eq!(shrink(1, None, &set(3, members(3))), Shrinking::LowerTo(2));
        assert!(matches!(shrink(1, Some(2), &set(2, members(3))), Shrinking::Await(_)));
        assert_eq!(shrink(1, Some(2), &set(2, members(2))), Shrinking::LowerTo(1));
        assert_eq!(shrink(1, Some(1), &set(1, members(1))), Shrinking::Done);
        assert_eq!(shrink(1, Some(2), &set(3, members(3))), Shrinking::Done);
    }

    #[test]
    fn stale_members_that_fail_go_at_once_and_unready_ones_in_turn() {
        let mut release = release(&definitions("services: [{id: db, kind: stateful, image: a}]")[0]);
        release.pod.as_mut().unwrap().revision = "new".into();
        let names = |members: [Object; 3], replaced: &[&str]| {
            let replaced = replaced.iter().map(|name| name.to_string()).collect();
            Vec::from_iter(broken(&release, &set(3, members), &replaced).iter().map(|it| it.key.name.clone())).join(" ")
        };
        let failing = |name| pod(name, "old", false, crashed(1));
        let unready = |ordinal| member(ordinal, "old", false);
        assert_eq!(names([failing("db-0"), failing("db-1"), member(2, "new", false)], &[]), "db-0 db-1");
        assert_eq!(names([failing("db-0"), failing("db-1"), member(2, "new", false)], &["db-0"]), "db-1");
        assert_eq!(names([unready(0), unready(1), member(2, "new", true)], &[]), "db-1");
        assert_eq!(names([unready(0), unready(1), member(2, "new", false)], &[]), "");
        let last_week = json!({
            "name": "main", "restartCount": 1, "state": {"running": {}}, "lastState": {"terminated": {"exitCode": 1}},
        });
        let once_restarted = |name| pod(name, "old", false, json!({"status": {"containerStatuses": [last_week]}}));
        assert_eq!(names([once_restarted("db-0"), once_restarted("db-1"), member(2, "new", false)], &[]), "");
        assert_eq!(names([member(0, "old", true), member(1, "old", true), member(2, "new", true)], &[]), "");
    }
}
