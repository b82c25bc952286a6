//! What a handler has composed so far.
//!
//! A handler is called anew for each fact that it asks for. Composing opens sealed values, and renders and hashes a
//! template, so its results are kept from one call to the next.

use std::sync::OnceLock;

use super::facts::Result;
use crate::model::{json, release::Release};

/// It lasts for one decision, in which a handler composes at most one release.
#[derive(Debug, Default)]
pub struct Drafts {
    /// What the definition alone makes of the release.
    pub(super) from_definition: Once<(Release, Vec<String>)>,
    bytes: OnceLock<usize>,
    /// The whole definition, with every fact taken in.
    pub(super) composed: Once<Composed>,
}

impl Drafts {
    /// As JSON, of the release as far as the definition alone makes it. That is nearly all of its bulk.
    pub fn bytes(&self) -> usize {
        self.from_definition.0.get().map_or(0, |(release, _)| *self.bytes.get_or_init(|| json::size(release)))
    }
}

/// The whole definition as a release.
#[derive(Clone, Debug)]
pub struct Composed {
    pub release: Release,
    pub notes: Vec<String>,
    pub release_command: Option<Vec<String>>,
}

#[derive(Debug)]
pub(super) struct Once<T>(OnceLock<T>);

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Once<T> {
    /// Calls `make` unless that has succeeded before.
    pub fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(made) = self.0.get() {
            return Ok(made);
        }
        let made = make()?;
        Ok(self.0.get_or_init(|| made))
    }
}
