//! The objects that rules become behind the controllers that can't run here.

use serde_json::{Value, json};

use super::*;
use crate::{
    model::release::Release,
    render,
    testing::{definitions, release, render_settings},
};

const AWS: &str = "ingress.k8s.aws/alb";
const NGINX: &str = "k8s.io/ingress-nginx";
const GKE_GATEWAY: &str = "networking.gke.io/gateway";
const ISTIO_GATEWAY: &str = "istio.io/gateway-controller";
const PORTS: &str = "ports: [{port: 80, protocol: http, outer: true}, {port: 90, protocol: grpc, outer: true},
                             {port: 90, protocol: udp, outer: true}]";

fn file(fields: &str) -> String {
    format!("services: [{{id: web, image: a, {PORTS}, {fields}}}]")
}

/// The objects of a service behind that controller, or why there are none.
fn behind(controller: &str, fields: &str, last: Option<&Release>) -> Result<Vec<Value>, String> {
    let has_gateway = controller.contains("gateway");
    let settings = RenderSettings {
        gateway: has_gateway.then(|| Key { kind: Kind::Gateway, namespace: "edge".into(), name: "public".into() }),
        issuers: vec!["live".into()],
        allowed_annotations: vec!["service.beta.*".into(), "alb.*".into()],
        ..render_settings()
    };
    let listeners = json!({
        "allowedListeners": {"namespaces": {"from": "All"}},
        "listeners": [{"name": "web", "protocol": "HTTP", "port": 80}],
    });
    let gateway = has_gateway.then(|| serde_json::from_value(listeners).unwrap());
    let definition = definitions(&file(fields)).remove(0);
    let mut draft = Draft::new(&definition, last, &settings, "salt");
    draft.take_all(&BTreeMap::new(), None).unwrap();
    let entrance = Entrance {
        gateway,
        controller: Some(controller.into()),
        has_asked_for_controller: true,
        ..Entrance::default()
    };
    draft.take_entrance(&entrance).map_err(|refusal| refusal.message)?;
    Ok(render::objects(&draft.release, true, &settings).into_iter().map(|object| object.json).collect())
}

fn fields_at(objects: &[Value], pointer: &str) -> Vec<Value> {
    objects.iter().filter_map(|object| object.pointer(pointer)).cloned().collect()
}

/// As version 0.2.0 stored it.
fn released_earlier(fields: &str) -> Release {
    let mut earlier = release(&definitions(&file(fields))[0]);
    earlier.network.http_rules.iter_mut().for_each(|rule| rule.has_cloud_defaults = false);
    earlier.network.tcp_rules.iter_mut().for_each(|rule| rule.has_cloud_defaults = false);
    earlier.network.names_protocols = false;
    earlier
}

#[test]
fn a_path_is_written_as_its_proxy_matches_it_or_refused() {
    let written = |controller, path: &str| {
        let objects = behind(controller, &format!("http_rules: [{{domain: a.test, path: '{path}'}}]"), None)?;
        let of_ingress = fields_at(&objects, "/spec/rules/0/http/paths/0").into_iter();
        let of_route = fields_at(&objects, "/spec/rules/0/matches/0/path").into_iter();
        let mut all =
            of_ingress.map(|it| json!([it["path"], it["pathType"]])).chain(of_route.map(|it| it["value"].clone()));
        Ok::<_, String>(all.next().unwrap())
    };
    assert_eq!(written("traefik.io/ingress-controller", "/caf%C3%A9"), Ok(json!(["/café", "Prefix"])));
    assert_eq!(written(ISTIO_GATEWAY, "/caf%C3%A9"), Ok(json!("/caf%C3%A9")));
    assert_eq!(written(NGINX, "/~bob"), Ok(json!(["/~bob", "ImplementationSpecific"])));
    assert_eq!(written(NGINX, "/v1.0/a_b-c"), Ok(json!(["/v1.0/a_b-c", "Prefix"])));
    for controller in ["traefik.io/gateway-controller", NGINX, AWS, "example.test/unknown"] {
        assert!(written(controller, "/My%20Job").unwrap_err().contains("would not be served"), "{controller}");
    }
}

#[test]
fn a_redirect_has_no_port_on_gke_and_a_listener_set_is_challenged_on_its_gateway() {
    let rules = "http_rules: [{domain: a.test, issuer: live, redirect_https: true}]";
    let port = "/spec/rules/0/filters/0/requestRedirect/port";
    assert_eq!(fields_at(&behind(ISTIO_GATEWAY, rules, None).unwrap(), port), [443]);
    let objects = behind(GKE_GATEWAY, rules, None).unwrap();
    assert_eq!(
        fields_at(&objects, "/spec/rules/0/filters/0/requestRedirect"),
        [json!({"scheme": "https", "statusCode": 301})]
    );
    assert_eq!(fields_at(&objects, "/metadata/annotations/acme.cert-manager.io~1http01-parentreffallback"), ["true"]);
}

#[test]
fn a_domain_has_one_kind_of_route() {
    let rules = "http_rules: [{domain: a.test}, {domain: a.test, path: /a.B, port: 90}, {domain: b.test, port: 90}]";
    let objects = behind(ISTIO_GATEWAY, rules, None).unwrap();
    let routes = objects.iter().filter_map(|it| Some(json!([it["kind"], it.pointer("/spec/hostnames/0")?])));
    assert_eq!(
        json!(Vec::from_iter(routes)),
        json!([["HTTPRoute", "a.test"], ["HTTPRoute", "a.test"], ["GRPCRoute", "b.test"]])
    );
}

#[test]
fn on_aws_a_new_domain_is_one_public_load_balancer_and_an_earlier_one_stays_as_it_is() {
    let old = "http_rules: [{domain: old.test}]";
    let rules = "http_rules: [{domain: a.test}, {domain: a.test, path: /api/v1}, {domain: old.test, path: /more},
                              {domain: b.test, annotations: {alb.ingress.kubernetes.io/scheme: internal}}]";
    let objects = behind(AWS, rules, Some(&released_earlier(old))).unwrap();
    let values = |key| fields_at(&objects, &format!("/metadata/annotations/alb.ingress.kubernetes.io~1{key}"));
    assert_eq!(values("scheme"), ["internet-facing", "internet-facing", "internal"]);
    assert_eq!(values("target-type"), ["ip"; 3]);
    assert_eq!(values("group.order"), ["1000", "998", "1000"]);
    let groups = values("group.name");
    assert!(groups[0] == groups[1] && groups[1] != groups[2], "{groups:?}");

    let secured = behind(AWS, "http_rules: [{domain: a.test, issuer: live}]", None);
    assert!(secured.unwrap_err().contains("certificate-arn"));
    assert!(behind("k8s.io/ingress-gce", rules, None).unwrap_err().contains("a.test needs a Gateway"));
}

#[test]
fn a_new_load_balancer_is_public_unless_its_rule_says_otherwise() {
    let annotations = |rules: &str, last| fields_at(&behind(NGINX, rules, last).unwrap(), "/metadata/annotations");
    let key = |name| format!("service.beta.kubernetes.io/aws-load-balancer-{name}");
    let pair =
        "tcp_rules: [{port: 90, protocol: tcp, type: load_balancer}, {port: 90, protocol: udp, type: load_balancer}]";
    let expected = json!({key("scheme"): "internet-facing", key("enable-tcp-udp-listener"): "true"});
    assert_eq!(annotations(pair, None), [expected]);
    let earlier = released_earlier(pair);
    assert!(annotations(pair, Some(&earlier)).is_empty());
    let own = format!(
        "tcp_rules: [{{port: 80, type: load_balancer, annotations: {{{}: 'true', evil: x}}}}]",
        key("internal")
    );
    assert_eq!(annotations(&own, None), [json!({key("internal"): "true"})]);
}

#[test]
fn a_mesh_is_told_each_ports_protocol_under_its_old_name_once_the_service_changes() {
    let objects = behind(ISTIO_GATEWAY, "kind: stateful, http_rules: [{domain: a.test}]", None).unwrap();
    let services = fields_at(&objects, "/spec/ports");
    assert_eq!(services.len(), 3);
    for port in services.iter().flat_map(|ports| ports.as_array().unwrap()) {
        let expected = match port["name"].as_str().unwrap() {
            "tcp-80" => json!("http"),
            "tcp-90" => json!("grpc"),
            _ => Value::Null,
        };
        assert_eq!(port["appProtocol"], expected);
    }

    let (earlier, settings) = (released_earlier("replicas: 1"), render_settings());
    for (fields, is_named) in [("replicas: 1", false), ("replicas: 2", true)] {
        let definition = definitions(&file(fields)).remove(0);
        let mut draft = Draft::new(&definition, Some(&earlier), &settings, "salt");
        draft.take_all(&BTreeMap::new(), None).unwrap();
        draft.keep_conventions_unless_changed(&earlier);
        assert_eq!((draft.release.network.names_protocols, draft.release.revision()), (is_named, earlier.revision()));
    }
}

#[test]
fn a_pod_drains_for_longer_behind_a_cloud_from_its_next_change_and_keeps_its_grace() {
    let times = |release: &Release| {
        let spec = &release.pod.as_ref().unwrap().template["spec"];
        let sleep = &spec["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"];
        json!([
            sleep,
            spec["terminationGracePeriodSeconds"],
            release.following_seconds(),
            release.deadline(2).as_secs()
        ])
    };
    let settings = render_settings();
    let behind_aws = |fields: &str, makes_pods: bool| {
        let fields = format!("timeout_seconds: 20, http_rules: [{{domain: a.test}}], {fields}");
        let definition = definitions(&file(&fields)).remove(0);
        let mut draft = Draft::new(&definition, Some(&released_earlier(&fields)), &settings, "salt");
        draft.take_all(&BTreeMap::new(), None).unwrap();
        let entrance = Entrance { controller: Some(AWS.into()), has_asked_for_controller: true, ..Entrance::default() };
        draft.take_entrance(&entrance).unwrap();
        if makes_pods {
            draft.take_surroundings(&Default::default()).unwrap();
        }
        draft.release
    };
    let mut untouched = behind_aws("", false);
    assert_eq!(times(&untouched), json!([3, 33, 40, 20]));
    assert_eq!(times(&behind_aws("", true)), json!([40, 70, 40, 94]));
    settings.restart(&mut untouched, "task", "salt").unwrap();
    assert_eq!(times(&untouched), json!([40, 70, 40, 94]));
    assert_eq!(times(&behind_aws("drain_seconds: 10", true)), json!([10, 40, 10, 34]));
    assert_eq!(times(&behind_aws("drain_seconds: 0", true)), json!([null, 30, 3, 20]));
}
