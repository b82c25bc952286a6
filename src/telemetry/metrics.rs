//! Prometheus metrics. No label holds an id or any other text of a tenant's.

use std::{fmt::Display, sync::LazyLock, time::Duration};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    tasks: Family<Labels, Counter>,
    task_wait: Histograms,
    task_duration: Histograms,
    requeues: Family<Labels, Counter>,
    api_requests: Family<Labels, Counter>,
    mirror_events: Family<Labels, Counter>,
    mirror_writes: Histograms,
    mirror_lag: Histograms,
    mirror_depth: Family<Labels, Gauge>,
    leader: Family<Labels, Gauge>,
    backlog: Family<Labels, Gauge>,
    stalls: Family<Labels, Gauge>,
    cluster_silent: Family<Labels, Gauge>,
    pub dead_letters: Counter,
    pub overlooked_tasks: Counter,
    pub drift_repairs: Counter,
    pub drifted_services: Gauge,
    pub slots: Gauge,
    pub slots_in_use: Gauge,
    pub tasks_parked: Gauge,
    pub ready: Gauge,
    pub refused_events: Counter,
    pub services_in_doubt: Gauge,
    pub expiring_certificates: Gauge,
    pub store_ready: Gauge,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// From 2 ms to about 17 minutes.
fn add_seconds(registry: &mut Registry, name: &str, help: &str) -> Histograms {
    let family = Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.002, 2.0, 20)));
    registry.register(name, help, family.clone());
    family
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("towline");
        let r = &mut registry;
        Self {
            tasks: add(r, "tasks", "Tasks that this worker ended, by type and outcome"),
            task_wait: add_seconds(r, "task_wait_seconds", "From intake to the first attempt"),
            task_duration: add_seconds(r, "task_duration_seconds", "Length of the attempt that ended a task"),
            requeues: add(r, "requeues", "Tickets and tasks that were put back, by reason"),
            api_requests: add(r, "api_requests", "Requests to the Kubernetes API, by verb and result"),
            mirror_events: add(r, "mirror_events", "Events written to a sink, by kind, action and result"),
            mirror_writes: add_seconds(r, "mirror_write_seconds", "Length of a write to a sink"),
            mirror_lag: add_seconds(r, "mirror_lag_seconds", "From seeing a change to having stored it"),
            mirror_depth: add(r, "mirror_queue_depth", "Objects that wait to be written to a sink"),
            leader: add(r, "leader", "1 on the worker that holds a role"),
            backlog: add(r, "backlog", "Unfinished tasks of this worker's cluster, by state"),
            stalls: add(r, "stalls", "What this worker finds to be stuck, by kind"),
            cluster_silent: add(r, "cluster_silent", "Of several clusters, 1 for each that is stale and has no worker"),
            overlooked_tasks: add(
                r,
                "overlooked_tasks",
                "Tasks that should have been runnable, and that rescue promoted",
            ),
            dead_letters: add(r, "dead_letters", "Messages sent to the dead queue"),
            drift_repairs: add(r, "drift_repairs", "Converge tasks that this worker queued, to repair drift"),
            drifted_services: add(r, "drifted_services", "On the mirror's leader: services that show drift"),
            slots: add(r, "slots", "Tasks that this worker may run at once"),
            slots_in_use: add(r, "slots_in_use", "Tasks that hold a slot of this worker"),
            tasks_parked: add(r, "tasks_parked", "Tasks that wait on this worker without a slot"),
            services_in_doubt: add(
                r,
                "services_in_doubt",
                "On the mirror's leader: orphans, and services that differ since a restore or a new cluster",
            ),
            expiring_certificates: add(
                r,
                "expiring_certificates",
                "On the mirror's leader: served certificates that expire within 14 days, or have expired",
            ),
            refused_events: add(r, "refused_events", "Events that a subscriber's queue kept refusing, and won't get"),
            ready: add(r, "ready", "1 when /readyz passes"),
            store_ready: add(r, "store_ready", "1 when every watch has listed and is alive"),
            registry,
        }
    }

    pub fn task_started(&self, kind: &str, waited_seconds: f64) {
        self.task_wait.get_or_create(&vec![("type", kind.into())]).observe(waited_seconds);
    }

    pub fn task_ended(&self, kind: &str, outcome: &str, took: Duration) {
        self.tasks.get_or_create(&vec![("type", kind.into()), ("outcome", outcome.into())]).inc();
        self.task_duration.get_or_create(&vec![("type", kind.into())]).observe(took.as_secs_f64());
    }

    pub fn requeued(&self, reason: &'static str) {
        self.requeues.get_or_create(&vec![("reason", reason.into())]).inc();
    }

    pub fn api_request(&self, verb: String, result: String) {
        self.api_requests.get_or_create(&vec![("verb", verb), ("result", result)]).inc();
    }

    pub fn mirror_event(&self, sink: &str, kind: &str, action: &str, written: bool) {
        let result = if written { "success" } else { "failure" };
        let labels = [("sink", sink), ("kind", kind), ("action", action), ("result", result)];
        self.mirror_events.get_or_create(&labels.map(|(name, value)| (name, value.into())).into()).inc();
    }

    pub fn mirror_write(&self, sink: &str, took: Duration) {
        self.mirror_writes.get_or_create(&vec![("sink", sink.into())]).observe(took.as_secs_f64());
    }

    pub fn mirror_lag(&self, sink: &str, lag: Duration) {
        self.mirror_lag.get_or_create(&vec![("sink", sink.into())]).observe(lag.as_secs_f64());
    }

    pub fn mirror_depth(&self, sink: &str, depth: usize) {
        self.mirror_depth.get_or_create(&vec![("sink", sink.into())]).set(depth as i64);
    }

    pub fn leading(&self, role: &str, leading: bool) {
        self.leader.get_or_create(&vec![("role", role.into())]).set(leading.into());
    }

    pub fn backlog(&self, state: &str, tasks: i64) {
        self.backlog.get_or_create(&vec![("state", state.into())]).set(tasks);
    }

    pub fn stalls(&self, kind: impl Display, count: usize) {
        self.stalls.get_or_create(&vec![("kind", kind.to_string())]).set(count as i64);
    }

    /// It forgets the clusters that are not among these.
    pub fn silent_clusters<'a>(&self, clusters: impl Iterator<Item = (&'a str, bool)>) {
        self.cluster_silent.clear();
        for (id, is_silent) in clusters {
            self.cluster_silent.get_or_create(&vec![("cluster_id", id.into())]).set(is_silent.into());
        }
    }

    /// In the OpenMetrics text format.
    pub fn encode(&self) -> String {
        let mut text = String::new();
        _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
