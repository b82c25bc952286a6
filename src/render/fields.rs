//! Small conversions to the forms that the fields of k8s-openapi's types take.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, apimachinery::pkg::util::intstr::IntOrString};
use serde::Serialize;
use serde_json::Value;

use crate::model::{definition::Transport, quantity::PortNumber};

/// Leaves an empty list or map out of a manifest, where `Some` would write it as `[]` or `{}`.
pub fn non_empty<C>(collection: C) -> Option<C>
where
    for<'a> &'a C: IntoIterator,
{
    let is_empty = (&collection).into_iter().next().is_none();
    if is_empty { None } else { Some(collection) }
}

pub fn string_map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Kubernetes' numbers are signed. Ours are validated to be far below the point where this saturates.
pub fn int(number: u32) -> i32 {
    i32::try_from(number).unwrap_or(i32::MAX)
}

/// For a field that takes a port's number or its name.
pub fn numbered_port(port: PortNumber) -> IntOrString {
    IntOrString::Int(int(port.get()))
}

pub fn protocol(transport: Transport) -> String {
    match transport {
        Transport::Tcp => "TCP".into(),
        Transport::Udp => "UDP".into(),
    }
}

/// A value of a Secret, which is written in base64.
pub fn bytes(text: &str) -> ByteString {
    ByteString(text.into())
}

/// JSON with sorted keys. It could fail only for a map whose keys aren't strings, and none is rendered.
pub fn to_json(object: &impl Serialize) -> Value {
    serde_json::to_value(object).unwrap_or_default()
}

/// Kubernetes expands `$(NAME)` and halves `$$`; this makes it hand the text over unchanged.
pub fn escape(text: &str) -> String {
    text.replace('$', "$$")
}
