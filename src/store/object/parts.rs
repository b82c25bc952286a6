//! Reads one part of an object's JSON into its type.
//!
//! The store must hold every object that exists, so nothing here fails. A part that doesn't fit its
//! type is logged, and counts as empty.

use std::collections::BTreeMap;

use k8s_openapi::{api::discovery::v1::Endpoint, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{
    Deserialize,
    de::{DeserializeOwned, value::MapDeserializer},
};
use serde_json::Value;

/// Without `managedFields`. Of the rest, only the fields that don't fit are left out,
/// because the others say whose the object is.
pub fn metadata(object: &Value) -> ObjectMeta {
    // `managedFields` is most of the metadata, and is read where it lies.
    let fields = || object["metadata"].as_object().into_iter().flatten().filter(|(name, _)| *name != "managedFields");
    metadata_of(fields()).unwrap_or_else(|_| {
        warn_of::<ObjectMeta>(object);
        metadata_of(fields().filter(|&field| metadata_of([field].into_iter()).is_ok())).unwrap_or_default()
    })
}

fn metadata_of<'a>(fields: impl Iterator<Item = (&'a String, &'a Value)>) -> serde_json::Result<ObjectMeta> {
    ObjectMeta::deserialize(MapDeserializer::new(fields.map(|(name, value)| (name.as_str(), value))))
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

/// The names of a pod's.
pub fn scheduling_gates(object: &Value) -> Vec<&str> {
    let gates = object["spec"]["schedulingGates"].as_array().into_iter().flatten();
    gates.filter_map(|gate| gate["name"].as_str()).collect()
}

/// `None` if the part is missing or doesn't fit.
fn read<T: DeserializeOwned>(object: &Value, part: &Value) -> Option<T> {
    Option::<T>::deserialize(part).unwrap_or_else(|_| {
        warn_of::<T>(object);
        None
    })
}

/// The parser's own message could quote a secret.
fn warn_of<T>(object: &Value) {
    tracing::warn!(uid = uid(object), "the {} of an object can't be read", std::any::type_name::<T>());
}

/// Borrowed, so that a watch need not read all the metadata for it.
pub fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

/// Borrowed, like [`uid`].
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
