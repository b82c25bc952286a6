//! A release without its bulk and its secrets.
//!
//! A function that spares copying the bulk names every field of its type, so that a new one is a compile error until
//! someone decides whether an outline keeps it. A pod's options, a probe and a rule are small, and keep a new field.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::{
    Bundle, Canary, Certificate, Commands, Container, HouseRules, HttpRule, Network, Options, Pod, PodSpec, Probe,
    Probes, Release, TcpRule,
};
use crate::model::{configs::Configs, name::Id, plugin_config::PluginConfig, secret::Secret};

impl Release {
    /// A copy without anything that can be large or secret, for a waiting task to keep in place of
    /// the whole. It has the same object keys, the same revision and the same deadlines.
    ///
    /// Its objects must never be applied, because they are empty. Nor can it mask secrets in a
    /// container's log, because [`Release::secrets`] finds none in it.
    pub fn outline(&self) -> Release {
        Release {
            identity: self.identity.clone(),
            pod: self.pod.as_ref().map(pod),
            replicas: self.replicas,
            autoscale: self.autoscale,
            network: network(&self.network),
            plugin_configs: plugin_configs(&self.plugin_configs),
            configs: Configs::default(),
            version: None,
            timeout_seconds: self.timeout_seconds,
            settle_seconds: self.settle_seconds,
            fail_fast: self.fail_fast,
            commands: Commands::default(),
            has_budget: self.has_budget,
            job: self.job.clone(),
            canary: self.canary.as_deref().map(canary).map(Box::new),
            sealed: None,
        }
    }
}

fn canary(whole: &Canary) -> Canary {
    Canary {
        pod: pod(&whole.pod),
        plugin_configs: plugin_configs(&whole.plugin_configs),
        configs: Configs::default(),
        version: None,
        timeout_seconds: whole.timeout_seconds,
        settle_seconds: whole.settle_seconds,
        fail_fast: whole.fail_fast,
        commands: Commands::default(),
        weight: whole.weight,
        replicas: whole.replicas,
        release: whole.release,
        stable_release: whole.stable_release,
        has_budget: whole.has_budget,
    }
}

fn plugin_configs(whole: &BTreeMap<Id, PluginConfig>) -> BTreeMap<Id, PluginConfig> {
    whole.keys().map(|id| (id.clone(), PluginConfig::default())).collect()
}

fn pod(whole: &Pod) -> Pod {
    Pod {
        spec: pod_spec(&whole.spec),
        template: Value::Object(Map::new()),
        config_map: whole.config_map.as_ref().map(bundle),
        secret: whole.secret.as_ref().map(bundle),
        revision: whole.revision.clone(),
        restart: whole.restart.clone(),
        surroundings: whole.surroundings.clone(),
        builds: whole.builds.clone(),
        formulas: BTreeMap::new(),
    }
}

fn bundle(whole: &Bundle) -> Bundle {
    Bundle { name: whole.name.clone(), data: BTreeMap::new() }
}

fn pod_spec(whole: &PodSpec) -> PodSpec {
    PodSpec {
        main: container(&whole.main),
        plugins: whole.plugins.iter().map(|(id, kind, plugin)| (id.clone(), *kind, container(plugin))).collect(),
        ports: whole.ports.clone(),
        probes: Probes {
            readiness: whole.probes.readiness.as_ref().map(probe),
            liveness: whole.probes.liveness.as_ref().map(probe),
            startup: whole.probes.startup.as_ref().map(probe),
        },
        files: Vec::new(),
        volumes: whole.volumes.clone(),
        strategy: whole.strategy,
        grace_seconds: whole.grace_seconds,
        min_ready_seconds: whole.min_ready_seconds,
        run_as_user: whole.run_as_user,
        fs_group: whole.fs_group,
        node_selector: whole.node_selector.clone(),
        tolerations: whole.tolerations.clone(),
        dns: whole.dns.clone(),
        configs: whole.configs.for_outline(),
        imports: whole.imports.clone(),
        options: options(&whole.options),
        house_rules: HouseRules {
            is_restricted: whole.house_rules.is_restricted,
            left_out: BTreeSet::new(),
            patch: None,
        },
    }
}

fn options(whole: &Options) -> Options {
    Options { labels: BTreeMap::new(), annotations: BTreeMap::new(), ..whole.clone() }
}

fn container(whole: &Container) -> Container {
    Container {
        image: whole.image.clone(),
        command: Vec::new(),
        args: Vec::new(),
        env: BTreeMap::new(),
        cpu: whole.cpu,
        memory: whole.memory,
        cpu_request: whole.cpu_request,
        memory_request: whole.memory_request,
    }
}

fn probe(whole: &Probe) -> Probe {
    Probe { headers: BTreeMap::new(), command: whole.command.as_ref().map(|_| Vec::new()), ..whole.clone() }
}

fn network(whole: &Network) -> Network {
    Network {
        ports: whole.ports.clone(),
        http_rules: whole.http_rules.iter().map(http_rule).collect(),
        tcp_rules: whole.tcp_rules.iter().map(tcp_rule).collect(),
        certificates: whole.certificates.iter().map(certificate).collect(),
        endpoints: whole.endpoints.clone(),
        probe: whole.probe.as_ref().map(probe),
        has_backends: whole.has_backends,
        has_unique_targets: whole.has_unique_targets,
        has_vetted_endpoints: whole.has_vetted_endpoints,
        names_protocols: whole.names_protocols,
        has_bare_name: whole.has_bare_name,
        proxy: whole.proxy,
        gateway: whole.gateway.clone(),
    }
}

fn http_rule(whole: &HttpRule) -> HttpRule {
    HttpRule { annotations: BTreeMap::new(), ..whole.clone() }
}

fn tcp_rule(whole: &TcpRule) -> TcpRule {
    TcpRule { annotations: BTreeMap::new(), ..whole.clone() }
}

fn certificate(whole: &Certificate) -> Certificate {
    Certificate { id: whole.id.clone(), certificate: String::new(), private_key: Secret::default() }
}
