//! Places for logs. The page's script fills them from the API, so a page that is fetched again reads no log again.

use maud::{Markup, html};
use url::form_urlencoded::Serializer;

use super::parts::href;
use crate::model::report::{CrashSummary, PodSummary};

/// Of all of the service's pods, those of its jobs too, or of one run.
pub fn live(service: &str, run: Option<&str>) -> Markup {
    let mut query = Serializer::new(String::new());
    query.extend_pairs([("follow", "true"), ("tail", "100")]).extend_pairs(run.map(|run| ("run", run)));
    place(service, &query.finish(), "", "Live logs")
}

pub fn last_lines(service: &str, pod: &PodSummary, crash: &CrashSummary) -> Markup {
    let mut query = Serializer::new(String::new());
    query.extend_pairs([("tail", "10"), ("pod", &pod.name), ("previous", &crash.is_restarted.to_string())]);
    query.extend_pairs(crash.plugin.as_deref().map(|plugin| ("plugin", plugin)));
    place(service, &query.finish(), &pod.restarts.to_string(), "The container's last lines")
}

/// It is filled anew whenever its query or its `version` changes.
fn place(service: &str, query: &str, version: &str, label: &str) -> Markup {
    let url = format!("/api/v1{}/logs?{query}", href("services", service));
    html! { pre.log data-key={ (url) (version) } data-log=(url) tabindex="0" aria-label=(label) {} }
}
