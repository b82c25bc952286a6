//! The source Kubernetes. It listens in on the store's watches, so mirroring costs the API server
//! nothing more, and opens its own only for further kinds.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::{
    cache::{Cache, Name, Record, Unknown},
    kinds::{self, KindName},
    lanes::{Action, Lanes},
};
use crate::{
    cluster::Query,
    health::Requirement,
    model::{
        kind::{ApiType, Kind},
        labels,
    },
    net::backoff::Backoff,
    store::watch::{Follower, Watches},
    usage::Meter,
};

pub struct Feed {
    pub cache: Arc<Cache>,
    pub shared_kinds: Vec<Kind>,
    /// Services whose status or drift may have changed.
    pub statuses: Lanes<String>,
    pub meter: Meter,
    /// The pool seals its secrets, so the database must not get one by way of a container.
    pub hides_last_words: bool,
}

impl Feed {
    /// Has the status and the drift of these services judged anew.
    pub fn look_again_at(&self, services: impl IntoIterator<Item = String>) {
        for service in services {
            self.statuses.mark(service, Action::Update);
        }
    }
}

/// Stands for every service: a listing deletes objects without saying whose they were.
pub const ALL_SERVICES: &str = "";

fn name(object: &Value) -> Name {
    let field = |field: &str| Arc::from(object["metadata"][field].as_str().unwrap_or_default());
    (field("namespace"), field("name"))
}

impl Follower for Feed {
    fn listing(&self, api: &ApiType) {
        self.cache.begin_listing(&api.kind);
        self.meter.listing(api);
    }

    fn listed(&self, api: &ApiType) {
        self.cache.end_listing(&api.kind, Unknown::default());
        self.meter.listed(api);
        self.statuses.mark(ALL_SERVICES.into(), Action::Update);
    }

    fn applied(&self, api: &ApiType, object: &Value) {
        self.touched(object);
        self.meter.applied(api, object, Timestamp::now());
        if !self.cache.follows(&api.kind) {
            return;
        }
        let record = if api.holds_config() {
            // Its data is never fetched, but `kubectl apply` copies that into an annotation.
            let mut object = object.clone();
            if let Some(metadata) = object["metadata"].as_object_mut() {
                metadata.remove("annotations");
            }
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
        self.meter.deleted(api, object, Timestamp::now());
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

/// A container writes its own termination message, and the runtime quotes a command that it can't run,
/// with its variables.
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
    watches.follower.send_replace(Some(feed));
    scopeguard::defer! { watches.follower.send_replace(None); }
    let unwatched =
        further.iter().filter(|KindName(name)| kinds::shared(further).all(|kind| kind.api().kind != name.kind));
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
        watches.health.report(Requirement::Mirror(name.kind.clone()), Err(reason));
        backoff.sleep().await;
    }
}
