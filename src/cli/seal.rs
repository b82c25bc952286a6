//! `towline seal`: seals one value, or all that the database holds.

use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::json;

use super::{Session, Verdict, args::Seal, input::read_input, output, usage::Usage};
use crate::model::{definition::MAX_CONFIG_BYTES, keyring::Keyring, text};

impl Session {
    pub(super) async fn seal(&self, Seal { tenant, all, .. }: Seal) -> Verdict {
        let keys = self.settings.keys()?;
        let public_key = keys.public_key().ok_or_else(|| Usage("TOWLINE_SECRET_KEY_FILE is not set".into()))?;
        match tenant {
            Some(tenant) => self.seal_input(&keys, &tenant),
            None if all && !keys.opens_its_own() => {
                Err(Usage("`--all` needs the private key on the first line of TOWLINE_SECRET_KEY_FILE".into()).into())
            }
            None if all => self.seal_all().await,
            None => {
                self.out.show(&json!({"public_key": public_key}), || public_key.clone());
                Ok(true)
            }
        }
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
