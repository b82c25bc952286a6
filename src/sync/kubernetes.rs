//! The source Kubernetes. It listens in on the store's watches, so mirroring costs the API server
//! nothing more, and opens its own only for further kinds.

use std::{collections::HashMap, str::FromStr, sync::Arc};

use kube::core::{GroupVersion, GroupVersionKind};
use serde_json::Value;

use super::{
    cache::{Cache, Name, Record, Unknown},
    lanes::{Action, Lanes},
};
use crate::{
    cluster::Query,
    health::{Backoff, Need},
    model::{
        kind::{ApiType, Kind},
        labels,
    },
    store::watch::{Follower, Watches},
};

const DEFAULT_KINDS: [Kind; 9] = [
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::Pod,
    Kind::Service,
    Kind::Ingress,
    Kind::HTTPRoute,
    Kind::GRPCRoute,
    Kind::HorizontalPodAutoscaler,
    Kind::PersistentVolumeClaim,
];

/// Such as `Node` or `apps/v1/DaemonSet`.
#[derive(Clone, Debug)]
pub struct KindName(GroupVersionKind);

impl FromStr for KindName {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (api_version, kind) = text.rsplit_once('/').unwrap_or(("v1", text));
        let valid = kind.starts_with(|c: char| c.is_ascii_uppercase())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "./-".contains(c));
        match GroupVersion::from_str(api_version) {
            Ok(group_version) if valid => Ok(Self(group_version.with_kind(kind))),
            _ => Err("write a kind as Node or apps/v1/DaemonSet"),
        }
    }
}

impl KindName {
    /// Records are stored by the kind's name alone, so two groups can't share one.
    pub fn check(further: &[Self]) -> Result<(), String> {
        let mut versions: HashMap<_, _> =
            shared_kinds(further).map(|kind| kind.api().0).map(|api| (api.kind, api.api_version)).collect();
        for Self(name) in further {
            let kind = &name.kind;
            let api_version = name.api_version();
            if let Some(other) = versions.insert(kind.clone(), api_version.clone())
                && other != api_version
            {
                return Err(format!("TOWLINE_MIRROR_KINDS: {api_version}/{kind} has the same name as {other}/{kind}"));
            }
        }
        Ok(())
    }
}

/// Those for which it listens in. Whoever names an optional kind gets all of the cluster's, from a watch of its own.
pub fn shared_kinds(further: &[KindName]) -> impl Iterator<Item = Kind> {
    let is_named = |kind: Kind| further.iter().any(|KindName(name)| name.kind == kind.api().kind);
    Kind::ALL.iter().copied().filter(move |&kind| !kind.is_optional() || (kind.is_gateway_route() && !is_named(kind)))
}

pub fn kinds(further: &[KindName]) -> impl Iterator<Item = String> {
    let further = further.iter().map(|KindName(name)| name.kind.clone());
    DEFAULT_KINDS.iter().map(|kind| kind.api().0.kind).chain(further)
}

pub struct Feed {
    pub cache: Arc<Cache>,
    pub shared_kinds: Vec<Kind>,
    /// Services whose status or drift may have changed.
    pub statuses: Lanes<String>,
    /// The pool seals its secrets, so the database must not get one by way of a container.
    pub hides_last_words: bool,
}

/// Stands for every service: a listing deletes objects without saying whose they were.
pub const ALL_SERVICES: &str = "";

fn name(object: &Value) -> Name {
    ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default().into()).into()
}

impl Follower for Feed {
    fn listing(&self, api: &ApiType) {
        self.cache.begin_listing(&api.kind);
    }

    fn listed(&self, api: &ApiType) {
        self.cache.end_listing(&api.kind, Unknown::default());
        self.statuses.mark(ALL_SERVICES.into(), Action::Update);
    }

    fn applied(&self, api: &ApiType, object: &Value) {
        self.touched(object);
        if !self.cache.follows(&api.kind) {
            return;
        }
        let record = if api.holds_config() {
            // Its data is never fetched, but `kubectl apply` copies that into an annotation.
            let mut object = object.clone();
            object["metadata"].as_object_mut().map(|metadata| metadata.remove("annotations"));
            Record::of(&object)
        } else if self.hides_last_words && api.kind == "Pod" {
            Record::of(&without_last_words(object.clone()))
        } else {
            Record::of(object)
        };
        self.cache.put(&api.kind, name(object), record);
    }

    fn deleted(&self, api: &ApiType, object: &Value) {
        self.touched(object);
        self.cache.remove(&api.kind, &name(object));
    }

    fn alive(&self, api: &ApiType, alive: bool) {
        self.cache.set_alive(&api.kind, alive);
    }

    fn shares(&self, kind: Kind) -> bool {
        self.shared_kinds.contains(&kind)
    }

    fn touched(&self, object: &Value) {
        if let Some(service) = object["metadata"]["labels"][labels::SERVICE].as_str() {
            self.statuses.mark(service.to_owned(), Action::Update);
        }
    }
}

/// A container writes its own termination message, and the runtime quotes a command that it can't run, with its variables.
fn without_last_words(mut pod: Value) -> Value {
    for list in ["/status/containerStatuses", "/status/initContainerStatuses"] {
        for container in pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            for place in ["/state/waiting", "/state/terminated", "/lastState/waiting", "/lastState/terminated"] {
                let Some(state) = container.pointer_mut(place).and_then(Value::as_object_mut) else { continue };
                let is_about_image = state.get("reason").and_then(Value::as_str).is_some_and(|it| it.contains("Image"));
                if !is_about_image {
                    state.remove("message");
                }
            }
        }
    }
    pod
}

/// Feeds the cache for as long as the future lives.
pub async fn follow(watches: &Watches, feed: Arc<Feed>, further: &[KindName]) {
    struct Unfollow<'a>(&'a Watches);
    impl Drop for Unfollow<'_> {
        fn drop(&mut self) {
            self.0.follower.send_replace(None);
        }
    }
    watches.follower.send_replace(Some(feed));
    let _unfollow = Unfollow(watches);
    let unwatched =
        further.iter().filter(|KindName(name)| shared_kinds(further).all(|kind| kind.api().kind != name.kind));
    let own_watch = async |kind| {
        let query = Query::of(discover(watches, kind).await, None, String::new());
        watches.follow(query, None).await
    };
    futures::future::join_all(unwatched.map(own_watch)).await;
    std::future::pending().await
}

/// Waits until the API server knows the kind, which for a custom one may be later.
async fn discover(watches: &Watches, KindName(name): &KindName) -> ApiType {
    let mut backoff = Backoff::default();
    loop {
        let reason = match watches.cluster.discover(name).await {
            Ok(Some(api)) => return api,
            Ok(None) => format!("the cluster has no {}/{}; check TOWLINE_MIRROR_KINDS", name.api_version(), name.kind),
            Err(error) => error.to_string(),
        };
        watches.health.report(Need::Mirror(name.kind.clone()), Err(reason));
        backoff.sleep().await;
    }
}
