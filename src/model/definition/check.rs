//! The rules that span a definition's fields. A single field's rules are in its type.

use std::{collections::HashSet, fmt::Display, hash::Hash, ops::Deref};

use super::*;
use crate::model::{name::EPHEMERAL_STORAGE, ports::lowest_tcp_port};

/// What one ConfigMap or Secret can hold, less room for the keys.
pub const MAX_CONFIG_BYTES: usize = 1_000_000;
/// What one EndpointSlice can hold.
const MAX_ENDPOINTS: usize = 1000;
const MAX_PORTS: usize = 100;
const MAX_PLUGINS: usize = 20;
const MAX_HEADERS: usize = 20;
const MAX_METADATA_BYTES: usize = 65536;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, thiserror::Error)]
#[error("{field}: {reason}")]
pub struct Mistake {
    /// Such as `ports[1].alias`.
    pub field: String,
    pub reason: String,
}

impl Mistake {
    pub fn new(field: impl Display, reason: impl Display) -> Self {
        Self { field: field.to_string(), reason: reason.to_string() }
    }

    pub fn under(self, parent: impl Display) -> Self {
        Self { field: format!("{parent}.{}", self.field), ..self }
    }

    pub fn check_plugin_config_size(bytes: usize) -> Checked {
        let reason = format!("together their configs have over {MAX_CONFIG_BYTES} bytes, the most that fits");
        ensure(bytes <= MAX_CONFIG_BYTES, "plugins", reason)
    }

    pub fn check_env_and_file_size(bytes: usize) -> Checked {
        let reason = format!("together with `env` they have over {MAX_CONFIG_BYTES} bytes, the most that fits");
        ensure(bytes <= MAX_CONFIG_BYTES, "config_files", reason)
    }
}

pub(super) type Checked = Result<(), Mistake>;

pub(super) fn ensure(holds: bool, field: impl Display, reason: impl Display) -> Checked {
    if holds { Ok(()) } else { Err(Mistake::new(field, reason)) }
}

/// Refuses the first of these fields that is set.
pub(super) fn refuse_if_set<'a>(fields: impl IntoIterator<Item = (&'a str, bool)>, reason: &str) -> Checked {
    fields.into_iter().try_for_each(|(field, is_set)| ensure(!is_set, field, reason))
}

fn check_metadata_size(field: impl Display, entries: &BTreeMap<LabelKey, impl Deref<Target = str>>) -> Checked {
    let bytes: usize = entries.iter().map(|(key, value)| key.len() + value.len()).sum();
    ensure(bytes <= MAX_METADATA_BYTES, field, "the limit is 64 KiB")
}

/// Refuses the second of two items with one key. Items without a key are free.
fn unique<'a, T, K: Eq + Hash>(field: &str, items: &'a [T], what: &str, key: impl Fn(&'a T) -> Option<K>) -> Checked {
    let mut seen = HashSet::new();
    match items.iter().position(|item| key(item).is_some_and(|key| !seen.insert(key))) {
        Some(at) => Err(Mistake::new(format!("{field}[{at}]"), format!("an earlier entry has the same {what}"))),
        None => Ok(()),
    }
}

pub(super) fn check_env(field: &str, env: &[EnvVar]) -> Checked {
    // A variable that is only exported leaves its name to that of the service's app.
    unique(field, env, "name", |variable| Some((&variable.name, variable.scope == EnvScope::Outer)))?;
    for (at, variable) in env.iter().enumerate().filter(|(_, variable)| variable.from_secret.is_some()) {
        let has_value = variable.sealed || !variable.value.expose().is_empty();
        ensure(!has_value, format_args!("{field}[{at}].from_secret"), "give either this or a `value`")?;
    }
    Ok(())
}

impl Service {
    pub fn check(&self) -> Checked {
        ensure((1..=253).contains(&self.name().chars().count()), "name", "use 1 to 253 characters")?;
        ensure(!self.depends_on.contains(&self.id), "depends_on", "a service can't depend on itself")?;
        unique("depends_on", &self.depends_on, "id", Some)?;
        self.check_job()?;
        self.check_canary_steps()?;
        self.check_network()?;
        self.check_pod()?;
        self.check_autoscale()
    }

    pub fn check_network(&self) -> Checked {
        ensure(self.kind != ServiceKind::Job || self.ports.is_empty(), "ports", "a job gets no traffic")?;
        ensure(self.ports.len() <= MAX_PORTS, "ports", format_args!("the limit is {MAX_PORTS}"))?;
        unique("ports", &self.ports, "port", |port| Some((port.port, port.transport())))?;
        unique("ports", &self.ports, "port on the Service", |port| Some((port.offered(), port.transport())))?;
        unique("ports", &self.ports, "alias", |port| port.alias.as_ref())?;
        self.check_http_rules()?;
        self.check_tcp_rules()?;
        self.check_endpoints()
    }

    fn check_http_rules(&self) -> Checked {
        for (at, rule) in self.http_rules.iter().enumerate() {
            ensure(
                rule.target(&self.ports).is_some(),
                format_args!("http_rules[{at}].port"),
                "it must be a TCP port under `ports`",
            )?;
            let has_both = rule.certificate.is_some() && rule.issuer.is_some();
            ensure(!has_both, format_args!("http_rules[{at}].issuer"), "give either this or a `certificate`")?;
            check_metadata_size(format_args!("http_rules[{at}].annotations"), &rule.annotations)?;
        }
        unique("http_rules", &self.http_rules, "domain and path", |rule| Some((&rule.domain, &rule.path)))
    }

    fn check_tcp_rules(&self) -> Checked {
        for (at, rule) in self.tcp_rules.iter().enumerate() {
            ensure(
                rule.target(&self.ports).is_some(),
                format_args!("tcp_rules[{at}].port"),
                "it must be listed under `ports`",
            )?;
            check_metadata_size(format_args!("tcp_rules[{at}].annotations"), &rule.annotations)?;
        }
        let transport = |rule: &TcpRule| rule.target(&self.ports).map(Port::transport);
        unique("tcp_rules", &self.tcp_rules, "port", |rule| Some((rule.port, transport(rule))))?;
        // Two Services can't share a node port, whatever the protocol, and only a pair of rules is one Service.
        let node_port = |rule: &TcpRule| match self.tcp_rules.iter().find(|other| rule.pairs_with(other, &self.ports)) {
            Some(_) if transport(rule) == Some(Transport::Udp) => None,
            Some(partner) => rule.node_port.or(partner.node_port),
            None => rule.node_port,
        };
        unique("tcp_rules", &self.tcp_rules, "node port", node_port)
    }

    fn check_endpoints(&self) -> Checked {
        if self.kind != ServiceKind::ThirdParty {
            return ensure(self.endpoints.is_empty(), "endpoints", "only a third-party service has endpoints");
        }
        ensure(self.endpoints.len() <= MAX_ENDPOINTS, "endpoints", format_args!("the limit is {MAX_ENDPOINTS}"))?;
        unique("endpoints", &self.endpoints, "address and port", Some)?;
        if Endpoint::domain_among(&self.endpoints).is_some() {
            ensure(self.endpoints.len() == 1, "endpoints", "a domain name must be the only endpoint")?;
            ensure(
                self.tcp_rules.is_empty(),
                "tcp_rules",
                "Kubernetes can't lead a node port to a domain name; list IP addresses",
            )?;
            ensure(
                self.ports.iter().all(|port| port.offered() == port.port),
                "ports",
                "a domain name can't be given a `service_port`, because it is only an alias in DNS",
            )?;
        }
        for (kind, probe) in self.probes.each() {
            ensure(
                kind == "readiness" && probe.command.is_none() && !probe.grpc,
                format_args!("probes.{kind}"),
                "a third-party service takes only a readiness probe, with `http` or `tcp`",
            )?;
            self.check_probe(kind, probe)?;
        }
        Ok(())
    }

    fn check_pod(&self) -> Checked {
        check_env("env", &self.env)?;
        if self.kind == ServiceKind::ThirdParty {
            let used = [
                ("image", self.image.is_some()),
                ("config_files", !self.config_files.is_empty()),
                ("volumes", !self.volumes.is_empty()),
                ("plugins", !self.plugins.is_empty()),
                ("autoscale", self.autoscale.is_some()),
                ("resources", !self.resources.is_empty()),
                ("labels", !self.labels.is_empty()),
                ("annotations", !self.annotations.is_empty()),
                ("service_account", self.service_account.is_some()),
            ];
            return refuse_if_set(used, "a third-party service has no pods");
        }
        ensure(self.image.is_some(), "image", "a workload needs an image")?;
        unique("tolerations", &self.tolerations, "key, value and effect", Some)?;
        self.probes.each().try_for_each(|(kind, probe)| self.check_probe(kind, probe))?;
        self.check_mounts()?;
        self.check_volumes()?;
        self.check_files()?;
        self.check_requests()?;
        self.check_resources()?;
        check_metadata_size("labels", &self.labels)?;
        check_metadata_size("annotations", &self.annotations)?;
        self.check_plugins()?;
        Mistake::check_env_and_file_size(self.env_and_file_bytes())
    }

    fn check_plugins(&self) -> Checked {
        ensure(self.plugins.len() <= MAX_PLUGINS, "plugins", format_args!("the limit is {MAX_PLUGINS}"))?;
        unique("plugins", &self.plugins, "id", |plugin| Some(&plugin.id))?;
        for (at, plugin) in self.plugins.iter().enumerate() {
            check_env(&format!("plugins[{at}].env"), &plugin.env)?;
            let inner = plugin.env.iter().all(|variable| variable.scope == EnvScope::Inner);
            ensure(
                inner,
                format_args!("plugins[{at}].env"),
                "a plugin exports nothing, so its variables take no scope",
            )?;
        }
        let configs = self.plugins.iter().flat_map(|plugin| &plugin.config);
        Mistake::check_plugin_config_size(configs.map(|config| config.text().len()).sum())
    }

    fn env_and_file_bytes(&self) -> usize {
        // Each plugin inherits the service's variables, so those count once more for each.
        let of_plugins = self.plugins.iter().flat_map(|plugin| self.env.iter().chain(&plugin.env));
        let variables = self.env.iter().chain(of_plugins);
        // What is sealed is counted once it has been opened.
        let values = variables.filter(|variable| !variable.sealed).map(|variable| &variable.value);
        let contents = self.config_files.iter().filter(|file| !file.sealed).map(|file| &file.content);
        values.chain(contents).map(|text| text.expose().len()).sum()
    }

    pub fn check_user(&self, level: Option<PodSecurity>) -> Checked {
        let is_root = self.kind != ServiceKind::ThirdParty && self.run_as_user.is_some_and(|user| user.get() == 0);
        let reason = "under `pod_security: restricted` no pod may run as root: give another user, such as 65532";
        ensure(!is_root || level != Some(PodSecurity::Restricted), "run_as_user", reason)
    }

    pub fn check_requests(&self) -> Checked {
        if let (Some(request), Some(limit)) = (self.cpu_request, self.cpu) {
            ensure(request <= limit, "cpu_request", "it is above `cpu`, the limit")?;
        }
        if let (Some(request), Some(limit)) = (self.memory_request, self.memory) {
            ensure(request <= limit, "memory_request", "it is above `memory`, the limit")?;
        }
        Ok(())
    }

    fn check_resources(&self) -> Checked {
        for (name, amount) in &self.resources {
            if **name == *EPHEMERAL_STORAGE {
                let reason = format_args!("{name} needs a unit and at least 1Mi, such as 512Mi or 10Gi");
                ensure(amount.value() >= 1024.0 * 1024.0, "resources", reason)?;
            }
            ensure(amount.value().fract() == 0.0, "resources", format_args!("{name} must be a whole number"))?;
        }
        Ok(())
    }

    fn check_files(&self) -> Checked {
        for (at, file) in self.config_files.iter().enumerate() {
            let field = |name| format!("config_files[{at}].{name}");
            ensure(file.mode.is_none() || !file.executable, field("mode"), "give either this or `executable`")?;
            if file.base64 {
                ensure(file.expand != Some(true), field("expand"), "nothing is expanded in base64")?;
                ensure(file.sealed || file.content.decoded().is_some(), field("content"), "it is not base64")?;
            }
        }
        Ok(())
    }

    fn check_volumes(&self) -> Checked {
        for (at, volume) in self.volumes.iter().enumerate() {
            let field = |name| format!("volumes[{at}].{name}");
            let reason = if volume.kind == VolumeKind::Memory {
                "a memory volume has none"
            } else {
                "a scratch volume has none"
            };
            ensure(volume.kind.is_lasting() || volume.storage_class.is_none(), field("storage_class"), reason)?;
            if let Some(owner) = &volume.from {
                ensure(*owner != self.id, field("from"), "name another service")?;
                let is_bare = volume.size.is_none() && volume.storage_class.is_none() && volume.claim.is_none();
                let reason =
                    "it is its owner's shared volume, with no other `type`, and no `size`, `storage_class` or `claim`";
                ensure(is_bare && volume.kind.is_lasting(), field("from"), reason)?;
            }
            if volume.claim.is_some() {
                ensure(volume.kind.is_lasting(), field("claim"), reason)?;
                let is_bare = volume.size.is_none() && volume.storage_class.is_none();
                ensure(is_bare, field("claim"), "it is taken as it is, with no `size` or `storage_class`")?;
            }
        }
        unique("volumes", &self.volumes, "claim", |volume| volume.claim.as_ref())
    }

    fn check_probe(&self, kind: &str, probe: &Probe) -> Checked {
        let field = format!("probes.{kind}");
        let ways = [probe.http.is_some(), probe.tcp, probe.grpc, probe.command.is_some()];
        ensure(
            ways.iter().filter(|&&used| used).count() == 1,
            &field,
            "give exactly one of `http`, `tcp: true`, `grpc: true` and `command`",
        )?;
        let is_plain = !probe.https && probe.headers.is_empty();
        ensure(probe.http.is_some() || is_plain, &field, "`https` and `headers` go with `http`, which gives the path")?;
        ensure(probe.headers.len() <= MAX_HEADERS, &field, format_args!("the limit is {MAX_HEADERS} headers"))?;
        match &probe.command {
            Some(command) => ensure(!command.is_empty(), &field, "the command is empty")?,
            None => ensure(
                probe.port.or(lowest_tcp_port(&self.ports)).is_some(),
                &field,
                "give a `port`, or list a TCP port under `ports`",
            )?,
        }
        ensure(
            kind == "readiness" || probe.success_threshold.get() == 1,
            &field,
            "only a readiness probe takes a `success_threshold`",
        )
    }

    fn check_mounts(&self) -> Checked {
        unique("volumes", &self.volumes, "name", |volume| Some(&volume.name))?;
        let volumes =
            self.volumes.iter().enumerate().map(|(at, volume)| (format!("volumes[{at}].path"), &*volume.path));
        let files =
            self.config_files.iter().enumerate().map(|(at, file)| (format!("config_files[{at}].path"), &*file.path));
        // A leaf is a path inside which nothing can be mounted.
        let mut leaves: HashSet<&str> = self.config_files.iter().map(|file| &*file.path).collect();
        let mut taken = HashSet::new();
        if !self.plugins.is_empty() {
            leaves.insert(PLUGIN_CONFIG_FOLDER);
            taken.insert(PLUGIN_CONFIG_FOLDER);
        }
        for (field, path) in volumes.chain(files) {
            ensure(taken.insert(path), &field, format_args!("something else is mounted at {path}"))?;
            let mut parents = path.match_indices('/').map(|(at, _)| &path[..at]);
            if let Some(parent) = parents.find(|parent| leaves.contains(parent)) {
                return Err(Mistake::new(field, format!("nothing can be mounted inside {parent}")));
            }
        }
        Ok(())
    }

    pub fn check_autoscale(&self) -> Checked {
        let Some(rule) = &self.autoscale else { return Ok(()) };
        ensure(rule.min <= rule.max, "autoscale", "`min` is above `max`")?;
        ensure(
            rule.cpu_percent.or(rule.memory_percent).is_some(),
            "autoscale",
            "give `cpu_percent` or `memory_percent`",
        )
    }
}
