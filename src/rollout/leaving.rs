//! Says what has been deleted and is still there: where it is, and what holds it.

use super::Pending;
use crate::{
    model::{outcome::Code, text},
    store::{Detail, Object, pod::Pod},
};

/// More would bury the message's other parts.
const MOST_NAMED: usize = 3;

/// The wait for these objects, which `subject` sums up. Their names matter only once they don't go.
pub fn wait<'a>(subject: &str, objects: impl IntoIterator<Item = &'a Object>) -> Pending {
    let objects = Vec::from_iter(objects);
    let words = format!("waiting for {subject} to go");
    let message = format!("{words}: {}", describe(objects.iter().copied()));
    let brief = objects.iter().all(|object| object.holders.is_empty()).then_some(words);
    Pending { left: objects.len(), brief, ..Pending::new(Code::StillTerminating, message) }
}

/// Those that a finalizer holds come first, because they won't go by themselves.
pub fn describe<'a>(objects: impl IntoIterator<Item = &'a Object>) -> String {
    let mut objects = Vec::from_iter(objects);
    objects.sort_by_key(|object| (object.holders.is_empty(), &object.key.name));
    let named = Vec::from_iter(objects.iter().take(MOST_NAMED).map(|object| describe_one(object))).join(", ");
    match objects.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

fn describe_one(object: &Object) -> String {
    let of_pod = |pod: &Pod| match &pod.life.node {
        Some(node) => format!("{} on node {node}", object.key.name),
        None => object.key.name.clone(),
    };
    let mut words = match &object.detail {
        Detail::Pod(pod) => of_pod(pod),
        Detail::JobPod(of_job) => of_pod(&of_job.pod),
        _ => object.key.to_string(),
    };
    if !object.holders.is_empty() {
        words += &format!(" (held by the finalizer {})", text::list(&object.holders));
    }
    words
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::pod;

    #[test]
    fn a_held_pod_is_named_first_with_its_node_and_its_finalizer() {
        let leaving = |name, finalizers: &[&str]| {
            let metadata = json!({"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": finalizers});
            pod(name, "old", false, json!({"metadata": metadata, "spec": {"nodeName": "n1"}}))
        };
        let pods = [
            leaving("a", &["foregroundDeletion"]),
            leaving("b", &[]),
            leaving("c", &[]),
            leaving("z", &["example.com/hold"]),
        ];
        let expected = "z on node n1 (held by the finalizer example.com/hold), a on node n1, b on node n1 and 1 more";
        assert_eq!(describe(&pods), expected);
    }
}
