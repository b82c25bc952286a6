//! A test's own etcd, API server and controllers on loopback, which it may replace. It has no node.

use std::{
    path::PathBuf,
    process::{Child, Command},
};

use futures::StreamExt;

use crate::support::*;

pub struct ControlPlane {
    pub kubeconfig: String,
    folder: PathBuf,
    port: u16,
    etcd_url: String,
    peer_url: String,
    processes: Vec<Child>,
}

impl ControlPlane {
    pub async fn new(world: &World) -> Self {
        let port = free_port();
        let mut plane = Self {
            kubeconfig: world.kubeconfig(&format!("https://127.0.0.1:{port}"), None),
            folder: world.folder.clone(),
            port,
            etcd_url: format!("http://127.0.0.1:{}", free_port()),
            peer_url: format!("http://127.0.0.1:{}", free_port()),
            processes: Vec::new(),
        };
        plane.start(0).await;
        plane
    }

    /// Ends it, and discards its data.
    pub fn destroy(&mut self) {
        for mut process in self.processes.drain(..).rev() {
            _ = process.kill();
            _ = process.wait();
        }
        _ = std::fs::remove_dir_all(self.folder.join("etcd"));
    }

    /// Starts it at the same address. Before the API server, etcd's revision is moved on by `bump`.
    pub async fn start(&mut self, bump: usize) {
        let (etcd, peer) = (self.etcd_url.clone(), self.peer_url.clone());
        self.spawn(&format!(
            "etcd --data-dir etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls {peer}
             --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        ));
        until_true("etcd is up", async || get(&format!("{etcd}/health"), None).await.1.contains("true")).await;
        self.advance(bump).await;

        // It needs a newer etcd, and an older Kubernetes doesn't know it.
        let gate = "SizeBasedListCostEstimate";
        let is_known = run("kube-apiserver", &["--help"]).await.contains(gate);
        let gates = if is_known { format!("--feature-gates {gate}=false") } else { String::new() };
        let stack = stack_file("").display().to_string();
        self.spawn(&format!(
            "kube-apiserver --etcd-servers {etcd} --bind-address 127.0.0.1 --secure-port {}
             --advertise-address {NODE_IP} --endpoint-reconciler-type none
             --tls-cert-file {stack}tls/server.crt --tls-private-key-file {stack}tls/server.key
             --token-auth-file {stack}tokens.csv --service-cluster-ip-range 10.97.0.0/16
             --service-account-issuer https://kubernetes.default.svc --service-account-key-file {stack}accounts.key
             --service-account-signing-key-file {stack}accounts.key --disable-admission-plugins ServiceAccount
             --enable-priority-and-fairness=false {gates}",
            self.port
        ));
        let ready = format!("https://127.0.0.1:{}/readyz", self.port);
        let client = trusting_the_stack().build().unwrap();
        until_true("the API server is up", async || {
            client.get(&ready).bearer_auth(admin_token()).send().await.is_ok_and(|it| it.status().is_success())
        })
        .await;
        self.spawn(&format!(
            "kube-controller-manager --kubeconfig {} --leader-elect=false --secure-port 0
             --controllers deployment,replicaset,garbagecollector",
            self.kubeconfig
        ));
    }

    /// Raises etcd's revision, and with it every later resource version.
    pub async fn advance(&self, revisions: usize) {
        let client = http_client().pool_max_idle_per_host(20).build().unwrap();
        let put = async |_| {
            let request = client.post(format!("{}/v3/kv/put", self.etcd_url)).json(&json!({"key": "YQ=="}));
            request.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap();
        };
        futures::stream::iter(0..revisions).for_each_concurrent(20, put).await;
    }

    fn spawn(&mut self, line: &str) {
        let mut words = line.split_whitespace();
        let program = words.next().unwrap();
        let log = std::fs::File::create(self.folder.join(format!("{program}.out"))).unwrap();
        self.processes.push(Command::new(program).args(words).current_dir(&self.folder).stderr(log).spawn().unwrap());
    }

    pub async fn save_snapshot(&self) {
        let file = self.folder.join("snapshot.db").display().to_string();
        run("etcdctl", &["--endpoints", &self.etcd_url, "snapshot", "save", &file]).await;
    }

    /// Ends it, and gives its next start the snapshot's data.
    pub async fn go_back_to_snapshot(&mut self) {
        self.destroy();
        let [file, data] = ["snapshot.db", "etcd"].map(|name| self.folder.join(name).display().to_string());
        let peers = format!("--initial-advertise-peer-urls={}", self.peer_url);
        let members = format!("--initial-cluster=default={}", self.peer_url);
        run("etcdctl", &["snapshot", "restore", &file, "--data-dir", &data, &peers, &members]).await;
    }

    pub async fn kubectl(&self, args: &str) -> String {
        run("kubectl", &Vec::from_iter(["--kubeconfig", &self.kubeconfig].into_iter().chain(args.split(' ')))).await
    }

    /// The names of all objects of that kind that have the pool's label.
    pub async fn names(&self, plural: &str) -> String {
        let listed =
            self.kubectl(&format!("get {plural} -A -l towline/pool -o jsonpath={{.items[*].metadata.name}}")).await;
        let mut names = Vec::from_iter(listed.split(' '));
        names.sort_unstable();
        names.join(" ")
    }

    /// Does a kubelet's part for the only pod there is, as soon as it exists.
    pub async fn make_pod_ready(&self, namespace: &str) {
        let pod = until("there is a pod", async || Some(self.names("pods").await).filter(|it| !it.is_empty())).await;
        let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        self.kubectl(&format!("patch pod {pod} -n {namespace} --subresource status -p {status}")).await;
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        self.destroy();
    }
}
