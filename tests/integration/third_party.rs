//! Services that live outside the cluster. Their stand-ins listen on the stack's own 10.245.0.0/22.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::support::*;

type Behaviour = fn(Ipv4Addr) -> Option<u16>;

/// Answers at every address, with that address as the body, and a status that depends on it.
/// Where there is none, it hangs.
struct Upstream {
    port: u16,
    behaviour: Arc<Mutex<Behaviour>>,
    paths: Arc<Mutex<std::collections::BTreeSet<String>>>,
}

impl Upstream {
    async fn new(behaviour: Behaviour) -> Self {
        rlimit::increase_nofile_limit(8192).unwrap();
        let listener = TcpListener::bind("0.0.0.0:0").await.unwrap();
        let upstream = Self {
            port: listener.local_addr().unwrap().port(),
            behaviour: Arc::new(behaviour.into()),
            paths: Arc::default(),
        };
        let (behaviour, paths) = (upstream.behaviour.clone(), upstream.paths.clone());
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let (IpAddr::V4(ip), paths) = (stream.local_addr().unwrap().ip(), paths.clone()) else { continue };
                let status = behaviour.lock().unwrap()(ip);
                tokio::spawn(async move {
                    let mut request = [0; 1024];
                    _ = stream.read(&mut request).await;
                    paths
                        .lock()
                        .unwrap()
                        .extend(String::from_utf8_lossy(&request).split(' ').nth(1).map(str::to_owned));
                    match status {
                        Some(status) => {
                            _ = stream
                                .write_all(
                                    format!("HTTP/1.0 {status} X\r\nlocation: /elsewhere\r\n\r\n{ip}").as_bytes(),
                                )
                                .await
                        }
                        None => _ = stream.read(&mut request).await,
                    }
                });
            }
        });
        upstream
    }

    fn set(&self, behaviour: Behaviour) {
        *self.behaviour.lock().unwrap() = behaviour;
    }

    fn service(&self, addresses: impl IntoIterator<Item = impl std::fmt::Display>, period: u32) -> String {
        let endpoints = Vec::from_iter(
            addresses.into_iter().map(|address| format!("{{address: '{address}', port: {}}}", self.port)),
        )
        .join(",");
        format!(
            "{{id: pay, kind: third_party, ports: [{{port: 80, outer: true, alias: PAY}}],
               endpoints: [{endpoints}], http_rules: [{{domain: NAME.test}}],
               probes: {{readiness: {{http: /health, period: {period}, timeout: {period}, failure_threshold: 2}}}}}}"
        )
    }
}

async fn in_traffic(world: &World) -> Vec<String> {
    let mut slices = world.objects("endpointslices", "pay").await;
    slices.retain(|slice| slice["metadata"]["labels"]["kubernetes.io/service-name"] == "pay");
    let endpoints = slices.iter().flat_map(|slice| slice["endpoints"].as_array().unwrap());
    endpoints
        .filter(|endpoint| endpoint["conditions"]["ready"] == true)
        .map(|endpoint| text(&endpoint["addresses"][0]))
        .collect()
}

#[tokio::test]
async fn an_endpoint_leaves_and_rejoins_even_when_the_prober_dies() {
    let (world, upstream) = (World::new().await, Upstream::new(|_| Some(302)).await);
    world.define(&upstream.service(["10.245.0.1", "10.245.0.2", "2001:db8::1"], 1)).await;
    let first = world.worker(&[]).await;
    world
        .run_with("apply_rule", json!({"service_id": "pay", "action": "port-open"}))
        .await
        .is("succeeded")
        .says("started");
    assert_eq!(world.inventory("pay").await, [&["endpointslices"; 4][..], &["ingresses"], &["services"; 2]].concat());
    until_equal(async || in_traffic(&world).await, ["10.245.0.1", "10.245.0.2"]).await;
    assert_eq!(Vec::from_iter(upstream.paths.lock().unwrap().iter()), ["/health"]);

    upstream.set(|ip| Some(if ip.octets()[3] == 1 { 503 } else { 200 }));
    until_equal(async || in_traffic(&world).await, ["10.245.0.2"]).await;
    let (url, host) = (world.service_url("pay").await, format!("{}.test", world.name));
    until_page(INGRESS, Some(&host), "10.245.0.2").await;
    let twenty_answers = async || futures::future::join_all((0..20).map(|_| get(&url, None))).await;
    until_equal(twenty_answers, vec![(200, "10.245.0.2".to_owned()); 20]).await;
    world.run("rolling_upgrade", "pay").await.is("skipped");

    world.worker(&[]).await;
    assert_eq!(world.leader("prober").await, first.id);
    first.signal("KILL").await;
    upstream.set(|_| Some(200));
    until_page(&url, None, "10.245.0.1").await;
    until_equal(async || world.status("pay").await, "some_abnormal").await;

    world.sql("update towline.ports set is_inner = false, is_outer = false").await;
    world
        .run_with("apply_rule", json!({"service_id": "pay", "action": "port-close"}))
        .await
        .is("succeeded")
        .says("stopped");
    assert!(world.inventory("pay").await.is_empty());
}

#[tokio::test]
async fn a_domain_becomes_an_external_name_and_can_turn_into_addresses() {
    let upstream = Upstream::new(|_| Some(200)).await;
    let dependant = format!("{{id: app, {IDLE}, depends_on: [pay]}}");
    // It has only a UDP port, so nothing is probed and no name is looked up.
    let domain = "{id: pay, kind: third_party, ports: [{port: 80, protocol: udp, alias: PAY}],
                   endpoints: [{address: pay.example, port: 8443}]}";
    let world = World::with(&format!("{domain}, {dependant}")).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    assert_eq!(world.object("services", "pay").await["spec"]["externalName"], "pay.example");
    let env = world.object("deployments", "app").await["spec"]["template"]["spec"]["containers"][0]["env"].take();
    assert_eq!(env, json!([{"name": "PAY_HOST", "value": "pay"}, {"name": "PAY_PORT", "value": "8443"}]));

    world.define(&upstream.service(["10.245.0.1"], 1)).await;
    world.run("apply_rule", "pay").await.is("succeeded").notes("out of date until they are upgraded: app");
    until_page(&world.service_url("pay").await, None, "10.245.0.1").await;
    world.run("stop", "pay").await.is("succeeded");
    assert_eq!(world.inventory("pay").await, ["services"]);
    world.define(domain).await;
    world.run("start", "pay").await.is("succeeded");
}

#[tokio::test]
async fn a_start_with_no_healthy_endpoint_says_why() {
    let upstream = Upstream::new(|_| Some(500)).await;
    let world = World::with(&upstream.service(["10.245.0.1"], 1)).await;
    world.leader("prober").await;
    world.sql("update towline.services set timeout_seconds = 5").await;
    world.run("start", "pay").await.is("timed_out/no_healthy_endpoint").says("10.245.0.1: HTTP 500");
    world.sql("update towline.endpoints set address = '224.0.0.1'").await;
    world.run("rolling_upgrade", "pay").await.is("failed/invalid_definition").says("multicast");
}

/// A debug build needs much of a core for so many probes.
#[tokio::test]
async fn a_thousand_endpoints_of_which_half_hang_hold_up_nothing() {
    let upstream = Upstream::new(|ip| (ip.octets()[3] % 2 == 0).then_some(200)).await;
    let addresses = (1..=1000).map(|number| Ipv4Addr::from_bits(0x0af5_0000 + number));
    let world = World::with(&format!("{}, {{id: web, {IDLE}}}", upstream.service(addresses, 4))).await;
    world.run("start", "pay").await.is("succeeded");
    until_equal(async || in_traffic(&world).await.len(), 500).await;
    world.run("start", "web").await.is("succeeded");
    upstream.set(|ip| (ip.octets()[3] % 4 == 0).then_some(200));
    until_equal(async || in_traffic(&world).await.len(), 250).await;
    world.run("stop", "pay").await.is("succeeded");
}
