//! Renders a pod template, and the ConfigMap and Secret that it reads.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};

use super::{
    fields::{int, non_empty, numbered_port, protocol, string_map, to_json},
    placement, pull_secret_name, service_labels,
    variables::escape,
    volumes,
};
use crate::model::{
    definition::{Mistake, PLUGIN_CONFIG_FOLDER, PluginKind},
    digest,
    labels::{self, Part},
    name::{self, Id},
    ports::lowest_tcp_port,
    quantity::Memory,
    release::{Bundle, Container, File, Identity, Pod, PodSpec, Probe, Text},
    secret::Secret,
};

pub(super) const MAIN_CONTAINER: &str = "main";
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
const RESTARTED_BY: &str = "towline/restarted-by";
const PLAIN_FILES_VOLUME: &str = "files";
const SECRET_FILES_VOLUME: &str = "secret-files";

pub fn render(
    spec: PodSpec,
    restart: Option<String>,
    identity: &Identity,
    pool: &str,
    salt: &str,
) -> Result<Pod, Mistake> {
    let (plain_data, secret_data) = contents(&spec);
    let config_map = bundle("config", plain_data, identity, salt)?;
    let secret = bundle("secret", secret_data, identity, salt)?;
    let renderer = PodRenderer {
        spec: &spec,
        identity,
        config_map: config_map.as_ref().map_or("", |bundle| &bundle.name),
        secret: secret.as_ref().map_or("", |bundle| &bundle.name),
    };

    let mut annotations = string_map([(DEFAULT_CONTAINER, MAIN_CONTAINER)]);
    if let Some(task_id) = &restart {
        annotations.insert(RESTARTED_BY.into(), task_id.clone());
    }
    let mut template = core::PodTemplateSpec {
        metadata: Some(ObjectMeta {
            labels: Some(service_labels(pool, identity, Part::Workload)),
            annotations: Some(annotations),
            ..Default::default()
        }),
        spec: Some(renderer.pod(pool)),
    };

    // The digest is of JSON with sorted keys, so it doesn't depend on the order of k8s-openapi's fields.
    let revision = digest::of_json(&to_json(&template), 16);
    let pod_labels = template.metadata.get_or_insert_default().labels.get_or_insert_default();
    pod_labels.insert(labels::REVISION.into(), revision.clone());
    Ok(Pod { spec, template: to_json(&template), config_map, secret, revision, restart })
}

pub fn plugin_config_map(identity: &Identity) -> String {
    identity.name_for("plugins", "")
}

pub fn plugin_config_key(plugin: &Id) -> String {
    format!("{plugin}.json")
}

/// The main container's CPU request and limit. A `configs` key moves the other end if it must.
pub fn cpu_range(spec: &PodSpec) -> (Option<u32>, Option<u32>) {
    let cpu = spec.main.cpu.map(|cpu| cpu.0.get());
    let own_limit = spec.configs.millicores("cpulimit");
    let default_request = [cpu, own_limit].into_iter().flatten().min();
    let request = spec.configs.millicores("cpurequest").or(default_request);
    let limit = own_limit.or(cpu).map(|limit| limit.max(request.unwrap_or(0)));
    (request, limit)
}

fn bundle(
    role: &str,
    data: BTreeMap<String, Secret>,
    identity: &Identity,
    salt: &str,
) -> Result<Option<Bundle>, Mistake> {
    if data.is_empty() {
        return Ok(None);
    }
    Mistake::check_env_and_file_size(data.iter().map(|(key, value)| key.len() + value.expose().len()).sum())?;
    let name = identity.name_for(role, &digest::of_json(&(salt, &data), 32));
    Ok(Some(Bundle { name, data }))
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
    let mut plain = BTreeMap::new();
    let mut secret = BTreeMap::new();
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

struct PodRenderer<'a> {
    spec: &'a PodSpec,
    identity: &'a Identity,
    /// The ConfigMap's name. It is empty if there is none, and then nothing refers to it.
    config_map: &'a str,
    /// The Secret's name, likewise.
    secret: &'a str,
}

impl PodRenderer<'_> {
    fn pod(&self, pool: &str) -> core::PodSpec {
        let spec = self.spec;
        let mut containers = vec![self.main_container()];
        let mut init_containers = Vec::new();
        let mut volumes = volumes::pod_volumes(spec, self.identity);
        volumes.extend(self.file_volumes());

        for (id, kind, plugin) in &spec.plugins {
            volumes.push(self.plugin_volume(id));
            let container = self.plugin_container(id, plugin);
            match kind {
                PluginKind::Init => init_containers.push(container),
                PluginKind::Sidecar => containers.push(core::Container { lifecycle: self.drain(), ..container }),
            }
        }
        core::PodSpec {
            containers,
            init_containers: non_empty(init_containers),
            volumes: non_empty(volumes),
            image_pull_secrets: Some(vec![core::LocalObjectReference { name: pull_secret_name(pool) }]),
            termination_grace_period_seconds: Some(spec.termination_seconds().into()),
            automount_service_account_token: Some(false),
            // With service links, a Service named `db` would set `DB_PORT` in every pod of the namespace.
            enable_service_links: Some(false),
            security_context: Some(core::PodSecurityContext {
                run_as_user: spec.run_as_user.map(|id| id.get().into()),
                fs_group: spec.fs_group.map(|id| id.get().into()),
                seccomp_profile: Some(core::SeccompProfile { type_: "RuntimeDefault".into(), ..Default::default() }),
                ..Default::default()
            }),
            ..placement::pod_spec(spec, self.identity)
        }
    }

    fn main_container(&self) -> core::Container {
        let spec = self.spec;
        let (cpu_request, cpu_limit) = cpu_range(spec);
        let ports = spec.ports.iter().map(|&(port, transport)| core::ContainerPort {
            container_port: int(port.get()),
            protocol: Some(protocol(transport)),
            ..Default::default()
        });
        core::Container {
            name: MAIN_CONTAINER.into(),
            ports: non_empty(ports.collect()),
            readiness_probe: spec.probes.readiness.as_ref().map(|probe| self.probe(probe)),
            liveness_probe: spec.probes.liveness.as_ref().map(|probe| self.probe(probe)),
            startup_probe: spec.probes.startup.as_ref().map(|probe| self.probe(probe)),
            lifecycle: self.drain(),
            resources: resources(cpu_request, cpu_limit, spec.main.memory),
            volume_mounts: non_empty(self.mounts()),
            ..self.container(None, &spec.main)
        }
    }

    fn plugin_container(&self, id: &Id, plugin: &Container) -> core::Container {
        let cpu = plugin.cpu.map(|cpu| cpu.0.get());
        let mut mounts = self.mounts();
        // The config is mounted as a folder, because a file mounted by `subPath` is never refreshed.
        mounts.push(core::VolumeMount {
            name: plugin_name(id),
            mount_path: PLUGIN_CONFIG_FOLDER.into(),
            read_only: Some(true),
            ..Default::default()
        });
        core::Container {
            name: plugin_name(id),
            resources: resources(cpu, cpu, plugin.memory),
            volume_mounts: Some(mounts),
            ..self.container(Some(id), plugin)
        }
    }

    /// The fields that are rendered alike for the main container and for a plugin's.
    fn container(&self, plugin: Option<&Id>, container: &Container) -> core::Container {
        let env = container.env.iter().map(|(name, value)| self.env_var(plugin, name, value));
        core::Container {
            image: Some(container.image.to_string()),
            command: non_empty(container.command.clone()),
            args: non_empty(container.args.clone()),
            env: non_empty(env.collect()),
            security_context: Some(core::SecurityContext {
                allow_privilege_escalation: Some(false),
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    fn env_var(&self, plugin: Option<&Id>, name: &str, value: &Text) -> core::EnvVar {
        match value {
            Text::Plain(text) => core::EnvVar { name: name.into(), value: Some(escape(text)), ..Default::default() },
            Text::Secret(_) => {
                let key = env_key(self.spec, plugin, name, value);
                let selector = core::SecretKeySelector { name: self.secret.into(), key, ..Default::default() };
                let source = core::EnvVarSource { secret_key_ref: Some(selector), ..Default::default() };
                core::EnvVar { name: name.into(), value_from: Some(source), ..Default::default() }
            }
        }
    }

    /// Keeps a container serving while proxies learn that its pod is going.
    fn drain(&self) -> Option<core::Lifecycle> {
        let seconds = self.spec.drain_seconds();
        if seconds == 0 {
            return None;
        }
        let sleep = core::SleepAction { seconds: seconds.into() };
        let handler = core::LifecycleHandler { sleep: Some(sleep), ..Default::default() };
        Some(core::Lifecycle { pre_stop: Some(handler), ..Default::default() })
    }

    fn probe(&self, probe: &Probe) -> core::Probe {
        let mut rendered = core::Probe {
            initial_delay_seconds: Some(int(probe.initial_delay.get())),
            period_seconds: Some(int(probe.period.get())),
            timeout_seconds: Some(int(probe.timeout.get())),
            failure_threshold: Some(int(probe.failure_threshold.get())),
            success_threshold: Some(int(probe.success_threshold.get())),
            ..Default::default()
        };
        if let Some(command) = &probe.command {
            let words = command.iter().map(|word| escape(word));
            rendered.exec = Some(core::ExecAction { command: Some(words.collect()) });
        }
        // A definition is refused if it has an HTTP or TCP probe and no port for it.
        if let Some(port) = probe.port.or(lowest_tcp_port(&self.spec.ports)) {
            if let Some(path) = &probe.http {
                let path = Some(path.to_string());
                rendered.http_get = Some(core::HTTPGetAction { path, port: numbered_port(port), ..Default::default() });
            }
            if probe.tcp {
                rendered.tcp_socket = Some(core::TCPSocketAction { port: numbered_port(port), ..Default::default() });
            }
        }
        rendered
    }

    fn file_volumes(&self) -> Vec<core::Volume> {
        let files = &self.spec.files;
        let plain = Vec::from_iter(files.iter().filter(|file| !file.content.is_secret()).map(file_item));
        let secret = Vec::from_iter(files.iter().filter(|file| file.content.is_secret()).map(file_item));
        let mut volumes = Vec::new();
        if !plain.is_empty() {
            volumes.push(config_map_volume(PLAIN_FILES_VOLUME.into(), self.config_map.into(), plain));
        }
        if !secret.is_empty() {
            let source = core::SecretVolumeSource {
                secret_name: Some(self.secret.into()),
                items: Some(secret),
                ..Default::default()
            };
            volumes.push(core::Volume { name: SECRET_FILES_VOLUME.into(), secret: Some(source), ..Default::default() });
        }
        volumes
    }

    fn plugin_volume(&self, id: &Id) -> core::Volume {
        let item = core::KeyToPath { key: plugin_config_key(id), path: "config.json".into(), ..Default::default() };
        config_map_volume(plugin_name(id), plugin_config_map(self.identity), vec![item])
    }

    /// The mounts are sorted by path, so that a folder is mounted before what lies in it.
    fn mounts(&self) -> Vec<core::VolumeMount> {
        let volumes = self.spec.volumes.iter().map(|volume| core::VolumeMount {
            name: volumes::volume_name(volume, self.identity),
            mount_path: volume.path.to_string(),
            ..Default::default()
        });
        let files = self.spec.files.iter().map(|file| core::VolumeMount {
            name: if file.content.is_secret() { SECRET_FILES_VOLUME } else { PLAIN_FILES_VOLUME }.into(),
            mount_path: file.path.to_string(),
            sub_path: Some(file_key(file)),
            read_only: Some(true),
            ..Default::default()
        });
        let mut mounts = Vec::from_iter(volumes.chain(files));
        mounts.sort_by(|a, b| a.mount_path.cmp(&b.mount_path));
        mounts
    }
}

/// The name of a plugin's container, and of the volume with its config.
fn plugin_name(id: &Id) -> String {
    name::legal(&format!("plugin-{id}"), 63)
}

fn file_item(file: &File) -> core::KeyToPath {
    let mode = if file.executable { 0o755 } else { 0o644 };
    core::KeyToPath { key: file_key(file), path: file_key(file), mode: Some(mode) }
}

fn config_map_volume(name: String, config_map: String, items: Vec<core::KeyToPath>) -> core::Volume {
    let source = core::ConfigMapVolumeSource { name: config_map, items: Some(items), ..Default::default() };
    core::Volume { name, config_map: Some(source), ..Default::default() }
}

/// CPU is in millicores. Memory is both requested and the limit.
fn resources(
    cpu_request: Option<u32>,
    cpu_limit: Option<u32>,
    memory: Option<Memory>,
) -> Option<core::ResourceRequirements> {
    let requests = amounts(cpu_request, memory);
    let limits = amounts(cpu_limit, memory);
    if requests.is_none() && limits.is_none() {
        return None;
    }
    Some(core::ResourceRequirements { requests, limits, ..Default::default() })
}

fn amounts(millicores: Option<u32>, memory: Option<Memory>) -> Option<BTreeMap<String, Quantity>> {
    let mut amounts = BTreeMap::new();
    if let Some(millicores) = millicores {
        amounts.insert("cpu".into(), Quantity(format!("{millicores}m")));
    }
    if let Some(Memory(mebibytes)) = memory {
        amounts.insert("memory".into(), Quantity(format!("{mebibytes}Mi")));
    }
    non_empty(amounts)
}
