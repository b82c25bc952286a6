//! Renders a pod template, and the ConfigMap and Secret that it reads.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{merged, pull_secret_name, service_labels, tidy, variables::escape, volumes};
use crate::model::{
    definition::{Mistake, PLUGIN_CONFIG_FOLDER, PluginKind, Transport},
    digest,
    labels::{self, Part},
    name::{self, Id},
    release::{Bundle, Container, File, Identity, Pod, PodSpec, Probe, Text},
    secret::Secret,
};

pub(super) const MAIN_CONTAINER: &str = "main";

pub fn render(
    spec: PodSpec,
    restart: Option<String>,
    identity: &Identity,
    pool: &str,
    salt: &str,
) -> Result<Pod, Mistake> {
    let (plain, secret) = contents(&spec);
    let bundle = |role: &str, data: BTreeMap<String, Secret>| {
        Mistake::check_env_and_file_size(data.iter().map(|(key, value)| key.len() + value.expose().len()).sum())?;
        let name = identity.name_for(role, &digest::of_json(&(salt, &data), 32));
        Ok::<_, Mistake>((!data.is_empty()).then_some(Bundle { name, data }))
    };
    let (config_map, secret) = (bundle("config", plain)?, bundle("secret", secret)?);
    let names =
        Names { config_map: config_map.as_ref().map(|it| &*it.name), secret: secret.as_ref().map(|it| &*it.name) };
    let mut template = tidy(json!({
        "metadata": {
            "labels": service_labels(pool, identity, Part::Workload),
            "annotations": {"kubectl.kubernetes.io/default-container": MAIN_CONTAINER, "towline/restarted-by": restart},
        },
        "spec": merged(pod(&spec, identity, names), merged(placement(&spec, identity), json!({"imagePullSecrets": [{"name": pull_secret_name(pool)}]}))),
    }));
    let revision = digest::of_json(&template, 16);
    template["metadata"]["labels"][labels::REVISION] = revision.clone().into();
    Ok(Pod { spec, template, config_map, secret, revision, restart })
}

pub fn plugin_config_map(identity: &Identity) -> String {
    identity.name_for("plugins", "")
}

pub fn plugin_config_key(plugin: &Id) -> String {
    format!("{plugin}.json")
}

pub fn protocol(transport: Transport) -> String {
    transport.to_string().to_uppercase()
}

/// The main container's CPU request and limit. A `configs` key moves the other end if it must.
pub fn cpu_range(spec: &PodSpec) -> (Option<u32>, Option<u32>) {
    let cpu = spec.main.cpu.map(|cpu| cpu.0.get());
    let (request, limit) = (spec.configs.millicores("cpurequest"), spec.configs.millicores("cpulimit"));
    let request = request.or([cpu, limit].into_iter().flatten().min());
    (request, limit.or(cpu).map(|limit| limit.max(request.unwrap_or(0))))
}

#[derive(Clone, Copy)]
struct Names<'a> {
    config_map: Option<&'a str>,
    secret: Option<&'a str>,
}

fn file_key(file: &File) -> String {
    format!("file.{}", digest::hex(&*file.path, 12))
}

/// A plugin shares the main container's key where it shares the value.
fn env_key(spec: &PodSpec, plugin: Option<&Id>, name: &str, value: &Text) -> String {
    match plugin.filter(|_| spec.main.env.get(name) != Some(value)) {
        Some(plugin) => format!("plugin.{}.{name}", digest::hex(&**plugin, 12)),
        None => format!("env.{name}"),
    }
}

/// The data of the ConfigMap, and of the Secret.
fn contents(spec: &PodSpec) -> (BTreeMap<String, Secret>, BTreeMap<String, Secret>) {
    let (mut plain, mut secret) = (BTreeMap::new(), BTreeMap::new());
    for file in &spec.files {
        let data = if file.content.is_secret() { &mut secret } else { &mut plain };
        data.insert(file_key(file), file.content.expose().into());
    }
    let plugins = spec.plugins.iter().map(|(id, _, container)| (Some(id), container));
    for (plugin, container) in plugins.chain([(None, &spec.main)]) {
        for (name, value) in container.env.iter().filter(|(_, value)| value.is_secret()) {
            secret.insert(env_key(spec, plugin, name, value), value.expose().into());
        }
    }
    (plain, secret)
}

fn pod(spec: &PodSpec, identity: &Identity, names: Names) -> Value {
    let drain = (spec.drain_seconds() > 0).then(|| json!({"preStop": {"sleep": {"seconds": spec.drain_seconds()}}}));
    let (request, limit) = cpu_range(spec);
    let main = json!({
        "name": MAIN_CONTAINER,
        "ports": Vec::from_iter(spec.ports.iter().map(|&(port, transport)| json!({"containerPort": port, "protocol": protocol(transport)}))),
        "readinessProbe": spec.probes.readiness.as_ref().map(|it| probe(it, spec)),
        "livenessProbe": spec.probes.liveness.as_ref().map(|it| probe(it, spec)),
        "startupProbe": spec.probes.startup.as_ref().map(|it| probe(it, spec)),
        "lifecycle": drain,
        "resources": {"requests": {"cpu": request.map(|it| format!("{it}m"))}, "limits": {"cpu": limit.map(|it| format!("{it}m"))}},
        "volumeMounts": mounts(spec, identity),
    });
    let mut containers = vec![merged(container(spec, None, &spec.main, names), main)];
    let mut init_containers = Vec::new();
    let mut volumes = [volumes::pod_volumes(spec, identity), file_volumes(spec, names)].concat();

    for (id, kind, plugin) in &spec.plugins {
        let name = name::legal(&format!("plugin-{id}"), 63);
        let items = [json!({"key": plugin_config_key(id), "path": "config.json"})];
        // Mounted as a folder, because a file mounted by `subPath` is never refreshed.
        volumes.push(json!({"name": name, "configMap": {"name": plugin_config_map(identity), "items": items}}));
        let mut mounts = mounts(spec, identity);
        mounts.push(json!({"name": name, "mountPath": PLUGIN_CONFIG_FOLDER, "readOnly": true}));
        let plugin = merged(container(spec, Some(id), plugin, names), json!({"name": name, "volumeMounts": mounts}));
        match kind {
            PluginKind::Init => init_containers.push(plugin),
            PluginKind::Sidecar => containers.push(merged(plugin, json!({"lifecycle": drain}))),
        }
    }
    json!({
        "containers": containers,
        "initContainers": init_containers,
        "volumes": volumes,
        "terminationGracePeriodSeconds": spec.termination_seconds(),
        "automountServiceAccountToken": false,
        // Otherwise a Service named `db` would set `DB_PORT` in every pod of the namespace.
        "enableServiceLinks": false,
        "securityContext": {"runAsUser": spec.run_as_user, "fsGroup": spec.fs_group, "seccompProfile": {"type": "RuntimeDefault"}},
    })
}

fn container(spec: &PodSpec, plugin: Option<&Id>, container: &Container, names: Names) -> Value {
    let env = container.env.iter().map(|(name, value)| match value {
        Text::Plain(text) => json!({"name": name, "value": escape(text)}),
        Text::Secret(_) => json!({"name": name, "valueFrom": {"secretKeyRef": {"name": names.secret, "key": env_key(spec, plugin, name, value)}}}),
    });
    let amounts = json!({"cpu": container.cpu.map(|cpu| format!("{}m", cpu.0)), "memory": container.memory.map(|memory| format!("{}Mi", memory.0))});
    json!({
        "image": container.image,
        "command": container.command,
        "args": container.args,
        "env": Vec::from_iter(env),
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {"allowPrivilegeEscalation": false},
    })
}

fn probe(probe: &Probe, spec: &PodSpec) -> Value {
    let tcp_ports = spec.ports.iter().filter(|(_, transport)| *transport == Transport::Tcp);
    let port = probe.port.or(tcp_ports.map(|(port, _)| *port).min());
    json!({
        "httpGet": probe.http.as_ref().map(|path| json!({"path": path, "port": port})),
        "tcpSocket": probe.tcp.then(|| json!({"port": port})),
        "exec": {"command": Vec::from_iter(probe.command.iter().flatten().map(|word| escape(word)))},
        "initialDelaySeconds": probe.initial_delay,
        "periodSeconds": probe.period,
        "timeoutSeconds": probe.timeout,
        "failureThreshold": probe.failure_threshold,
        "successThreshold": probe.success_threshold,
    })
}

fn file_volume(secret: bool) -> &'static str {
    if secret { "secret-files" } else { "files" }
}

fn file_volumes(spec: &PodSpec, names: Names) -> Vec<Value> {
    let volume = |secret: bool| {
        let files = spec.files.iter().filter(|file| file.content.is_secret() == secret);
        let item = |file| json!({"key": file_key(file), "path": file_key(file), "mode": if file.executable { 0o755 } else { 0o644 }});
        let items = Some(Vec::from_iter(files.map(item))).filter(|items| !items.is_empty())?;
        Some(match secret {
            true => json!({"name": file_volume(secret), "secret": {"secretName": names.secret, "items": items}}),
            false => json!({"name": file_volume(secret), "configMap": {"name": names.config_map, "items": items}}),
        })
    };
    [false, true].into_iter().filter_map(volume).collect()
}

/// Sorted by path, so that a folder is mounted before what lies in it.
fn mounts(spec: &PodSpec, identity: &Identity) -> Vec<Value> {
    let volumes = spec
        .volumes
        .iter()
        .map(|volume| json!({"name": volumes::volume_name(volume, identity), "mountPath": volume.path}));
    let files = spec.files.iter().map(|file| {
        json!({"name": file_volume(file.content.is_secret()), "mountPath": file.path, "subPath": file_key(file), "readOnly": true})
    });
    let mut mounts: Vec<_> = volumes.chain(files).collect();
    mounts.sort_by(|a, b| a["mountPath"].as_str().cmp(&b["mountPath"].as_str()));
    mounts
}

/// Where the pod runs, and how it resolves names.
fn placement(spec: &PodSpec, identity: &Identity) -> Value {
    let tolerations = spec.tolerations.iter().map(|toleration| {
        let operator = if toleration.value.is_some() { "Equal" } else { "Exists" };
        json!({"key": toleration.key, "operator": operator, "value": toleration.value, "effect": toleration.effect})
    });
    let host = spec
        .configs
        .get("selecthost")
        .map(|host| json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [host]}));
    let dns = spec.dns.as_ref().map(|dns| {
        let domain = &dns.cluster_domain;
        let searches = [format!("{}.svc.{domain}", identity.namespace), format!("svc.{domain}"), domain.clone()];
        json!({"nameservers": [dns.address], "searches": searches, "options": [{"name": "ndots", "value": "5"}]})
    });
    json!({
        "nodeSelector": spec.node_selector,
        "tolerations": Vec::from_iter(tolerations),
        "nodeName": spec.configs.get("selectnode"),
        "affinity": host.map(|host| json!({"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [host]}]},
        }})),
        "hostname": spec.configs.get("hostname"),
        "hostAliases": Vec::from_iter(spec.configs.host_aliases().into_iter().map(|(ip, names)| json!({"ip": ip, "hostnames": names}))),
        "dnsPolicy": dns.is_some().then_some("None"),
        "dnsConfig": dns,
    })
}
