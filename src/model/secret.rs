//! Text that may be stored, and must never be shown.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const MASK: &str = "[secret]";

/// It serialises as it is, for storage, but has no `Display`, and hides from `Debug`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The bytes that it stands for as base64, which may be wrapped into lines.
    pub fn decoded(&self) -> Option<Vec<u8>> {
        STANDARD.decode(String::from_iter(self.0.split_ascii_whitespace())).ok()
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(MASK)
    }
}
