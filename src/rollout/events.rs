//! What a closer look at an object finds: above all its events.
//!
//! An event stays for an hour after its cause has gone, so a diagnosis takes only those that fit
//! what the object is doing now.

use k8s_openapi::{api::core::v1 as core, jiff::Timestamp};

use crate::store::Object;

/// Kubernetes folds repeats into one event, so this reaches back a long way.
const KEPT_EVENTS: usize = 30;
/// Warnings that stop no pod. Every pod names the tenant's pull secret, whether or not there is one.
const HARMLESS: [&str; 3] = ["FailedToRetrieveImagePullSecret", "DNSConfigForming", "MissingClusterDNS"];

/// Asks for a closer look at an object.
#[derive(Clone, Debug, PartialEq)]
pub struct Inquiry {
    pub namespace: String,
    pub uid: String,
    /// An object that has changed since the last look is worth another.
    pub version: u64,
    /// It also asks for [`Warning::room_is_coming`].
    pub is_about_quota: bool,
}

impl Inquiry {
    pub fn about(object: &Object) -> Self {
        Self {
            namespace: object.key.namespace.clone(),
            uid: object.uid.clone(),
            version: object.version,
            is_about_quota: false,
        }
    }
}

/// The answer to an [`Inquiry`].
#[derive(Clone, Debug)]
pub struct Warning {
    pub uid: String,
    /// Newest first.
    pub events: Vec<Event>,
    /// A pod in the object's namespace is about to give back its share of the quota.
    pub room_is_coming: bool,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
    pub container: Option<String>,
    /// When it last happened, by the clock of whoever reported it.
    pub at: Option<Timestamp>,
}

impl Event {
    /// The latest that can matter, newest first.
    pub fn latest(mut listed: Vec<core::Event>) -> Vec<Self> {
        // Their times are in whole seconds, and from several clocks. Each repeat gives an event a new version.
        let version = |event: &core::Event| event.metadata.resource_version.as_ref()?.parse::<u64>().ok();
        listed.sort_by_key(version);
        let events = listed.into_iter().rev().map(Self::read);
        events.filter(|event| !HARMLESS.contains(&&*event.reason)).take(KEPT_EVENTS).collect()
    }

    fn read(event: core::Event) -> Self {
        // The path is `spec.containers{main}`, or the same for an init container.
        let path = event.involved_object.field_path.unwrap_or_default();
        let container = path.split_once('{').and_then(|(_, rest)| rest.strip_suffix('}'));
        Self {
            is_warning: event.type_.as_deref() == Some("Warning"),
            reason: event.reason.unwrap_or_default(),
            // A probe that prints nothing leaves a colon at the end.
            message: event.message.unwrap_or_default().trim().trim_end_matches(':').to_owned(),
            container: container.map(str::to_owned),
            at: event.last_timestamp.map(|time| time.0),
        }
    }

    /// Whether it is about the run of a container that began then, or a later one.
    pub(super) fn concerns(&self, container: &str, since: Option<Timestamp>) -> bool {
        self.container.as_deref() == Some(container) && self.at >= since
    }
}

/// Whether the last look was at that object.
pub(super) fn is_about(object: &Object, warning: Option<&Warning>) -> bool {
    warning.is_some_and(|warning| warning.uid == object.uid)
}

/// An object's events, newest first, if the last look was at that object.
pub(super) fn about<'a>(object: &Object, warning: Option<&'a Warning>) -> &'a [Event] {
    match warning {
        Some(found) if is_about(object, warning) => &found.events,
        _ => &[],
    }
}

/// The failures of probes, newest first, in the run of a container that began then or in a later one.
pub(super) fn failed_probes<'a>(
    events: &'a [Event],
    container: &'a str,
    since: Option<Timestamp>,
) -> impl Iterator<Item = &'a Event> {
    events.iter().filter(move |event| event.reason == "Unhealthy" && event.concerns(container, since))
}
