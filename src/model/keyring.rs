//! The pool's keys, which seal secrets so that the database holds none in plain text.
//!
//! A sealed value is an armoured age file. Its plain text is the tenant's id, a newline and the
//! value, so one that is copied into another tenant's rows doesn't open.

use std::{fmt, io::Read, sync::Arc};

use age::{DecryptError, Decryptor, armor::ArmoredReader, pq, secrecy::ExposeSecret, x25519};
use parking_lot::Mutex;
use ring::hmac;

use super::{
    digest,
    outcome::{Code, Outcome},
    secret::Secret,
};

const ARMOUR: &str = "-----BEGIN AGE ENCRYPTED FILE-----";

/// Begins a keyed digest. No hex digit is that letter.
const KEYED: char = 'k';

/// The first key seals, and all open. Its clones share its [`Storage`].
#[derive(Clone, Default)]
pub struct Keyring {
    keys: Arc<[Key]>,
    storage: Arc<Mutex<Storage>>,
}

/// What becomes of a secret that is to be stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Storage {
    Sealed,
    /// The operator has chosen to do without a key.
    Plain,
    /// Only what is stored in plain text already is stored so again.
    #[default]
    Refused,
}

struct Key {
    public: PublicKey,
    /// `None` where only the public key was given.
    private: Option<PrivateKey>,
}

struct PrivateKey {
    identity: Box<dyn age::Identity + Send + Sync>,
    for_digests: hmac::Key,
}

impl PrivateKey {
    fn new(identity: impl age::Identity + Send + Sync + 'static, line: &str) -> Self {
        Self { identity: Box::new(identity), for_digests: hmac::Key::new(hmac::HMAC_SHA256, line.as_bytes()) }
    }

    fn keyed(&self, digest: &str) -> String {
        format!("{KEYED}{}", digest::hex(hmac::sign(&self.for_digests, digest.as_bytes()), 32))
    }
}

/// The failure of a task that would have to store that in plain text.
pub fn missing(what: &str) -> Outcome {
    let message = format!(
        "the pool has no key to seal {what} with: make one by `towline seal --new-key FILE`, and give it to every \
         worker as TOWLINE_SECRET_KEY_FILE"
    );
    Outcome::failed(Code::SecretKeyMissing, message)
}

/// A new key, in the form in which `age-keygen` writes one.
#[expect(deprecated, reason = "most programs and libraries for age know only such keys")]
pub fn generate() -> Secret {
    let identity = x25519::Identity::generate();
    format!("# public key: {}\n{}\n", identity.to_public(), identity.to_string().expose_secret()).into()
}

pub fn is_keyed(digest: &str) -> bool {
    digest.starts_with(KEYED)
}

enum PublicKey {
    #[expect(deprecated, reason = "most programs and libraries for age know only such keys")]
    Classic(x25519::Recipient),
    PostQuantum(Box<pq::Recipient>),
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Classic(key) => key.fmt(f),
            Self::PostQuantum(key) => key.fmt(f),
        }
    }
}

/// None of these quotes the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unopened {
    #[error("it is sealed, and TOWLINE_SECRET_KEY_FILE gives no private key")]
    NoKey,
    #[error("it was sealed for a key that is not in TOWLINE_SECRET_KEY_FILE")]
    OtherKey,
    #[error("it is marked as sealed, and is no whole age file in ASCII armour")]
    Damaged,
    #[error("it was not sealed for this tenant: its text must begin with the tenant's id and a newline")]
    OtherTenant,
    #[error("what is sealed in it is not UTF-8 text")]
    NotText,
}

impl Key {
    fn parse(line: &str) -> Option<Self> {
        if let Ok(identity) = line.parse::<x25519::Identity>() {
            let public = PublicKey::Classic(identity.to_public());
            return Some(Self { public, private: Some(PrivateKey::new(identity, line)) });
        }
        if let Ok(identity) = line.parse::<pq::Identity>() {
            let public = PublicKey::PostQuantum(Box::new(identity.to_public()));
            return Some(Self { public, private: Some(PrivateKey::new(identity, line)) });
        }
        let classic = line.parse().map(PublicKey::Classic);
        let public = classic.or_else(|_| line.parse().map(|key| PublicKey::PostQuantum(Box::new(key)))).ok()?;
        Some(Self { public, private: None })
    }
}

impl Keyring {
    /// Reads a file as `age-keygen` writes it. The error never quotes a line.
    pub fn parse(text: &str) -> Result<Self, String> {
        let lines = (1..).zip(text.lines().map(str::trim));
        let mut keys = Vec::new();
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            keys.push(Key::parse(line).ok_or_else(|| format!("line {number} is no age key"))?);
        }
        if keys.is_empty() {
            return Err("it holds no key".into());
        }
        Ok(Self { keys: keys.into(), storage: Arc::new(Mutex::new(Storage::Sealed)) })
    }

    pub fn storage(&self) -> Storage {
        *self.storage.lock()
    }

    pub fn set_storage(&self, storage: Storage) {
        *self.storage.lock() = storage;
    }

    /// Whether what is stored now is sealed. It is not while some workers of a pool in plain text lack the key.
    pub fn seals(&self) -> bool {
        self.storage() == Storage::Sealed
    }

    /// A digest of something secret, as it may be stored or put into a name: without the key, it tests no guess.
    pub fn keyed(&self, digest: &str) -> String {
        match self.keys.first().and_then(|key| key.private.as_ref()) {
            Some(key) if self.seals() && !is_keyed(digest) => key.keyed(digest),
            _ => digest.to_owned(),
        }
    }

    /// Whether what is on record is that digest, as it is or as any of the keys has keyed it.
    pub fn is_record_of(&self, record: &Option<String>, digest: &Option<String>) -> bool {
        let (Some(record), Some(digest)) = (record, digest) else { return record == digest };
        record == digest || self.keys.iter().flat_map(|key| &key.private).any(|key| key.keyed(digest) == *record)
    }

    pub fn has(&self, public_key: &str) -> bool {
        self.keys.iter().any(|key| key.public.to_string() == public_key)
    }

    pub fn opens(&self, public_key: &str) -> bool {
        self.keys.iter().any(|key| key.private.is_some() && key.public.to_string() == public_key)
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// The key that seals.
    pub fn public_key(&self) -> Option<String> {
        self.keys.first().map(|key| key.public.to_string())
    }

    pub fn opens_any(&self) -> bool {
        self.keys.iter().any(|key| key.private.is_some())
    }

    /// Whether it could open whatever it seals.
    pub fn opens_its_own(&self) -> bool {
        self.keys.first().is_none_or(|key| key.private.is_some())
    }

    /// `None` without a key.
    pub fn seal(&self, tenant: &str, value: &Secret) -> Result<Option<Secret>, age::EncryptError> {
        let Some(key) = self.keys.first() else { return Ok(None) };
        let plain = format!("{tenant}\n{}", value.expose());
        let sealed = match &key.public {
            PublicKey::Classic(key) => age::encrypt_and_armor(key, plain.as_bytes())?,
            PublicKey::PostQuantum(key) => age::encrypt_and_armor(&**key, plain.as_bytes())?,
        };
        Ok(Some(sealed.into()))
    }

    pub fn open(&self, tenant: &str, sealed: &Secret) -> Result<Secret, Unopened> {
        open(&self.keys, tenant, sealed)
    }

    /// Whether the key that seals is one that opens this value.
    pub fn has_sealed(&self, tenant: &str, sealed: &Secret) -> bool {
        open(self.keys.get(..1).unwrap_or_default(), tenant, sealed).is_ok()
    }
}

fn open(keys: &[Key], tenant: &str, sealed: &Secret) -> Result<Secret, Unopened> {
    let armoured = sealed.expose().trim();
    if !armoured.starts_with(ARMOUR) {
        return Err(Unopened::Damaged);
    }
    let file = Decryptor::new_buffered(ArmoredReader::new(armoured.as_bytes())).map_err(|_| Unopened::Damaged)?;
    let identities = || keys.iter().filter_map(|key| Some(&*key.private.as_ref()?.identity as &dyn age::Identity));
    let mut reader = file.decrypt(identities()).map_err(|error| match error {
        DecryptError::NoMatchingKeys if identities().next().is_none() => Unopened::NoKey,
        DecryptError::NoMatchingKeys => Unopened::OtherKey,
        _ => Unopened::Damaged,
    })?;
    let mut plain = Vec::new();
    reader.read_to_end(&mut plain).map_err(|_| Unopened::Damaged)?;
    let plain = String::from_utf8(plain).map_err(|_| Unopened::NotText)?;
    match plain.split_once('\n') {
        Some((owner, value)) if owner == tenant => Ok(value.into()),
        _ => Err(Unopened::OtherTenant),
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Keyring").field(&self.public_key()).finish()
    }
}

/// Opens the sealed values of one tenant's definitions.
#[derive(Clone, Copy)]
pub enum Opener<'a> {
    Keys {
        keys: &'a Keyring,
        tenant: &'a str,
    },
    /// Takes every sealed value for empty, so that all else can be compared without a key.
    Blind,
}

impl Opener<'_> {
    /// The text of a value that may be sealed.
    pub fn read(self, value: &Secret, is_sealed: bool) -> Result<Secret, Unopened> {
        match self {
            _ if !is_sealed => Ok(value.clone()),
            Self::Keys { keys, tenant } => keys.open(tenant, value),
            Self::Blind => Ok(Secret::default()),
        }
    }
}

#[cfg(test)]
mod tests {
    use age::secrecy::ExposeSecret;

    use super::*;
    use crate::testing::new_key;

    fn sealed(keys: &Keyring, value: &str) -> Secret {
        keys.seal("acme", &value.into()).unwrap().unwrap()
    }

    #[test]
    fn the_first_key_seals_and_all_open() {
        let old = new_key();
        let new = pq::Identity::generate().to_string().expose_secret().to_owned();
        let before = Keyring::parse(&old).unwrap();
        let after = Keyring::parse(&format!("# created: today\r\n{new}\r\n\r\n {old}\r\n")).unwrap();
        for value in ["", "two\nlines\n", "商店"] {
            assert_eq!(after.open("acme", &sealed(&before, value)), Ok(value.into()));
            assert_eq!(after.open("acme", &sealed(&after, value)), Ok(value.into()));
        }
        assert_eq!(before.open("acme", &sealed(&after, "a")), Err(Unopened::OtherKey));
        assert_eq!([&before, &after].map(|keys| after.has_sealed("acme", &sealed(keys, "a"))), [false, true]);
    }

    #[test]
    fn a_public_key_seals_and_opens_nothing() {
        let keys = Keyring::parse(&new_key()).unwrap();
        let public = Keyring::parse(&keys.public_key().unwrap()).unwrap();
        assert_eq!(keys.open("acme", &sealed(&public, "a")), Ok("a".into()));
        assert_eq!(public.open("acme", &sealed(&public, "a")), Err(Unopened::NoKey));
        assert!(keys.opens_its_own() && !public.opens_its_own());
    }

    #[test]
    fn a_value_opens_only_whole_and_for_its_tenant() {
        let keys = Keyring::parse(&new_key()).unwrap();
        let value = sealed(&keys, "hunter2");
        let armour = value.expose();
        assert_eq!(keys.open("acme", &format!("\n{}\n", armour.replace('\n', "\r\n")).into()), Ok("hunter2".into()));
        assert_eq!(keys.open("acm", &value), Err(Unopened::OtherTenant));
        for damaged in ["hunter2", "", &armour[..armour.len() - 50]] {
            assert_eq!(keys.open("acme", &damaged.into()), Err(Unopened::Damaged));
        }
    }

    #[test]
    fn a_bad_line_is_named_and_not_quoted() {
        let cut = &new_key()[..40];
        assert_eq!(Keyring::parse(&format!("# a\n{cut}")).unwrap_err(), "line 2 is no age key");
        assert_eq!(Keyring::parse("# a\n").unwrap_err(), "it holds no key");
    }
}
