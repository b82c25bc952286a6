//! The stack's two clusters, and how to reach each as its administrator.

use reqwest::Method;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StackCluster {
    First,
    /// It runs only once [`World::add_second_cluster`] has asked for it.
    Second,
}

impl StackCluster {
    /// Its API server and its ingress controller answer there.
    pub fn node_ip(self) -> &'static str {
        match self {
            Self::First => NODE_IP,
            Self::Second => "10.246.0.1",
        }
    }

    pub fn api_server(self) -> String {
        format!("https://{}:6443", self.node_ip())
    }

    pub fn kubeconfig(self) -> String {
        self.file("kubeconfig").display().to_string()
    }

    pub fn token(self) -> String {
        std::fs::read_to_string(self.file("tokens.csv")).unwrap().split(',').next().unwrap().to_owned()
    }

    /// A PATCH is a merge patch, or with a field manager in the path an apply.
    pub async fn api(self, method: Method, path: &str, body: Option<Value>) -> (u16, Value) {
        let content_type = match method {
            Method::PATCH if path.contains("fieldManager") => "application/apply-patch+yaml",
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        // One for each test, since its connections belong to the test's runtime.
        thread_local! {
            static CLIENT: reqwest::Client = trusting_the_stack().pool_max_idle_per_host(10).build().unwrap();
        }
        let url = format!("{}{path}", self.api_server());
        let request = CLIENT.with(Clone::clone).request(method, url).bearer_auth(self.token());
        let request = body
            .into_iter()
            .fold(request, |request, body| request.header("content-type", content_type).body(body.to_string()));
        let Ok(response) = request.send().await else { return (0, Value::Null) };
        (response.status().as_u16(), response.json().await.unwrap_or_default())
    }

    pub(super) fn etcd_url(self) -> String {
        match self {
            Self::First => "http://127.0.0.1:2379".into(),
            Self::Second => format!("http://{}:2379", self.node_ip()),
        }
    }

    fn file(self, name: &str) -> PathBuf {
        match self {
            Self::First => stack_file(name),
            Self::Second => stack_file("second").join(name),
        }
    }
}

impl World {
    /// From here on, the world's objects are those of both clusters.
    pub async fn add_second_cluster(&mut self) {
        stack(&["second-cluster"]).await;
        self.clusters.push(StackCluster::Second);
    }

    /// Writes a kubeconfig for that server and token, by default the administrator's, and returns its path.
    pub fn kubeconfig(&self, server: &str, token: Option<&str>) -> String {
        self.kubeconfig_of(StackCluster::First, server, token)
    }

    pub fn kubeconfig_of(&self, cluster: StackCluster, server: &str, token: Option<&str>) -> String {
        let original = std::fs::read_to_string(cluster.kubeconfig()).unwrap().replace(&cluster.api_server(), server);
        let content = token.map_or(original.clone(), |token| original.replace(&cluster.token(), token));
        self.write_file(&format!("kubeconfig-{}", fastrand::u32(..)), &content)
    }
}
