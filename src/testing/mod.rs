//! Helpers for unit tests, and the tests that belong to no one module.

mod layout;
mod simulation;

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::{
    compose::Draft,
    model::{
        definition::{Definition, Service, StoredTenant},
        file,
        image::Digest,
        json::merged,
        kind::Kind,
        release::Release,
    },
    render::RenderSettings,
    store::{Object, View},
};

/// Property tests run the same cases every time, unless `PROPTEST_RNG_SEED` says otherwise.
pub fn seeded(cases: u32) -> Config {
    let config = Config::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    Config { cases, rng_seed, failure_persistence: None, ..config }
}

/// A line of a key file.
#[expect(deprecated, reason = "it is the kind that `age-keygen` makes")]
pub fn new_key() -> String {
    age::secrecy::ExposeSecret::expose_secret(&age::x25519::Identity::generate().to_string()).to_owned()
}

/// One of a registry's builds.
pub fn digest(build: u8) -> Digest {
    format!("sha256:{}", format!("{build:02x}").repeat(32)).parse().unwrap()
}

pub fn render_settings() -> RenderSettings {
    RenderSettings { pool: "towline".into(), ..RenderSettings::default() }
}

/// The services of a one-document file, as SQL would hand them over.
pub fn definitions(yaml: &str) -> Vec<Definition> {
    let document = file::read(yaml.as_bytes()).unwrap().remove(0);
    let pod_security = document.tenant.pod_security.flatten();
    let tenant = StoredTenant { namespace: document.tenant.id.parse().unwrap(), id: document.tenant.id, pod_security };
    let define = |service: &Service| Definition {
        tenant: tenant.clone(),
        service: service.clone(),
        dependencies: document
            .services
            .iter()
            .filter(|other| service.depends_on.contains(&other.id))
            .map(|it| serde_json::value::to_raw_value(it).unwrap())
            .collect(),
        certificates: document.certificates.clone(),
        volume_owners: Vec::new(),
    };
    document.services.iter().map(define).collect()
}

pub fn release(definition: &Definition) -> Release {
    let settings = render_settings();
    let mut draft = Draft::new(definition, None, &settings, "salt");
    draft.take_all(&Default::default(), None).unwrap();
    draft.release
}

/// The releases of `render/shapes.yaml`, with a certificate on every rule of the first.
pub fn varied_releases() -> Vec<Release> {
    let mut releases = Vec::from_iter(definitions(include_str!("../render/shapes.yaml")).iter().map(release));
    // It is added afterwards, because a definition would need a real private key.
    let certificate = json!({"id": "site", "certificate": "the chain", "private_key": "the key"});
    let network = &mut releases[0].network;
    network.certificates.push(serde_json::from_value(certificate).unwrap());
    for rule in &mut network.http_rules {
        rule.certificate = Some("site".parse().unwrap());
    }
    releases
}

/// A Deployment of revision `new`, all of whose pods are updated.
pub fn deployment(wanted: u32, available: u32) -> Object {
    let json = json!({
        "metadata": {"name": "web", "generation": 1},
        "spec": {"replicas": wanted, "template": {"metadata": {"labels": {"towline/revision": "new"}}}},
        "status": {
            "observedGeneration": 1, "replicas": wanted, "updatedReplicas": wanted, "availableReplicas": available,
        },
    });
    Object::project(Kind::Deployment, &json)
}

pub fn pod(name: &str, revision: &str, ready: bool, more: Value) -> Object {
    let json = json!({
        "metadata": {"name": name, "labels": {"towline/revision": revision}},
        "status": {"conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]},
    });
    Object::project(Kind::Pod, &merged(json, more))
}

pub fn crashed(restarts: u32) -> Value {
    let end = json!({"exitCode": 3, "message": "fatal: no config\n"});
    json!({"status": {"containerStatuses": [{"name": "main", "restartCount": restarts, "state": {"terminated": end}}]}})
}

pub fn view(objects: Vec<Object>) -> View {
    View(objects.into_iter().map(Into::into).collect())
}
