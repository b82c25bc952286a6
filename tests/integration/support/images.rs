//! Images for a test's registry: the stack's layer, with a command of the test's own.

use std::sync::LazyLock;

use axum::body::Bytes;

use super::*;

pub const CRASHING: &str = "echo fatal: a bad build; exit 3";

/// A script that answers with that page on port 8080.
pub fn serving(page: &str) -> String {
    format!("trap 'exit 0' TERM; echo {page} >/www/index.html; httpd -f -p 8080 -h /www & wait")
}

#[derive(Clone)]
pub struct Blob {
    pub digest: String,
    pub media_type: &'static str,
    pub bytes: Bytes,
}

impl Blob {
    pub fn new(media_type: &'static str, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        let hash = ring::digest::digest(&ring::digest::SHA256, &bytes);
        let hex = String::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02x}")));
        Self { digest: format!("sha256:{hex}"), media_type, bytes }
    }

    pub fn layer(archive: Vec<u8>) -> Self {
        Self::new("application/vnd.oci.image.layer.v1.tar", archive)
    }

    pub fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest, "size": self.bytes.len()})
    }
}

pub struct Build {
    pub layer: Blob,
    pub config: Blob,
    pub manifest: Blob,
}

impl Build {
    pub fn new(architecture: &str, script: &str) -> Self {
        Self::with(architecture, script, &[])
    }

    /// These layers lie on top of the stack's.
    pub fn with(architecture: &str, script: &str, more: &[Blob]) -> Self {
        const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
        static LAYER: LazyLock<Blob> =
            LazyLock::new(|| Blob::layer(std::fs::read(stack_file("images/layer.tar")).unwrap()));
        let layer = LAYER.clone();
        let layers = || [&layer].into_iter().chain(more);
        let digests = Vec::from_iter(layers().map(|layer| &layer.digest));
        // `BUILD` makes it an image that the node has never seen, and tells a job which one it runs.
        let env = ["PATH=/bin".to_owned(), format!("BUILD={}", fastrand::u64(..))];
        let config = json!({
            "architecture": architecture, "os": "linux", "rootfs": {"type": "layers", "diff_ids": digests},
            "config": {"Env": env, "Cmd": ["sh", "-c", script]},
        });
        let config = Blob::new("application/vnd.oci.image.config.v1+json", config.to_string());
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config.descriptor(),
                              "layers": Vec::from_iter(layers().map(Blob::descriptor))});
        Self { layer, config, manifest: Blob::new(MANIFEST, manifest.to_string()) }
    }
}
