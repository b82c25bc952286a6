//! The client, with its proxy and its credentials, which may have to be read again.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::RwLock;
use tokio::sync::Mutex;

use super::error::without_secrets;
use crate::model::text;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// The least time between two runs of a credential plugin for credentials that are refused.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);

pub struct Connection {
    kubeconfig: Option<String>,
    client: RwLock<kube::Client>,
    /// It is locked while they are being read.
    credentials_read_at: Arc<Mutex<Instant>>,
}

impl Connection {
    pub async fn new(kubeconfig: Option<&str>) -> anyhow::Result<Self> {
        let client = RwLock::new(connect(kubeconfig).await?);
        Ok(Self {
            kubeconfig: kubeconfig.map(str::to_owned),
            client,
            credentials_read_at: Arc::new(Instant::now().into()),
        })
    }

    pub fn client(&self) -> kube::Client {
        self.client.read().clone()
    }

    /// kube renews only a token whose expiry it was told. This doesn't wait, because a plugin may take any time.
    pub fn renew_credentials(self: &Arc<Self>) {
        let Ok(mut read_at) = self.credentials_read_at.clone().try_lock_owned() else { return };
        if read_at.elapsed() < RENEWAL_INTERVAL {
            return;
        }
        let connection = self.clone();
        tokio::spawn(async move {
            match connect(connection.kubeconfig.as_deref()).await {
                Ok(client) => *connection.client.write() = client,
                Err(error) => tracing::warn!("the cluster's credentials can't be renewed: {}", text::causes(&*error)),
            }
            *read_at = Instant::now();
        });
    }
}

async fn connect(kubeconfig: Option<&str>) -> anyhow::Result<kube::Client> {
    let mut config = match kubeconfig {
        Some(paths) => {
            kube::Config::from_custom_kubeconfig(read_kubeconfigs(paths)?, &KubeConfigOptions::default()).await?
        }
        None => kube::Config::infer().await?,
    };
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_DEADLINE);
    // kube runs a credential plugin, and blocks until it has ended.
    let client = tokio::task::spawn_blocking(|| kube::Client::try_from(config));
    client.await?.map_err(|error| anyhow!(without_secrets(&error)))
}

fn read_kubeconfigs(paths: &str) -> anyhow::Result<Kubeconfig> {
    let read = |path: PathBuf| match Kubeconfig::read_from(&path) {
        // A parser's message may quote a token.
        Err(kube::config::KubeconfigError::Parse(_)) => anyhow::bail!("{} is not a valid kubeconfig", path.display()),
        result => Ok(result?),
    };
    let mut paths = std::env::split_paths(paths).filter(|path| !path.as_os_str().is_empty());
    paths.try_fold(Kubeconfig::default(), |merged, path| Ok(merged.merge(read(path)?)?))
}
