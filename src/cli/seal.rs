//! `towline seal`: makes a key, and seals one value or all that the database holds.

use std::{
    fs::{self, OpenOptions},
    io::{ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, anyhow, ensure};
use serde_json::json;

use super::{Session, Verdict, args::Seal, input::read_input, misuse::Misuse, output};
use crate::{
    db::Db,
    model::{
        definition::MAX_CONFIG_BYTES,
        keyring::{self, Keyring},
        text,
    },
};

/// The command's own keys, unless they lack the pool's. The workers could not open what any other key seals.
pub(super) async fn sealing_keys(db: &Db) -> anyhow::Result<Keyring> {
    match db.pool_key().await?.public_key {
        Some(recorded) if !db.keys().has(&recorded) => Keyring::parse(&recorded).map_err(|reason| anyhow!(reason)),
        _ => Ok(db.keys().clone()),
    }
}

impl Session {
    pub(super) async fn seal(&self, Seal { tenant, all, new_key, forget_key, .. }: Seal) -> Verdict {
        if let Some(path) = new_key {
            return self.make_key(&path);
        }
        if forget_key {
            return self.forget_key().await;
        }
        if all {
            return self.seal_all().await;
        }
        let mut keys = self.settings.keys()?;
        if keys.is_empty() {
            keys = sealing_keys(&self.settings.checked_db().await?).await?;
        }
        let no_key = || Misuse("the pool has no key, and TOWLINE_SECRET_KEY_FILE is not set".into());
        let public_key = keys.public_key().ok_or_else(no_key)?;
        match tenant {
            Some(tenant) => self.seal_input(&keys, &tenant),
            None => {
                self.out.show(&json!({"public_key": public_key}), || public_key.clone());
                Ok(true)
            }
        }
    }

    /// It never overwrites a file, which may hold the only key to a pool's secrets.
    fn make_key(&self, path: &Path) -> Verdict {
        let name = path.display();
        let summary = match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Ok(mut file) => {
                let written = file.write_all(keyring::generate().expose().as_bytes()).and_then(|()| file.sync_all());
                written.with_context(|| format!("can't write {name}"))?;
                format!("{name} has a new key. Back it up apart from the database")
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => format!("{name} keeps the key that it has"),
            Err(error) => return Err(anyhow!(error).context(format!("can't create {name}"))),
        };
        let content = fs::read_to_string(path).with_context(|| format!("can't read {name}"))?;
        let keys = Keyring::parse(&content).ok().filter(Keyring::opens_its_own);
        let public_key = keys.and_then(|keys| keys.public_key());
        let public_key = public_key.with_context(|| format!("{name} exists, and begins with no private key"))?;
        self.out.show(&json!({"public_key": public_key}), || format!("{summary}\npublic key: {public_key}"));
        Ok(true)
    }

    async fn forget_key(&self) -> Verdict {
        let db = self.settings.checked_db().await?;
        let public_key = db.pool_key().await?.public_key.context("the pool has no key")?;
        db.forget_key().await?;
        let summary = || format!("forgot {public_key}; the key that all workers have becomes the pool's");
        self.out.show(&json!({"public_key": public_key}), summary);
        Ok(true)
    }

    fn seal_input(&self, keys: &Keyring, tenant: &str) -> Verdict {
        let bytes = read_input(Path::new("-"), MAX_CONFIG_BYTES)?;
        ensure!(bytes.len() <= MAX_CONFIG_BYTES, "the value has over {MAX_CONFIG_BYTES} bytes, the most that fits");
        let value = String::from_utf8(bytes).ok().context("the value is not UTF-8; seal a binary file as base64")?;
        if value.ends_with('\n') && value.lines().count() == 1 {
            output::warn("warning: the line break at the end is sealed too; `printf %s` writes none");
        }
        let sealed = keys.seal(tenant, &value.into())?.unwrap_or_default();
        self.out.show(&json!({"value": sealed, "sealed": true}), || sealed.expose().to_owned());
        Ok(true)
    }

    async fn seal_all(&self) -> Verdict {
        let keys = self.settings.keys()?;
        if keys.is_empty() || !keys.opens_its_own() {
            let reason = "`--all` needs the private key on the first line of TOWLINE_SECRET_KEY_FILE";
            return Err(Misuse(reason.into()).into());
        }
        let sealed = self.settings.checked_db().await?.seal_all().await?;
        for left in &sealed.left {
            output::warn(format_args!("not sealed: {left}"));
        }
        self.out.show(&sealed, || {
            format!("sealed {} and {}", text::count(sealed.values, "value"), text::count(sealed.releases, "release"))
        });
        Ok(sealed.left.is_empty())
    }
}
