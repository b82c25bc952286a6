//! Renders a pod template. It is frozen in its release, so a change here reaches only new pods.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};

use super::{
    RenderSettings,
    config::{Config, config_map_volume},
    fields::{int, non_empty, protocol, to_json},
    patch, placement,
    probes::probe,
    pull_secret_name, security, service_labels, volumes,
};
use crate::model::{
    definition::{Mistake, PLUGIN_CONFIG_FOLDER, PluginKind, PullPolicy},
    digest,
    labels::{self, Part},
    name::{self, Id, MAIN_CONTAINER},
    quantity::Memory,
    release::{Build, Builds, Container, Formulas, Identity, Pod, PodSpec, Release, Surroundings},
    secret::Secret,
};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
const RESTARTED_BY: &str = "towline/restarted-by";
const PULLED_FOR: &str = "towline/pulled-for";
const VERSION: &str = "towline/version-digest";
/// With these, Karpenter and the Cluster Autoscaler let a job end before they free its node.
const AGAINST_CONSOLIDATION: [(&str, &str); 2] =
    [("karpenter.sh/do-not-disrupt", "true"), ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")];

/// A pod, before its template has been made.
pub struct Plan {
    pub spec: PodSpec,
    pub builds: Builds,
    pub formulas: Formulas,
    pub restart: Option<String>,
    pub surroundings: Surroundings,
    /// Secrets that were expanded into others.
    pub secret_parts: Vec<Secret>,
    /// A Secret that has these very values already. Otherwise its name is made from them.
    pub secret_name: Option<String>,
}

impl Plan {
    /// The plan from which that pod was made.
    pub fn of(pod: &Pod) -> Self {
        Self {
            spec: pod.spec.clone(),
            builds: pod.builds.clone(),
            formulas: pod.formulas.clone(),
            restart: pod.restart.clone(),
            surroundings: pod.surroundings.clone(),
            secret_parts: pod.secret_parts(),
            secret_name: None,
        }
    }
}

/// What a pod is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role<'a> {
    Serving,
    /// Its template is made from a serving one, so this role only names its config.
    Canary,
    Scheduled,
    /// For a task's Job of that name, which has config objects of its own.
    OneOff(&'a str),
}

/// From `release` it takes only the identity and the version.
pub fn render(plan: Plan, release: &Release, settings: &RenderSettings, salt: &str) -> Result<Pod, Mistake> {
    render_as(if release.is_job() { Role::Scheduled } else { Role::Serving }, plan, release, settings, salt)
}

pub(super) fn render_as(
    role: Role,
    plan: Plan,
    release: &Release,
    settings: &RenderSettings,
    salt: &str,
) -> Result<Pod, Mistake> {
    let identity = &release.identity;
    let pool = &settings.pool;
    let salt = match role {
        Role::OneOff(job) => &format!("{salt}/{job}"),
        Role::Serving | Role::Canary | Role::Scheduled => salt,
    };
    let config = Config::new(&plan, identity, salt, &settings.keys)?;
    let Plan { spec, builds, surroundings, .. } = &plan;
    let renderer = PodRenderer { role, spec, builds, identity, config: &config, surroundings, pool };
    let mut template =
        core::PodTemplateSpec { metadata: Some(metadata(role, &plan, release, pool)), spec: Some(renderer.pod()) };
    if let Some(operators) = &plan.spec.house_rules.patch {
        patch::apply(operators, &mut template);
    }

    // The digest is of JSON with sorted keys, so it doesn't depend on the order of k8s-openapi's fields.
    let revision = digest::of_json(&to_json(&template), 16);
    let pod_labels = template.metadata.get_or_insert_default().labels.get_or_insert_default();
    pod_labels.insert(labels::REVISION.into(), revision.clone());
    let Config { config_map, secret, .. } = config;
    let Plan { spec, builds, formulas, restart, surroundings, .. } = plan;
    Ok(Pod {
        spec,
        template: to_json(&template),
        config_map,
        secret,
        revision,
        restart,
        surroundings,
        builds,
        formulas,
    })
}

fn metadata(role: Role, Plan { spec, builds, restart, .. }: &Plan, release: &Release, pool: &str) -> ObjectMeta {
    let left_out = &spec.house_rules.left_out;
    let own_labels = spec.options.labels.iter().filter(|(key, _)| !left_out.contains(key));
    let mut labels = BTreeMap::from_iter(own_labels.map(|(key, value)| (key.to_string(), value.to_string())));
    let part = if matches!(role, Role::OneOff(_)) { Part::Job } else { Part::Workload };
    labels.extend(service_labels(pool, &release.identity, part));
    if role != Role::Serving {
        labels.remove(labels::SERVICE);
        labels.insert(labels::JOB_OF.into(), release.identity.service_id.to_string());
    }

    let own_annotations = spec.options.annotations.iter().filter(|(key, _)| !left_out.contains(key));
    let mut annotations = BTreeMap::from_iter(own_annotations.map(|(key, value)| (key.to_string(), value.clone())));
    annotations.insert(DEFAULT_CONTAINER.into(), MAIN_CONTAINER.into());
    if role != Role::Serving {
        for (key, value) in AGAINST_CONSOLIDATION {
            annotations.entry(key.into()).or_insert(value.into());
        }
    }
    if let Some(task_id) = restart {
        annotations.insert(RESTARTED_BY.into(), task_id.clone());
    }
    for build in builds.values() {
        if let Build::PulledFor(task_id) = build {
            annotations.insert(PULLED_FOR.into(), task_id.clone());
        }
    }
    if let Some(version) = &release.version
        && spec.follows_version()
    {
        annotations.insert(VERSION.into(), digest::hex(version, 16));
    }
    ObjectMeta { labels: Some(labels), annotations: Some(annotations), ..Default::default() }
}

pub(super) fn plugin_config_map(role: Role, identity: &Identity) -> String {
    match role {
        Role::Serving | Role::Scheduled => identity.name_for("plugins", ""),
        Role::Canary => identity.name_for("plugins", "canary"),
        Role::OneOff(job) => identity.name_for("plugins", job),
    }
}

pub fn plugin_config_key(plugin: &Id) -> String {
    format!("{plugin}.json")
}

struct PodRenderer<'a> {
    role: Role<'a>,
    spec: &'a PodSpec,
    builds: &'a Builds,
    identity: &'a Identity,
    config: &'a Config<'a>,
    surroundings: &'a Surroundings,
    pool: &'a str,
}

impl PodRenderer<'_> {
    fn pod(&self) -> core::PodSpec {
        let spec = self.spec;
        let mut volumes = volumes::pod_volumes(spec, self.identity);
        volumes.extend(self.config.volumes());
        let mut init_containers = Vec::new();
        let mut sidecars = Vec::new();
        for (id, kind, plugin) in &spec.plugins {
            volumes.push(self.plugin_volume(id));
            let container = self.plugin_container(id, plugin);
            match kind {
                PluginKind::Init => init_containers.push(container),
                // Kubernetes starts such an init container before the main one, and stops it after that.
                PluginKind::Sidecar => {
                    sidecars.push(core::Container { restart_policy: Some("Always".into()), ..container })
                }
            }
        }
        init_containers.extend(sidecars);

        let account = spec.options.service_account.as_ref();
        core::PodSpec {
            containers: vec![self.main_container()],
            init_containers: non_empty(init_containers),
            restart_policy: (self.role != Role::Serving).then(|| "Never".into()),
            volumes: non_empty(volumes),
            image_pull_secrets: Some(self.pull_secrets()),
            termination_grace_period_seconds: Some((self.drain_seconds() + spec.grace_seconds).into()),
            service_account_name: account.map(ToString::to_string),
            // The API server copies each of these two fields into the other. If Towline owned only one, the other
            // would bring a removed account back.
            service_account: account.map(ToString::to_string),
            automount_service_account_token: Some(account.is_some()),
            // With service links, a Service named `db` would set `DB_PORT` in every pod of the namespace.
            enable_service_links: Some(false),
            security_context: Some(security::of_pod(spec)),
            ..placement::pod_spec(spec, self.identity, self.surroundings, self.pool)
        }
    }

    fn pull_secrets(&self) -> Vec<core::LocalObjectReference> {
        let own = pull_secret_name(self.pool);
        let of_account = self.surroundings.pull_secrets.iter().filter(|name| **name != own).cloned();
        [own.clone()].into_iter().chain(of_account).map(|name| core::LocalObjectReference { name }).collect()
    }

    fn main_container(&self) -> core::Container {
        let spec = self.spec;
        let ports = spec.ports.iter().map(|&(port, transport)| core::ContainerPort {
            container_port: int(port.get()),
            protocol: Some(protocol(transport)),
            ..Default::default()
        });
        let (cpu_request, cpu_limit) = spec.cpu_range();
        let mut requests = amounts(cpu_request, spec.main.memory_request.or(spec.main.memory));
        let mut limits = amounts(cpu_limit, spec.main.memory);
        for (name, amount) in &spec.options.resources {
            requests.insert(name.to_string(), Quantity(amount.text().into()));
            limits.insert(name.to_string(), Quantity(amount.text().into()));
        }
        core::Container {
            name: MAIN_CONTAINER.into(),
            ports: non_empty(ports.collect()),
            readiness_probe: spec.probes.readiness.as_ref().map(|it| probe(it, spec)),
            liveness_probe: spec.probes.liveness.as_ref().map(|it| probe(it, spec)),
            startup_probe: spec.probes.startup.as_ref().map(|it| probe(it, spec)),
            lifecycle: self.drain(),
            resources: resources(requests, limits),
            volume_mounts: non_empty(self.mounts()),
            ..self.container(None, &spec.main)
        }
    }

    fn plugin_container(&self, id: &Id, plugin: &Container) -> core::Container {
        let limits = amounts(plugin.cpu.map(|cpu| cpu.0.get()), plugin.memory);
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
            resources: resources(limits.clone(), limits),
            volume_mounts: Some(mounts),
            ..self.container(Some(id), plugin)
        }
    }

    /// The fields that are rendered alike for the main container and for a plugin's.
    fn container(&self, plugin: Option<&Id>, container: &Container) -> core::Container {
        let tag = &container.image;
        let (image, pull_policy) = match self.builds.get(tag) {
            // A node that has the build can then start it, whatever has become of the registry.
            Some(Build::Digest(digest)) => {
                (format!("{tag}@{digest}"), self.spec.options.pull_policy.unwrap_or(PullPolicy::IfNotPresent))
            }
            Some(Build::PulledFor(_)) => (tag.to_string(), PullPolicy::Always),
            None => (tag.to_string(), self.spec.pull_policy(container)),
        };
        // Left to the API server, the policy would stay that of the workload's first image.
        let pull_policy = match pull_policy {
            PullPolicy::Always => "Always",
            PullPolicy::IfNotPresent => "IfNotPresent",
        };
        core::Container {
            image: Some(image),
            image_pull_policy: Some(pull_policy.into()),
            command: non_empty(container.command.clone()),
            args: non_empty(container.args.clone()),
            env: non_empty(self.config.env(plugin, container)),
            security_context: Some(security::of_container(self.spec)),
            ..Default::default()
        }
    }

    /// A job's pod gets no traffic, whatever its service says.
    fn drain_seconds(&self) -> u32 {
        if self.role == Role::Serving { self.spec.drain_seconds(self.surroundings) } else { 0 }
    }

    /// Keeps a container serving while proxies learn that its pod is going.
    fn drain(&self) -> Option<core::Lifecycle> {
        let seconds = self.drain_seconds();
        if seconds == 0 {
            return None;
        }
        let sleep = core::SleepAction { seconds: seconds.into() };
        let handler = core::LifecycleHandler { sleep: Some(sleep), ..Default::default() };
        Some(core::Lifecycle { pre_stop: Some(handler), ..Default::default() })
    }

    fn plugin_volume(&self, id: &Id) -> core::Volume {
        let item = core::KeyToPath { key: plugin_config_key(id), path: "config.json".into(), ..Default::default() };
        config_map_volume(plugin_name(id), plugin_config_map(self.role, self.identity), vec![item])
    }

    /// The mounts are sorted by path, so that a folder is mounted before what lies in it.
    fn mounts(&self) -> Vec<core::VolumeMount> {
        let volumes = self.spec.volumes.iter().map(|volume| core::VolumeMount {
            name: volumes::volume_name(volume, self.identity),
            mount_path: volume.path.to_string(),
            ..Default::default()
        });
        let mut mounts = Vec::from_iter(volumes.chain(self.config.mounts()));
        mounts.sort_by(|a, b| a.mount_path.cmp(&b.mount_path));
        mounts
    }
}

/// The name of a plugin's container, and of the volume with its config.
pub fn plugin_name(id: &Id) -> String {
    name::legal(&format!("plugin-{id}"), 63)
}

type Amounts = BTreeMap<String, Quantity>;

fn resources(requests: Amounts, limits: Amounts) -> Option<core::ResourceRequirements> {
    if requests.is_empty() && limits.is_empty() {
        return None;
    }
    Some(core::ResourceRequirements { requests: non_empty(requests), limits: non_empty(limits), ..Default::default() })
}

pub(super) fn amounts(millicores: Option<u32>, memory: Option<Memory>) -> Amounts {
    let mut amounts = BTreeMap::new();
    if let Some(millicores) = millicores {
        amounts.insert("cpu".into(), Quantity(format!("{millicores}m")));
    }
    if let Some(Memory(mebibytes)) = memory {
        amounts.insert("memory".into(), Quantity(format!("{mebibytes}Mi")));
    }
    amounts
}
