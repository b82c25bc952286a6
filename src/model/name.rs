//! Validated names, and the Kubernetes names derived from them.

use super::{digest, text};

/// The name of the container that runs a service's own image.
pub const MAIN_CONTAINER: &str = "main";

/// Declares a string type that can only hold what `$check` lets through, as `$check` spells it.
macro_rules! validated {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;
            fn try_from(text: String) -> Result<Self, String> {
                let check: fn(String) -> Result<String, String> = $check;
                check(text).map(Self)
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                text.to_owned().try_into()
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}
pub(crate) use validated;

/// Passes `value` on if `valid`, and otherwise says what was expected.
pub fn require(valid: bool, value: String, expected: &str) -> Result<String, String> {
    if valid { Ok(value) } else { Err(is_not(&value, expected)) }
}

/// The reason for refusing a value, which quotes its start.
pub fn is_not(value: &str, expected: &str) -> String {
    format!("{:?} is not {expected}", text::clip(value, 80))
}

/// Up to `limit` letters, digits and `inner` characters, with a letter or digit at each end.
fn is_word(word: &str, limit: usize, inner: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    word.len() <= limit
        && word.starts_with(edge)
        && word.ends_with(edge)
        && word.chars().all(|c| edge(c) || inner.contains(c))
}

pub fn is_dns_label(name: &str) -> bool {
    is_word(name, 63, "-") && !name.contains(|c: char| c.is_ascii_uppercase())
}

pub fn is_dns_name(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_label)
}

fn is_variable(name: &str, limit: usize, extra: &str) -> bool {
    name.len() <= limit
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
}

validated!(
    /// 1 to 63 letters, digits, `-` and `_`, with a letter or digit at each end.
    Id,
    |id| {
        let expected = "an id: use 1 to 63 letters, digits, '-' and '_', with a letter or digit at each end";
        require(is_word(&id, 63, "-_"), id, expected)
    }
);

impl Id {
    pub fn default_tenant() -> Self {
        Self("default".into())
    }
}

validated!(
    /// A Kubernetes namespace that isn't one of the system's.
    Namespace,
    |name| {
        let name = require(is_dns_label(&name), name, "a namespace: use 1 to 63 lower-case letters, digits and '-'")?;
        require(!name.starts_with("kube-"), name, "allowed: it is a system namespace")
    }
);

validated!(
    /// The name of an environment variable.
    EnvName,
    |name| {
        let valid = (1..=200).contains(&name.len()) && name.chars().all(|c| matches!(c, ' '..='~') && c != '=');
        require(valid, name, "a variable name: use 1 to 200 printable ASCII characters, other than '='")
    }
);

/// Whether every cluster takes this as a variable's name, and as a part of a key in a Secret.
pub fn is_identifier(name: &str) -> bool {
    is_variable(name, 200, "_.-")
}

validated!(
    /// The key of a value in a Secret.
    DataKey,
    |key| {
        let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        let valid = (1..=253).contains(&key.len()) && is_plain && key != "." && !key.starts_with("..");
        require(valid, key, "a key of a Secret: use letters, digits, '_', '.' and '-'")
    }
);

validated!(
    /// The name of an HTTP header.
    HeaderName,
    |name| {
        let valid = (1..=200).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        require(valid, name, "a header's name: use letters, digits and '-'")
    }
);

validated!(
    /// The value of an HTTP header.
    HeaderValue,
    |value| {
        let valid = value.len() <= 4096 && value.chars().all(|c| matches!(c, ' '..='~'));
        if valid { Ok(value) } else { Err("a header's value has up to 4,096 printable ASCII characters".into()) }
    }
);

validated!(
    /// `ephemeral-storage`, or an extended resource such as `example.com/gpu`.
    ResourceName,
    |name| {
        let valid = name == EPHEMERAL_STORAGE || is_extended_resource(&name);
        require(valid, name, "ephemeral-storage, or an extended resource such as example.com/gpu")
    }
);

validated!(
    /// An extended resource in a quota.
    QuotaResource,
    |name| {
        let expected = "cpu, memory, pods, storage, node_ports, load_balancers, or a resource such as example.com/gpu";
        require(is_extended_resource(&name), name, expected)
    }
);

/// A quota names it with `requests.` in front, and its domain must have room for that.
fn is_extended_resource(name: &str) -> bool {
    let Some((domain, _)) = name.split_once('/') else { return false };
    let is_reserved = domain.ends_with("kubernetes.io") || domain.starts_with("requests.");
    name.parse::<LabelKey>().is_ok() && !is_reserved && domain.len() <= 244
}

pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";

validated!(
    /// A file's permissions in octal, such as `0640`.
    Mode,
    |mode| {
        let digits = mode.strip_prefix("0o").unwrap_or(&mode);
        let has_digits = (3..=4).contains(&digits.len()) && digits.chars().all(|c| c.is_ascii_digit());
        match u32::from_str_radix(digits, 8).ok().filter(|bits| has_digits && *bits <= 0o777) {
            Some(bits) => Ok(format!("{bits:04o}")),
            None => Err(is_not(&mode, "a mode in octal, such as 0640")),
        }
    }
);

impl Mode {
    pub fn bits(&self) -> u32 {
        u32::from_str_radix(self, 8).unwrap_or_default()
    }
}

validated!(
    /// The prefix of the `_HOST` and `_PORT` variables that dependants get.
    Alias,
    |name| {
        let expected = "an alias: use letters, digits and '_', and don't begin with a digit";
        require(is_variable(&name, 100, "_"), name, expected)
    }
);

validated!(
    /// A container image reference.
    Image,
    |image| {
        let valid = (1..=512).contains(&image.len()) && image.chars().all(|c| c.is_ascii_graphic());
        require(valid, image, "an image reference")
    }
);

impl Image {
    /// Whether its tag is `latest`, as it is without a tag or a digest.
    pub fn is_latest(&self) -> bool {
        let name = self.split('@').next().unwrap_or_default();
        match name.rsplit('/').next().and_then(|last| last.split_once(':')) {
            Some((_, tag)) => tag == "latest",
            None => !self.contains('@'),
        }
    }
}

validated!(
    /// An absolute path inside a container.
    MountPath,
    |path| {
        let path = match path.strip_suffix('/') {
            Some(rest) if !rest.is_empty() => rest.to_owned(),
            _ => path,
        };
        let is_plain = path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_plain_segment));
        let valid = path.len() <= 1024 && is_plain;
        require(valid, path, "an absolute path below /, without '..' or ':'")
    }
);

fn is_plain_segment(segment: &str) -> bool {
    !matches!(segment, "" | "." | "..") && !segment.contains(|c: char| c == ':' || c.is_control())
}

validated!(
    /// The key of a Kubernetes label, annotation or taint.
    LabelKey,
    |key| {
        let valid = match key.split_once('/') {
            Some((prefix, name)) => is_dns_name(prefix) && is_word(name, 63, "-_."),
            None => is_word(&key, 63, "-_."),
        };
        require(valid, key, "a label key, such as example.com/zone")
    }
);

validated!(
    /// The value of a Kubernetes label or taint.
    LabelValue,
    |value| {
        let valid = value.is_empty() || is_word(&value, 63, "-_.");
        require(valid, value, "a label value: use up to 63 letters, digits, '-', '_' and '.'")
    }
);

validated!(
    /// The name of a Kubernetes object, such as a storage class.
    ObjectName,
    |name| require(is_dns_name(&name), name, "a Kubernetes name: use lower-case letters, digits, '-' and '.'")
);

/// `name` itself if it is a Service name of at most `limit` characters, else one derived from it.
pub fn legal(name: &str, limit: usize) -> String {
    if name.len() <= limit && is_dns_label(name) && name.starts_with(|c: char| c.is_ascii_lowercase()) {
        return name.to_owned();
    }
    derived(name, "", name, limit)
}

/// A Service's name that stays unique when a proxy joins it to its namespace with a hyphen, as Traefik and
/// ingress-nginx do. It has no hyphen at which it could be split in another way, and is as long as a name can be, so
/// that no other can end in it.
pub fn unspellable(stem: &str, role: &str, key: &str) -> String {
    let letters = stem.chars().filter(char::is_ascii_alphanumeric).skip_while(char::is_ascii_digit);
    let head = format!("{}{role}", String::from_iter(letters.take(20)).to_ascii_lowercase());
    format!("{head}{}", digest::hex(key, 63 - head.len()))
}

/// `<stem>-<role>-<hash of key>`, made legal and cut to `limit`. Only the hash keeps it unique.
pub fn derived(stem: &str, role: &str, key: &str, limit: usize) -> String {
    let hash = digest::hex(key, 8);
    let tail = if role.is_empty() { hash } else { format!("{role}-{hash}") };
    let plain: String =
        stem.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).collect();
    let mut head = plain.trim_matches('-').to_owned();
    if !head.starts_with(|c: char| c.is_ascii_lowercase()) {
        head.insert(0, 's');
    }
    head.truncate(limit.saturating_sub(tail.len() + 1));
    format!("{}-{tail}", head.trim_end_matches('-'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn derived_names_never_change() {
        assert_eq!(legal("web", 63), "web");
        assert_eq!(legal("My_Web", 63), format!("my-web-{}", digest::hex("My_Web", 8)));
        assert_eq!(legal("7c1e", 63), format!("s7c1e-{}", digest::hex("7c1e", 8)));
        assert_eq!(legal("商店", 63), format!("s-{}", digest::hex("商店", 8)));
        assert_ne!(legal("a_b", 63), legal("a-b", 63));
    }

    #[test]
    fn an_image_is_latest_by_the_rule_of_kubernetes() {
        let is_latest = |image: &str| image.parse::<Image>().unwrap().is_latest();
        assert_eq!(["a", "r.test:5000/a", "a:latest", "a:latest@sha256:00"].map(is_latest), [true; 4]);
        assert_eq!(["a:1", "r.test:5000/a:1", "a@sha256:00"].map(is_latest), [false; 3]);
    }

    #[test]
    fn a_mode_is_octal_however_it_is_written() {
        assert_eq!(["640", "0640", "0o640"].map(|mode| mode.parse::<Mode>().unwrap().bits()), [0o640; 3]);
        assert!(["4755", "384", "64", "+64", "rw-"].iter().all(|mode| mode.parse::<Mode>().is_err()));
    }

    #[test]
    fn ids_follow_the_stated_rule() {
        for good in ["a", "A_b-9", &"x".repeat(63)] {
            assert!(good.parse::<Id>().is_ok(), "{good}");
        }
        for bad in ["", "-a", "a_", "a.b", "a b", "é", &"x".repeat(64)] {
            assert!(bad.parse::<Id>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]
        #[test]
        fn any_name_becomes_a_legal_one(name in ".{1,100}", limit in 30..=63usize) {
            let legal = legal(&name, limit);
            prop_assert!(is_dns_label(&legal) && legal.len() <= limit, "{legal}");
            prop_assert!(legal.starts_with(|c: char| c.is_ascii_lowercase()));
        }
    }
}
