//! Takes a closer look at an object that a wait is stuck on. A look that fails only says less.

use serde_json::Value;

use super::Attempt;
use crate::{
    cluster::Query,
    model::{kind::Kind, labels},
    rollout::{self, Inquiry, Warning},
    runs::events,
};

pub async fn inspect(attempt: &Attempt<'_>, inquiry: Inquiry) -> Warning {
    let Inquiry { namespace, uid, is_about_quota, .. } = inquiry;
    let events = events::of_object(&attempt.context.cluster, &namespace, &uid).await.unwrap_or_default();
    let room_is_coming = is_about_quota && room_is_coming(attempt, &namespace).await;
    Warning { uid, events, room_is_coming }
}

/// Whether any pod of the namespace is about to give back its share of the quota.
async fn room_is_coming(attempt: &Attempt<'_>, namespace: &str) -> bool {
    let context = attempt.context;
    if context.store.any_in(namespace, rollout::frees_room) {
        return true;
    }
    let strangers = Query::new(Kind::Pod, Some(namespace), &format!("{}!={}", labels::POOL, context.settings.pool));
    let mut is_one_leaving = false;
    let note = |pod: Value| is_one_leaving |= pod["metadata"]["deletionTimestamp"].is_string();
    _ = context.cluster.list(&strangers, note).await;
    is_one_leaving
}
