//! One task each, which between them use every controller and every step.

use super::worker::Sim;
use crate::model::outcome::State::{self, Failed, Skipped, Succeeded, TimedOut};

pub struct Scenario {
    pub name: &'static str,
    /// The fields with which the service was started. `None` if it never was.
    pub before: Option<&'static str>,
    /// The fields of its definition when the task comes.
    pub after: &'static str,
    pub task: &'static str,
    pub expected: State,
    /// The weight of a canary of the image `b` that stands before the task. A `canary` task asks for 50.
    canary: Option<u32>,
    /// Whether the settings name a Gateway, before the task and for it.
    gateway: [bool; 2],
    /// Its routes lead to the Services that version 0.2.0 named.
    has_old_targets: bool,
    room: Room,
}

/// For a service with two replicas.
#[derive(Clone, Copy)]
enum Room {
    Plenty,
    ForOneMore,
    NoneToGoBack,
}

const fn on_open(name: &'static str, fields: [&'static str; 2], task: &'static str, expected: State) -> Scenario {
    Scenario { before: Some(fields[0]), ..on_closed(name, fields[1], task, expected) }
}

const fn on_closed(name: &'static str, after: &'static str, task: &'static str, expected: State) -> Scenario {
    Scenario {
        name,
        before: None,
        after,
        task,
        expected,
        canary: None,
        gateway: [false; 2],
        has_old_targets: false,
        room: Room::Plenty,
    }
}

const UPGRADE: &str = "rolling_upgrade";
const STEPS: &str = "image: b, replicas: 3, canary: [{weight: 10, seconds: 2}, {weight: 100, seconds: 2}]";
const CHECKED_STEPS: &str = "image: b, check_command: [a], canary: [{weight: 50, seconds: 1}]";
/// It crashes in the second step, however many workers die in the first.
const FRAIL_STEPS: &str = "image: frail, canary: [{weight: 10, seconds: 1}, {weight: 50, seconds: 19}]";
const NEW_POD: &str = "image: b, env: [{name: A, value: b, secret: true}], replicas: 3";
const NEW_PORT: &str = "image: b, ports: [{port: 9090, outer: true}]";
const BAD_PORT: &str = "image: crash, ports: [{port: 9090, outer: true}]";
const TWO_PORTS: &str = "ports: [{port: 8080, outer: true}, {port: 9090}]";
const SECOND_PORT: &str = "ports: [{port: 9090, outer: true}]";
const STATEFUL: &str = "kind: stateful, volumes: [{name: v, path: /v}]";
const STATEFUL_PORT: &str = "kind: stateful, volumes: [{name: v, path: /v}], ports: [{port: 9090, outer: true}]";
const SINGLE: &str = "kind: stateful, replicas: 1";
const SINGLE_PORT: &str = "kind: stateful, replicas: 1, ports: [{port: 9090, outer: true}]";
const RECREATED: &str = "kind: stateful, strategy: recreate, autoscale: {max: 5, cpu_percent: 50}";
const RECREATED_BADLY: &str = "kind: stateful, strategy: recreate, autoscale: {max: 5, cpu_percent: 50}, image: crash";
const BEHIND_80: [&str; 2] = [
    "ports: [{port: 8080, service_port: 80, outer: true}]",
    "image: b, ports: [{port: 9090, service_port: 80, outer: true}]",
];
const EXPOSED: [&str; 2] = [
    "tcp_rules: [{port: 8080, node_port: 30080}]",
    "image: b, ports: [{port: 9090, outer: true}], tcp_rules: [{port: 9090, node_port: 30080}]",
];
const ONLY_OUTER: [&str; 2] =
    ["ports: [{port: 8080, inner: false, outer: true}]", "image: b, ports: [{port: 9090, inner: false, outer: true}]"];
const TAKING: &str = "image: b, http_rules: [{domain: a.test}, {domain: moved.test}]";
const VOLUMES: [&str; 2] = ["volumes: [{name: v, path: /v}]", "volumes: [{name: v, path: /v, size: 2Gi}]"];
const PLUGINS: [&str; 2] = ["plugins: [{id: p, image: a}]", "plugins: [{id: p, image: a, config: 1}]"];
const JOB: &str = "kind: job, replicas: 1, ports: [], http_rules: []";
const SCHEDULED: &str = "kind: job, replicas: 1, ports: [], http_rules: [], schedule: '@daily'";

pub const SCENARIOS: &[Scenario] = &[
    on_closed("start", "volumes: [{name: v, path: /v}]", "start", Succeeded),
    on_closed("bad start", "image: crash", "start", Failed),
    on_closed("start before a dependency", "depends_on: [db], timeout_seconds: 9", "start", TimedOut),
    on_closed("tenant", "", "apply_tenant", Succeeded),
    on_closed("credentials", "", "apply_registry_auth_secret", Succeeded),
    on_open("upgrade", ["", NEW_POD], UPGRADE, Succeeded),
    on_open("upgrade that crashes", ["", "image: crash"], UPGRADE, Failed),
    on_open("upgrade that hangs", ["", "image: hang, timeout_seconds: 9"], UPGRADE, TimedOut),
    on_open("upgrade that crashes late", ["", "image: flaky"], UPGRADE, Failed),
    on_open("way back without room", ["", "image: flaky"], UPGRADE, Failed).with_room(Room::NoneToGoBack),
    on_open("larger volume", VOLUMES, UPGRADE, Succeeded),
    on_open("new domain", ["", "image: b, http_rules: [{domain: b.test}]"], UPGRADE, Succeeded).on_gateway(),
    on_open("new domain that crashes", ["", "image: crash, http_rules: [{domain: b.test}]"], UPGRADE, Failed),
    on_open("patient upgrade", ["", "image: crash, fail_fast: false, timeout_seconds: 9"], UPGRADE, TimedOut),
    on_open("port move", ["", NEW_PORT], UPGRADE, Succeeded),
    on_open("port move that crashes", ["", BAD_PORT], UPGRADE, Failed),
    on_open("stateful port move", [STATEFUL, STATEFUL_PORT], UPGRADE, Succeeded),
    on_open("port move of a single member", [SINGLE, SINGLE_PORT], UPGRADE, Succeeded),
    on_open("port move behind a Service port", BEHIND_80, UPGRADE, Succeeded),
    on_open("new Service port", ["", BEHIND_80[0]], UPGRADE, Succeeded),
    on_open("port move with a TCP rule", EXPOSED, UPGRADE, Succeeded),
    on_open("new port", ["", TWO_PORTS], UPGRADE, Succeeded),
    on_open("recreate", [RECREATED, RECREATED], "restart", Succeeded),
    on_open("recreate that crashes", [RECREATED, RECREATED_BADLY], UPGRADE, Failed),
    on_open("resize", ["", "memory: 64"], "vertical_scaling", Succeeded),
    on_open("variables", ["", NEW_POD], "apply_env", Succeeded),
    on_open("scale", ["", "replicas: 4"], "horizontal_scaling", Succeeded),
    on_open("scale to one", ["", "replicas: 1"], "horizontal_scaling", Succeeded),
    on_open("shrink", ["kind: stateful, replicas: 4", SINGLE], "horizontal_scaling", Succeeded),
    on_open("converge", ["", ""], "converge", Skipped),
    on_open("autoscale", ["", "autoscale: {min: 3, max: 4, cpu_percent: 50}"], "refreshhpa", Succeeded),
    on_open("rule to another port", [TWO_PORTS, SECOND_PORT], "apply_rule", Succeeded),
    on_open(
        "a sibling's domain",
        ["", "http_rules: [{domain: a.test}, {domain: moved.test}]"],
        "apply_rule",
        Succeeded,
    ),
    on_open("a sibling's domain for new pods", ["", TAKING], UPGRADE, Succeeded),
    on_open("issuer", ["", "http_rules: [{domain: a.test, issuer: live}]"], "apply_rule", Succeeded).on_gateway(),
    on_open("slow load balancer", ["drain_seconds: 4", "drain_seconds: 4"], "abort", Succeeded).beside_canary(50),
    on_open("unique targets", ["", ""], "apply_rule", Succeeded).with_old_targets(),
    on_open("unique targets that crash", [ONLY_OUTER[0], "image: crash"], UPGRADE, Failed).with_old_targets(),
    on_open("unique targets with a port move", ONLY_OUTER, UPGRADE, Succeeded).with_old_targets(),
    on_open("unique targets beside a canary", ["", ""], "apply_rule", Succeeded)
        .with_old_targets()
        .on_gateway()
        .beside_canary(50),
    on_open("plugin config", PLUGINS, "apply_plugin_config", Succeeded),
    on_closed("start with a release command", "release_command: [a]", "start", Succeeded),
    on_open("release command", ["", "image: b, release_command: [a]"], UPGRADE, Succeeded),
    on_closed("start with a check", "check_command: [a]", "start", Succeeded),
    on_open("check", ["", "image: b, check_command: [a]"], UPGRADE, Succeeded),
    on_open("check that fails", ["", "image: b, check_command: ['false']"], UPGRADE, Failed),
    on_open("bad answers", ["", "image: broken"], UPGRADE, Failed),
    on_open("release command that fails", ["", "image: b, release_command: ['false']"], UPGRADE, Failed),
    on_open("run before a dependency", ["", "depends_on: [db]"], "run", Succeeded),
    on_open("run", ["", ""], "run", Succeeded),
    on_closed("start on a Gateway", "", "start", Succeeded).on_gateway(),
    Scenario { gateway: [false, true], ..on_open("move to a Gateway", ["", ""], "apply_rule", Succeeded) },
    Scenario { gateway: [true, false], ..on_open("move from a Gateway", ["", "image: b"], UPGRADE, Succeeded) },
    on_open("canary", ["", "image: b, env: [{name: A, secret: true}]"], "canary", Succeeded).on_gateway(),
    on_open("canary without a Gateway", ["", "image: b"], "canary", Succeeded),
    on_open("canary that crashes", ["", "image: crash"], "canary", Failed).on_gateway(),
    on_open("higher weight", ["", "image: b"], "canary", Succeeded).on_gateway().beside_canary(10),
    on_open("lower weight", ["", "image: b"], "canary", Succeeded).beside_canary(100),
    on_open("second candidate", ["", "image: c"], "canary", Succeeded).on_gateway().beside_canary(100),
    on_open("scale beside a canary", ["", "replicas: 4"], "horizontal_scaling", Succeeded).beside_canary(50),
    on_open("upgrade beside a canary", ["", "image: c"], UPGRADE, Succeeded).beside_canary(100),
    on_open("promote", ["", ""], "promote", Succeeded).on_gateway().beside_canary(100),
    on_open("promote without room", ["", ""], "promote", Succeeded).beside_canary(10).with_room(Room::ForOneMore),
    on_open("abort", ["", ""], "abort", Succeeded).on_gateway().beside_canary(100),
    on_open("canary steps", ["", STEPS], UPGRADE, Succeeded).on_gateway(),
    on_open("canary steps that crash late", ["", FRAIL_STEPS], UPGRADE, Failed),
    on_open("canary with bad answers", ["", "image: broken"], "canary", Failed).on_gateway(),
    on_open("checked canary steps", ["", CHECKED_STEPS], UPGRADE, Succeeded),
    on_closed("job", JOB, "start", Succeeded),
    on_closed("schedule", SCHEDULED, "start", Succeeded),
    on_open("end of a schedule", [SCHEDULED, SCHEDULED], "stop", Succeeded),
    on_open("stop", [STATEFUL, ""], "stop", Succeeded),
    on_open("suspension", ["", ""], "suspend", Succeeded).on_gateway().beside_canary(50),
    on_open("resumption", ["release_command: [a]", "image: b, release_command: [a]"], "resume", Succeeded),
    on_open("gc", ["volumes: [{name: v, path: /v}]", ""], "service_gc", Succeeded),
    on_open("delete tenant", ["", ""], "delete_tenant", Succeeded),
];

impl Scenario {
    const fn on_gateway(self) -> Self {
        Self { gateway: [true; 2], ..self }
    }

    const fn beside_canary(self, weight: u32) -> Self {
        Self { canary: Some(weight), ..self }
    }

    const fn with_old_targets(self) -> Self {
        Self { has_old_targets: true, ..self }
    }

    const fn with_room(self, room: Room) -> Self {
        Self { room, ..self }
    }

    pub fn prepare(&self) -> Sim {
        let mut sim = Sim::default();
        sim.has_gateway = self.gateway[0];
        if let Some(fields) = self.before {
            sim.define(fields);
            assert_eq!(sim.run("start", &[]).state, Succeeded);
            if self.has_old_targets {
                for recorded in sim.ledger.releases.iter_mut().chain(&mut sim.ledger.state.current) {
                    recorded.release.network.has_unique_targets = false;
                }
                assert_eq!(sim.run("converge", &[]).state, Succeeded);
            }
            let removes = matches!(self.task, "stop" | "suspend" | "resume" | "service_gc" | "delete_tenant");
            sim.cluster.checks_traffic = !removes && ![RECREATED, SINGLE].contains(&fields);
        }
        if let Some(weight) = self.canary {
            sim.weight = weight;
            sim.define("image: b");
            assert_eq!(sim.run("canary", &[]).state, Succeeded);
        }
        if self.task == "resume" {
            assert_eq!(sim.run("suspend", &[]).state, Succeeded);
        }
        match self.room {
            Room::Plenty => {}
            Room::ForOneMore => sim.cluster.most_pods = Some(3),
            Room::NoneToGoBack => {
                sim.cluster.most_pods = Some(2);
                sim.cluster.crowded_out = sim.ledger.state.release().and_then(|it| it.revision()).map(Into::into);
            }
        }
        sim.weight = 50;
        sim.has_gateway = self.gateway[1];
        sim.cluster.end_a_scheduled_run();
        sim.define(self.after);
        sim
    }

    /// Those of a definition that works, and has the service's kind.
    pub fn healthy_fields(&self) -> &'static str {
        // A claim can't shrink again.
        if self.after == VOLUMES[1] {
            return self.after;
        }
        self.before.unwrap_or(if self.after.starts_with(JOB) { self.after } else { "" })
    }

    pub fn starts_good(&self) -> bool {
        self.before.is_some()
    }
}
