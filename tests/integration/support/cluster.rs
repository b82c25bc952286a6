//! Looking at the cluster, and meddling with it as a person would.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::Method;

use super::*;

pub const API_SERVER: &str = "https://10.244.0.1:6443";
pub const NODE_IP: &str = "10.244.0.1";
/// The stack answers here too, and to Towline it is outside the cluster.
pub const OUTSIDE_IP: &str = "10.245.0.1";
pub const INGRESS: &str = "http://127.0.0.1";
/// The stack's Gateway. Traefik has no ListenerSets.
pub const GATEWAY: [(&str, &str); 2] = [("TOWLINE_GATEWAY", "edge/public"), ("TOWLINE_GATEWAY_TLS", "gateway")];

const KINDS: [(&str, &str); 20] = [
    ("configmaps", "api/v1"),
    ("deployments", "apis/apps/v1"),
    ("endpointslices", "apis/discovery.k8s.io/v1"),
    ("horizontalpodautoscalers", "apis/autoscaling/v2"),
    ("ingresses", "apis/networking.k8s.io/v1"),
    ("persistentvolumeclaims", "api/v1"),
    ("pods", "api/v1"),
    ("secrets", "api/v1"),
    ("services", "api/v1"),
    ("statefulsets", "apis/apps/v1"),
    ("replicasets", "apis/apps/v1"),
    ("resourcequotas", "api/v1"),
    ("limitranges", "api/v1"),
    ("networkpolicies", "apis/networking.k8s.io/v1"),
    ("poddisruptionbudgets", "apis/policy/v1"),
    ("jobs", "apis/batch/v1"),
    ("cronjobs", "apis/batch/v1"),
    ("httproutes", "apis/gateway.networking.k8s.io/v1"),
    ("grpcroutes", "apis/gateway.networking.k8s.io/v1"),
    ("gateways", "apis/gateway.networking.k8s.io/v1"),
];

pub fn admin_token() -> String {
    StackCluster::First.token()
}

pub fn trusting_the_stack() -> reqwest::ClientBuilder {
    http_client()
        .tls_certs_only([reqwest::Certificate::from_pem(&std::fs::read(stack_file("tls/ca.crt")).unwrap()).unwrap()])
}

/// A call to the first cluster's API server as its administrator.
pub async fn api(method: Method, path: &str, body: Option<Value>) -> (u16, Value) {
    StackCluster::First.api(method, path, body).await
}

pub fn name(object: &Value) -> String {
    text(&object["metadata"]["name"])
}

fn root(plural: &str) -> &str {
    KINDS.iter().find(|(known, _)| *known == plural).unwrap().1
}

pub fn path_in(namespace: &str, plural: &str) -> String {
    format!("/{}/namespaces/{namespace}/{plural}", root(plural))
}

impl World {
    pub fn path(&self, plural: &str) -> String {
        path_in(&self.name, plural)
    }

    /// This pool's objects of one kind in any namespace: one service's, or with `""` all.
    pub async fn objects(&self, plural: &str, service: &str) -> Vec<Value> {
        let lists = self.clusters.iter().map(|&cluster| self.objects_in(cluster, plural, service));
        futures::future::join_all(lists).await.concat()
    }

    pub async fn objects_in(&self, cluster: StackCluster, plural: &str, service: &str) -> Vec<Value> {
        let service = if service.is_empty() { String::new() } else { format!(",towline/service-id={service}") };
        let own = if plural == "endpointslices" { ",endpointslice.kubernetes.io/managed-by=towline" } else { "" };
        let path = format!(
            "/{}/{plural}?labelSelector=app.kubernetes.io/managed-by=towline,towline/pool={}{service}{own}",
            root(plural),
            self.name
        );
        let list = async || cluster.api(Method::GET, &path, None).await.1["items"].as_array().cloned();
        until("the API server lists", list).await
    }

    pub async fn object(&self, plural: &str, service: &str) -> Value {
        let mut objects = self.objects(plural, service).await;
        assert_eq!(objects.len(), 1, "{plural} of {service}");
        objects.remove(0)
    }

    /// The plural of the kind of each object.
    pub async fn inventory(&self, service: &str) -> Vec<&'static str> {
        let lists =
            KINDS[..10].iter().map(async |(plural, _)| vec![*plural; self.objects(plural, service).await.len()]);
        futures::future::join_all(lists).await.concat()
    }

    pub async fn pod_uids(&self, service: &str) -> BTreeSet<String> {
        self.objects("pods", service).await.iter().map(|pod| text(&pod["metadata"]["uid"])).collect()
    }

    pub async fn image(&self, service: &str) -> String {
        let workloads =
            [self.objects("deployments", service).await, self.objects("statefulsets", service).await].concat();
        text(&workloads[0]["spec"]["template"]["spec"]["containers"][0]["image"])
    }

    pub async fn replicas(&self, service: &str) -> Value {
        self.object("deployments", service).await["spec"]["replicas"].take()
    }

    pub async fn service_url(&self, name: &str) -> String {
        let service = self.own_service(name).await;
        format!("http://{}:{}", text(&service["spec"]["clusterIP"]), service["spec"]["ports"][0]["port"])
    }

    /// The Service by which other services reach it.
    pub async fn own_service(&self, name: &str) -> Value {
        api(Method::GET, &format!("{}/{name}", self.path("services")), None).await.1
    }

    /// Makes the tenant's namespace as an administrator would, and hands it over.
    pub async fn create_namespace(&self, mut labels: Value) {
        labels["towline/tenant-id"] = json!(self.name);
        self.create_foreign_namespace(labels).await;
    }

    pub async fn create_foreign_namespace(&self, labels: Value) {
        let namespace = json!({"metadata": {"name": self.name, "labels": labels}});
        for cluster in &self.clusters {
            assert_eq!(cluster.api(Method::POST, "/api/v1/namespaces", Some(namespace.clone())).await.0, 201);
        }
    }

    pub async fn create(&self, plural: &str, object: Value) -> Value {
        let (status, created) = api(Method::POST, &self.path(plural), Some(object)).await;
        assert_eq!(status, 201, "{created}");
        created
    }

    /// Lets the pod of a [`GATED`] service become ready, as soon as it runs.
    pub async fn open_gate(&self, service: &str) {
        let runs = |pods: Vec<Value>| matches!(&pods[..], [pod] if pod["status"]["phase"] == "Running");
        until_true("the pod runs", async || runs(self.objects("pods", service).await)).await;
        self.exec(service, None, "touch /tmp/go").await;
    }

    /// Gives a service's only object of that kind a finalizer, or takes it away.
    pub async fn set_undeletable(&self, plural: &str, service: &str, undeletable: bool) {
        let object = self.object(plural, service).await;
        let namespace = text(&object["metadata"]["namespace"]);
        let path = format!("{}/{}", path_in(&namespace, plural), name(&object));
        let finalizers = if undeletable { json!(["example.com/hold"]) } else { Value::Null };
        assert_eq!(api(Method::PATCH, &path, Some(json!({"metadata": {"finalizers": finalizers}}))).await.0, 200);
    }

    /// Copies objects of this world's namespace to another, labels and all, as a backup tool does.
    pub async fn copy_to(&self, namespace: &str, plurals: &[&str]) {
        let (_, original) = api(Method::GET, &format!("/api/v1/namespaces/{}", self.name), None).await;
        let copy = json!({"metadata": {"name": namespace, "labels": original["metadata"]["labels"]}});
        assert_eq!(api(Method::POST, "/api/v1/namespaces", Some(copy)).await.0, 201);
        for plural in plurals {
            for mut object in self.objects(plural, "").await {
                let metadata = object["metadata"].take();
                object["metadata"] = json!({"name": metadata["name"], "labels": metadata["labels"]});
                match *plural {
                    "persistentvolumeclaims" => object["spec"]["volumeName"] = Value::Null,
                    "endpointslices" => object["metadata"]["annotations"] = metadata["annotations"].clone(),
                    _ => {}
                }
                let (status, answer) = api(Method::POST, &path_in(namespace, plural), Some(object)).await;
                assert_eq!(status, 201, "{answer}");
            }
        }
    }

    /// The API server enforces a quota only once its controller has filled in the status.
    pub async fn set_quota(&self, hard: Value) {
        self.create("resourcequotas", json!({"metadata": {"name": "quota"}, "spec": {"hard": hard}})).await;
        let path = format!("{}/quota", self.path("resourcequotas"));
        until_true("the quota is in force", async || {
            api(Method::GET, &path, None).await.1["status"]["used"].is_object()
        })
        .await;
    }

    /// Each check of `doctor` that fails, with what it has found.
    pub async fn doctors_faults(&self) -> BTreeMap<String, String> {
        let checks: Vec<Value> = serde_json::from_str(&self.cli("doctor --json").await.stdout).unwrap();
        checks.iter().filter(|check| check["ok"] == false).map(|it| (text(&it["name"]), it.to_string())).collect()
    }

    pub async fn namespace(&self) -> Value {
        api(Method::GET, &format!("/api/v1/namespaces/{}", self.name), None).await.1
    }

    pub async fn kubectl(&self, args: &str) -> String {
        run("kubectl", &Vec::from_iter(["-n", &self.name].into_iter().chain(args.split(' ')))).await
    }

    /// Runs a script in a service's pod: in the default container, unless one is named.
    pub async fn exec(&self, service: &str, container: Option<&str>, script: &str) -> String {
        let pod = name(&self.objects("pods", service).await[0]);
        let container = container.into_iter().flat_map(|name| ["-c", name]);
        run(
            "kubectl",
            &Vec::from_iter(
                ["exec", "-n", &self.name, &pod].into_iter().chain(container).chain(["--", "sh", "-c", script]),
            ),
        )
        .await
    }
}
