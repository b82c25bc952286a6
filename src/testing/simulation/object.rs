//! One of the model's objects.

use std::{ops::Deref, sync::Arc};

use serde_json::Value;

use crate::{model::kind::Kind, store::Object};

/// Its JSON, and what the store makes of that. Projecting is costly, so it happens only when the JSON changes.
#[derive(Clone)]
pub struct Modelled {
    json: Arc<Value>,
    pub projected: Arc<Object>,
}

impl Modelled {
    pub fn new(kind: Kind, json: Value) -> Self {
        Self { projected: Arc::new(Object::project(kind, &json)), json: Arc::new(json) }
    }

    pub fn to_json(&self) -> Value {
        Value::clone(&self.json)
    }

    /// Sets `metadata` or `status`.
    pub fn set(&mut self, field: &str, value: Value) {
        if self.json[field] != value {
            let mut json = self.to_json();
            json[field] = value;
            *self = Self::new(self.projected.key.kind, json);
        }
    }
}

impl Deref for Modelled {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.json
    }
}
