//! The ConfigMaps and the Secret from which a pod reads its variables, its files and its plugins' configs.

use k8s_openapi::{ByteString, api::core::v1 as core};

use super::{
    Manifest, Renderer,
    fields::{bytes, non_empty},
    template::{self, Role},
};
use crate::model::{
    kind::Kind,
    labels::Part,
    release::{Bundle, Pod},
    secret::Secret,
};

impl Renderer<'_> {
    pub(super) fn config(&self, role: Role, pod: &Pod) -> Vec<Manifest> {
        // A task's Job has copies of its own, which belong to no release.
        let is_one_off = matches!(role, Role::OneOff(_));
        let config = if is_one_off { Part::Job } else { Part::Config };
        let plugins = if is_one_off { Part::Job } else { Part::Plugins };
        let mut objects = Vec::new();
        objects.extend(pod.config_map.as_ref().map(|bundle| self.config_map(config, bundle)));
        objects.extend(pod.secret.as_ref().map(|bundle| self.secret(config, bundle)));
        objects.extend(self.plugin_configs(plugins, role));
        objects
    }

    fn config_map(&self, part: Part, bundle: &Bundle) -> Manifest {
        let (binary, text): (Vec<_>, Vec<_>) = bundle.data.iter().partition(|(key, _)| key.starts_with(Bundle::BINARY));
        let config_map = core::ConfigMap {
            data: non_empty(text.into_iter().map(|(key, value)| (key.clone(), value.expose().to_owned())).collect()),
            binary_data: non_empty(binary.into_iter().map(|(key, value)| (key.clone(), content(key, value))).collect()),
            ..Default::default()
        };
        self.manifest(Kind::ConfigMap, part, bundle.name.clone(), config_map)
    }

    fn secret(&self, part: Part, bundle: &Bundle) -> Manifest {
        let data = bundle.data.iter().map(|(key, value)| (key.clone(), content(key, value)));
        let secret = core::Secret { data: non_empty(data.collect()), ..Default::default() };
        self.manifest(Kind::Secret, part, bundle.name.clone(), secret)
    }

    fn plugin_configs(&self, part: Part, role: Role) -> Option<Manifest> {
        let configs = &self.release.plugin_configs;
        if configs.is_empty() {
            return None;
        }
        let data = configs.iter().map(|(id, config)| (template::plugin_config_key(id), config.text().to_owned()));
        let config_map = core::ConfigMap { data: Some(data.collect()), ..Default::default() };
        let name = template::plugin_config_map(role, &self.release.identity);
        Some(self.manifest(Kind::ConfigMap, part, name, config_map))
    }
}

/// Whether that Secret gives a pod the bundle's values.
pub fn holds_bundle(secret: &core::Secret, bundle: &Bundle) -> bool {
    let Some(data) = &secret.data else { return false };
    let mut values = bundle.data.iter().filter(|(key, _)| *key != Bundle::PARTS);
    let keys = data.keys().filter(|key| *key != Bundle::PARTS);
    keys.count() == values.clone().count() && values.all(|(key, value)| data.get(key) == Some(&content(key, value)))
}

fn content(key: &str, value: &Secret) -> ByteString {
    // It was checked to be base64 before it was released.
    if key.starts_with(Bundle::BINARY) {
        ByteString(value.decoded().unwrap_or_default())
    } else {
        bytes(value.expose())
    }
}
