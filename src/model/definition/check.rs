//! The rules that span a definition's fields. A single field's rules are in its type.

use std::{collections::HashSet, fmt::Display, hash::Hash};

use super::*;
use crate::model::ports::lowest_tcp_port;

/// What one ConfigMap or Secret can hold, less room for the keys.
pub const MAX_CONFIG_BYTES: usize = 1_000_000;
/// What one EndpointSlice can hold.
const MAX_ENDPOINTS: usize = 1000;
const MAX_PORTS: usize = 100;
const MAX_PLUGINS: usize = 20;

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

type Checked = Result<(), Mistake>;

fn ensure(holds: bool, field: impl Display, reason: impl Display) -> Checked {
    if holds { Ok(()) } else { Err(Mistake::new(field, reason)) }
}

/// Refuses the second of two items with one key. Items without a key are free.
fn unique<'a, T, K: Eq + Hash>(field: &str, items: &'a [T], what: &str, key: impl Fn(&'a T) -> Option<K>) -> Checked {
    let mut seen = HashSet::new();
    match items.iter().position(|item| key(item).is_some_and(|key| !seen.insert(key))) {
        Some(at) => Err(Mistake::new(format!("{field}[{at}]"), format!("an earlier entry has the same {what}"))),
        None => Ok(()),
    }
}

impl Service {
    pub fn check(&self) -> Checked {
        ensure((1..=253).contains(&self.name().chars().count()), "name", "use 1 to 253 characters")?;
        ensure(!self.depends_on.contains(&self.id), "depends_on", "a service can't depend on itself")?;
        unique("depends_on", &self.depends_on, "id", Some)?;
        self.check_network()?;
        self.check_pod()?;
        self.check_autoscale()
    }

    pub fn check_network(&self) -> Checked {
        ensure(self.ports.len() <= MAX_PORTS, "ports", format_args!("the limit is {MAX_PORTS}"))?;
        unique("ports", &self.ports, "port", |port| Some((port.port, port.transport())))?;
        unique("ports", &self.ports, "alias", |port| port.alias.as_ref())?;
        for (at, rule) in self.http_rules.iter().enumerate() {
            ensure(
                rule.target(&self.ports).is_some(),
                format_args!("http_rules[{at}].port"),
                "it must be a TCP port under `ports`",
            )?;
            let bytes: usize = rule.annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
            ensure(bytes <= 65536, format_args!("http_rules[{at}].annotations"), "the limit is 64 KiB")?;
        }
        unique("http_rules", &self.http_rules, "domain and path", |rule| Some((&rule.domain, &rule.path)))?;
        for (at, rule) in self.tcp_rules.iter().enumerate() {
            ensure(
                rule.target(&self.ports).is_some(),
                format_args!("tcp_rules[{at}].port"),
                "it must be listed under `ports`",
            )?;
        }
        let transport = |rule: &TcpRule| rule.target(&self.ports).map(Port::transport);
        unique("tcp_rules", &self.tcp_rules, "port", |rule| Some((rule.port, transport(rule))))?;
        // Each rule is a Service, and two Services can't share a node port, whatever the protocol.
        unique("tcp_rules", &self.tcp_rules, "node port", |rule| rule.node_port)?;
        self.check_endpoints()
    }

    fn check_endpoints(&self) -> Checked {
        if self.kind != ServiceKind::ThirdParty {
            return ensure(self.endpoints.is_empty(), "endpoints", "only a third-party service has endpoints");
        }
        ensure(self.endpoints.len() <= MAX_ENDPOINTS, "endpoints", format_args!("the limit is {MAX_ENDPOINTS}"))?;
        unique("endpoints", &self.endpoints, "address and port", Some)?;
        if self.endpoints.iter().any(|endpoint| endpoint.address.ip().is_none()) {
            ensure(self.endpoints.len() == 1, "endpoints", "a domain name must be the only endpoint")?;
            ensure(
                self.tcp_rules.is_empty(),
                "tcp_rules",
                "Kubernetes can't lead a node port to a domain name; list IP addresses",
            )?;
        }
        for (kind, probe) in self.probes.each() {
            ensure(
                kind == "readiness" && probe.command.is_none(),
                format_args!("probes.{kind}"),
                "a third-party service takes only a readiness probe, with `http` or `tcp`",
            )?;
            self.check_probe(kind, probe)?;
        }
        Ok(())
    }

    fn check_pod(&self) -> Checked {
        unique("env", &self.env, "name", |variable| Some(&variable.name))?;
        if self.kind == ServiceKind::ThirdParty {
            let used = [
                ("image", self.image.is_some()),
                ("config_files", !self.config_files.is_empty()),
                ("volumes", !self.volumes.is_empty()),
                ("plugins", !self.plugins.is_empty()),
                ("autoscale", self.autoscale.is_some()),
            ];
            return used
                .into_iter()
                .try_for_each(|(field, used)| ensure(!used, field, "a third-party service has no pods"));
        }
        ensure(self.image.is_some(), "image", "a workload needs an image")?;
        unique("tolerations", &self.tolerations, "key, value and effect", Some)?;
        self.probes.each().try_for_each(|(kind, probe)| self.check_probe(kind, probe))?;
        self.check_mounts()?;
        ensure(self.plugins.len() <= MAX_PLUGINS, "plugins", format_args!("the limit is {MAX_PLUGINS}"))?;
        unique("plugins", &self.plugins, "id", |plugin| Some(&plugin.id))?;
        for (at, plugin) in self.plugins.iter().enumerate() {
            unique(&format!("plugins[{at}].env"), &plugin.env, "name", |variable| Some(&variable.name))?;
            let inner = plugin.env.iter().all(|variable| variable.scope == EnvScope::Inner);
            ensure(
                inner,
                format_args!("plugins[{at}].env"),
                "a plugin exports nothing, so its variables take no scope",
            )?;
        }
        let configs = self.plugins.iter().flat_map(|plugin| &plugin.config);
        Mistake::check_plugin_config_size(configs.map(|config| config.text().len()).sum())?;
        let variables =
            self.env.iter().chain(self.plugins.iter().flat_map(|plugin| self.env.iter().chain(&plugin.env)));
        let texts = variables.map(|variable| &variable.value).chain(self.config_files.iter().map(|file| &file.content));
        Mistake::check_env_and_file_size(texts.map(|text| text.expose().len()).sum())
    }

    fn check_probe(&self, kind: &str, probe: &Probe) -> Checked {
        let field = format!("probes.{kind}");
        let ways = [probe.http.is_some(), probe.tcp, probe.command.is_some()];
        ensure(
            ways.iter().filter(|&&used| used).count() == 1,
            &field,
            "give exactly one of `http`, `tcp: true` and `command`",
        )?;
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
        let mut leaves: HashSet<&str> = self.config_files.iter().map(|file| &*file.path).collect();
        let mut taken = HashSet::new();
        if !self.plugins.is_empty() {
            leaves.insert(PLUGIN_CONFIG_FOLDER);
            taken.insert(PLUGIN_CONFIG_FOLDER);
        }
        for (field, path) in volumes.chain(files) {
            ensure(taken.insert(path), &field, format_args!("something else is mounted at {path}"))?;
            if let Some(parent) =
                path.match_indices('/').map(|(at, _)| &path[..at]).find(|parent| leaves.contains(parent))
            {
                return Err(Mistake::new(field, format!("nothing can be mounted inside {parent}")));
            }
        }
        let classed =
            self.volumes.iter().position(|volume| volume.kind == VolumeKind::Memory && volume.storage_class.is_some());
        classed
            .map_or(Ok(()), |at| Err(Mistake::new(format!("volumes[{at}].storage_class"), "a memory volume has none")))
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
