//! The settings that all commands share, and the connections made from them.
//!
//! URLs are taken as plain text and parsed later, because the parser's own errors would print them.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::Context;
use clap::Args;
use lapin::uri::AMQPUri;
use sqlx::{ConnectOptions, postgres::PgConnectOptions};

use super::{cluster_settings::ClusterSettings, misuse::Misuse, urls::hosts};
use crate::{
    broker::{self, Broker},
    cluster::Cluster,
    db::Db,
    model::{
        file,
        keyring::{Keyring, Storage},
        name::Id,
        secret::Secret,
    },
    net::renewable::Renewable,
};

#[derive(Args)]
#[command(next_help_heading = "Connections")]
pub struct Settings {
    /// PostgreSQL, as postgres://user:password@host/database?sslmode=verify-full&sslrootcert=FILE
    #[arg(long, env = "DATABASE_URL", global = true, hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
    /// RabbitMQ, as amqp://user:password@host/vhost, or amqps://… for TLS
    #[arg(long, env = "AMQP_URL", global = true, hide_env_values = true, value_name = "URL")]
    amqp_url: Option<String>,
    /// The cluster. By default ~/.kube/config, then the pod's service account
    #[arg(long, env = "KUBECONFIG", global = true, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// Names the queues and labels the objects
    #[arg(long, env = "TOWLINE_POOL", global = true, default_value = "towline")]
    pub pool: Id,
    /// The id of that cluster in the pool. By default, the pool's name
    #[arg(long, env = "TOWLINE_CLUSTER_ID", global = true, value_name = "ID", hide_short_help = true)]
    cluster_id: Option<String>,
    /// Holds the password for DATABASE_URL
    #[arg(long, env = "TOWLINE_DATABASE_PASSWORD_FILE", global = true, value_name = "FILE", hide_short_help = true)]
    database_password_file: Option<PathBuf>,
    /// Holds the password for AMQP_URL
    #[arg(long, env = "TOWLINE_AMQP_PASSWORD_FILE", global = true, value_name = "FILE", hide_short_help = true)]
    amqp_password_file: Option<PathBuf>,
    /// PEM certificates to trust for the broker, besides the system's
    #[arg(long, env = "TOWLINE_AMQP_CA_FILE", global = true, value_name = "FILE", hide_short_help = true)]
    amqp_ca_file: Option<PathBuf>,
    /// Holds age keys, one a line. The first seals secrets, and all open them
    #[arg(long, env = "TOWLINE_SECRET_KEY_FILE", global = true, value_name = "FILE", hide_short_help = true)]
    secret_key_file: Option<String>,
    /// Do without a key, and store secrets as plain text: true or false
    #[arg(long, env = "TOWLINE_PLAIN_SECRETS", global = true, value_name = "BOOL", hide_short_help = true)]
    plain_secrets: Option<String>,
    #[command(flatten)]
    pub described: ClusterSettings,
}

impl Settings {
    pub fn db(&self, connections: usize) -> anyhow::Result<Db> {
        let file = self.database_password_file.clone();
        let password = Renewable::new(move || read_password("TOWLINE_DATABASE_PASSWORD_FILE", file.as_deref()))?;
        let hosts = hosts("DATABASE_URL", self.database_url.as_deref(), &["postgres", "postgresql"], |url| {
            let options = PgConnectOptions::from_url(url)
                .map_err(|error| Misuse(format!("DATABASE_URL can't be used: {error}")))?;
            let name = options.get_application_name().unwrap_or("towline").to_owned();
            // PgBouncer refuses a client that sends `extra_float_digits`.
            Ok(options.application_name(&name).extra_float_digits(None).disable_statement_logging())
        })?;
        Ok(Db::new(hosts, password, connections, self.keys()?))
    }

    pub fn keys(&self) -> Result<Keyring, Misuse> {
        let keys = parse_file("TOWLINE_SECRET_KEY_FILE", &self.secret_key_file, Keyring::parse)?;
        if self.allows_plain_secrets()? && keys.is_empty() {
            keys.set_storage(Storage::Plain);
        }
        Ok(keys)
    }

    pub fn allows_plain_secrets(&self) -> Result<bool, Misuse> {
        Ok(parse_word(&self.plain_secrets, "TOWLINE_PLAIN_SECRETS must be true or false")?.unwrap_or(false))
    }

    /// The database, once it is known to answer and to be this pool's.
    pub async fn checked_db(&self) -> anyhow::Result<Db> {
        let db = self.db(4)?;
        db.check_schema(&self.pool).await?;
        Ok(db)
    }

    pub async fn db_for_reading(&self) -> anyhow::Result<Db> {
        Ok(self.checked_db().await?.for_reading(4))
    }

    pub fn broker(&self) -> anyhow::Result<Broker> {
        let (password_file, ca_file) = (self.amqp_password_file.clone(), self.amqp_ca_file.clone());
        let credentials = Renewable::new(move || {
            let password = read_password("TOWLINE_AMQP_PASSWORD_FILE", password_file.as_deref())?;
            let ca = read_secret("TOWLINE_AMQP_CA_FILE", ca_file.as_deref())?;
            Ok::<_, Misuse>(broker::Credentials { password, ca })
        })?;
        let hosts = hosts("AMQP_URL", self.amqp_url.as_deref(), &["amqp", "amqps"], |url| {
            let uri: AMQPUri = url
                .as_str()
                .parse()
                .map_err(|_| Misuse("AMQP_URL has a host or an option that can't be used".into()))?;
            Ok(broker::with_defaults(uri))
        })?;
        Ok(Broker::new(hosts, credentials, &self.pool))
    }

    pub fn cluster_id(&self) -> Result<Id, Misuse> {
        let Some(id) = given(&self.cluster_id) else { return Ok(self.pool.clone()) };
        id.parse().map_err(|reason| Misuse(format!("TOWLINE_CLUSTER_ID: {reason}")))
    }

    pub async fn cluster(&self) -> anyhow::Result<Cluster> {
        Cluster::new(given(&self.kubeconfig)).await.context("can't use the cluster of KUBECONFIG")
    }
}

/// Compose files and charts set a variable to nothing where it is not wanted.
pub(super) fn given(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().filter(|text| !text.is_empty())
}

pub(super) fn parse_word<T: FromStr>(setting: &Option<String>, complaint: &str) -> Result<Option<T>, Misuse> {
    let Some(word) = given(setting) else { return Ok(None) };
    word.parse().map(Some).map_err(|_| Misuse(complaint.into()))
}

pub(super) fn parse_file<T: Default>(
    setting: &str,
    path: &Option<String>,
    parse: fn(&str) -> Result<T, String>,
) -> Result<T, Misuse> {
    let Some(path) = given(path) else { return Ok(T::default()) };
    let bytes = std::fs::read(path).map_err(|error| Misuse(format!("{setting}: can't read {path}: {error}")))?;
    let text = file::decode(&bytes).map_err(|error| error.to_string());
    text.and_then(|text| parse(&text)).map_err(|reason| Misuse(format!("{setting}: {path}: {reason}")))
}

/// A file's text, without the byte order mark and the line ending that editors and `echo` add.
pub fn read_secret(setting: &str, path: Option<&Path>) -> Result<Option<String>, Misuse> {
    let Some(path) = path else { return Ok(None) };
    let text = std::fs::read_to_string(path)
        .map_err(|error| Misuse(format!("{setting}: can't read {}: {error}", path.display())))?;
    Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
}

pub fn read_password(setting: &str, path: Option<&Path>) -> Result<Option<Secret>, Misuse> {
    Ok(read_secret(setting, path)?.map(Secret::from))
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}
