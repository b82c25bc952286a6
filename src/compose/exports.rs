//! What a service gives its dependants.

use super::variables::{Values, Variables};
use crate::model::{
    definition::{Endpoint, EnvScope, Mistake, Service},
    digest,
    keyring::Opener,
    release::{EnvValue, object_name},
    secret::Secret,
};

/// Its aliases' addresses, and its outer variables, expanded from its own.
pub fn exports(service: &Service, opener: Opener) -> Result<Values, Mistake> {
    exports_and_their_secrets(service, opener).map(|(exports, _)| exports)
}

/// The same, and the secrets that may have been expanded into them.
pub fn exports_and_their_secrets(service: &Service, opener: Opener) -> Result<(Values, Vec<Secret>), Mistake> {
    let host = object_name(service.name(), service.kind);
    // An ExternalName Service is only a DNS alias, so clients must use the far end's port.
    let domain = Endpoint::domain_among(&service.endpoints);
    let mut addresses = Values::new();
    for port in service.ports.iter().filter(|port| port.inner) {
        let Some(alias) = &port.alias else { continue };
        let port = domain.map_or(port.offered(), |endpoint| endpoint.port_for(port.port, &service.ports));
        addresses.insert(format!("{alias}_HOST"), EnvValue::Plain(host.clone()));
        addresses.insert(format!("{alias}_PORT"), EnvValue::Plain(port.to_string()));
    }
    let mut own = Variables::new(addresses.clone(), service.expand, opener);
    if service.env.iter().any(|variable| variable.sealed) {
        // Only what is exported is opened, so that another value's fault stays its own service's.
        own.set_pending(&service.env);
    } else {
        own = own.with(&service.env)?;
    }
    let mut exports = addresses;
    for variable in service.env.iter().filter(|variable| variable.scope != EnvScope::Inner) {
        if let Some(value) = own.look_up(&variable.name, 0)? {
            exports.insert(variable.name.to_string(), value);
        }
    }
    Ok((exports, own.into_expanded_secrets()))
}

/// A dependant's release records one of these, to tell later whether the exports have changed.
#[derive(Clone, Debug, PartialEq)]
pub struct ExportsDigests {
    pub whole: String,
    /// For a pod that holds no secret. Nothing seals its release, so its digest must test no guess at one.
    pub without_secrets: String,
}

impl ExportsDigests {
    pub fn of(exports: &Values, salt: &str) -> Self {
        let mut blanked = exports.clone();
        for secret in blanked.values_mut().flat_map(EnvValue::secrets_mut) {
            *secret = Secret::default();
        }
        Self { whole: digest::of_json(&(salt, exports), 16), without_secrets: digest::of_json(&(salt, blanked), 16) }
    }

    pub fn both(&self) -> [&String; 2] {
        [&self.whole, &self.without_secrets]
    }
}
