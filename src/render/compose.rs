//! Makes the next release: the last one, with some of its parts taken anew from the definition.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    RenderSettings, template,
    variables::{self, Values, Variables},
    volumes,
};
use crate::model::{
    definition::{Definition, EnvScope, Mistake, Service, ServiceKind, from_stored},
    name::Id,
    outcome::{Code, Outcome},
    plugin_config::PluginConfig,
    ports::{ListedPort, lowest_tcp_port},
    quantity::PositiveSeconds,
    release::{
        Autoscale, Certificate, Container, File, HttpRule, Identity, Network, PodDns, PodSpec, Port, Probe, Probes,
        Release, TcpRule,
    },
    text,
};

/// How long a pod with nothing to probe must stay up.
const UNPROBED_READY_SECONDS: u32 = 5;

impl From<Mistake> for Outcome {
    fn from(mistake: Mistake) -> Self {
        Outcome::failed(Code::InvalidDefinition, format!("the definition is invalid: {mistake}"))
    }
}

pub struct Draft<'a> {
    pub release: Release,
    /// What the outcome should mention.
    pub notes: Vec<String>,
    definition: &'a Definition,
    style: &'a RenderSettings,
    salt: &'a str,
}

impl<'a> Draft<'a> {
    pub fn new(definition: &'a Definition, last: Option<&Release>, style: &'a RenderSettings, salt: &'a str) -> Self {
        let release = last.cloned().unwrap_or_else(|| Release::empty(identity(definition)));
        Self { release, notes: Vec::new(), definition, style, salt }
    }

    pub fn take_all(&mut self, configs: &BTreeMap<String, String>, dns: Option<PodDns>) -> Result<(), Outcome> {
        let service = &self.definition.service;
        service.check()?;
        self.take_network()?;
        self.notes.extend(self.release.configs.merge(configs));
        self.release.version = service.version.clone();
        self.release.timeout_seconds = service.timeout_seconds;
        self.release.settle_seconds = service.settle_seconds;
        self.release.fail_fast = service.fail_fast;
        if service.kind != ServiceKind::ThirdParty {
            let spec = self.pod_spec(dns)?;
            self.note_dropped_volumes(&spec);
            self.set_pod(spec, None)?;
            self.release.plugin_configs =
                service.plugins.iter().map(|plugin| (plugin.id.clone(), PluginConfig::default())).collect();
            self.take_plugin_configs()?;
            self.take_replicas();
            self.take_autoscale()?;
        }
        Ok(())
    }

    pub fn take_replicas(&mut self) {
        self.release.replicas = self.definition.service.replicas.get();
    }

    pub fn take_autoscale(&mut self) -> Result<(), Outcome> {
        self.definition.service.check_autoscale()?;
        self.release.autoscale = self.definition.service.autoscale.map(Autoscale::from);
        let Some(rule) = self.release.autoscale else { return Ok(()) };
        let Some(spec) = self.release.pod_spec() else { return Ok(()) };
        let note = |name| format!("the autoscaler can't use {name}_percent until the service has `{name}`");
        let (cpu_request, _) = template::cpu_range(spec);
        if rule.cpu_percent.is_some() && cpu_request.is_none() {
            self.notes.push(note("cpu"));
        }
        if rule.memory_percent.is_some() && spec.main.memory.is_none() {
            self.notes.push(note("memory"));
        }
        Ok(())
    }

    pub fn take_resources(&mut self) -> Result<(), Outcome> {
        let Some(mut spec) = self.release.pod_spec().cloned() else { return Ok(()) };
        spec.main.cpu = self.definition.service.cpu;
        spec.main.memory = self.definition.service.memory;
        spec.configs.clear_cpu();
        self.release.configs.clear_cpu();
        self.set_pod(spec, None)
    }

    /// A plugin that is defined and not yet released waits for the next upgrade.
    pub fn take_plugin_configs(&mut self) -> Result<(), Outcome> {
        for plugin in &self.definition.service.plugins {
            match self.release.plugin_configs.get_mut(&plugin.id) {
                Some(config) => *config = plugin.config.clone().unwrap_or_default(),
                None => self.notes.push(format!("plugin {} is not running; an upgrade adds it", plugin.id)),
            }
        }
        let bytes = self.release.plugin_configs.values().map(|config| config.text().len()).sum();
        Mistake::check_plugin_config_size(bytes)?;
        Ok(())
    }

    pub fn take_network(&mut self) -> Result<(), Outcome> {
        self.check_identity()?;
        let service = &self.definition.service;
        service.check_network()?;
        let ports: Vec<Port> = stored(&service.ports);
        let mut http_rules: Vec<HttpRule> = stored(&service.http_rules);
        let mut tcp_rules: Vec<TcpRule> = stored(&service.tcp_rules);
        http_rules.retain(|rule| rule.target(&ports).is_some_and(|port| port.outer));
        tcp_rules.retain(|rule| rule.target(&ports).is_some_and(|port| port.outer));
        let defined = service.http_rules.len() + service.tcp_rules.len();
        let idle = defined - http_rules.len() - tcp_rules.len();
        if idle > 0 {
            self.notes.push(format!("not served, because the port is not outer: {}", text::count(idle, "rule")));
        }

        let certificates = self.certificates(&http_rules)?;
        self.notes.extend(super::refused_annotations(&http_rules, self.style));

        let probe = if service.kind == ServiceKind::ThirdParty {
            let defined = service.probes.readiness.clone().map(Probe::from);
            defined.or_else(|| tcp_probe(&ports, PositiveSeconds::of::<5>()))
        } else {
            None
        };
        let endpoints = stored(&service.endpoints);
        self.release.network = Network { ports, http_rules, tcp_rules, certificates, endpoints, probe };
        Ok(())
    }

    /// The certificates that the rules name, each once, in the order of their ids.
    fn certificates(&self, rules: &[HttpRule]) -> Result<Vec<Certificate>, Outcome> {
        let mut certificates = BTreeMap::new();
        for id in rules.iter().filter_map(|rule| rule.certificate.as_ref()) {
            let certificate = self.definition.certificates.iter().find(|certificate| certificate.id == *id);
            let missing = || Outcome::failed(Code::CertificateNotFound, format!("the tenant has no certificate {id}"));
            let certificate = certificate.ok_or_else(missing)?;
            certificate.check().map_err(|reason| Outcome::failed(Code::InvalidCertificate, reason))?;
            certificates.insert(id, Certificate::from(certificate.clone()));
        }
        Ok(certificates.into_values().collect())
    }

    /// Makes the pod a new revision, even if its spec is the same.
    pub fn restart(&mut self, task_id: &str) -> Result<(), Outcome> {
        let Some(spec) = self.release.pod_spec().cloned() else { return Ok(()) };
        self.set_pod(spec, Some(task_id))
    }

    fn set_pod(&mut self, spec: PodSpec, restart: Option<&str>) -> Result<(), Outcome> {
        let last = self.release.pod.as_ref();
        // The frozen template stays while the spec does, even if this version would render it differently.
        if restart.is_none() && last.is_some_and(|pod| pod.spec == spec) {
            return Ok(());
        }
        let restart = match restart {
            Some(task_id) => Some(task_id.to_owned()),
            None => last.and_then(|pod| pod.restart.clone()),
        };
        let pod = template::render(spec, restart, &self.release.identity, &self.style.pool, self.salt)?;
        self.release.pod = Some(pod);
        Ok(())
    }

    fn check_identity(&self) -> Result<(), Outcome> {
        let old = &self.release.identity;
        let new = identity(self.definition);
        let fields = [
            ("name", old.name.clone(), new.name),
            ("kind", old.kind.to_string(), new.kind.to_string()),
            ("namespace", old.namespace.to_string(), new.namespace.to_string()),
        ];
        let Some((field, old, new)) = fields.into_iter().find(|(_, old, new)| old != new) else { return Ok(()) };
        let remedy = "change it back, or first send service_gc, which also deletes the volumes";
        Err(Outcome::failed(
            Code::ImmutableChange,
            format!("the {field} can't change from {old} to {new} in place: {remedy}"),
        ))
    }

    fn note_dropped_volumes(&mut self, next: &PodSpec) {
        let Some(last) = self.release.pod_spec() else { return };
        for volume in volumes::claimed(last) {
            if volumes::claimed(next).all(|kept| kept.name != volume.name) {
                self.notes.push(format!("volume {} is no longer mounted, and its claim is kept", volume.name));
            }
        }
    }

    fn pod_spec(&mut self, dns: Option<PodDns>) -> Result<PodSpec, Mistake> {
        let service = &self.definition.service;
        let (imported, imports) = self.imports()?;
        let own = service.env.iter().filter(|variable| variable.scope != EnvScope::Outer);
        let mut variables = Variables::new(imported, service.expand).with(own)?;

        let words = |variables: &mut Variables, words: &[String]| {
            words.iter().map(|word| variables.argument(word)).collect::<Result<_, _>>()
        };
        let mut plugins = Vec::new();
        for plugin in &service.plugins {
            let mut variables = variables.clone().with(&plugin.env)?;
            let command = words(&mut variables, &plugin.command)?;
            let args = words(&mut variables, &plugin.args)?;
            let env = variables.values().clone();
            let container =
                Container { image: plugin.image.clone(), command, args, env, cpu: plugin.cpu, memory: plugin.memory };
            plugins.push((plugin.id.clone(), plugin.kind, container));
        }
        let main = Container {
            image: service.image.clone().ok_or_else(|| Mistake::new("image", "a workload needs an image"))?,
            command: words(&mut variables, &service.command)?,
            args: words(&mut variables, &service.args)?,
            env: variables.values().clone(),
            cpu: service.cpu,
            memory: service.memory,
        };
        let mut files = Vec::new();
        for file in &service.config_files {
            let content = variables.text(file.content.expose(), file.secret)?;
            files.push(File { path: file.path.clone(), content, executable: file.executable });
        }

        let mut probes = Probes::from(service.probes.clone());
        probes.readiness = probes.readiness.or_else(|| tcp_probe(&service.ports, PositiveSeconds::of::<1>()));
        let unprobed = if probes.readiness.is_none() { UNPROBED_READY_SECONDS } else { 0 };
        Ok(PodSpec {
            main,
            plugins,
            ports: service.ports.iter().map(|port| (port.port, port.transport())).collect(),
            probes,
            files,
            volumes: stored(&service.volumes),
            strategy: service.strategy,
            grace_seconds: service.grace_seconds.get(),
            min_ready_seconds: service.min_ready_seconds.map_or(unprobed, |seconds| seconds.get()),
            run_as_user: service.run_as_user,
            fs_group: service.fs_group,
            node_selector: service.node_selector.clone(),
            tolerations: stored(&service.tolerations),
            dns,
            configs: self.release.configs.for_pod(),
            imports,
        })
    }

    /// What the dependencies export, and a digest for each that exports anything.
    fn imports(&mut self) -> Result<(Values, BTreeMap<Id, String>), Mistake> {
        #[derive(Deserialize)]
        struct Named {
            id: Id,
        }
        let mut values = Values::new();
        let mut digests = BTreeMap::new();
        for json in &self.definition.dependencies {
            let Named { id } = from_stored(json)?;
            let blame = |mistake: Mistake| mistake.under(format_args!("depends_on[{id}]"));
            let dependency: Service = from_stored(json).map_err(blame)?;
            let exports = variables::exports(&dependency).map_err(blame)?;
            if !exports.is_empty() {
                digests.insert(dependency.id.clone(), variables::exports_digest(&exports, self.salt));
            }
            for (name, value) in exports {
                let earlier = values.insert(name.clone(), value.clone());
                if earlier.is_some_and(|earlier| earlier != value) {
                    self.notes.push(format!("several dependencies export {name}; {} wins", dependency.id));
                }
            }
        }
        Ok((values, digests))
    }
}

/// The parts in which a definition differs from a release, or why it can't be released.
pub fn differences(
    definition: &Definition,
    released: &Release,
    style: &RenderSettings,
    salt: &str,
) -> Result<Vec<String>, Outcome> {
    let mut draft = Draft::new(definition, Some(released), style, salt);
    draft.take_all(&BTreeMap::new(), released.pod_spec().and_then(|spec| spec.dns.clone()))?;
    let mut parts = changed_parts(released, &draft.release);
    if parts.is_empty() && draft.release != *released {
        parts.push("other settings".into());
    }
    Ok(parts)
}

/// The parts that have a name of their own for users, in alphabetical order.
pub fn changed_parts<'a>(old: &'a Release, new: &'a Release) -> Vec<String> {
    let specs = [old.pod_spec(), new.pod_spec()];
    let routes = |it: &'a Network| (&it.http_rules, &it.tcp_rules, &it.certificates);
    // A plugin inherits the service's variables, so comparing them would blame it for every change of `env`.
    let plugins = |spec: &'a PodSpec| {
        Vec::from_iter(spec.plugins.iter().map(|(id, kind, it)| (id, kind, &it.image, &it.command, &it.args)))
    };
    let parts = [
        ("autoscaling", old.autoscale != new.autoscale),
        ("command", differ(specs, |spec| (&spec.main.command, &spec.main.args))),
        ("config files", differ(specs, |spec| &spec.files)),
        ("cpu or memory", differ(specs, |spec| (spec.main.cpu, spec.main.memory))),
        ("endpoints", old.network.endpoints != new.network.endpoints),
        ("env", differ(specs, |spec| &spec.main.env)),
        ("image", differ(specs, |spec| &spec.main.image)),
        ("plugin configs", old.plugin_configs != new.plugin_configs),
        ("plugins", differ(specs, plugins)),
        ("ports", old.network.ports != new.network.ports),
        ("replicas", old.replicas != new.replicas),
        ("routes", routes(&old.network) != routes(&new.network)),
        ("version", old.version != new.version),
        ("volumes", differ(specs, |spec| &spec.volumes)),
    ];
    parts.into_iter().filter(|(_, changed)| *changed).map(|(part, _)| part.to_owned()).collect()
}

/// Whether two pods differ in a part. A pod differs in every part from no pod.
fn differ<'a, T: PartialEq>([old, new]: [Option<&'a PodSpec>; 2], part: impl Fn(&'a PodSpec) -> T) -> bool {
    old.map(&part) != new.map(&part)
}

fn identity(Definition { tenant, service, .. }: &Definition) -> Identity {
    Identity {
        service_id: service.id.clone(),
        tenant_id: tenant.id.clone(),
        namespace: tenant.namespace.clone(),
        name: service.name().to_owned(),
        kind: service.kind,
    }
}

/// A list of a definition's, in the types of a release.
fn stored<T: Clone, S: From<T>>(items: &[T]) -> Vec<S> {
    items.iter().cloned().map(S::from).collect()
}

fn tcp_probe(ports: &[impl ListedPort], period: PositiveSeconds) -> Option<Probe> {
    lowest_tcp_port(ports).map(|_| Probe { tcp: true, period, ..Probe::default() })
}
