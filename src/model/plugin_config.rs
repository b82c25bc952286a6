//! A plugin's config, which is any JSON.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Value, value::RawValue};

/// serde_json reads 127 levels, and a config lies 5 deep in the stored form of its release.
const MAX_DEPTH: usize = 122;

/// It is kept as compact text with sorted keys, because a tree can take a hundred times the memory.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct PluginConfig(Arc<RawValue>);

impl PluginConfig {
    pub fn text(&self) -> &str {
        self.0.get()
    }

    pub fn too_deep() -> String {
        format!("it is nested over {MAX_DEPTH} deep")
    }
}

/// A plugin without a config reads an empty object.
impl Default for PluginConfig {
    fn default() -> Self {
        Self(RawValue::from_string("{}".into()).unwrap_or_default().into())
    }
}

impl PartialEq for PluginConfig {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl<'de> Deserialize<'de> for PluginConfig {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let tree = Value::deserialize(input)?;
        if depth(&tree) > MAX_DEPTH {
            return Err(D::Error::custom(Self::too_deep()));
        }
        let text = serde_json::value::to_raw_value(&tree).map_err(D::Error::custom)?;
        Ok(Self(text.into()))
    }
}

fn depth(json: &Value) -> usize {
    match json {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_becomes_the_same_text() {
        let config: PluginConfig = serde_json::from_str(r#"{"b": [1, 0.50], "a": "\u0041"}"#).unwrap();
        assert_eq!(config.text(), r#"{"a":"A","b":[1,0.5]}"#);
        assert_eq!(PluginConfig::default().text(), "{}");
    }
}
