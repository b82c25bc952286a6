//! Services that serve the ports of two releases, while one takes over from the other.

use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Manifest, RenderSettings,
    fields::{int, numbered_port, protocol, to_json},
};
use crate::model::{
    definition::Transport,
    kind::Kind,
    labels::{self, Part},
    quantity::PortNumber,
    release::{Gateway, Port, Release},
};

/// How the Services differ from those of the release. It is stored as part of a program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bridge {
    /// The other release's ports, which are offered too.
    pub kept_ports: Vec<Port>,
    /// Only pods of this revision get traffic.
    pub revision: Option<String>,
    pub redirects: Vec<Redirect>,
    /// The release's routes are written too. Otherwise those that are there stay.
    pub has_routes: bool,
    /// The other release's routes lead to Services with the other kind of name, which are bridged too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_targets: bool,
    /// Copies of the routes stay on this Gateway, until the release's has accepted them and the copies are pruned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_gateway: Option<Box<Gateway>>,
}

/// A Service's port that leads to another number on the pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Redirect {
    pub port: PortNumber,
    pub transport: Transport,
    pub target: PortNumber,
}

pub fn objects(release: &Release, bridge: &Bridge, settings: &RenderSettings) -> Vec<Manifest> {
    let network = |release| super::objects(release, true, settings).into_iter().filter(|it| it.part == Part::Network);
    let mut widened = release.clone();
    // A port that the release has closed is still among its own.
    let is_kept = |port: &Port| {
        bridge.kept_ports.iter().any(|it| it.offered() == port.offered() && it.transport() == port.transport())
    };
    widened.network.ports.retain(|port| !is_kept(port));
    widened.network.ports.extend(bridge.kept_ports.iter().cloned());

    let mut renamed = widened.clone();
    renamed.network.has_unique_targets ^= bridge.keeps_targets;

    let is_service = |manifest: &Manifest| matches!(manifest.key.kind, Kind::Service | Kind::EndpointSlice);
    let mut objects = Vec::<Manifest>::new();
    for manifest in network(&widened).chain(network(&renamed)).filter(is_service) {
        if objects.iter().all(|earlier| earlier.key != manifest.key) {
            objects.push(if manifest.key.kind == Kind::Service { bridged(manifest, bridge) } else { manifest });
        }
    }
    if let Some(gateway) = &bridge.kept_gateway {
        objects.extend(copies_on(gateway, release, settings));
    }
    if bridge.has_routes {
        objects.extend(network(release).filter(|manifest| !is_service(manifest)));
    }
    objects
}

/// One route with both parents would not do, because Traefik then gives the answer of one Gateway for both.
fn copies_on(gateway: &Gateway, release: &Release, settings: &RenderSettings) -> Vec<Manifest> {
    let mut before = release.clone();
    before.network.gateway = Some(Box::new(gateway.clone()));
    let mut routes = super::objects(&before, true, settings);
    routes.retain(|manifest| manifest.key.kind.is_gateway_route());
    for route in &mut routes {
        // The way back from a failed move must not overwrite the copies that serve.
        let Gateway { namespace, name, tls, .. } = gateway;
        route.key.name = release.identity.name_for("kept", &json!([route.key.name, namespace, name, tls]).to_string());
        route.json["metadata"]["name"] = route.key.name.clone().into();
    }
    routes
}

fn bridged(manifest: Manifest, bridge: &Bridge) -> Manifest {
    let Ok(mut service) = core::Service::deserialize(&manifest.json) else { return manifest };
    let spec = service.spec.get_or_insert_default();
    if let Some(revision) = &bridge.revision {
        spec.selector.get_or_insert_default().insert(labels::REVISION.into(), revision.clone());
    }
    for offered in spec.ports.iter_mut().flatten() {
        let applies =
            |it: &&Redirect| int(it.port.get()) == offered.port && Some(protocol(it.transport)) == offered.protocol;
        if let Some(redirect) = bridge.redirects.iter().find(applies) {
            offered.target_port = Some(numbered_port(redirect.target));
        }
    }
    Manifest { json: to_json(&service), ..manifest }
}
