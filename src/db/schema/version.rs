//! Which version of Towline this is, and whether it is the one that serves a database.

use std::sync::LazyLock;

use serde::Deserialize;

use super::{SOURCE, newest_migration};
use crate::{
    db::{Error, Result},
    model::digest,
};

/// Such as `0.3.0+48.1f2e3d4c5b6a`: the release, its newest migration, and the digest of `sql/`.
pub fn own_version() -> &'static str {
    static VERSION: LazyLock<String> =
        LazyLock::new(|| format!("{}+{}.{}", env!("CARGO_PKG_VERSION"), newest_migration(), digest::hex(SOURCE, 12)));
    &VERSION
}

/// The row of `towline.pool`. Before schema 48 it has no versions.
#[derive(Debug, Deserialize)]
pub struct Served {
    pub name: Option<String>,
    oldest_schema: i64,
    version: Option<String>,
    #[serde(default)]
    earlier_versions: Vec<String>,
}

impl Served {
    /// [`Error::Outdated`] means that this version may take the database over.
    pub fn check_version(&self) -> Result<()> {
        self.check(own_version(), newest_migration())
    }

    fn check(&self, own: &str, own_schema: i64) -> Result<()> {
        if own_schema < self.oldest_schema {
            return Err(Error::Incompatible(format!(
                "the database needs a Towline that knows schema {}, and this one is {own}: upgrade it",
                self.oldest_schema
            )));
        }
        let Some(serving) = self.version.as_deref() else { return Err(Error::Outdated) };
        if serving == own {
            return Ok(());
        }
        // Two builds of one release can differ in `sql/` alone. The one that came first is then the older.
        let was_replaced = self.earlier_versions.iter().any(|earlier| earlier == own);
        if was_replaced || release_of(own) < release_of(serving) {
            return Err(Error::Incompatible(format!(
                "the database has been upgraded to Towline {serving}, and this one is {own}: upgrade it"
            )));
        }
        Err(Error::Outdated)
    }
}

fn release_of(version: &str) -> Vec<u64> {
    version.split(['.', '+', '-']).take(3).filter_map(|number| number.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_version_takes_over() {
        let served = Served {
            name: None,
            oldest_schema: 50,
            version: Some("0.10.0+50.b".into()),
            earlier_versions: vec!["0.10.0+50.a".into()],
        };
        let verdict = |own, schema| match served.check(own, schema) {
            Ok(()) => "serves",
            Err(Error::Outdated) => "takes over",
            Err(_) => "steps aside",
        };
        assert_eq!(verdict("0.10.0+50.b", 50), "serves");
        assert_eq!(verdict("0.10.0+50.c", 50), "takes over");
        assert_eq!(verdict("0.10.0+51.b", 51), "takes over");
        assert_eq!(verdict("0.10.1+50.b", 50), "takes over");
        assert_eq!(verdict("0.10.0+50.a", 50), "steps aside");
        assert_eq!(verdict("0.10.0+49.c", 49), "steps aside");
        assert_eq!(verdict("0.9.0+50.b", 50), "steps aside");
    }
}
