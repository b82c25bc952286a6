//! The settings that all commands share, and the connections made from them.
//!
//! URLs are taken as plain text and parsed later, because the parser's own errors would print them.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::Context;
use clap::Args;
use ipnet::IpNet;
use lapin::uri::AMQPUri;
use sqlx::{ConnectOptions, postgres::PgConnectOptions};

use super::{misuse::Misuse, urls::hosts};
use crate::{
    broker::{self, Broker},
    cluster::Cluster,
    db::Db,
    executor::facts::dns::Resolver,
    model::{
        file,
        keyring::{Keyring, Storage},
        kind::{Key, Kind},
        name::{Id, is_dns_label, is_dns_name},
        secret::Secret,
    },
    net::renewable::Renewable,
    registry::{Listed, Registries},
    render::{self, RenderSettings},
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
    rendering: Rendering,
}

/// `render` and `diff` need the same values as the workers.
#[derive(Args)]
#[command(next_help_heading = "Rendering")]
struct Rendering {
    /// The class of every Ingress. By default, the cluster's
    #[arg(long, env = "TOWLINE_INGRESS_CLASS", global = true, value_name = "NAME", hide_short_help = true)]
    ingress_class: Option<String>,
    /// The annotations that rules may set: keys, or prefixes that end in *
    #[arg(
        long,
        env = "TOWLINE_INGRESS_ANNOTATIONS",
        global = true,
        value_delimiter = ',',
        value_name = "KEYS",
        hide_short_help = true
    )]
    ingress_annotations: Vec<String>,
    /// The annotation that makes the ingress controller redirect to HTTPS; ingress-nginx needs none
    #[arg(long, env = "TOWLINE_REDIRECT_ANNOTATION", global = true, hide_short_help = true)]
    #[arg(value_name = "KEY=VALUE", value_parser = pair)]
    redirect_annotation: Option<(String, String)>,
    /// A Gateway that rules become routes on, in place of Ingresses
    #[arg(long, env = "TOWLINE_GATEWAY", global = true, value_name = "NAMESPACE/NAME", hide_short_help = true)]
    gateway: Option<String>,
    /// What serves a rule's own certificate there: listener_set, the default, or gateway
    #[arg(long, env = "TOWLINE_GATEWAY_TLS", global = true, value_name = "WAY", hide_short_help = true)]
    gateway_tls: Option<String>,
    /// The ClusterIssuers of cert-manager that rules may name
    #[arg(
        long,
        env = "TOWLINE_ISSUERS",
        global = true,
        value_delimiter = ',',
        value_name = "NAMES",
        hide_short_help = true
    )]
    issuers: Vec<String>,
    /// The least Pod Security level of every tenant: baseline or restricted
    #[arg(long, env = "TOWLINE_POD_SECURITY", global = true, value_name = "LEVEL", hide_short_help = true)]
    pod_security: Option<String>,
    /// The labels and annotations that services may give their pods: keys, or prefixes that end in *
    #[arg(
        long,
        env = "TOWLINE_POD_METADATA",
        global = true,
        value_delimiter = ',',
        value_name = "KEYS",
        hide_short_help = true
    )]
    pod_metadata: Vec<String>,
    /// Holds a part of a pod template, as YAML or JSON, that every pod gets
    #[arg(long, env = "TOWLINE_POD_PATCH_FILE", global = true, value_name = "FILE", hide_short_help = true)]
    pod_patch_file: Option<String>,
    /// The namespaces that may reach isolated tenants, such as the ingress controller's
    #[arg(
        long,
        env = "TOWLINE_TRUSTED_NAMESPACES",
        global = true,
        value_delimiter = ',',
        value_name = "NAMES",
        hide_short_help = true
    )]
    trusted_namespaces: Vec<String>,
    /// The networks that may reach isolated tenants, such as the nodes' or a load balancer's
    #[arg(long, env = "TOWLINE_TRUSTED_NETWORKS", global = true, hide_short_help = true)]
    #[arg(value_delimiter = ',', value_name = "CIDRS")]
    trusted_networks: Vec<String>,
    /// The networks in which endpoints are allowed, though they are the cluster's own
    #[arg(long, env = "TOWLINE_ENDPOINT_NETWORKS", global = true, hide_short_help = true)]
    #[arg(value_delimiter = ',', value_name = "CIDRS")]
    endpoint_networks: Vec<String>,
    /// The taints that services may tolerate: keys, or prefixes that end in *
    #[arg(long, env = "TOWLINE_TOLERATIONS", global = true, hide_short_help = true)]
    #[arg(value_delimiter = ',', value_name = "KEYS")]
    tolerations: Vec<String>,
    /// Whether tags are resolved to digests: prefer, the default, require or off
    #[arg(long, env = "TOWLINE_PIN_IMAGES", global = true, value_name = "MODE", hide_short_help = true)]
    pin_images: Option<String>,
    /// The registries and token services that may be asked, besides those with HTTPS on a public address
    #[arg(long, env = "TOWLINE_REGISTRIES", global = true, hide_short_help = true, hide_env_values = true)]
    #[arg(value_delimiter = ',', value_name = "URLS")]
    registries: Vec<String>,
    /// A DNS Service that pods use as their name server
    #[arg(long, env = "TOWLINE_POD_DNS", global = true, hide_short_help = true)]
    #[arg(value_name = "NAMESPACE/NAME", value_parser = service_key)]
    pod_dns: Option<Key>,
    /// What the names of the cluster's Services end in
    #[arg(
        long,
        env = "TOWLINE_CLUSTER_DOMAIN",
        global = true,
        default_value = "cluster.local",
        value_name = "DOMAIN",
        hide_short_help = true
    )]
    cluster_domain: String,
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

    pub async fn cluster(&self) -> anyhow::Result<Cluster> {
        Cluster::new(given(&self.kubeconfig)).await.context("can't use the cluster of KUBECONFIG")
    }

    pub fn render_settings(&self) -> Result<RenderSettings, Misuse> {
        let rendering = &self.rendering;
        let trusted_namespaces = entries(&rendering.trusted_namespaces);
        if let Some(name) = trusted_namespaces.iter().find(|name| !is_dns_label(name)) {
            return Err(Misuse(format!("TOWLINE_TRUSTED_NAMESPACES: {name:?} is not the name of a namespace")));
        }
        let gateway = match given(&rendering.gateway) {
            None | Some("off") => None,
            Some(text) => Some(gateway_key(text)?),
        };
        let gateway_tls = parse_word(&rendering.gateway_tls, "TOWLINE_GATEWAY_TLS must be listener_set or gateway")?;
        let pod_security = parse_word(&rendering.pod_security, "TOWLINE_POD_SECURITY must be baseline or restricted")?;
        Ok(RenderSettings {
            pool: self.pool.to_string(),
            ingress_class: given(&rendering.ingress_class).map(str::to_owned),
            allowed_annotations: entries(&rendering.ingress_annotations),
            redirect_annotation: rendering.redirect_annotation.clone(),
            gateway,
            gateway_tls: gateway_tls.unwrap_or_default(),
            issuers: entries(&rendering.issuers),
            pod_security,
            allowed_pod_metadata: entries(&rendering.pod_metadata),
            pod_patch: parse_file("TOWLINE_POD_PATCH_FILE", &rendering.pod_patch_file, render::patch::read)?,
            trusted_namespaces,
            trusted_networks: networks("TOWLINE_TRUSTED_NETWORKS", &rendering.trusted_networks)?,
            endpoint_networks: networks("TOWLINE_ENDPOINT_NETWORKS", &rendering.endpoint_networks)?,
            cluster_domain: rendering.cluster_domain.clone(),
            tolerations: entries(&rendering.tolerations),
            pinning: parse_word(&rendering.pin_images, "TOWLINE_PIN_IMAGES must be prefer, require or off")?
                .unwrap_or_default(),
            keys: self.keys()?,
        })
    }

    pub fn registries(&self) -> Result<Registries, Misuse> {
        let listed = Listed::parse(&entries(&self.rendering.registries));
        listed.map(Registries::new).map_err(|reason| Misuse(format!("TOWLINE_REGISTRIES: {reason}")))
    }

    pub fn dns(&self) -> Resolver {
        Resolver::new(self.rendering.pod_dns.clone(), self.rendering.cluster_domain.clone())
    }
}

/// Compose files and charts set a variable to nothing where it is not wanted.
fn given(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().filter(|text| !text.is_empty())
}

fn entries(list: &[String]) -> Vec<String> {
    list.iter().map(|entry| entry.trim().to_owned()).filter(|entry| !entry.is_empty()).collect()
}

fn networks(setting: &str, list: &[String]) -> Result<Vec<IpNet>, Misuse> {
    let parse = |entry: &String| match entry.parse::<IpNet>() {
        Ok(network) => Ok(network.trunc()),
        Err(_) => Err(Misuse(format!("{setting}: {entry:?} is not a network, such as 10.0.0.0/24"))),
    };
    entries(list).iter().map(parse).collect()
}

fn parse_word<T: FromStr>(setting: &Option<String>, complaint: &str) -> Result<Option<T>, Misuse> {
    let Some(word) = given(setting) else { return Ok(None) };
    word.parse().map(Some).map_err(|_| Misuse(complaint.into()))
}

fn parse_file<T: Default>(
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

fn service_key(text: &str) -> Result<Key, &'static str> {
    match text.split_once('/') {
        Some((namespace, name)) if is_dns_label(namespace) && is_dns_label(name) => {
            Ok(Key { kind: Kind::Service, namespace: namespace.into(), name: name.into() })
        }
        _ => Err("write it as NAMESPACE/NAME"),
    }
}

fn gateway_key(text: &str) -> Result<Key, Misuse> {
    match text.split_once('/') {
        Some((namespace, name)) if is_dns_label(namespace) && is_dns_name(name) => {
            Ok(Key { kind: Kind::Gateway, namespace: namespace.into(), name: name.into() })
        }
        _ => Err(Misuse("TOWLINE_GATEWAY: write it as NAMESPACE/NAME".into())),
    }
}
