//! Says how one release differs from another: for outcomes, the history, `diff`, dry runs and `status`.
//!
//! Variables and files are only named, because their values may be secret or long.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
};

use crate::model::{
    release::{Build, Container, Network, Pod, PodSpec, Release},
    text,
};

/// The only change of a release whose pods were merely replaced.
pub const RESTART: &str = "restart";

#[derive(Debug, PartialEq)]
pub struct Change {
    /// As users know it.
    pub part: &'static str,
    detail: Option<String>,
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.detail {
            Some(detail) => write!(f, "{} ({detail})", self.part),
            None => f.write_str(self.part),
        }
    }
}

/// "env (A added, B changed), replicas (1 to 2)". `None` if they are the same.
pub fn in_words(old: &Release, new: &Release) -> Option<String> {
    let changes = between(old, new);
    (!changes.is_empty()).then(|| text::list(changes))
}

/// What `diff` and a dry run say of the release that they would make. `None` if it is the same as the latest.
pub fn from_latest(number: impl Display, latest: &Release, next: &Release) -> Option<String> {
    let side = if latest.canary.is_some() { "the stable side of " } else { "" };
    in_words(latest, next).map(|changes| format!("it differs from {side}release {number} in its {changes}"))
}

/// In the alphabetical order of their parts.
pub fn between(old: &Release, new: &Release) -> Vec<Change> {
    let mut changes = Changes::default();
    changes.of_service(old, new);
    changes.of_network(&old.network, &new.network);
    match (&old.pod, &new.pod) {
        (Some(before), Some(after)) => changes.of_pod(before, after),
        (before, after) => changes.value("image", [before, after].map(|it| it.as_ref().map(|it| &it.spec.main.image))),
    }
    changes.of_canary(old, new);
    if changes.0.is_empty() {
        let restart = |release: &Release| release.pod.as_ref().and_then(|pod| pod.restart.clone());
        let part = if restart(old) == restart(new) { "other settings" } else { RESTART };
        changes.whole(part, [old, new]);
    }
    changes.0.sort_by_key(|change| change.part);
    changes.0
}

#[derive(Default)]
struct Changes(Vec<Change>);

impl Changes {
    fn of_service(&mut self, old: &Release, new: &Release) {
        let both = [old, new];
        let autoscaling = |it: &Release| it.autoscale.map(|rule| format!("{}-{}", rule.min, rule.max));
        match both.map(autoscaling) {
            [before, after] if before == after => self.whole("autoscaling", both.map(|it| it.autoscale)),
            ranges => self.value("autoscaling", ranges),
        }
        self.whole("check command", both.map(|it| it.commands.check_command()));
        self.whole("release command", both.map(|it| &it.commands.release));
        self.whole("disruption budget", both.map(|it| it.has_budget));
        self.named("plugin configs", both.map(|it| by_name(&it.plugin_configs)));
        self.value("replicas", both.map(|it| Some(it.replicas)));
        self.value("retries", both.map(|it| it.job.as_ref().map(|job| job.retries)));
        self.whole("schedule", both.map(Release::timetable));
        self.value("version", both.map(|it| it.version.as_deref().map(|version| text::clip(version, 80))));
    }

    fn of_network(&mut self, old: &Network, new: &Network) {
        let both = [old, new];
        self.named(
            "endpoints",
            both.map(|it| by_name(it.endpoints.iter().map(|endpoint| (&endpoint.address, endpoint)))),
        );
        self.named("ports", both.map(|it| by_name(it.ports.iter().map(|port| (port.port, port)))));
        let [before, after] = both.map(|it| {
            let http = it.http_rules.iter().map(|rule| {
                let certificate = it.certificates.iter().find(|its| Some(&its.id) == rule.certificate.as_ref());
                (format!("{}{}", rule.domain, rule.path), (Some((rule, certificate)), None))
            });
            by_name(http.chain(it.tcp_rules.iter().map(|rule| (format!("port {}", rule.port), (None, Some(rule))))))
        });
        if before == after {
            self.whole("routes", both.map(|it| (it.targets(), it.proxy, &it.gateway)));
        } else {
            self.named("routes", [before, after]);
        }
    }

    fn of_pod(&mut self, old: &Pod, new: &Pod) {
        let both = [&old.spec, &new.spec];
        // The drain that comes and goes with a pod's ports needs no mention.
        let are_comparable = old.spec.ports.is_empty() == new.spec.ports.is_empty();
        self.value("image", both.map(|it| Some(&it.main.image)));
        self.of_builds(old, new);
        self.whole("command", both.map(|it| (&it.main.command, &it.main.args)));
        self.named("config files", both.map(|it| by_name(it.files.iter().map(|file| (&file.path, file)))));
        self.whole(
            "cpu or memory",
            both.map(|it| (it.main.cpu, it.main.memory, it.main.cpu_request, it.main.memory_request)),
        );
        self.value("drain_seconds", [old, new].map(|it| Some(it.drain_seconds()).filter(|_| are_comparable)));
        self.named("env", both.map(|it| by_name(&it.main.env)));
        self.whole("labels or annotations", both.map(|it| (&it.options.labels, &it.options.annotations)));
        self.whole("placement", both.map(|it| (&it.node_selector, &it.tolerations)));
        self.named("plugins", both.map(plugins));
        self.whole("probes", both.map(|it| &it.probes));
        self.whole("pull policy", both.map(|it| it.options.pull_policy));
        self.named("resources", both.map(|it| by_name(&it.options.resources)));
        self.whole(
            "security",
            both.map(|it| (it.run_as_user, it.fs_group, it.must_be_restricted(), it.options.read_only_root)),
        );
        self.value("service account", both.map(|it| it.options.service_account.as_ref()));
        self.whole("spread", both.map(|it| it.options.spread));
        self.named("volumes", both.map(|it| by_name(it.volumes.iter().map(|volume| (&volume.name, volume)))));
    }

    /// Of the images that both have.
    fn of_builds(&mut self, old: &Pod, new: &Pod) {
        let is_newly_pinned =
            |image| [old, new].map(|pod| pod.unpinned_images().any(|it| it == image)) == [true, false];
        let mut moved = Vec::new();
        for (image, build) in new.builds.iter().filter(|(image, _)| old.spec.has_image(image)) {
            moved.push(match (old.builds.get(image), build) {
                (Some(before), _) if before == build && !is_newly_pinned(image) => continue,
                (_, Build::PulledFor(_)) => format!("{image} pulled anew"),
                (Some(Build::Digest(before)), Build::Digest(after)) if before != after => {
                    format!("{image} from {} to {}", before.short(), after.short())
                }
                (_, Build::Digest(after)) => format!("{image} pinned to {}", after.short()),
            });
        }
        self.listed("build", moved);
    }

    fn of_canary(&mut self, old: &Release, new: &Release) {
        let detail = match (&old.canary, &new.canary, new.promoted()) {
            (Some(before), Some(after), _) if before.pod.revision == after.pod.revision => {
                return self.value("canary's weight", [before, after].map(|it| Some(format!("{}%", it.weight))));
            }
            (_, Some(after), Some(promoted)) => {
                let differences = in_words(&new.without_canary(), &promoted).unwrap_or_default();
                format!("at {}%, with {differences}", after.weight)
            }
            (Some(_), None, _) => "removed".into(),
            _ => return,
        };
        self.0.push(Change { part: "canary", detail: Some(detail) });
    }

    fn whole<T: PartialEq>(&mut self, part: &'static str, [old, new]: [T; 2]) {
        if old != new {
            self.0.push(Change { part, detail: None });
        }
    }

    fn value<T: PartialEq + Display>(&mut self, part: &'static str, [old, new]: [Option<T>; 2]) {
        if old != new {
            let [old, new] = [old, new].map(|value| value.map_or("none".into(), |value| value.to_string()));
            self.0.push(Change { part, detail: Some(format!("{old} to {new}")) });
        }
    }

    fn named<T: PartialEq>(&mut self, part: &'static str, [old, new]: [BTreeMap<String, Vec<T>>; 2]) {
        let differing = new.iter().filter(|(name, item)| old.get(*name) != Some(item));
        let mut items =
            Vec::from_iter(differing.map(|(name, _)| (name, if old.contains_key(name) { "changed" } else { "added" })));
        items.extend(old.keys().filter(|name| !new.contains_key(*name)).map(|name| (name, "removed")));
        self.listed(part, items.into_iter().map(|(name, how)| format!("{} {how}", text::clip(name, 80))).collect());
    }

    fn listed(&mut self, part: &'static str, items: Vec<String>) {
        if !items.is_empty() {
            self.0.push(Change { part, detail: Some(text::list(items)) });
        }
    }
}

/// Several may have one name, as a port has for TCP and for UDP.
fn by_name<T>(items: impl IntoIterator<Item = (impl Display, T)>) -> BTreeMap<String, Vec<T>> {
    let mut named = BTreeMap::<_, Vec<T>>::new();
    for (name, item) in items {
        named.entry(name.to_string()).or_default().push(item);
    }
    named
}

/// A plugin inherits the service's variables, and a change of those is none of the plugin's.
fn plugins(spec: &PodSpec) -> BTreeMap<String, Vec<impl PartialEq>> {
    by_name(spec.plugins.iter().map(|(id, kind, plugin)| {
        let mut own = Container::clone(plugin);
        own.env.retain(|name, value| spec.main.env.get(name) != Some(value));
        (id, (*kind, own))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{definitions, release};

    fn web(fields: &str) -> Release {
        release(&definitions(&format!("services: [{{id: web, ports: [{{port: 80, outer: true}}], {fields}}}]"))[0])
    }

    #[test]
    fn changes_have_names_and_no_value_of_a_variable() {
        let old = web("image: 'a:1', env: [{name: A, value: one}, {name: PW, value: hunter2, secret: true}],
                       http_rules: [{domain: a.test}], plugins: [{id: p, image: p}]");
        let new = web("image: 'a:2', version: b, replicas: 2, http_rules: [{domain: b.test, path: /x}],
                       env: [{name: B, value: two}, {name: PW, value: hunter3, secret: true}],
                       config_files: [{path: /c, content: three}], plugins: [{id: p, image: p}]");
        let expected = "config files (/c added), env (B added, PW changed, A removed), image (a:1 to a:2), \
                        replicas (1 to 2), routes (b.test/x added, a.test/ removed), version (none to b)";
        assert_eq!(in_words(&old, &new).unwrap(), expected);
        assert_eq!(in_words(&old, &old), None);
    }

    #[test]
    fn no_difference_goes_unsaid() {
        assert_eq!(in_words(&web("image: a"), &web("image: a, grace_seconds: 1")).unwrap(), "other settings");
    }
}
