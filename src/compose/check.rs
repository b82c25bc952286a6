//! Makes a release's check ready to run.

use super::variables::Variables;
use crate::model::{
    definition::Mistake,
    keyring::Opener,
    release::{Check, EnvValue, PodSpec},
};

const TARGET: &str = "TOWLINE_TARGET";

/// Gives the pod the address of its target, and returns the command in Kubernetes' syntax.
pub fn prepare(check: &Check, target: Option<String>, spec: &mut PodSpec) -> Result<Vec<String>, Mistake> {
    spec.main.env.extend(target.map(|address| (TARGET.to_owned(), EnvValue::Plain(address))));
    // The values of a release are open already.
    let mut variables = Variables::new(spec.main.env.clone(), check.expand, Opener::Blind);
    check.command.iter().map(|word| variables.argument(word)).collect()
}
