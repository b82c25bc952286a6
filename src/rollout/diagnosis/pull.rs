//! Tells an image that will never be pulled from a registry that has a bad moment.
//!
//! Runtimes report both as text, so this goes by the phrases of containerd, CRI-O and Docker. Each has
//! a space in it, or else an image's name could match.

use super::{Warning, mentions, quoting};
use crate::{model::outcome::Code, rollout::Pending, store::pod::Obstacle};

/// The registry has answered, and its answer is no.
const FINAL: &[&str] = &[
    "not found",
    "manifest unknown",
    "name unknown",
    "does not exist",
    "401 unauthorized",
    "403 forbidden",
    "unauthorized: ",
    ": denied: ",
    "access denied",
    "access to the resource is denied",
    "authentication required",
    "no basic auth credentials",
    "invalid username/password",
    "invalid reference format",
    "no match for platform",
    "no matching manifest",
    "no image found in",
];

/// These outweigh the final ones. The kubelet joins the errors of all the credentials and mirrors that it has
/// tried, and a node's own content store says "not found" too.
const PASSING: &[&str] = &[
    "too many requests",
    "toomanyrequests: ",
    "internal server error",
    "bad gateway",
    "service unavailable",
    "gateway time",
    "i/o timeout",
    "handshake timeout",
    "deadline exceeded",
    "connection refused",
    "connection reset",
    "content digest",
    "extraction snapshot",
];

pub(super) fn diagnose(obstacle: &Obstacle, warning: Option<&Warning>) -> Pending {
    let cause = cause(obstacle, warning);
    let message = format!("image {} can't be pulled{}", obstacle.image, quoting(cause.or(Some(&obstacle.message))));
    let pending = Pending::new(Code::ImagePull, message);
    match &*obstacle.reason {
        "InvalidImageName" | "ErrImageNeverPull" => pending.hopeless_after(2),
        _ if cause.is_some_and(is_final) => pending.hopeless_after(15),
        _ => pending,
    }
}

fn is_final(cause: &str) -> bool {
    mentions(cause, FINAL) && !mentions(cause, PASSING)
}

/// Why the last try failed. Between tries the kubelet reports a back-off, and an older one drops the cause then.
fn cause<'a>(obstacle: &'a Obstacle, warning: Option<&'a Warning>) -> Option<&'a str> {
    if obstacle.reason != "ImagePullBackOff" {
        return Some(&obstacle.message);
    }
    if let Some(cause) = after_image(&obstacle.message) {
        return Some(cause.strip_prefix("ErrImagePull: ").unwrap_or(cause));
    }
    // The events may be those of another pod, which pulls the same image.
    let mut events = warning?.events.iter().filter(|event| event.container.as_ref() == Some(&obstacle.container));
    after_image(&events.find(|event| event.message.starts_with("Failed to pull image"))?.message)
}

/// What follows `… image "name": `.
fn after_image(message: &str) -> Option<&str> {
    message.split_once("\": ").map(|(_, cause)| cause)
}
