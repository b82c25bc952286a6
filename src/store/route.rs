//! What the controllers have said of an HTTPRoute or a GRPCRoute.

use serde::Deserialize;
use serde_json::Value;

use super::object::parts;
use crate::model::gateway::{Condition, ParentRef, RouteSpec};

#[derive(Clone, Debug)]
pub struct Route {
    pub domain: String,
    /// It has a finalizer, and so may go on serving its domain after it is deleted.
    pub lingers: bool,
    /// Each parent in its spec.
    pub parents: Vec<(ParentRef, Answer)>,
}

/// In the order in which one parent's answer outweighs another's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    Silent,
    Refused(String),
    /// Its controller writes statuses, and has not yet judged this generation.
    Outdated,
    /// It is accepted, but can't lead to its Service, for this reason.
    Unresolved(String),
    Accepted,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    parents: Vec<ParentStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ParentStatus {
    parent_ref: ParentRef,
    conditions: Vec<Condition>,
}

impl Route {
    pub(super) fn project(json: &Value, generation: i64, lingers: bool) -> Self {
        let spec: RouteSpec = parts::spec(json);
        let status: Status = parts::status(json);
        let answer_of = |parent: &ParentRef| {
            let entries = status.parents.iter().filter(|entry| is_same(&entry.parent_ref, parent));
            entries.map(|entry| entry.answer(generation)).max().unwrap_or(Answer::Silent)
        };
        let parents = spec.parent_refs.iter().map(|parent| (parent.clone(), answer_of(parent))).collect();
        Self { domain: spec.hostnames.into_iter().next().unwrap_or_default(), lingers, parents }
    }
}

/// A controller may leave out the parts that have defaults. Where a route names a whole Gateway, it may answer for
/// the listener that took it, as NGINX Gateway Fabric does.
fn is_same(echoed: &ParentRef, written: &ParentRef) -> bool {
    let agrees = |echoed: &str, written: &str| echoed.is_empty() || echoed == written;
    let has_section = written.section_name.is_none() || echoed.section_name == written.section_name;
    echoed.name == written.name
        && has_section
        && agrees(&echoed.namespace, &written.namespace)
        && agrees(&echoed.kind, &written.kind)
}

impl ParentStatus {
    fn answer(&self, generation: i64) -> Answer {
        let is_current = |condition: &&Condition| condition.observed_generation.is_none_or(|seen| seen >= generation);
        let find = |name| self.conditions.iter().filter(is_current).find(|condition| condition.r#type == name);
        let unresolved = find("ResolvedRefs").filter(|condition| condition.status == "False");
        match find("Accepted") {
            Some(accepted) if accepted.status == "False" => Answer::Refused(accepted.words()),
            Some(accepted) if accepted.status == "True" => {
                unresolved.map_or(Answer::Accepted, |condition| Answer::Unresolved(condition.words()))
            }
            _ => Answer::Outdated,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_said_of_this_parent_and_this_generation_counts() {
        let answer = |name: &str, conditions: Value| {
            let json = json!({
                "spec": {"parentRefs": [{"namespace": "edge", "name": "public"}]},
                "status": {"parents": [{"parentRef": {"name": name}, "conditions": conditions}]},
            });
            Route::project(&json, 2, false).parents.remove(0).1
        };
        let said =
            |kind, status, seen| json!({"type": kind, "status": status, "reason": "Why", "observedGeneration": seen});
        let accepted = said("Accepted", "True", 2);
        assert_eq!(answer("public", json!([accepted])), Answer::Accepted);
        assert_eq!(answer("former", json!([accepted])), Answer::Silent);
        assert_eq!(answer("public", json!([said("Accepted", "True", 1)])), Answer::Outdated);
        assert_eq!(answer("public", json!([said("Accepted", "False", 1)])), Answer::Outdated);
        assert_eq!(answer("public", json!([said("Accepted", "False", 2)])), Answer::Refused("Why".into()));
        let unresolved = json!([accepted, said("ResolvedRefs", "False", 2)]);
        assert_eq!(answer("public", unresolved), Answer::Unresolved("Why".into()));
    }

    #[test]
    fn a_listener_may_answer_for_its_gateway_but_not_for_another_listener_or_kind() {
        let answer = |written: Value, echoed: Value| {
            let conditions = json!([{"type": "Accepted", "status": "False", "reason": "Why"}]);
            let json = json!({
                "spec": {"parentRefs": [written]},
                "status": {"parents": [{"parentRef": echoed, "conditions": conditions}]},
            });
            Route::project(&json, 1, false).parents.remove(0).1
        };
        let whole = json!({"kind": "Gateway", "name": "a"});
        let listener = |name| json!({"kind": "Gateway", "name": "a", "sectionName": name});
        assert_eq!(answer(whole.clone(), listener("web")), Answer::Refused("Why".into()));
        assert_eq!(answer(listener("secure"), listener("web")), Answer::Silent);
        assert_eq!(answer(whole, json!({"kind": "ListenerSet", "name": "a"})), Answer::Silent);
    }
}
