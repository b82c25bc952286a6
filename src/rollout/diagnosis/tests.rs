//! Statuses and events in the shapes that Kubernetes gives them, and what a wait makes of each.

use serde_json::{Value, json};

use super::*;
use crate::{
    model::kind::Kind,
    store::Detail,
    testing::{definitions, deployment, pod, release, view},
};

const STARTED: &str = "2026-01-01T08:00:00Z";
const EARLIER: &str = "2026-01-01T07:00:00Z";
const PROBE: (&str, &str) =
    ("Unhealthy", "Readiness probe failed: dial tcp 10.244.0.9:80: connect: connection refused");

fn web() -> Release {
    release(&definitions("services: [{id: web, image: a, ports: [{port: 80}]}]")[0])
}

/// An unready pod of the workload's revision. Its uid is its name.
fn pod_with(name: &str, status: Value) -> Object {
    pod(name, "new", false, json!({"metadata": {"uid": name}, "status": status}))
}

fn main_container(mut fields: Value) -> Value {
    fields["name"] = "main".into();
    fields["image"] = "r.test/a:1".into();
    json!({"containerStatuses": [fields]})
}

fn waiting(reason: &str, message: &str) -> Value {
    main_container(json!({"state": {"waiting": {"reason": reason, "message": message}}}))
}

fn running(ready: bool) -> Value {
    main_container(json!({"ready": ready, "state": {"running": {"startedAt": STARTED}}}))
}

fn looping(mut end: Value) -> Value {
    end["startedAt"] = STARTED.into();
    let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    main_container(json!({"restartCount": 1, "state": state, "lastState": {"terminated": end}}))
}

fn with_condition(mut status: Value, condition: Value) -> Value {
    status["conditions"] = json!([condition]);
    status
}

/// A look that finds these events of the container `main`, which are listed oldest first.
fn look_at(uid: &str, events: &[(&str, &str)], at: &str) -> Warning {
    let event = |(index, (reason, message)): (usize, &(&str, &str))| {
        let is_normal = ["Pulling", "Pulled", "Killing", "WaitForFirstConsumer"].contains(reason);
        let event = json!({
            "metadata": {"resourceVersion": (index + 9).to_string()},
            "involvedObject": {"fieldPath": "spec.containers{main}"},
            "type": if is_normal { "Normal" } else { "Warning" },
            "reason": reason, "message": message, "lastTimestamp": at,
        });
        serde_json::from_value(event).unwrap()
    };
    let events = Event::latest(events.iter().enumerate().map(event).collect());
    Warning { uid: uid.into(), events, room_is_coming: false }
}

fn of_objects(objects: Vec<Object>, warning: Option<&Warning>) -> Pending {
    diagnose(&web(), &view(objects), warning).unwrap()
}

fn of_pod(status: Value, events: &[(&str, &str)]) -> Pending {
    of_objects(vec![deployment(1, 0), pod_with("p", status)], Some(&look_at("p", events, STARTED)))
}

fn changed(mut object: Object, change: impl FnOnce(&mut Workload)) -> Object {
    let Detail::Workload(workload) = &mut object.detail else { panic!() };
    change(workload);
    object
}

fn refused(wanted: u32, reason: &str) -> Object {
    changed(deployment(wanted, 0), |workload| workload.failure = Some(reason.into()))
}

#[track_caller]
fn assert_heals(pending: Pending, code: Code, words: &str) {
    assert!(pending.code == code && pending.patience.is_none() && pending.message.contains(words), "{pending:#?}");
}

#[track_caller]
fn assert_hopeless(pending: Pending, code: Code, words: &str) {
    assert!(pending.code == code && pending.patience.is_some() && pending.message.contains(words), "{pending:#?}");
}

/// Each way in which a kubelet shows that a pull has failed for this cause.
fn pulls(cause: &str) -> [Pending; 3] {
    let back_off = r#"Back-off pulling image "r.test/a:1""#;
    let event = format!(r#"Failed to pull image "r.test/a:1": {cause}"#);
    [
        of_pod(waiting("ErrImagePull", cause), &[]),
        of_pod(waiting("ImagePullBackOff", &format!("{back_off}: ErrImagePull: {cause}")), &[]),
        of_pod(waiting("ImagePullBackOff", back_off), &[("Failed", &event), ("Failed", "Error: ImagePullBackOff")]),
    ]
}

#[test]
fn an_image_that_the_registry_denies_is_hopeless() {
    let causes = [
        r#"rpc error: code = NotFound desc = failed to resolve reference "r.test/a:1": r.test/a:1: not found"#,
        "pulling from host r.test failed with status code [manifests 1]: 401 Unauthorized",
        "failed to authorize: failed to fetch anonymous token: unexpected status: 403 Forbidden",
        "pull access denied, repository does not exist or may require authorization: \
         server message: insufficient_scope",
        "reading manifest 1 in r.test/a: manifest unknown",
        "Error response from daemon: unauthorized: authentication required",
        "no match for platform in manifest: not found",
        r#"no image found in manifest list for architecture amd64, variant "", OS linux"#,
    ];
    for cause in causes {
        for pending in pulls(cause) {
            assert_hopeless(pending, Code::ImagePull, &format!("image r.test/a:1 can't be pulled: {cause}"));
        }
    }
    for reason in ["InvalidImageName", "ErrImageNeverPull"] {
        assert_hopeless(of_pod(waiting(reason, "no"), &[]), Code::ImagePull, "no");
    }
}

#[test]
fn any_other_pull_may_heal() {
    let causes = [
        "failed to authorize: failed to fetch oauth token: unexpected status: 429 Too Many Requests",
        "pulling from host r.test failed with status code [manifests 1]: 503 Service Unavailable",
        "[unexpected status: 401 Unauthorized, unexpected status: 502 Bad Gateway]",
        r#"Head "https://r.test/v2/unauthorized/denied/manifests/404": dial tcp: lookup r.test: no such host"#,
        "failed to extract layer: failed to get reader from content store: content digest sha256:ab: not found",
        "write /var/lib/containerd/ingest: no space left on device",
        "pull QPS exceeded",
    ];
    for cause in causes {
        for pending in pulls(cause) {
            assert_heals(pending, Code::ImagePull, cause);
        }
    }
    assert_heals(of_pod(waiting("ImagePullBackOff", "Back-off pulling"), &[]), Code::ImagePull, "Back-off pulling");
    assert_heals(of_pod(waiting("RegistryUnavailable", "it is away"), &[]), Code::ImagePull, "it is away");
}

#[test]
fn a_container_that_cannot_be_created_is_hopeless_only_through_its_own_config() {
    let of = |message| of_pod(waiting("CreateContainerConfigError", message), &[]);
    for message in
        [r#"secret "s" not found"#, "container has runAsNonRoot and image will run as root", "no command specified"]
    {
        assert_hopeless(of(message), Code::MissingConfig, message);
    }
    for message in
        ["failed to sync secret cache: timed out waiting for the condition", "failed to reserve container name"]
    {
        assert_heals(of(message), Code::MissingConfig, message);
    }
}

#[test]
fn only_a_refusal_by_policy_is_hopeless() {
    let of = |reason| of_objects(vec![refused(1, reason)], None);
    let last_words = [
        r#"pods "web-1-a" is forbidden: violates PodSecurity "restricted:latest""#,
        r#"pods "web-1-a" is forbidden: failed quota: q: must specify limits.cpu for: main"#,
        r#"admission webhook "a.test" denied the request: an internal error occurred in your image"#,
    ];
    for reason in last_words {
        assert_hopeless(of(reason), Code::PodsForbidden, reason);
    }
    let passing = [
        r#"Internal error occurred: failed calling webhook "a.test": failed to call webhook: 403 Forbidden"#,
        r#"pods "web-1-" is forbidden: error looking up service account a/default: serviceaccount "default" not found"#,
        r#"pods "web-1-a" is forbidden: status unknown for quota: q, resources: pods"#,
        "etcdserver: request timed out",
    ];
    for reason in passing {
        assert_heals(of(reason), Code::PodsForbidden, reason);
    }
}

#[test]
fn a_refusal_of_the_old_pods_says_nothing_of_the_new_ones() {
    let of = |reason| of_objects(vec![refused(2, reason), pod_with("web-2-a", running(false))], None);
    assert_heals(of(r#"pods "web-1-b" is forbidden: no"#), Code::NotReady, "pod web-2-a is not ready yet");
    assert_hopeless(of(r#"pods "web-2-b" is forbidden: no"#), Code::PodsForbidden, "is forbidden");
}

#[test]
fn a_quota_gets_the_deadline_once_a_pod_was_seen_to_make_room() {
    let quota = |wanted| {
        let figures = format!("requested: cpu={wanted},pods=1, used: cpu=1,pods=1, limited: cpu=1,pods=1");
        refused(1, &format!(r#"pods "web-1-a" is forbidden: exceeded quota: q, {figures}"#))
    };
    let leaving = || pod("old", "old", true, json!({"metadata": {"deletionTimestamp": STARTED}}));
    let room = Warning { room_is_coming: true, ..look_at("", &[], STARTED) };
    let is_hopeless_after = |objects: Vec<Object>, warning| {
        let mut pod_history = PodHistory::default();
        let alone = objects[..1].to_vec();
        pod_history.review(of_objects(objects.clone(), warning), &view(objects));
        pod_history.review(of_objects(alone.clone(), None), &view(alone)).patience.is_some()
    };
    assert!(is_hopeless_after(vec![quota("500m"), pod("old", "old", true, json!({}))], None));
    assert!(!is_hopeless_after(vec![quota("500m"), leaving()], None));
    assert!(!is_hopeless_after(vec![quota("500m")], Some(&room)));
    assert!(is_hopeless_after(vec![quota("2"), leaving()], Some(&room)));
}

#[test]
fn a_container_that_the_kubelet_kills_says_why() {
    let killed = || looping(json!({"exitCode": 137, "reason": "Error"}));
    for probe in ["Liveness", "Startup"] {
        let failure = format!("{probe} probe failed: HTTP probe failed with statuscode: 500");
        let kill = format!("Container main failed {} probe, will be restarted", probe.to_lowercase());
        let events = [("Unhealthy", &*failure), ("Killing", &*kill), PROBE];
        assert_hopeless(of_pod(killed(), &events), Code::CrashLoop, &format!("probe: {failure}"));
        // A probe that only fails is not the cause.
        assert_hopeless(of_pod(killed(), &events[..1]), Code::CrashLoop, "keeps exiting with code 137");

        // The kubelet has dropped the events of the last run: all of them, or all after its start.
        let earlier = look_at("p", &events, EARLIER);
        let mut cut_off = look_at("p", &[("Started", "Started container main")], STARTED);
        cut_off.events.extend(earlier.events.clone());
        for look in [earlier, cut_off] {
            let diagnosis = of_objects(vec![deployment(1, 0), pod_with("p", killed())], Some(&look));
            let words = "keeps exiting with code 137; an earlier run was killed, because it failed its";
            assert_hopeless(diagnosis, Code::CrashLoop, words);
        }
    }
    let events = [("FailedPostStartHook", "PostStartHook failed"), ("Killing", "FailedPostStartHook")];
    assert_hopeless(of_pod(killed(), &events), Code::CrashLoop, "its postStart hook failed");
    assert_heals(
        of_pod(waiting("PostStartHookError", "exited with 1"), &[PROBE]),
        Code::NotReady,
        "(PostStartHookError)",
    );
}

#[test]
fn a_container_that_its_node_has_lost_is_no_crash_loop() {
    let rebooted = looping(json!({"exitCode": 255, "reason": "Unknown"}));
    assert_heals(of_pod(rebooted, &[PROBE]), Code::NotReady, "was lost by its node (Unknown)");
    let unstarted =
        |message| of_pod(looping(json!({"exitCode": 128, "reason": "StartError", "message": message})), &[]);
    assert_heals(unstarted("failed to create shim task: context deadline exceeded"), Code::NotReady, "shim task");
    assert_hopeless(unstarted("executable file not found in $PATH"), Code::CrashLoop, "not found in $PATH");
}

#[test]
fn init_containers_and_sidecars_are_named() {
    let with_init = |init: Value| {
        let mut status = waiting("PodInitializing", "");
        status["initContainerStatuses"] = init["containerStatuses"].clone();
        status["initContainerStatuses"][0]["name"] = "setup".into();
        of_pod(with_condition(status, json!({"type": "Initialized", "status": "False"})), &[PROBE])
    };
    assert_heals(with_init(running(false)), Code::NotReady, "init container setup has not finished");
    for code in [0, 1] {
        let words = format!("init container setup of pod p keeps exiting with code {code}");
        assert_hopeless(with_init(looping(json!({"exitCode": code}))), Code::CrashLoop, &words);
    }

    let mut status = running(true);
    let sidecar = json!({"name": "proxy", "state": {"running": {"startedAt": STARTED}}});
    status["initContainerStatuses"] = json!([sidecar]);
    assert_heals(of_pod(status, &[PROBE]), Code::NotReady, "container proxy runs, and has not passed its probes");
}

#[test]
fn a_pod_that_is_being_set_up_names_the_last_step() {
    let creating = |events: &[(&str, &str)]| of_pod(waiting("ContainerCreating", ""), events);
    let scheduling = ("FailedScheduling", "0/1 nodes are available");
    let mount = ("FailedMount", "MountVolume.SetUp failed for volume \"v\"");
    let sandbox = ("FailedCreatePodSandBox", "Failed to create pod sandbox: no IP addresses available");
    let pulling = ("Pulling", "Pulling image \"a\"");
    let noise = ("FailedToRetrieveImagePullSecret", "Unable to retrieve some image pull secrets");
    assert_heals(creating(&[scheduling, noise]), Code::NotReady, "its containers are being created");
    assert_heals(creating(&[scheduling, mount, noise]), Code::VolumeUnavailable, mount.1);
    assert_heals(creating(&[mount, sandbox, PROBE]), Code::NotReady, sandbox.1);
    assert_heals(creating(&[sandbox, pulling]), Code::ImagePull, pulling.1);
    assert_heals(creating(&[pulling, ("Pulled", "Successfully pulled")]), Code::NotReady, "being created");

    let scheduled = with_condition(json!({}), json!({"type": "PodScheduled", "status": "True"}));
    assert_heals(of_pod(scheduled, &[scheduling]), Code::NotReady, "its node has not taken it up");
    assert_heals(of_pod(json!({}), &[]), Code::NotReady, "it waits for the scheduler");
    let words = "Scheduling is blocked due to non-empty scheduling gates";
    let gate = json!({"type": "PodScheduled", "status": "False", "reason": "SchedulingGated", "message": words});
    assert_heals(of_pod(with_condition(json!({}), gate), &[]), Code::Unschedulable, words);
}

#[test]
fn a_claim_says_why_it_is_not_bound() {
    let claim = Object::project(Kind::PersistentVolumeClaim, &json!({"metadata": {"name": "c", "uid": "c"}}));
    let of = |status, events| {
        of_objects(vec![deployment(1, 0), claim.clone(), pod_with("p", status)], Some(&look_at("c", events, STARTED)))
    };
    let first = ("WaitForFirstConsumer", "waiting for first consumer to be created before binding");
    let events = [first, ("ProvisioningFailed", "the zone is full")];
    assert_heals(of(json!({}), &events), Code::VolumeUnavailable, "claim c is not bound: the zone is full");
    let unplaced = |message| json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]});
    let no_volume = "1 node(s) didn't find available persistent volumes to bind";
    assert_heals(of(unplaced(no_volume), &events[..1]), Code::VolumeUnavailable, no_volume);
    assert_heals(of(unplaced("1 Insufficient cpu"), &events[..1]), Code::Unschedulable, "Insufficient cpu");
}

#[test]
fn a_probe_is_blamed_only_while_it_is_what_holds_the_pod_back() {
    assert_heals(of_pod(running(false), &[PROBE, ("DNSConfigForming", "too many")]), Code::ProbeFailing, PROBE.1);

    let words = r#"corresponding condition of pod readiness gate "a.test/lb" does not exist."#;
    let gate = json!({"type": "Ready", "status": "False", "reason": "ReadinessGatesNotReady", "message": words});
    assert_heals(of_pod(with_condition(running(true), gate), &[PROBE]), Code::NotReady, words);

    let silence = ("NodeNotReady", "Node is not ready");
    assert_heals(of_pod(running(true), &[PROBE, silence]), Code::NotReady, "has lost its node: Node is not ready");
    assert_heals(of_pod(running(true), &[PROBE]), Code::NotReady, "when its node last reported");
    assert_heals(of_pod(running(false), &[silence, PROBE]), Code::ProbeFailing, PROBE.1);

    let eviction = ("Evicted", "The node was low on resource: memory.");
    assert_heals(of_pod(running(false), &[eviction, PROBE]), Code::NotReady, eviction.1);

    let objects =
        vec![deployment(2, 0), pod_with("a", running(false)), pod_with("b", waiting("ContainerCreating", ""))];
    assert_heals(of_objects(objects, Some(&look_at("a", &[PROBE], STARTED))), Code::NotReady, "pod b");
}

#[test]
fn a_workload_that_someone_holds_back_says_so() {
    let old = || pod("old", "old", true, json!({}));
    let paused = Object::project(
        Kind::Deployment,
        &json!({"metadata": {"name": "web"}, "spec": {"replicas": 1, "paused": true}}),
    );
    assert_heals(of_objects(vec![paused, old()], None), Code::NotReady, "kubectl rollout resume deployment/web");
    let spec = json!({"replicas": 1, "updateStrategy": {"rollingUpdate": {"partition": 5}}});
    let parted = Object::project(Kind::StatefulSet, &json!({"metadata": {"name": "db"}, "spec": spec}));
    assert_heals(of_objects(vec![parted, old()], None), Code::NotReady, "StatefulSet db keeps 1 member from");
}

/// What a wait says after these looks, when only the pod `b` is left, and fails its probe.
fn with_history(looks: Vec<Vec<Object>>) -> Pending {
    let mut pod_history = PodHistory::default();
    for objects in looks {
        pod_history.review(Pending::new(Code::NotReady, ""), &view(objects));
    }
    let objects = vec![deployment(1, 0), pod_with("b", running(false))];
    pod_history.review(of_objects(objects.clone(), Some(&look_at("b", &[PROBE], STARTED))), &view(objects))
}

#[test]
fn a_pod_that_was_taken_away_is_remembered() {
    let ended = |reason, message| pod_with("a", json!({"phase": "Failed", "reason": reason, "message": message}));
    let disrupted = |reason, message| {
        let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message});
        pod(
            "a",
            "new",
            false,
            json!({"metadata": {"uid": "a", "deletionTimestamp": STARTED}, "status": {"conditions": [condition]}}),
        )
    };
    let cases = [
        (ended("Evicted", "The node was low on resource: memory."), "was evicted (Evicted): The node was low"),
        (ended("Evicted", "Pod ephemeral local storage usage exceeds the total limit"), "ephemeral local storage"),
        (ended("Terminated", "Pod was terminated in response to imminent node shutdown."), "imminent node shutdown"),
        (ended("Preempting", "Preempted in order to admit critical pod"), "was preempted"),
        (ended("", ""), "was ended (Failed)"),
        (disrupted("EvictionByEvictionAPI", "Eviction API: evicting"), "was evicted (EvictionByEvictionAPI)"),
        (disrupted("PreemptionByScheduler", "preempting to accommodate a higher priority pod"), "was preempted"),
        (disrupted("DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint"), "NoExecute taint"),
        (disrupted("DeletionByPodGC", "PodGC: node no longer exists"), "was lost with its node"),
        (pod("a", "new", false, json!({"metadata": {"uid": "a", "deletionTimestamp": STARTED}})), "pod a was deleted"),
    ];
    let after = |lost: Object| {
        let before = vec![deployment(1, 0), pod_with("a", running(false))];
        with_history(vec![before, vec![deployment(1, 0), Object { version: 2, ..lost }]])
    };
    for (lost, words) in cases {
        assert_heals(after(lost), Code::NotReady, words);
    }
    let rejected = ended("OutOfcpu", "Pod was rejected: Node didn't have enough resource: cpu");
    let pending = after(rejected);
    assert!(pending.message.contains(PROBE.1) && pending.code.may_quote_a_pod(), "{pending:#?}");
    assert_heals(pending, Code::Unschedulable, "was turned away by its node (OutOfcpu)");
}

#[test]
fn a_pod_that_has_exited_with_0_hides_no_reason_that_is_known() {
    let low = "The node was low on resource: ephemeral-storage.";
    let condition =
        json!({"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet", "message": low});
    let ended = |name, version, conditions: Value| {
        let pod = pod_with(name, json!({"phase": "Succeeded", "conditions": conditions}));
        vec![deployment(1, 0), Object { version, ..pod }]
    };
    let pending =
        with_history(vec![vec![deployment(1, 0)], ended("a", 2, json!([condition])), ended("c", 3, json!([]))]);
    assert!(pending.message.starts_with("pod a was evicted"), "{pending:#?}");
    assert_heals(pending, Code::NotReady, low);
}

#[test]
fn neither_an_eviction_before_the_wait_nor_scaling_down_is_held_against_it() {
    let evicted = || Object { version: 2, ..pod_with("a", json!({"phase": "Failed", "reason": "Evicted"})) };
    let two = |wanted| vec![deployment(wanted, 0), pod_with("a", running(false)), pod_with("b", running(false))];
    let stale = vec![deployment(1, 0), evicted()];
    for looks in [vec![stale.clone(), stale], vec![two(1)], vec![two(2)]] {
        let pending = with_history(looks);
        assert!(pending.code == Code::ProbeFailing && pending.message.ends_with(PROBE.1), "{pending:#?}");
    }
}
