use std::collections::BTreeMap;

use serde_json::json;

use super::*;
use crate::{
    compose::{Draft, compare},
    model::release::PodDns,
    testing::{definitions, release, render_settings, varied_releases},
};

const SHOP: &str = include_str!("../../examples/shop.yaml");

fn yaml(release: &Release) -> String {
    let objects: Vec<_> = objects(release, true, &render_settings()).into_iter().map(|object| object.json).collect();
    serde_saphyr::to_string_multiple(&objects).unwrap()
}

fn kinds(release: &Release, open: bool) -> Vec<Kind> {
    objects(release, open, &render_settings()).iter().map(|object| object.key.kind).collect()
}

#[test]
fn the_example_renders_as_recorded() {
    for definition in definitions(SHOP) {
        insta::assert_snapshot!(definition.service.id.to_string(), yaml(&release(&definition)));
    }
}

/// Digests of this output are stored, so any change to it rewrites objects after an upgrade of Towline.
#[test]
fn every_shape_renders_as_recorded() {
    let settings = RenderSettings {
        ingress_class: Some("public".into()),
        allowed_annotations: vec!["ok.test/*".into()],
        redirect_annotation: Some(("proxy.test/redirect".into(), "https".into())),
        ..render_settings()
    };
    for release in varied_releases() {
        let open = objects(&release, true, &settings);
        let closed = objects(&release, false, &settings);
        assert!(closed.iter().all(|object| open.contains(object)));

        let kept = Vec::from_iter(closed.iter().map(|object| object.key.to_string()));
        let json = Vec::from_iter(open.into_iter().map(|object| object.json));
        let text = format!("# Kept when closed: {kept:?}\n{}", serde_saphyr::to_string_multiple(&json).unwrap());
        insta::assert_snapshot!(format!("shape-{}", release.identity.service_id), text);
    }
}

#[test]
fn configs_and_dns_render_as_recorded() {
    let definition =
        &definitions("services: [{id: 9_lives, image: a, cpu: 100, strategy: recreate, tolerations: [{key: gpu}]}]")[0];
    let configs =
        [("cpurequest", "250"), ("hostname", "h"), ("selectnode", "n1"), ("selecthost", "n2"), ("host_db", "10.0.0.1")];
    let configs = BTreeMap::from(configs.map(|(key, value)| (key.into(), value.into())));
    let settings = render_settings();
    let mut draft = Draft::new(definition, None, &settings, "salt");
    draft
        .take_all(&configs, Some(PodDns { address: "10.96.0.10".into(), cluster_domain: "cluster.local".into() }))
        .unwrap();
    insta::assert_snapshot!(yaml(&draft.release));
}

#[test]
fn a_secret_appears_only_in_a_secret() {
    let file = "services: [{id: a, image: a, args: ['${PW}'],
                env: [{name: PW, value: hunter2, secret: true}, {name: URL, value: 'u:${PW}'}],
                config_files: [{path: /a, content: '${URL}'}],
                plugins: [{id: p, image: a, env: [{name: P, value: '${PW}'}]}]}]";
    let objects = objects(&release(&definitions(file)[0]), true, &render_settings());
    let (secrets, others): (Vec<_>, Vec<_>) = objects.iter().partition(|object| object.key.kind == Kind::Secret);
    assert_eq!(secrets[0].json["data"].as_object().unwrap().len(), 4);
    assert!(others.iter().all(|object| !object.json.to_string().contains("hunter2")));
}

#[test]
fn a_closed_service_keeps_its_claims_and_cluster_ips() {
    let file = "services: [{id: a, image: a, ports: [{port: 80, outer: true}], tcp_rules: [{port: 80}],
                http_rules: [{domain: a.test}], volumes: [{name: v, path: /v}]}]";
    let release = release(&definitions(file)[0]);
    assert_eq!(kinds(&release, false), [Kind::PersistentVolumeClaim, Kind::Service]);
    assert_eq!(
        kinds(&release, true),
        [Kind::PersistentVolumeClaim, Kind::Service, Kind::Service, Kind::Service, Kind::Ingress, Kind::Deployment]
    );
}

/// The Services of a release with one rule, and the one that the rule leads to.
fn services_and_target(tenant: &str, service: &str, port: &str, is_unique: bool) -> (usize, String) {
    let file = format!(
        "{{tenant: {{id: {tenant}}}, services: [{{id: {service}, image: a, ports: [{{port: 80, outer: true, {port}}}],
          http_rules: [{{domain: a.test}}]}}]}}"
    );
    let mut release = release(&definitions(&file)[0]);
    release.network.has_unique_targets &= is_unique;
    let all = objects(&release, true, &render_settings());
    let ingress = all.iter().find(|object| object.key.kind == Kind::Ingress).unwrap();
    let target = &ingress.json["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"];
    (all.iter().filter(|object| object.key.kind == Kind::Service).count(), target.as_str().unwrap().to_owned())
}

#[test]
fn a_rule_leads_to_a_name_that_nothing_else_can_spell_and_that_takes_at_most_one_more_service() {
    for service in ["web", "prod-web", "7_Eleven", "0", &"a-".repeat(31)[..61]] {
        for (port, services) in [("inner: true", 2), ("inner: false", 1), ("protocol: grpc", 2)] {
            let (count, name) = services_and_target("acme", service, port, true);
            assert_eq!(count, services, "{port}");
            assert!(name.len() == 63 && !name.contains('-') && name == name::legal(&name, 63), "{name}");
            assert_ne!(name, services_and_target("other", service, port, true).1);
        }
    }
}

#[test]
fn an_earlier_release_keeps_the_services_that_it_had() {
    assert_eq!(services_and_target("acme", "web", "inner: true", false), (1, "web".into()));
    let (count, name) = services_and_target("acme", "web", "inner: false", false);
    assert_eq!((count, name), (1, name::derived("web", "outer", "web/", 63)));
}

#[test]
fn an_unchanged_spec_keeps_a_template_from_an_older_version() {
    let definition = &definitions("services: [{id: a, image: a}]")[0];
    let mut old = release(definition);
    old.pod.as_mut().unwrap().template["spec"]["fromAnOlderVersion"] = true.into();
    let settings = render_settings();
    let mut draft = Draft::new(definition, Some(&old), &settings, "salt");
    draft.take_all(&BTreeMap::new(), None).unwrap();
    assert_eq!(draft.release, old);
    draft.restart("task").unwrap();
    assert_ne!(draft.release.revision(), old.revision());
}

#[test]
fn only_allowed_annotations_pass_and_a_redirect_needs_a_certificate() {
    let file = "services: [{id: a, image: a, ports: [{port: 80, outer: true}],
                http_rules: [{domain: a.test, redirect_https: true,
                              annotations: {ok.test/a: '1', evil.test/snippet: x}}]}]";
    let settings = RenderSettings {
        allowed_annotations: vec!["ok.test/*".into()],
        redirect_annotation: Some(("r".into(), "1".into())),
        ..render_settings()
    };
    let release = release(&definitions(file)[0]);
    assert_eq!(objects(&release, true, &settings)[2].json["metadata"]["annotations"], json!({"ok.test/a": "1"}));
    assert!(refused_annotations(&release.network, &settings).unwrap().ends_with("evil.test/snippet"));
}

#[test]
fn the_default_deadline_grows_with_probes_and_replicas() {
    let deadline = |fields: &str, replicas| {
        release(&definitions(&format!("services: [{{id: a, image: a, {fields}}}]"))[0]).deadline(replicas).as_secs()
    };
    assert_eq!(deadline("", 1), 155);
    assert_eq!(deadline("", 3), 225);
    assert_eq!(deadline("probes: {readiness: {command: [x], initial_delay: 100}}", 3), 516);
    assert_eq!(deadline("timeout_seconds: 7", 3), 7);
}

#[test]
fn an_outline_has_the_keys_revision_and_deadlines_of_its_release() {
    let keys = |release: &Release, open| {
        Vec::from_iter(objects(release, open, &render_settings()).into_iter().map(|object| (object.key, object.part)))
    };
    let mut releases = varied_releases();
    releases.extend(definitions(SHOP).iter().map(release));
    for mut release in releases {
        let outline = release.outline();
        assert_eq!(keys(&outline, true), keys(&release, true));
        assert_eq!(keys(&outline, false), keys(&release, false));
        assert_eq!(outline.revision(), release.revision());
        assert_eq!(outline.deadline(3), release.deadline(3));
        assert_eq!(outline.removal_deadline(), release.removal_deadline());

        // A timeout of its own would hide what the probes add.
        release.timeout_seconds = None;
        assert_eq!(release.outline().deadline(3), release.deadline(3));
    }
}

#[test]
fn a_frozen_template_reaches_the_workload_untouched() {
    let template = json!({"spec": {"unknownField": {"list": [], "map": {}, "nothing": null}, "containers": 1}});
    for kind in ["stateless", "stateful"] {
        let mut release = release(&definitions(&format!("services: [{{id: a, image: a, kind: {kind}}}]"))[0]);
        release.pod.as_mut().unwrap().template = template.clone();
        let workload = objects(&release, true, &render_settings()).pop().unwrap();
        assert_eq!(workload.json["spec"]["template"], template);
    }
}

#[test]
fn a_namespace_has_only_its_name_and_the_labels_of_its_tenant() {
    let labels =
        json!({"app.kubernetes.io/managed-by": "towline", "towline/pool": "blue", "towline/tenant-id": "acme"});
    let expected = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": labels}});
    assert_eq!(namespace("shop", "blue", "acme"), expected);
}

#[test]
fn differences_are_named_in_alphabetical_order() {
    let define = |fields: &str| definitions(&format!("services: [{{id: a, {fields}}}]")).remove(0);
    let released = release(&define("image: a"));
    let differences =
        |fields| compare::differences(&define(fields), &released, &render_settings(), "salt").unwrap().parts;
    assert!(differences("image: a").is_empty());
    assert_eq!(
        differences("image: b, replicas: 2, args: [x], cpu: 1"),
        ["command", "cpu or memory", "image", "replicas"]
    );
    assert_eq!(differences("image: a, grace_seconds: 1"), ["other settings"]);
}

#[test]
fn a_new_version_replaces_pods_only_where_the_image_is_always_pulled() {
    let settings = render_settings();
    let is_replaced = |fields: &str| {
        let version = |version| definitions(&format!("services: [{{id: a, version: {version}, {fields}}}]")).remove(0);
        let (first, second) = (release(&version("a")), version("b"));
        let mut draft = Draft::new(&second, Some(&first), &settings, "salt");
        draft.take_all(&BTreeMap::new(), None).unwrap();
        assert_eq!(draft.release.revision(), release(&second).revision(), "the pod depends on its history");
        draft.release.revision() != first.revision()
    };
    let cases =
        ["image: 'a:1'", "image: 'a:1', pull_policy: always", "image: a", "image: a, pull_policy: if_not_present"];
    assert_eq!(cases.map(is_replaced), [false, true, true, false]);
}

#[test]
fn the_operator_adds_to_a_pod_and_no_setting_frees_towlines_own_labels() {
    let patch =
        "spec: {runtimeClassName: sandbox, tolerations: [{key: sandbox}], containers: [{name: main, tty: true}]}";
    let settings = RenderSettings {
        pod_patch: patch::read(patch).unwrap(),
        allowed_pod_metadata: vec!["*".into()],
        ..render_settings()
    };
    let file = "services: [{id: a, image: a, tolerations: [{key: own}],
                            labels: {team: a, towline/service-id: b, towline/x: y}}]";
    let definition = &definitions(file)[0];
    let mut draft = Draft::new(definition, None, &settings, "salt");
    draft.take_all(&BTreeMap::new(), None).unwrap();
    assert!(draft.notes[0].ends_with("towline/service-id, towline/x"), "{:?}", draft.notes);
    let template = &draft.release.pod.as_ref().unwrap().template;
    let labels = &template["metadata"]["labels"];
    assert_eq!(json!([labels["team"], labels["towline/service-id"], labels["towline/x"]]), json!(["a", "a", null]));
    let spec = &template["spec"];
    assert_eq!(
        json!([spec["runtimeClassName"], spec["tolerations"][0]["key"], spec["tolerations"][1]["key"]]),
        json!(["sandbox", "own", "sandbox"])
    );
    assert_eq!(json!([spec["containers"][0]["image"], spec["containers"][0]["tty"]]), json!(["a", true]));
    // A command that lacks these settings sees no difference.
    assert_eq!(compare::differences(definition, &draft.release, &render_settings(), "salt").unwrap().parts, [""; 0]);
}

#[test]
fn what_schema_7_released_is_unchanged_by_an_upgrade_to_the_same_definition() {
    let stored: Release = serde_json::from_str(include_str!("../model/release/golden/format-1/stateful.json")).unwrap();
    let definition = &definitions(include_str!("shapes.yaml"))[1];
    assert_eq!(compare::differences(definition, &stored, &render_settings(), "salt").unwrap().parts, [""; 0]);
}
