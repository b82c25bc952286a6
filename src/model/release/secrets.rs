//! A release's secrets: where they are, and how they are sealed for storage.
//!
//! All of them go into one age file, as a JSON list in the order of [`Release::secrets_mut`]. So that
//! order is a part of the stored format. The digests of its imports follow, and keyed ones stand in their places.
//! The rest of the release stays readable to SQL, and to commands that have no key.

use super::{Bundle, EnvValue, Pod, PodSpec, Release, Text};
use crate::model::{
    keyring::{Keyring, Unopened},
    outcome::{Code, Outcome},
    secret::Secret,
};

impl Release {
    /// All that a container of the release could print.
    pub fn secrets(&self) -> Vec<Secret> {
        let pods = self.pod.iter().chain(self.canary.as_ref().map(|canary| &canary.pod));
        let data = pods.flat_map(|pod| &pod.secret).flat_map(|bundle| &bundle.data);
        let mut secrets = Vec::new();
        for (key, value) in data {
            if key == Bundle::PARTS {
                secrets.extend(Bundle::parts_in(value));
                continue;
            }
            secrets.push(value.clone());
            if key.starts_with(Bundle::BINARY) {
                secrets.extend(value.decoded().map(|bytes| String::from_utf8_lossy(&bytes).into()));
            }
        }
        secrets
    }

    fn secrets_mut(&mut self) -> Vec<&mut Secret> {
        let mut secrets = Vec::from_iter(self.pod.iter_mut().flat_map(Pod::secrets_mut));
        secrets.extend(self.network.certificates.iter_mut().map(|certificate| &mut certificate.private_key));
        secrets.extend(self.canary.iter_mut().flat_map(|canary| canary.pod.secrets_mut()));
        secrets
    }

    /// The digests of what its pods have imported, by which guesses at a secret could be tested.
    fn imports_mut(&mut self) -> Vec<&mut String> {
        let pods = self.pod.iter_mut().chain(self.canary.as_mut().map(|canary| &mut canary.pod));
        pods.flat_map(|pod| pod.spec.imports.values_mut()).collect()
    }

    /// Whether it has a secret that the other one lacks.
    pub fn adds_secret_to(&self, other: Option<&Release>) -> bool {
        let own = self.clone().take_secrets();
        if own.is_empty() {
            return false;
        }
        let known = other.map(|other| other.clone().take_secrets()).unwrap_or_default();
        own.iter().any(|secret| !known.contains(secret))
    }

    /// Takes the secrets out, and leaves blanks in their places.
    pub fn take_secrets(&mut self) -> Vec<Secret> {
        self.secrets_mut().into_iter().map(std::mem::take).collect()
    }

    /// The release as it is stored under these keys. `None` if sealing would change nothing.
    pub fn to_sealed(&self, keys: &Keyring) -> Result<Option<Self>, age::EncryptError> {
        if !keys.seals() || self.sealed.is_some() {
            return Ok(None);
        }
        let mut stored = self.clone();
        let mut secrets = stored.take_secrets();
        if secrets.is_empty() {
            return Ok(None);
        }
        for digest in stored.imports_mut() {
            secrets.push(Secret::from(digest.as_str()));
            *digest = keys.keyed(digest);
        }
        stored.sealed = keys.seal(&self.identity.tenant_id, &serde_json::json!(secrets).to_string().into())?;
        Ok(Some(stored))
    }

    /// Puts the secrets back. After an error the release is as it was, and still sealed.
    pub fn open(&mut self, keys: &Keyring) -> Result<(), Unopened> {
        let Some(sealed) = &self.sealed else { return Ok(()) };
        let list = keys.open(&self.identity.tenant_id, sealed)?;
        let secrets: Vec<Secret> = serde_json::from_str(list.expose()).map_err(|_| Unopened::Damaged)?;
        let (blanks, imports) = (self.secrets_mut().len(), self.imports_mut().len());
        // Version 0.2.0 left the digests in their places.
        if ![blanks, blanks + imports].contains(&secrets.len()) {
            return Err(Unopened::Damaged);
        }
        let mut secrets = secrets.into_iter();
        for (blank, secret) in self.secrets_mut().into_iter().zip(&mut secrets) {
            *blank = secret;
        }
        for (keyed, digest) in self.imports_mut().into_iter().zip(secrets) {
            digest.expose().clone_into(keyed);
        }
        self.sealed = None;
        Ok(())
    }

    /// Refuses a release that could not be opened, whose objects would have blanks for secrets.
    pub fn require_open(&self, keys: &Keyring) -> Result<(), Outcome> {
        let Some(sealed) = &self.sealed else { return Ok(()) };
        let cause = keys.open(&self.identity.tenant_id, sealed).err().unwrap_or(Unopened::Damaged);
        let remedy = "add that key to TOWLINE_SECRET_KEY_FILE, or define the secrets anew and upgrade the service";
        Err(Outcome::failed(Code::SecretSealed, format!("the release can't be opened: {cause}; {remedy}")))
    }
}

impl Pod {
    fn secrets_mut(&mut self) -> Vec<&mut Secret> {
        let mut secrets = self.spec.secrets_mut();
        secrets.extend(self.secret.iter_mut().flat_map(|bundle| bundle.data.values_mut()));
        secrets
    }
}

impl PodSpec {
    pub fn secrets_mut(&mut self) -> Vec<&mut Secret> {
        let containers = [&mut self.main].into_iter().chain(self.plugins.iter_mut().map(|(_, _, plugin)| plugin));
        let mut secrets = Vec::from_iter(containers.flat_map(|it| it.env.values_mut()).flat_map(EnvValue::secrets_mut));
        for file in &mut self.files {
            if let Text::Secret(secret) = &mut file.content {
                secrets.push(secret);
            }
        }
        secrets
    }
}

impl EnvValue {
    pub fn secrets_mut(&mut self) -> Vec<&mut Secret> {
        match self {
            Self::Secret(secret) => vec![secret],
            Self::Joined(parts) => parts.iter_mut().flat_map(Self::secrets_mut).collect(),
            Self::Plain(_) | Self::Borrowed(_) => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{new_key, varied_releases};

    #[test]
    fn a_sealed_release_shows_no_secret_and_opens_as_it_was() {
        let keys = Keyring::parse(&new_key()).unwrap();
        let mut sealed_ones = 0;
        for release in varied_releases() {
            let mut stored = release.to_sealed(&keys).unwrap().unwrap_or(release.clone());
            let json = serde_json::to_string(&stored).unwrap();
            assert!(
                ["hunter2", "another", "the key", "aHVudGVy"].iter().all(|secret| !json.contains(secret)),
                "{json}"
            );
            if stored.sealed.is_some() {
                sealed_ones += 1;
                assert_eq!(stored.open(&Keyring::default()), Err(Unopened::NoKey));
                assert_eq!(stored.require_open(&Keyring::default()).unwrap_err().code, Some(Code::SecretSealed));
            }
            stored.open(&keys).unwrap();
            assert_eq!(stored, release);
        }
        assert!(sealed_ones >= 2);
    }
}
