use Obstacle::{Infrastructure, OtherTenant};
use serde_json::json;

use super::*;

fn pod(namespace: &str, ip: &str) -> Value {
    json!({"kind": "Pod", "metadata": {"uid": format!("{namespace}/{ip}"), "namespace": namespace},
           "status": {"phase": "Running", "podIPs": [{"ip": ip}]}})
}

fn service(namespace: &str, name: &str, ip: &str) -> Value {
    json!({"kind": "Service", "metadata": {"uid": ip, "namespace": namespace, "name": name},
           "spec": {"clusterIPs": [ip]}})
}

fn cluster() -> ClusterAddresses {
    let mut cluster = ClusterAddresses::default();
    cluster.tenants_namespaces.extend(["acme", "rival", "shared"].map(String::from));
    cluster.nodes.add(&json!({
        "metadata": {"name": "node-1"}, "spec": {"podCIDRs": ["10.1.0.0/24"]},
        "status": {"addresses": [{"address": "192.0.2.10"}, {"address": "Node-1.Example.com"}]},
    }));
    let mut on_host = pod("acme", "192.0.2.10");
    on_host["spec"]["hostNetwork"] = true.into();
    let pods = [pod("acme", "10.1.0.1"), pod("rival", "10.1.0.2"), pod("rival", "fd00::2"), pod("logs", "10.1.0.3")];
    let services = [
        service("acme", "db", "10.2.0.1"),
        service("rival", "db", "10.2.0.2"),
        service("default", "kubernetes", "10.2.0.3"),
        service("shared", "db", "10.2.0.4"),
    ];
    pods.iter().chain(&services).chain([&on_host]).for_each(|object| cluster.add(object));
    cluster
}

fn obstacle(cluster: &ClusterAddresses, address: &str, resolved: &[&str], networks: &[&str]) -> Option<Obstacle> {
    let allowance = Allowance {
        namespace: "acme",
        trusted_namespaces: &["shared".into()],
        networks: &Vec::from_iter(networks.iter().map(|network| network.parse().unwrap())),
        cluster_domain: "cluster.local",
    };
    cluster.obstacle(address, &Vec::from_iter(resolved.iter().map(|ip| ip.parse().unwrap())), allowance)
}

#[test]
fn only_what_is_outside_or_in_its_own_or_a_trusted_namespace_is_allowed() {
    let allowed = [
        "198.51.100.1",
        "10.1.0.1",
        "10.2.0.1",
        "10.2.0.4",
        "api.example.com",
        "db.example.com",
        "db",
        "db.acme",
        "db.acme.svc.cluster.local",
        "db.shared.svc",
        "10-1-0-1.acme.pod.cluster.local",
    ];
    let of_rival = [
        "10.1.0.2",
        "::ffff:10.1.0.2",
        "fd00::2",
        "10.2.0.2",
        "db.rival",
        "db-0.db.rival",
        "later.rival.svc",
        "db.rival.svc.cluster.local",
        "10-1-0-2.acme.pod.cluster.local",
        "fd00--2.acme.pod",
    ];
    let of_nobody = [
        "10.1.0.3",
        "10.1.0.99",
        "10.2.0.3",
        "192.0.2.10",
        "node-1",
        "node-1.example.com",
        "kubernetes",
        "kubernetes.default",
        "any.later.svc",
        "any.cluster.local",
    ];
    for (addresses, expected) in
        [(&allowed[..], None), (&of_rival, Some(OtherTenant)), (&of_nobody, Some(Infrastructure))]
    {
        for address in addresses {
            assert_eq!(obstacle(&cluster(), address, &[], &[]), expected, "{address}");
        }
    }
}

#[test]
fn a_name_is_judged_by_the_worst_that_it_resolves_to() {
    let resolving = |resolved: &[&str]| obstacle(&cluster(), "api.example.com", resolved, &[]);
    assert_eq!(resolving(&["198.51.100.1", "10.2.0.1"]), None);
    assert_eq!(resolving(&["198.51.100.1", "192.0.2.10", "10.2.0.2"]), Some(OtherTenant));
    assert_eq!(resolving(&["198.51.100.1", "127.0.0.1"]).unwrap().describe(), "127.0.0.1 is a loopback address");
}

#[test]
fn an_allowed_network_opens_the_cluster_but_never_another_tenant() {
    let allowing = |address| obstacle(&cluster(), address, &[], &["10.0.0.0/8", "192.0.2.10/32"]);
    assert_eq!(["192.0.2.10", "10.1.0.3", "10.1.0.2"].map(allowing), [None, None, Some(OtherTenant)]);
}

#[test]
fn an_address_or_a_name_follows_whoever_has_it_now() {
    let mut cluster = cluster();
    let now = |cluster: &ClusterAddresses, address| obstacle(cluster, address, &[], &[]);
    let mut successor = pod("newcomer", "10.1.0.1");
    successor["metadata"]["labels"] = json!({labels::TENANT: "newcomer"});
    cluster.add(&successor);
    cluster.remove(&pod("acme", "10.1.0.1"));
    assert_eq!(now(&cluster, "10.1.0.1"), Some(OtherTenant));
    successor["status"]["phase"] = "Succeeded".into();
    cluster.add(&successor);
    assert_eq!(now(&cluster, "10.1.0.1"), Some(Infrastructure));

    cluster.add(&service("rival", "api", "10.2.0.9"));
    assert_eq!(now(&cluster, "api.rival"), Some(OtherTenant));
    cluster.remove(&service("rival", "api", "10.2.0.9"));
    assert_eq!((now(&cluster, "api.rival"), now(&cluster, "10.2.0.9")), (None, None));
}
