//! Keys for sealing secrets.

use age::secrecy::ExposeSecret;

use super::*;

pub const KEY_FILE: &str = "TOWLINE_SECRET_KEY_FILE";
pub const PLAIN_SECRETS: &str = "TOWLINE_PLAIN_SECRETS";

#[expect(deprecated, reason = "it is the kind that `age-keygen` makes")]
pub fn new_key() -> String {
    age::x25519::Identity::generate().to_string().expose_secret().to_owned()
}

impl World {
    /// For its commands and new workers.
    pub fn use_keys(&mut self, keys: &[&str]) {
        let file = self.write_file(&format!("{}.keys", fastrand::u32(..)), &keys.join("\n"));
        self.env.insert(KEY_FILE.into(), file);
        self.env.remove(PLAIN_SECRETS);
    }
}
