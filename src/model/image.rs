//! What an image's name says: where its registry is, and whether it can come to stand for another build.

use std::collections::BTreeMap;

use super::name::{Image, require, validated};

/// The registry of an image that names none.
pub const DOCKER_HUB: &str = "docker.io";

validated!(
    /// Names one build of an image for good.
    Digest,
    |digest| {
        let is_hex = |hex: &str| hex.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        let valid = match digest.split_once(':') {
            Some(("sha256", hex)) => hex.len() == 64 && is_hex(hex),
            Some(("sha512", hex)) => hex.len() == 128 && is_hex(hex),
            _ => false,
        };
        require(valid, digest, "a digest")
    }
);

impl Digest {
    pub fn short(&self) -> &str {
        short_digest(self)
    }
}

/// As many digits as people compare.
pub fn short_digest(digest: &str) -> &str {
    digest.split_once(':').and_then(|(_, hex)| hex.get(..12)).unwrap_or(digest)
}

/// By image, the builds that pods report.
pub type Digests = BTreeMap<Image, Digest>;

/// For each image, the build that its registry has under that tag, or why that isn't known.
pub type Lookups = BTreeMap<Image, Result<Digest, String>>;

/// `TOWLINE_PIN_IMAGES`.
#[derive(Clone, Copy, Debug, Default, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Pinning {
    #[default]
    Prefer,
    Require,
    Off,
}

/// An image's name, with the parts filled in that may be left out.
#[derive(Debug, PartialEq)]
pub struct Reference {
    /// A host, and perhaps a port.
    pub registry: String,
    pub repository: String,
    pub tag: String,
}

impl Reference {
    /// `None` for a name that no runtime would pull. Each part of any other can go into a URL as it is.
    pub fn parse(name: &str) -> Option<Self> {
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, rest) = name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, name));
        let (path, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        let registry = canonical_registry(registry);
        let is_official = registry == DOCKER_HUB && !path.contains('/');
        let repository = if is_official { format!("library/{path}") } else { path.to_owned() };

        let is_made_of = |text: &str, marks: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
        let is_word = |word: &str| !word.is_empty() && !word.starts_with('.') && is_made_of(word, "._-");
        let is_valid = is_made_of(&registry, ".-:[]") && repository.split('/').all(is_word) && is_word(tag);
        is_valid.then(|| Self { registry, repository, tag: tag.to_owned() })
    }
}

pub fn canonical_registry(registry: &str) -> String {
    match registry.to_ascii_lowercase().as_str() {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.into(),
        other => other.into(),
    }
}

impl Image {
    /// Whether it can come to stand for another build. One that is under `localhost/` is on the nodes, and in no
    /// registry.
    pub fn can_move(&self) -> bool {
        !self.contains('@') && !self.starts_with("localhost/")
    }

    /// The build that a pod reports for this image. A runtime may also report an id that can't be pulled, or the name
    /// of another repository that has the same content.
    pub fn reported_build(&self, image_id: &str) -> Option<Digest> {
        let (name, digest) = image_id.trim_start_matches("docker-pullable://").split_once('@')?;
        let (own, reported) = (Reference::parse(self)?, Reference::parse(name)?);
        let is_same = (own.registry, own.repository) == (reported.registry, reported.repository);
        digest.parse().ok().filter(|_| is_same)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_as_runtimes_read_it() {
        let parts = |name| Reference::parse(name).map(|it| format!("{} {} {}", it.registry, it.repository, it.tag));
        let names = [
            ("nginx", "docker.io library/nginx latest"),
            ("acme/web:1.2", "docker.io acme/web 1.2"),
            ("index.docker.io/nginx:1", "docker.io library/nginx 1"),
            ("R.test:5000/a/b:_c", "r.test:5000 a/b _c"),
            ("localhost:5000/a", "localhost:5000 a latest"),
            ("[::1]:5000/a:1", "[::1]:5000 a 1"),
        ];
        for (name, expected) in names {
            assert_eq!(parts(name).as_deref(), Some(expected));
        }
        for name in ["r.test/../a", "r.test//a", "r.test/a?b", "r.test/a:b/c", "a.test#.b.test/a", "a:", "r.test/a%2f"]
        {
            assert_eq!(parts(name), None, "{name}");
        }
    }

    #[test]
    fn only_a_digest_of_the_images_own_repository_is_believed() {
        let image: Image = "nginx:1".parse().unwrap();
        let digest = format!("sha256:{}", "ab".repeat(32));
        let is_believed = |prefix: &str| image.reported_build(&format!("{prefix}{digest}")).is_some();
        assert_eq!(["docker.io/library/nginx@", "docker-pullable://nginx@"].map(is_believed), [true; 2]);
        assert_eq!(["", "docker://", "docker.io/library/import-2026@", "r.test/nginx@"].map(is_believed), [false; 4]);
    }
}
