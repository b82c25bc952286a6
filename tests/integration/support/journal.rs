//! A place that pods and their test share. A job writes a line to it, and can be kept waiting there.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    extract::{Path, State},
    routing,
};
use tokio::sync::watch;

use super::*;

#[derive(Default)]
struct Shared {
    lines: Mutex<Vec<String>>,
    open_gates: watch::Sender<HashSet<String>>,
}

pub struct Journal {
    url: String,
    shared: Arc<Shared>,
}

impl Journal {
    pub async fn new() -> Self {
        let write = async |State(shared): State<Arc<Shared>>, Path(line): Path<String>| {
            shared.lines.lock().unwrap().push(line);
        };
        let pass = async |State(shared): State<Arc<Shared>>, Path(gate): Path<String>| {
            _ = shared.open_gates.subscribe().wait_for(|open| open.contains(&gate)).await;
        };
        let shared = Arc::<Shared>::default();
        let router =
            Router::new().route("/write/{line}", routing::get(write)).route("/pass/{gate}", routing::get(pass));
        let port = serve(NODE_IP, router.with_state(shared.clone())).await;
        Self { url: format!("http://{NODE_IP}:{port}"), shared }
    }

    /// A command line, as JSON, in which `note WORD` writes a line, and `hold WORD` does that and waits until the test
    /// opens the gate of that name.
    pub fn command(&self, script: &str) -> Value {
        let url = &self.url;
        let functions = format!(
            "trap 'exit 0' TERM; \
             note() {{ wget -qO- {url}/write/$1; }}; \
             hold() {{ note $1; wget -qO- {url}/pass/$1 & wait; }}"
        );
        json!(["sh", "-c", format!("{functions}; {script}")])
    }

    pub fn lines(&self) -> Vec<String> {
        self.shared.lines.lock().unwrap().clone()
    }

    pub fn count(&self, line: &str) -> usize {
        self.lines().iter().filter(|written| *written == line).count()
    }

    pub async fn until_written(&self, line: &str) {
        until_true(&format!("a job writes {line}"), async || self.count(line) > 0).await;
    }

    pub fn open(&self, gate: &str) {
        self.shared.open_gates.send_modify(|open| _ = open.insert(gate.to_owned()));
    }
}
