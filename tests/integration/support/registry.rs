//! An image registry of one test's own, which the node really pulls from. It can demand a password or a token, send
//! its callers elsewhere, or be unwell.
//!
//! containerd speaks plain HTTP to a registry on 127.0.0.1. It begins with the image `web:3`, which answers `v3`.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    images::{Blob, Build, serving},
    *,
};

pub const REGISTRIES: &str = "TOWLINE_REGISTRIES";
/// The body of each refusal, which no outcome may quote.
pub const PRIVATE_WORDS: &str = "only for the registry's own eyes";
const TOKEN: &str = "a-token";

pub struct Registry {
    /// Its host and port.
    pub domain: String,
    /// In each image's name, because the node keeps what it has pulled, and a port may be used again.
    folder: String,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    /// By the end of their paths.
    blobs: HashMap<String, Blob>,
    /// The `Authorization` header that a request must have.
    authorization: Option<String>,
    /// Where tokens come from, if requests need one.
    realm: Option<String>,
    /// These three concern only the requests of workers.
    redirect: Option<String>,
    is_silent: bool,
    requests: Vec<Request>,
    /// The answer to every request.
    refusal: Option<StatusCode>,
}

/// One that a worker has made.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub authorization: Option<String>,
}

pub fn basic(username: &str, password: &str) -> String {
    format!("Basic {}", STANDARD.encode(format!("{username}:{password}")))
}

impl Registry {
    pub async fn new(world: &World) -> Self {
        let shared = Arc::<Mutex<Shared>>::default();
        let port = serve("127.0.0.1", Router::new().fallback(answer).with_state(shared.clone())).await;
        let registry = Self { domain: format!("127.0.0.1:{port}"), folder: world.name.clone(), shared };
        registry.push("web:3", &serving("v3"));
        registry
    }

    /// The world's workers and commands may ask it.
    pub async fn listed(world: &mut World) -> Self {
        let registry = Self::new(world).await;
        let entries = world.env.entry(REGISTRIES.into()).or_default();
        *entries += &format!(",{}", registry.url());
        registry
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.domain)
    }

    /// The full name of an image such as `web:3`.
    pub fn image(&self, name: &str) -> String {
        format!("{}/{}/{name}", self.domain, self.folder)
    }

    /// Has a name such as `web:3` stand for a new build, which runs that script. Returns its digest.
    pub fn push(&self, name: &str, script: &str) -> String {
        self.push_with(name, script, &[])
    }

    /// The same with further layers.
    pub fn push_with(&self, name: &str, script: &str, layers: &[Blob]) -> String {
        let Build { layer, config, manifest } = Build::with("amd64", script, layers);
        let digest = manifest.digest.clone();
        let mut shared = self.shared.lock().unwrap();
        shared.blobs.insert(name.replace(':', "/manifests/"), manifest.clone());
        let blobs = [layer, config, manifest].into_iter().chain(layers.iter().cloned());
        shared.blobs.extend(blobs.map(|blob| (blob.digest.clone(), blob)));
        digest
    }

    pub fn demand(&self, username: &str, password: &str) {
        self.shared.lock().unwrap().authorization = Some(basic(username, password));
    }

    /// Has callers get a token from that other registry, which may demand a password for it.
    pub fn demand_token_of(&self, issuer: &Registry) {
        let mut shared = self.shared.lock().unwrap();
        shared.authorization = Some(format!("Bearer {TOKEN}"));
        shared.realm = Some(format!("{}/token", issuer.url()));
    }

    pub fn redirect_workers_to(&self, other: &Registry) {
        self.shared.lock().unwrap().redirect = Some(other.url());
    }

    pub fn never_answer_workers(&self) {
        self.shared.lock().unwrap().is_silent = true;
    }

    /// Answers every request with that status, until it recovers.
    pub fn refuse(&self, status: u16) {
        self.shared.lock().unwrap().refusal = Some(StatusCode::from_u16(status).unwrap());
    }

    pub fn recover(&self) {
        self.shared.lock().unwrap().refusal = None;
    }

    /// Those since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.shared.lock().unwrap().requests)
    }
}

async fn answer(State(shared): State<Arc<Mutex<Shared>>>, method: Method, uri: Uri, headers: HeaderMap) -> Response {
    let value = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
    let request = Request { method, path: uri.path().to_owned(), authorization: value(header::AUTHORIZATION) };
    let is_workers = value(header::USER_AGENT).as_deref() == Some("towline");
    let response = shared.lock().unwrap().answer(request, is_workers);
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}

impl Shared {
    fn answer(&mut self, request: Request, is_workers: bool) -> Option<Response> {
        self.requests.extend(is_workers.then(|| request.clone()));
        if self.is_silent && is_workers {
            return None;
        }
        if let Some(status) = self.refusal {
            return Some((status, PRIVATE_WORDS).into_response());
        }
        if self.authorization.is_some() && self.authorization != request.authorization {
            let challenge = match &self.realm {
                Some(realm) => format!("Bearer realm=\"{realm}\",service=\"tests\""),
                None => "Basic realm=\"tests\"".into(),
            };
            return Some(
                (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, challenge)], PRIVATE_WORDS).into_response(),
            );
        }
        if let Some(other) = self.redirect.as_ref().filter(|_| is_workers) {
            let location = [(header::LOCATION, format!("{other}{}", request.path))];
            return Some((StatusCode::TEMPORARY_REDIRECT, location).into_response());
        }
        Some(match self.blobs.iter().find(|(end, _)| request.path.ends_with(&format!("/{end}"))) {
            Some((_, blob)) => {
                let headers = [("content-type", blob.media_type), ("docker-content-digest", &blob.digest)];
                (headers, blob.bytes.clone()).into_response()
            }
            None if request.path == "/token" => Json(json!({"token": TOKEN})).into_response(),
            None => StatusCode::NOT_FOUND.into_response(),
        })
    }
}
