//! Sorts a pod's variables and files into a ConfigMap's and a Secret's data, and has its template refer to those.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use serde_json::json;

use super::{escape, fields::int, template::Plan};
use crate::model::{
    definition::Mistake,
    digest,
    keyring::Keyring,
    name::{self, Id},
    release::{Bundle, Container, EnvValue, File, Identity, PodSpec},
    secret::Secret,
};

const PLAIN_FILES_VOLUME: &str = "files";
const SECRET_FILES_VOLUME: &str = "secret-files";
/// Fits between the limit on a service's values and the 1 MiB of a Secret.
const MOST_BYTES_OF_PARTS: usize = 32 * 1024;

type Data = BTreeMap<String, Secret>;

pub(super) struct Config<'a> {
    spec: &'a PodSpec,
    pub config_map: Option<Bundle>,
    pub secret: Option<Bundle>,
}

/// A variable as a container declares it.
struct Declaration<'a> {
    name: String,
    source: ConfigSource<'a>,
}

enum ConfigSource<'a> {
    /// In Kubernetes' syntax.
    Literal(String),
    /// A value of the pod's own Secret.
    Own {
        key: String,
        value: &'a Secret,
    },
    Borrowed {
        secret: &'a str,
        key: &'a str,
    },
}

impl<'a> Config<'a> {
    pub fn new(plan: &'a Plan, identity: &Identity, salt: &str, keys: &Keyring) -> Result<Self, Mistake> {
        let spec = &plan.spec;
        let mut plain = BTreeMap::new();
        let mut secret = BTreeMap::new();
        for file in &spec.files {
            let data = if file.content.is_secret() { &mut secret } else { &mut plain };
            data.insert(file_key(file), file.content.expose().into());
        }
        let plugins = spec.plugins.iter().map(|(id, _, container)| (Some(id), container));
        for (plugin, container) in plugins.chain([(None, &spec.main)]) {
            for declaration in declarations(spec, plugin, container) {
                if let ConfigSource::Own { key, value } = declaration.source {
                    secret.insert(key, value.clone());
                }
            }
        }
        let config_map = bundle(plain, |data| identity.name_for("config", &digest::of_json(&(salt, data), 32)))?;
        let secret_name = |data: &Data| match &plan.secret_name {
            Some(name) => name.clone(),
            None => identity.name_for("secret", &keys.keyed(&digest::of_json(&(salt, data), 32))),
        };
        let secret = bundle(secret, secret_name)?.map(|bundle| with_parts(bundle, &plan.secret_parts));
        Ok(Self { spec, config_map, secret })
    }

    pub fn env(&self, plugin: Option<&Id>, container: &Container) -> Vec<core::EnvVar> {
        let from_secret = |name: String, secret: &str, key: String| {
            let selector = core::SecretKeySelector { name: secret.into(), key, ..Default::default() };
            let source = core::EnvVarSource { secret_key_ref: Some(selector), ..Default::default() };
            core::EnvVar { name, value_from: Some(source), ..Default::default() }
        };
        let variable = |Declaration { name, source }| match source {
            ConfigSource::Literal(text) => core::EnvVar { name, value: Some(text), ..Default::default() },
            ConfigSource::Own { key, .. } => from_secret(name, name_of(&self.secret), key),
            ConfigSource::Borrowed { secret, key } => from_secret(name, secret, key.into()),
        };
        declarations(self.spec, plugin, container).into_iter().map(variable).collect()
    }

    pub fn volumes(&self) -> Vec<core::Volume> {
        let files = &self.spec.files;
        let plain = Vec::from_iter(files.iter().filter(|file| !file.content.is_secret()).map(file_item));
        let secret = Vec::from_iter(files.iter().filter(|file| file.content.is_secret()).map(file_item));
        let mut volumes = Vec::new();
        if !plain.is_empty() {
            volumes.push(config_map_volume(PLAIN_FILES_VOLUME.into(), name_of(&self.config_map).into(), plain));
        }
        if !secret.is_empty() {
            let source = core::SecretVolumeSource {
                secret_name: Some(name_of(&self.secret).into()),
                items: Some(secret),
                ..Default::default()
            };
            volumes.push(core::Volume { name: SECRET_FILES_VOLUME.into(), secret: Some(source), ..Default::default() });
        }
        volumes
    }

    pub fn mounts(&self) -> impl Iterator<Item = core::VolumeMount> {
        self.spec.files.iter().map(|file| core::VolumeMount {
            name: if file.content.is_secret() { SECRET_FILES_VOLUME } else { PLAIN_FILES_VOLUME }.into(),
            mount_path: file.path.to_string(),
            sub_path: Some(file_key(file)),
            read_only: Some(true),
            ..Default::default()
        })
    }
}

/// It is empty if there is no such bundle, and then nothing refers to it.
fn name_of(bundle: &Option<Bundle>) -> &str {
    bundle.as_ref().map_or("", |bundle| &bundle.name)
}

fn bundle(data: Data, name_for: impl Fn(&Data) -> String) -> Result<Option<Bundle>, Mistake> {
    if data.is_empty() {
        return Ok(None);
    }
    Mistake::check_env_and_file_size(data.iter().map(|(key, value)| key.len() + value.expose().len()).sum())?;
    Ok(Some(Bundle { name: name_for(&data), data }))
}

/// Lists the secrets that are only a part of its values. The name stays, because the list changes no pod.
fn with_parts(mut bundle: Bundle, secrets: &[Secret]) -> Bundle {
    let is_part = |secret: &&Secret| {
        let mut values = bundle.data.values();
        values.clone().all(|value| value != *secret) && values.any(|value| value.expose().contains(secret.expose()))
    };
    let mut parts = Vec::new();
    let mut room = MOST_BYTES_OF_PARTS;
    for part in secrets.iter().filter(is_part) {
        if let Some(left) = room.checked_sub(json!(part).to_string().len() + 1) {
            parts.push(part);
            room = left;
        }
    }
    if !parts.is_empty() {
        bundle.data.insert(Bundle::PARTS.into(), json!(parts).to_string().into());
    }
    bundle
}

fn declarations<'a>(spec: &PodSpec, plugin: Option<&Id>, container: &'a Container) -> Vec<Declaration<'a>> {
    let mut declarations = Vec::new();
    for (name, value) in &container.env {
        // A plugin shares the main container's key where it shares the value.
        let owner = plugin.filter(|_| spec.main.env.get(name) != Some(value));
        declare(&mut declarations, owner, name.clone(), value);
    }
    declarations
}

/// The kubelet joins a value's parts, from variables that are declared before it.
fn declare<'a>(declarations: &mut Vec<Declaration<'a>>, plugin: Option<&Id>, name: String, value: &'a EnvValue) {
    let source = match value {
        EnvValue::Plain(text) => ConfigSource::Literal(escape(text)),
        EnvValue::Secret(value) => ConfigSource::Own { key: env_key(plugin, &name), value },
        EnvValue::Borrowed(borrowed) => ConfigSource::Borrowed { secret: &borrowed.name, key: &borrowed.key },
        EnvValue::Joined(parts) => {
            let mut formula = String::new();
            for (at, part) in parts.iter().enumerate() {
                if let EnvValue::Plain(text) = part {
                    formula += &escape(text);
                    continue;
                }
                let part_name = format!("TOWLINE_PART_{}_{at}", digest::hex(&name, 12));
                formula += &format!("$({part_name})");
                declare(declarations, plugin, part_name, part);
            }
            ConfigSource::Literal(formula)
        }
    };
    declarations.push(Declaration { name, source });
}

/// A digest begins with a digit here, so that it can't be the same as an identifier.
fn env_key(plugin: Option<&Id>, name: &str) -> String {
    let name = if name::is_identifier(name) { name.to_owned() } else { format!("0{}", digest::hex(name, 24)) };
    match plugin {
        Some(plugin) => format!("plugin.{}.{name}", digest::hex(&**plugin, 12)),
        None => format!("env.{name}"),
    }
}

fn file_key(file: &File) -> String {
    format!("{}{}", if file.base64 { Bundle::BINARY } else { "file." }, digest::hex(&*file.path, 12))
}

fn file_item(file: &File) -> core::KeyToPath {
    let usual = if file.executable { 0o755 } else { 0o644 };
    let mode = file.mode.as_ref().map_or(usual, |mode| mode.bits());
    core::KeyToPath { key: file_key(file), path: file_key(file), mode: Some(int(mode)) }
}

pub(super) fn config_map_volume(name: String, config_map: String, items: Vec<core::KeyToPath>) -> core::Volume {
    let source = core::ConfigMapVolumeSource { name: config_map, items: Some(items), ..Default::default() };
    core::Volume { name, config_map: Some(source), ..Default::default() }
}
