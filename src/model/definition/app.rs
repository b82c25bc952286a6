//! An app: some of a tenant's services, which are released together.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    EnvScope, EnvVar, MAX_CONFIG_BYTES, Mistake,
    check::{check_env, ensure},
    null_as_default,
};
use crate::model::name::Id;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct App {
    /// Other tenants may have the same.
    pub id: Id,
    /// For all of its services. A service's own win.
    #[serde(default, deserialize_with = "null_as_default")]
    pub env: Vec<EnvVar>,
}

impl App {
    /// As `towline.faults_of_apps` has it.
    pub const MOST_MEMBERS: usize = 100;

    pub fn check(&self) -> Result<(), Mistake> {
        check_env("env", &self.env)?;
        let plain = self.env.iter().filter(|variable| !variable.sealed);
        let bytes: usize = plain.map(|variable| variable.name.len() + variable.value.expose().len()).sum();
        ensure(
            bytes <= MAX_CONFIG_BYTES,
            "env",
            format_args!("they have over {MAX_CONFIG_BYTES} bytes, the most that fits"),
        )?;
        for (at, variable) in self.env.iter().enumerate() {
            let reason = "an app exports nothing, so its variables take no scope";
            ensure(variable.scope == EnvScope::Inner, format_args!("env[{at}].scope"), reason)?;
        }
        Ok(())
    }
}
