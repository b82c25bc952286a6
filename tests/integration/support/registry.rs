//! An image registry of one test's own, which the node really pulls from. It can demand a password, or be unwell.
//!
//! containerd speaks plain HTTP to a registry on 127.0.0.1. The only image is `web:3`: the stack's
//! layer, with a command that answers `v3` on port 8080.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};

use super::*;

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Registry {
    /// Its host and port.
    pub domain: String,
    /// In each image's name, because the node keeps what it has pulled, and a port may be used again.
    folder: String,
    shared: Arc<Shared>,
}

struct Shared {
    manifest: Blob,
    config: Blob,
    layer: Blob,
    mood: Mutex<Mood>,
}

#[derive(Default)]
struct Mood {
    /// The `Authorization` header that a request must have.
    authorization: Option<String>,
    /// The answer to every request.
    refusal: Option<StatusCode>,
}

struct Blob {
    digest: String,
    media_type: &'static str,
    bytes: Bytes,
}

impl Blob {
    fn new(media_type: &'static str, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        let hash = ring::digest::digest(&ring::digest::SHA256, &bytes);
        let hex = String::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02x}")));
        Self { digest: format!("sha256:{hex}"), media_type, bytes }
    }

    fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest, "size": self.bytes.len()})
    }

    fn response(&self) -> Response {
        let headers = [("content-type", self.media_type), ("docker-content-digest", &self.digest)];
        (headers, self.bytes.clone()).into_response()
    }
}

impl Registry {
    pub async fn new(world: &World) -> Self {
        let tar = std::fs::read(stack_file("images/layer.tar")).unwrap();
        let layer = Blob::new("application/vnd.oci.image.layer.v1.tar", tar);
        let script = "trap 'exit 0' TERM; echo v3 >/www/index.html; httpd -f -p 8080 -h /www & wait";
        // The label makes it an image that the node has never seen.
        let labels = json!({"test": fastrand::u64(..).to_string()});
        let config = json!({
            "architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": [layer.digest]},
            "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", script], "Labels": labels},
        });
        let config = Blob::new("application/vnd.oci.image.config.v1+json", config.to_string());
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": config.descriptor(),
            "layers": [layer.descriptor()],
        });
        let manifest = Blob::new(MANIFEST_TYPE, manifest.to_string());

        let shared = Arc::new(Shared { manifest, config, layer, mood: Mutex::default() });
        let port = serve("127.0.0.1", Router::new().fallback(answer).with_state(shared.clone())).await;
        Self { domain: format!("127.0.0.1:{port}"), folder: world.name.clone(), shared }
    }

    /// The full name of an image such as `web:3`.
    pub fn image(&self, name: &str) -> String {
        format!("{}/{}/{name}", self.domain, self.folder)
    }

    pub fn demand(&self, username: &str, password: &str) {
        let credentials = STANDARD.encode(format!("{username}:{password}"));
        self.shared.mood.lock().unwrap().authorization = Some(format!("Basic {credentials}"));
    }

    /// Answers every request with that status, until it recovers.
    pub fn refuse(&self, status: u16) {
        self.shared.mood.lock().unwrap().refusal = Some(StatusCode::from_u16(status).unwrap());
    }

    pub fn recover(&self) {
        self.shared.mood.lock().unwrap().refusal = None;
    }
}

async fn answer(State(shared): State<Arc<Shared>>, uri: Uri, headers: HeaderMap) -> Response {
    let mood = shared.mood.lock().unwrap();
    if let Some(status) = mood.refusal {
        return status.into_response();
    }
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    if mood.authorization.is_some() && mood.authorization.as_deref() != given {
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"tests\"")]).into_response();
    }
    let path = uri.path();
    if path.ends_with("/web/manifests/3") {
        return shared.manifest.response();
    }
    match [&shared.manifest, &shared.config, &shared.layer].into_iter().find(|blob| path.ends_with(&blob.digest)) {
        Some(blob) => blob.response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
