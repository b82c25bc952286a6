//! The `configs` of a task's body: settings that stay with the release rather than in SQL.

use std::{collections::BTreeMap, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::{
    name::{LabelValue, is_dns_label, is_dns_name},
    text,
};

/// Holds only keys that have an effect, with values that make sense.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Configs(BTreeMap<String, String>);

/// Which dependencies a service waits for before it starts.
#[derive(Debug, PartialEq, Eq)]
pub enum Awaited<'a> {
    None,
    All,
    Only(Vec<&'a str>),
}

impl Configs {
    /// Applies a body's keys, and returns a note on those that it ignored.
    pub fn merge(&mut self, changes: &BTreeMap<String, String>) -> Option<String> {
        let mut ignored = Vec::new();
        for (key, value) in changes {
            let value = value.trim();
            match accepts(key, value) {
                None => ignored.push(text::clip(key, 80)),
                Some(_) if value.is_empty() => {
                    self.0.remove(key);
                }
                Some(false) => ignored.push(format!("{key} (invalid value)")),
                Some(true) => {
                    self.0.insert(key.clone(), value.to_owned());
                }
            }
        }
        (!ignored.is_empty()).then(|| format!("ignored configs: {}", text::list(ignored)))
    }

    pub fn clear_cpu(&mut self) {
        self.0.retain(|key, _| !matches!(&**key, "cpurequest" | "cpulimit"));
    }

    /// Without the keys that only say when to start.
    pub fn for_pod(&self) -> Self {
        let mut configs = self.clone();
        configs.0.retain(|key, _| !matches!(&**key, "startup_sequence" | "boot_seq_dep_service_ids"));
        configs
    }

    /// Only the key that explains why a pod isn't scheduled.
    pub fn for_outline(&self) -> Self {
        let mut configs = self.clone();
        configs.0.retain(|key, _| key == "selectnode");
        configs
    }

    pub fn selected_node(&self) -> Option<&str> {
        self.get("selectnode")
    }

    pub fn select_only(&mut self, node: &str) {
        self.0.remove("selecthost");
        self.0.insert("selectnode".into(), node.into());
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn millicores(&self, key: &str) -> Option<u32> {
        self.get(key)?.parse().ok()
    }

    /// Host names by address.
    pub fn host_aliases(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut aliases = BTreeMap::<_, Vec<_>>::new();
        for (key, address) in &self.0 {
            if let Some(name) = key.strip_prefix("host_") {
                aliases.entry(address.as_str()).or_default().push(name);
            }
        }
        aliases
    }

    pub fn awaited(&self) -> Awaited<'_> {
        match (self.get("boot_seq_dep_service_ids"), self.get("startup_sequence")) {
            (Some(ids), _) => Awaited::Only(ids.split(',').map(str::trim).collect()),
            (None, Some(flag)) if flag.eq_ignore_ascii_case("true") => Awaited::All,
            _ => Awaited::None,
        }
    }
}

/// Whether a value is right for a key, or `None` for a key without effect.
fn accepts(key: &str, value: &str) -> Option<bool> {
    Some(match key {
        "cpurequest" | "cpulimit" => value.parse::<u32>().is_ok_and(|millicores| millicores > 0),
        "hostname" => is_dns_label(value),
        "selectnode" => is_dns_name(value),
        "selecthost" => value.parse::<LabelValue>().is_ok(),
        "startup_sequence" => value.to_ascii_lowercase().parse::<bool>().is_ok(),
        "boot_seq_dep_service_ids" => true,
        _ if key.strip_prefix("host_").is_some_and(is_dns_name) => value.parse::<IpAddr>().is_ok(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
        pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    }

    #[test]
    fn keys_merge_and_an_empty_value_removes() {
        let mut configs = Configs::default();
        assert_eq!(
            configs.merge(&changes(&[("cpulimit", "200"), ("hostname", "a"), ("startup_sequence", "TRUE")])),
            None
        );
        let note = configs.merge(&changes(&[("hostname", ""), ("hostnetwork", "true"), ("cpulimit", "-1")]));
        assert_eq!(note.as_deref(), Some("ignored configs: cpulimit (invalid value), hostnetwork"));
        assert_eq!((configs.millicores("cpulimit"), configs.get("hostname")), (Some(200), None));
        assert_eq!(configs.awaited(), Awaited::All);
    }
}
