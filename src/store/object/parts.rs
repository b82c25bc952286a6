//! Reads one part of an object's JSON into its type.
//!
//! The store must hold every object that exists, so nothing here fails. A part that doesn't fit its
//! type is logged, and counts as empty.

use std::collections::BTreeMap;

use k8s_openapi::{api::discovery::v1::Endpoint, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// Only the fields that don't fit are left out, because the others say whose the object is.
pub fn metadata(object: &Value) -> ObjectMeta {
    if let Some(metadata) = read(object, &object["metadata"]) {
        return metadata;
    }
    let mut fields = object["metadata"].as_object().cloned().unwrap_or_default();
    fields.retain(|name, value| ObjectMeta::deserialize(json!({name: value})).is_ok());
    ObjectMeta::deserialize(fields).unwrap_or_default()
}

pub fn spec<T: DeserializeOwned + Default>(object: &Value) -> T {
    read(object, &object["spec"]).unwrap_or_default()
}

pub fn status<T: DeserializeOwned + Default>(object: &Value) -> T {
    read(object, &object["status"]).unwrap_or_default()
}

/// Of an EndpointSlice.
pub fn endpoints(object: &Value) -> Vec<Endpoint> {
    read(object, &object["endpoints"]).unwrap_or_default()
}

/// `None` if the part is missing or doesn't fit.
fn read<T: DeserializeOwned>(object: &Value, part: &Value) -> Option<T> {
    Option::<T>::deserialize(part).unwrap_or_else(|_| {
        // The parser's message could quote a secret.
        tracing::warn!(uid = uid(object), "the {} of an object can't be read", std::any::type_name::<T>());
        None
    })
}

/// Borrowed, so that a watch need not read all the metadata for it.
pub fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

/// Borrowed, like [`uid`].
pub fn resource_version(object: &Value) -> Option<&str> {
    object["metadata"]["resourceVersion"].as_str()
}

pub fn label<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    non_empty_entry(metadata.labels.as_ref()?, name)
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    non_empty_entry(metadata.annotations.as_ref()?, name)
}

fn non_empty_entry<'a>(entries: &'a BTreeMap<String, String>, name: &str) -> Option<&'a str> {
    entries.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

pub fn non_empty(text: &Option<String>) -> Option<String> {
    text.clone().filter(|text| !text.is_empty())
}

/// The API leaves out a count that is 0.
pub fn count(number: Option<i32>) -> u32 {
    number.and_then(|number| number.try_into().ok()).unwrap_or(0)
}
