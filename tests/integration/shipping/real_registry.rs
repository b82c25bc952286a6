//! The registry of the distribution project, as Debian builds it.

use std::process::Stdio;

use reqwest::{Method, RequestBuilder};

use super::{registries::log_in, *};
use crate::support::{
    images::{Blob, Build},
    registry::REGISTRIES,
};

/// The user `ci`, with the password `hunter2`.
const HTPASSWD: &str = "ci:$2y$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm\n";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";

struct RealRegistry {
    domain: String,
    repository: String,
    _server: tokio::process::Child,
}

impl RealRegistry {
    async fn start(world: &World) -> Self {
        let domain = format!("127.0.0.1:{}", free_port());
        let config = json!({
            "version": "0.1", "http": {"addr": domain}, "storage": {"inmemory": {}},
            "auth": {"htpasswd": {"realm": "tests", "path": world.write_file("htpasswd", HTPASSWD)}},
        });
        let mut command = tokio::process::Command::new("docker-registry");
        command.args(["serve", &world.write_file("registry.yml", &config.to_string())]).kill_on_drop(true);
        let server = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        until_true("it answers", async || get(&format!("http://{domain}/v2/"), None).await.0 == 401).await;
        Self { domain, repository: format!("{}/web", world.name), _server: server }
    }

    fn request(&self, method: Method, url: &str) -> RequestBuilder {
        http_client().build().unwrap().request(method, url).basic_auth("ci", Some("hunter2"))
    }

    async fn put(&self, url: &str, blob: &Blob) {
        let put = self.request(Method::PUT, url).header("content-type", blob.media_type).body(blob.bytes.clone());
        let response = put.send().await.unwrap();
        assert_eq!(response.status(), 201, "{:?}", response.text().await);
    }

    /// Pushes an index of two platforms, of which the node's answers with that page. Returns its digest.
    async fn push(&self, tag: &str, page: &str) -> String {
        let base = format!("http://{}/v2/{}", self.domain, self.repository);
        let mut manifests = Vec::new();
        for (architecture, script) in [("arm64", CRASHING.to_owned()), ("amd64", serving(page))] {
            let Build { layer, config, manifest } = Build::new(architecture, &script);
            for blob in [layer, config] {
                let upload = self.request(Method::POST, &format!("{base}/blobs/uploads/")).send().await.unwrap();
                self.put(&format!("{}&digest={}", upload.headers()["location"].to_str().unwrap(), blob.digest), &blob)
                    .await;
            }
            self.put(&format!("{base}/manifests/{}", manifest.digest), &manifest).await;
            let mut descriptor = manifest.descriptor();
            descriptor["platform"] = json!({"architecture": architecture, "os": "linux"});
            manifests.push(descriptor);
        }
        let index =
            Blob::new(INDEX, json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}).to_string());
        self.put(&format!("{base}/manifests/{tag}"), &index).await;
        index.digest
    }
}

#[tokio::test]
async fn a_tag_behind_a_password_stands_for_its_index_as_the_pods_report_it_too() {
    let mut world = World::new().await;
    let registry = RealRegistry::start(&world).await;
    world.env.insert(REGISTRIES.into(), format!("http://{}", registry.domain));
    world.worker(&[]).await;
    let image = format!("{}/{}:latest", registry.domain, registry.repository);
    let first = registry.push("latest", "first").await;
    upgrade(&world, &idle(&image, "")).await.is("succeeded").notes("answered 401 Unauthorized");

    log_in(&world, &registry.domain, "hunter2").await;
    upgrade(&world, &web(&image, "")).await.is("succeeded");
    assert_eq!(world.image("web").await, format!("{image}@{first}"));
    assert_has(&text(&world.object("pods", "web").await["status"]["containerStatuses"][0]["imageID"]), &first);

    let second = registry.push("latest", "second").await;
    assert_has(&world.cli("diff web").await.ok(), &format!("from {} to {}", &first[7..19], &second[7..19]));
    world.run(UPGRADE, "web").await.is("succeeded");
    assert_eq!(pages(&world).await, ["second"]);
    world.run("rollback", "web").await.is("succeeded");
    assert_eq!(pages(&world).await, ["first"]);
}
