//! A mutating admission webhook for one world's namespace, as a service mesh or a registry mirror has.

use std::{net::SocketAddr, sync::Arc};

use axum::{Json, Router, routing::post, serve::Listener};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::*;

const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";

/// From an admission request to a JSON patch of its object, or to the reason for a refusal.
pub type Mutation = fn(&Value) -> Result<Vec<Value>, String>;

struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            let (stream, address) = self.0.accept().await.unwrap();
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<Self::Addr> {
        self.0.local_addr()
    }
}

async fn serve_tls(router: Router) -> u16 {
    let certificate = CertificateDer::from_pem_file(stack_file("tls/server.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(stack_file("tls/server.key")).unwrap();
    #[expect(deprecated, reason = "the provider that Towline uses")]
    let provider = rustls::crypto::ring::default_provider();
    let config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(TlsListener(listener, Arc::new(config).into()), router).into_future());
    port
}

fn review(mutation: Mutation, request: &Value) -> Value {
    let is_probe = request["kind"]["kind"] == "ConfigMap";
    let mut response = match if is_probe { Err("in force".into()) } else { mutation(request) } {
        Ok(patch) => {
            let encoded = BASE64_STANDARD.encode(json!(patch).to_string());
            json!({"allowed": true, "patchType": "JSONPatch", "patch": encoded})
        }
        Err(reason) => json!({"allowed": false, "status": {"message": reason}}),
    };
    response["uid"] = request["uid"].clone();
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

impl World {
    /// Mutates the pods and workloads of this world's namespace, which must exist, from the moment that it returns.
    pub async fn install_webhook(&self, mutation: Mutation) {
        let answer = async move |Json(body): Json<Value>| Json(review(mutation, &body["request"]));
        let port = serve_tls(Router::new().route("/", post(answer))).await;
        let (_, namespace) = api(Method::GET, &format!("/api/v1/namespaces/{}", self.name), None).await;
        let rule = |group: &str, resources: &[&str], operations: &[&str]| {
            json!({
                "apiGroups": [group],
                "apiVersions": ["v1"],
                "resources": resources,
                "operations": operations,
            })
        };
        let webhook = |name: &str, objects: Value, rules: Value| {
            json!({
                "name": name, "objectSelector": objects, "rules": rules,
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}},
                "clientConfig": {
                    "url": format!("https://127.0.0.1:{port}/"),
                    "caBundle": BASE64_STANDARD.encode(std::fs::read(stack_file("tls/ca.crt")).unwrap()),
                },
                "admissionReviewVersions": ["v1"], "sideEffects": "None",
            })
        };
        let workloads = rule("apps", &["deployments", "statefulsets"], &["CREATE", "UPDATE"]);
        let probe = json!({"probe": "webhook"});
        // The namespace owns it, so it goes when the world does.
        let owner =
            json!({"apiVersion": "v1", "kind": "Namespace", "name": self.name, "uid": namespace["metadata"]["uid"]});
        let config_maps = rule("", &["configmaps"], &["CREATE"]);
        let configuration = json!({
            "metadata": {"name": self.name, "ownerReferences": [owner]},
            "webhooks": [
                webhook("mutate.towline.test", json!({}), json!([workloads, rule("", &["pods"], &["CREATE"])])),
                webhook("probe.towline.test", json!({"matchLabels": probe}), json!([config_maps])),
            ],
        });
        let (status, answer) = api(Method::POST, CONFIGURATIONS, Some(configuration)).await;
        assert_eq!(status, 201, "{answer}");

        let path = format!("{}?dryRun=All", self.path("configmaps"));
        until_true("the webhook is in force", async || {
            let config_map = json!({"metadata": {"name": "probe", "labels": probe}});
            text(&api(Method::POST, &path, Some(config_map)).await.1["message"]).ends_with("in force")
        })
        .await;
    }
}
