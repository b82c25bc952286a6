//! Seals the secrets of a file, before it is written to the database.

use super::{Document, FileError};
use crate::model::{
    definition::{EnvVar, Mistake},
    keyring::{Keyring, Unopened},
    secret::Secret,
};

/// A value that is a secret.
struct Place<'a> {
    field: String,
    value: &'a mut Secret,
    is_sealed: &'a mut bool,
}

impl Document {
    /// It also refuses a sealed value that no worker could open, as far as these keys can tell.
    pub fn seal(&mut self, keys: &Keyring) -> Result<(), FileError> {
        let tenant = self.tenant.id.clone();
        let result = self.secrets().into_iter().try_for_each(|place| seal(place, keys, &tenant));
        result.map_err(|mistake| self.locate(mistake))
    }

    fn secrets(&mut self) -> Vec<Place<'_>> {
        let mut places = Vec::new();
        for (at, certificate) in self.certificates.iter_mut().enumerate() {
            let field = format!("certificates[{at}].private_key");
            places.push(Place { field, value: &mut certificate.private_key, is_sealed: &mut certificate.sealed });
        }
        for (at, app) in self.apps.iter_mut().enumerate() {
            places.extend(variables(format!("apps[{at}]"), &mut app.env));
        }
        for (at, service) in self.services.iter_mut().enumerate() {
            places.extend(variables(format!("services[{at}]"), &mut service.env));
            for (number, plugin) in service.plugins.iter_mut().enumerate() {
                places.extend(variables(format!("services[{at}].plugins[{number}]"), &mut plugin.env));
            }
            for (number, file) in service.config_files.iter_mut().enumerate().filter(|(_, it)| it.secret || it.sealed) {
                let field = format!("services[{at}].config_files[{number}].content");
                places.push(Place { field, value: &mut file.content, is_sealed: &mut file.sealed });
            }
        }
        places
    }
}

fn variables(owner: String, env: &mut [EnvVar]) -> impl Iterator<Item = Place<'_>> {
    let secrets = env.iter_mut().enumerate().filter(|(_, it)| (it.secret || it.sealed) && it.from_secret.is_none());
    secrets.map(move |(at, it)| Place {
        field: format!("{owner}.env[{at}].value"),
        value: &mut it.value,
        is_sealed: &mut it.sealed,
    })
}

fn seal(Place { field, value, is_sealed }: Place, keys: &Keyring, tenant: &str) -> Result<(), Mistake> {
    if *is_sealed {
        return match keys.open(tenant, value) {
            Ok(_) | Err(Unopened::NoKey) => Ok(()),
            Err(cause) => Err(Mistake::new(field, cause)),
        };
    }
    if let Some(sealed) = keys.seal(tenant, value).map_err(|error| Mistake::new(field, error))? {
        *value = sealed;
        *is_sealed = true;
    }
    Ok(())
}
