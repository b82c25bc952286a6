//! The doctor's checks of the cluster.

use super::{Checks, routes};
use crate::{cli::settings::Settings, cluster::Cluster};

/// The oldest minor version that the tests have passed on.
const OLDEST_KUBERNETES: u32 = 31;

/// Returns the cluster, if it answers.
pub(super) async fn check(settings: &Settings, checks: &mut Checks) -> Option<Cluster> {
    let remedy = "check KUBECONFIG, and that the API server runs";
    let cluster = checks.add_connection("cluster", remedy, connect(settings).await)?;
    checks.add("version", "upgrade the cluster", version(&cluster).await);

    let render_settings = settings.render_settings();
    let uses_gateway = render_settings.as_ref().is_ok_and(|settings| settings.gateway.is_some());
    let remedy = "give the workers' account the ClusterRole of the Helm chart";
    checks.add("permissions", remedy, permissions(&cluster, uses_gateway).await);

    match render_settings {
        Ok(render_settings) => {
            if let Some(key) = &render_settings.gateway {
                let finding = routes::check_gateway(&cluster, key, &render_settings).await;
                checks.add("gateway", "do as it says, or unset TOWLINE_GATEWAY; see docs/routes.md", finding);
            }
        }
        Err(error) => checks.add_fault("settings", "correct the setting that is named", error),
    }
    Some(cluster)
}

async fn connect(settings: &Settings) -> anyhow::Result<(Cluster, String)> {
    let cluster = settings.cluster().await?;
    cluster.ping().await?;
    Ok((cluster, "it answers".into()))
}

async fn permissions(cluster: &Cluster, uses_gateway: bool) -> anyhow::Result<&'static str> {
    match cluster.lacking_rights(uses_gateway).await? {
        Some(lacking) => Err(lacking.into()),
        None => Ok("this account has all that a worker needs"),
    }
}

async fn version(cluster: &Cluster) -> anyhow::Result<String> {
    let minor = cluster.minor_version().await?;
    let finding = format!("Kubernetes 1.{minor}");
    anyhow::ensure!(minor >= OLDEST_KUBERNETES, "{finding}, and Towline needs 1.{OLDEST_KUBERNETES} or later");
    Ok(finding)
}
