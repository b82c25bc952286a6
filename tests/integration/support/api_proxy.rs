//! Passes a worker's requests on to the real API server. It counts them, and can hold one back.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use tokio::sync::watch;

use super::*;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Meddling {
    #[default]
    None,
    /// Answer every write with this status, and pass none on.
    Refuse(u16),
    /// Let that many writes through, and hold the next before the server sees it.
    HoldBefore(usize),
    /// The same, but hold the answer: the write has happened.
    HoldAfter(usize),
    /// Hold every write before the server sees it.
    HoldBeforeAll,
    /// Hold the answer to each write, unless that of an earlier worker was held at the same point.
    HoldAfterNew,
    /// End every watch, and keep new ones waiting.
    StallWatches,
    /// Act as a server within its `--shutdown-delay-duration`, which fails that one check of its readiness.
    ShutDownSoon,
    /// Have Karpenter's API group.
    HaveKarpenter,
}

#[derive(Default)]
struct Shared {
    meddling: watch::Sender<Meddling>,
    requests: Mutex<Vec<String>>,
    /// The writes that are being held.
    holding: watch::Sender<Vec<String>>,
    /// Every write that was ever held, also one whose answer came only after its worker had died.
    ever_held: Mutex<Vec<String>>,
    dropped: AtomicUsize,
    /// The writes that [`Meddling::HoldAfterNew`] has held, each with how often its worker had made it before.
    held: Mutex<HashSet<(String, usize)>>,
    /// Collections whose next watch is to expire.
    expire: Mutex<HashSet<String>>,
}

#[derive(Clone)]
struct Upstream {
    cluster: StackCluster,
    client: reqwest::Client,
    pace: Duration,
    next_turn: Arc<Mutex<Instant>>,
}

impl Upstream {
    fn take_turn(&self) -> Instant {
        let mut next_turn = self.next_turn.lock().unwrap();
        let turn = Instant::now().max(*next_turn);
        *next_turn = turn + self.pace;
        turn
    }
}

pub struct ApiProxy {
    pub port: u16,
    pub kubeconfig: String,
    shared: Arc<Shared>,
}

fn is_write(request: &str) -> bool {
    !request.starts_with("GET")
}

impl ApiProxy {
    pub async fn new(world: &World) -> Self {
        Self::to(world, StackCluster::First, Duration::ZERO).await
    }

    /// It passes on at most one request in each `pace`, besides watches and pings.
    pub async fn to(world: &World, cluster: StackCluster, pace: Duration) -> Self {
        let shared = Arc::<Shared>::default();
        let client = trusting_the_stack().pool_max_idle_per_host(8).build().unwrap();
        let upstream = Upstream { cluster, client, pace, next_turn: Arc::new(Mutex::new(Instant::now())) };
        let port = serve("127.0.0.1", Router::new().fallback(pass).with_state((shared.clone(), upstream))).await;
        Self { port, kubeconfig: world.kubeconfig(&format!("http://127.0.0.1:{port}"), None), shared }
    }

    pub fn env(&self) -> [(&str, &str); 1] {
        [("KUBECONFIG", &self.kubeconfig)]
    }

    /// Also forgets the requests so far, and lets go of one that is held.
    pub fn set(&self, meddling: Meddling) {
        self.shared.requests.lock().unwrap().clear();
        self.shared.holding.send_replace(Vec::new());
        self.shared.meddling.send_replace(meddling);
    }

    /// Stops meddling, and never lets the held request go on.
    pub fn drop_held(&self) {
        self.shared.dropped.fetch_add(1, Relaxed);
        self.set(Meddling::None);
    }

    /// Makes those writes new again.
    pub fn forget_held(&self, is_meant: impl Fn(&str) -> bool) {
        self.shared.held.lock().unwrap().retain(|(write, _)| !is_meant(write));
    }

    /// The next watch of that collection is told that its version has expired.
    pub fn expire(&self, plural: &str) {
        self.shared.expire.lock().unwrap().insert(plural.to_owned());
    }

    /// Without watches, and what a worker asks by the clock: pings, its rights, and others' NetworkPolicies.
    pub fn requests(&self) -> Vec<String> {
        self.shared.requests.lock().unwrap().clone()
    }

    pub fn writes(&self) -> Vec<String> {
        self.requests().into_iter().filter(|request| is_write(request)).collect()
    }

    pub fn holding(&self) -> Vec<String> {
        self.shared.holding.borrow().clone()
    }

    pub fn ever_held(&self) -> Vec<String> {
        self.shared.ever_held.lock().unwrap().clone()
    }

    pub async fn until_holding(&self) {
        tokio::time::timeout(PATIENCE, self.shared.holding.subscribe().wait_for(|writes| !writes.is_empty()))
            .await
            .unwrap()
            .unwrap();
    }
}

/// In a task of its own, so that a held write goes on even if its sender has died.
async fn pass(State((shared, upstream)): State<(Arc<Shared>, Upstream)>, request: Request) -> Response {
    tokio::spawn(forward(shared, upstream, request)).await.unwrap()
}

async fn forward(shared: Arc<Shared>, upstream: Upstream, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let (target, mut meddling) = (parts.uri.to_string(), shared.meddling.subscribe());
    let (line, is_watch) = (format!("{} {}", parts.method, parts.uri.path()), target.contains("watch=true"));
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let earlier_writes = shared.requests.lock().unwrap().iter().filter(|request| is_write(request)).count();
    let repeats = shared.requests.lock().unwrap().iter().filter(|request| **request == line).count();
    // Only the body says which namespace is being made, and so whose write this is.
    let (write, repeats) = match line.as_str() {
        "POST /api/v1/namespaces" => {
            let namespace: Value = serde_json::from_slice(&body).unwrap();
            (format!("{line}/{}", namespace["metadata"]["name"].as_str().unwrap()), 0)
        }
        _ => (line.clone(), repeats),
    };
    let is_ping = parts.uri.path() == "/readyz" || target.ends_with("kube-system") || target.contains("/selfsubject");
    let is_review = parts.uri.path() == "/apis/networking.k8s.io/v1/networkpolicies";
    if !is_watch && !is_ping && !is_review {
        shared.requests.lock().unwrap().push(line.clone());
    }
    match (*meddling.borrow(), parts.uri.path()) {
        (Meddling::ShutDownSoon, "/readyz") if !target.contains("exclude=shutdown") => {
            return (http::StatusCode::INTERNAL_SERVER_ERROR, "[-]shutdown failed: reason withheld").into_response();
        }
        (Meddling::HaveKarpenter, "/apis/karpenter.sh") => {
            return axum::Json(json!({"kind": "APIGroup", "name": "karpenter.sh"})).into_response();
        }
        _ => {}
    }
    if is_watch {
        _ = meddling.wait_for(|now| *now != Meddling::StallWatches).await;
        if shared.expire.lock().unwrap().remove(line.rsplit('/').next().unwrap()) {
            // A young server still has every version, so no real one would expire for certain.
            let status =
                json!({"kind": "Status", "status": "Failure", "code": 410, "reason": "Expired", "message": "too old"});
            return format!("{}\n", json!({"type": "ERROR", "object": status})).into_response();
        }
    }
    let plan = if is_write(&line) && !is_ping { *meddling.borrow_and_update() } else { Meddling::None };
    let mut hold = async |due: bool| {
        if due {
            let dropped = shared.dropped.load(Relaxed);
            shared.ever_held.lock().unwrap().push(write.clone());
            shared.holding.send_modify(|writes| writes.push(write.clone()));
            _ = meddling.changed().await;
            if shared.dropped.load(Relaxed) != dropped {
                std::future::pending::<()>().await;
            }
        }
    };
    if let Meddling::Refuse(code) = plan {
        let status = json!({
            "kind": "Status",
            "status": "Failure",
            "code": code,
            "message": format!("status {code} from the proxy"),
        });
        return (http::StatusCode::from_u16(code).unwrap(), axum::Json(status)).into_response();
    }
    hold(plan == Meddling::HoldBeforeAll || plan == Meddling::HoldBefore(earlier_writes)).await;
    if !is_watch && !is_ping && !upstream.pace.is_zero() {
        tokio::time::sleep_until(upstream.take_turn().into()).await;
    }
    let mut headers = parts.headers;
    headers.remove("authorization");
    headers.remove("host");
    let sent = upstream
        .client
        .request(parts.method, format!("{}{target}", upstream.cluster.api_server()))
        .headers(headers)
        .bearer_auth(upstream.cluster.token())
        .body(body)
        .send()
        .await;
    let is_new = plan == Meddling::HoldAfterNew && shared.held.lock().unwrap().insert((write.clone(), repeats));
    hold(is_new || plan == Meddling::HoldAfter(earlier_writes)).await;
    let Ok(response) = sent else { return http::StatusCode::BAD_GATEWAY.into_response() };

    let status = response.status();
    let chunks = futures::stream::unfold((response, meddling), move |(mut response, mut meddling)| async move {
        let chunk = tokio::select! {
            chunk = response.chunk() => chunk.transpose()?,
            _ = meddling.wait_for(|now| *now == Meddling::StallWatches), if is_watch => return None,
        };
        Some((chunk, (response, meddling)))
    });
    (status, Body::from_stream(chunks)).into_response()
}
