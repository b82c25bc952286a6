//! The doctor's checks of the Gateway, and of the certificates that are being served.

use anyhow::{anyhow, ensure};

use crate::{
    cluster::Cluster,
    compose::entrance::{not_programmed, obstacle_to_tls},
    db::Db,
    executor::facts::entrance,
    model::{
        gateway::Tls,
        kind::{Key, Kind},
        text,
    },
    render::RenderSettings,
    reports::certificates,
};

/// Returns the finding. What only some rules need is no fault, and is named in it.
pub(super) async fn check_gateway(cluster: &Cluster, key: &Key, settings: &RenderSettings) -> anyhow::Result<String> {
    let obstacle = async |kind| entrance::obstacle_to_kind(cluster, &settings.pool, kind).await;
    if let Some(obstacle) = obstacle(Kind::HTTPRoute).await? {
        return Err(anyhow!(obstacle));
    }
    let gateway = entrance::gateway(cluster, key).await?.map_err(|missing| anyhow!(missing))?;
    if let Some(fault) = gateway.fault() {
        return Err(anyhow!(not_programmed(key, &fault)));
    }
    let mut findings = vec![format!("{}/{} is programmed", key.namespace, key.name)];
    findings.extend(obstacle(Kind::GRPCRoute).await?.map(|obstacle| format!("for gRPC, {obstacle}")));
    if settings.gateway_tls == Tls::ListenerSet {
        let of_tls = obstacle(Kind::ListenerSet).await?.or(obstacle_to_tls(key, &gateway.spec, settings.gateway_tls));
        findings.extend(of_tls.map(|obstacle| format!("for rules with a certificate, {obstacle}")));
    }
    Ok(findings.join("; "))
}

pub(super) async fn check_certificates(db: &Db) -> anyhow::Result<String> {
    let warnings = certificates::warnings(db).await?;
    ensure!(warnings.is_empty(), "{}", text::list(warnings.iter().map(|warning| &warning.sentence)));
    Ok("none that is served expires within 14 days".into())
}
