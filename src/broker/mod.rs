//! RabbitMQ: connections, the pool's queues, and confirmed publishing.
//!
//! Nothing here reconnects. Those who hold a [`Link`] open a new one when it fails.

pub mod backpressure;
pub mod dead;
pub mod frame_filter;
pub mod publisher;
mod queues;
mod rights;

use std::{sync::Arc, time::Duration};

use futures::TryFutureExt;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer, DefaultConnectionBuilder,
    PublisherConfirm,
    options::{BasicConsumeOptions, BasicPublishOptions, BasicQosOptions, ConfirmSelectOptions, QueueDeclareOptions},
    tcp::OwnedTLSConfig,
    types::{AMQPValue, FieldTable, ShortString},
    uri::AMQPUri,
};

pub use self::queues::Queue;
use crate::{
    model::{secret::Secret, text},
    net::{hosts::Hosts, renewable::Renewable},
};

const DEADLINE: Duration = Duration::from_secs(10);
/// The broker replaces a silent active consumer after three of these; by default, after 180 s. Below 5 s, RabbitMQ
/// expects false alarms.
const HEARTBEAT_SECONDS: u16 = 5;
/// The exchange's name, after the pool's.
const EVENTS: &str = "events";
/// AMQP's delivery mode for a message that outlasts a restart of the broker.
const PERSISTENT: u8 = 2;
/// AMQP's reply code for closing without an error.
const REPLY_SUCCESS: u16 = 200;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("can't use the broker at AMQP_URL: {0}")]
    Unavailable(String),
    #[error("the broker has no queue for this pool: run `towline migrate`, or check TOWLINE_POOL")]
    Unroutable,
    #[error("the broker refused a message")]
    Refused,
    #[error("the broker ended the subscription")]
    Unsubscribed,
    #[error("the user of AMQP_URL has no {right} permission for {resource}")]
    Forbidden { right: &'static str, resource: String },
    #[error("this worker can't publish, and its /readyz says why")]
    CantPublish,
}

impl Error {
    /// Its text, without the words that every outage begins with.
    fn into_cause(self) -> String {
        match self {
            Self::Unavailable(cause) => cause,
            other => other.to_string(),
        }
    }
}

impl From<lapin::Error> for Error {
    fn from(error: lapin::Error) -> Self {
        Self::Unavailable(text::causes(&error))
    }
}

pub async fn bounded<T>(call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
    let silent = |_| Error::Unavailable(format!("no answer in {} s", DEADLINE.as_secs()));
    Ok(tokio::time::timeout(DEADLINE, call).await.map_err(silent)??)
}

#[derive(Clone)]
pub struct Broker {
    hosts: Arc<Hosts<AMQPUri>>,
    credentials: Renewable<Credentials>,
    pool: String,
}

#[derive(Clone, PartialEq)]
pub struct Credentials {
    /// It takes the place of each host's own.
    pub password: Option<Secret>,
    /// PEM certificates to trust besides the system's.
    pub ca: Option<String>,
}

/// One host, with all that it takes to connect to it.
struct Address {
    uri: AMQPUri,
    ca: Option<String>,
}

impl Credentials {
    fn address_of(&self, host: &AMQPUri) -> Address {
        let mut uri = host.clone();
        if let Some(password) = &self.password {
            uri.authority.userinfo.password = password.expose().to_owned();
        }
        Address { uri, ca: self.ca.clone() }
    }
}

/// Fills in Towline's defaults, where the URL names none of its own.
pub fn with_defaults(mut uri: AMQPUri) -> AMQPUri {
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
    uri.query.connection_timeout.get_or_insert(5000);
    uri
}

impl Broker {
    pub fn new(hosts: Hosts<AMQPUri>, credentials: Renewable<Credentials>, pool: &str) -> Self {
        Self { hosts: Arc::new(hosts), credentials, pool: pool.to_owned() }
    }

    pub async fn open(&self, purpose: &str) -> Result<Link> {
        self.at_any_host(|address| self.open_at(address, purpose)).await
    }

    /// Opens a link, and declares whatever of the pool's queues and exchange is missing.
    pub async fn open_declared(&self, purpose: &str) -> Result<Link> {
        self.at_any_host(|address| self.open_declared_at(address, purpose)).await
    }

    async fn at_any_host<F>(&self, open: impl Fn(Address) -> F) -> Result<Link>
    where
        F: Future<Output = Result<Link>>,
    {
        let open = &open;
        let open_any = |credentials: Credentials| {
            self.hosts.connect(move |host| open(credentials.address_of(host)).map_err(Error::into_cause))
        };
        self.credentials.connect(open_any).await.map_err(Error::Unavailable)
    }

    async fn open_at(&self, Address { uri, ca }: Address, purpose: &str) -> Result<Link> {
        let properties =
            ConnectionProperties::default().with_connection_name(format!("towline {} {purpose}", self.pool).into());
        let tls = OwnedTLSConfig { cert_chain: ca, ..OwnedTLSConfig::default() };
        let builder = DefaultConnectionBuilder::new()?.with_uri(uri).with_properties(properties).with_tls_config(tls);
        let connection = bounded(builder.connect()).await?;
        let channel = bounded(connection.create_channel()).await?;
        bounded(channel.confirm_select(ConfirmSelectOptions::default())).await?;
        Ok(Link { connection, channel, pool: self.pool.clone() })
    }

    async fn open_declared_at(&self, address: Address, purpose: &str) -> Result<Link> {
        let link = self.open_at(address, purpose).await?;
        link.declare().await?;
        Ok(link)
    }
}

/// A connection with one channel.
pub struct Link {
    connection: Connection,
    channel: Channel,
    pool: String,
}

/// Where a message goes.
#[derive(Clone, Copy, Debug)]
pub enum Route<'a> {
    /// It is an error if the queue doesn't exist, unless it is one cluster's own: only that cluster could mend that.
    Queue(Queue<'a>),
    Event(&'a str),
    /// A publisher's own queue, which may be gone.
    Reply(&'a str),
}

/// A message that has been sent, and not yet confirmed.
pub struct Sent(PublisherConfirm);

impl Sent {
    pub async fn confirmed(self) -> Result<()> {
        match bounded(self.0).await? {
            Confirmation::Ack(None) => Ok(()),
            // The broker confirms what it returns, too.
            Confirmation::Ack(Some(_)) => Err(Error::Unroutable),
            _ => Err(Error::Refused),
        }
    }
}

impl Link {
    pub fn name(&self, suffix: impl std::fmt::Display) -> ShortString {
        format!("{}.{suffix}", self.pool).into()
    }

    pub fn is_open(&self) -> bool {
        self.connection.status().connected() && self.channel.status().connected()
    }

    pub fn check_open(&self) -> Result<()> {
        if self.is_open() { Ok(()) } else { Err(Error::Unavailable("the connection was closed".into())) }
    }

    /// A memory or disk alarm has stopped the broker from reading this connection.
    pub fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    /// This is also a cheap way to hear from the broker that the channel is still there.
    pub async fn set_prefetch(&self, prefetch: u16) -> Result<()> {
        bounded(self.channel.basic_qos(prefetch, BasicQosOptions::default())).await
    }

    /// Dropping the consumer cancels it.
    pub async fn consume(&self, queue: Queue<'_>, prefetch: u16) -> Result<Consumer> {
        self.set_prefetch(prefetch).await?;
        bounded(self.channel.basic_consume(
            self.name(queue),
            "".into(),
            BasicConsumeOptions::default(),
            FieldTable::default(),
        ))
        .await
    }

    pub async fn cancel(&self, consumer: &Consumer) -> Result<()> {
        bounded(self.channel.basic_cancel(consumer.tag(), Default::default())).await
    }

    /// The number of messages that wait in a queue, and of its consumers. It fails, and closes
    /// the channel, if there is no such queue.
    pub async fn inspect(&self, queue: Queue<'_>) -> Result<(u32, u32)> {
        let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
        match bounded(self.channel.queue_declare(self.name(queue), passive, FieldTable::default())).await {
            Err(error) if error.to_string().contains("NOT_FOUND") => Err(Error::Unroutable),
            result => result.map(|found| (found.message_count(), found.consumer_count())),
        }
    }

    pub async fn send(&self, route: Route<'_>, payload: &[u8], properties: BasicProperties) -> Result<Sent> {
        let (exchange, key) = match route {
            Route::Queue(queue) => ("".into(), self.name(queue)),
            Route::Event(key) => (self.name(EVENTS), short(key)?),
            Route::Reply(queue) => ("".into(), short(queue)?),
        };
        let mandatory = matches!(route, Route::Queue(queue) if Queue::ALL.contains(&queue));
        let options = BasicPublishOptions { mandatory, ..BasicPublishOptions::default() };
        let properties = properties.with_delivery_mode(PERSISTENT);
        let confirm = bounded(self.channel.basic_publish(exchange, key, options, payload, properties)).await?;
        Ok(Sent(confirm))
    }

    /// Makes a request on a channel of its own, because the broker closes the channel of one that it refuses.
    async fn on_own_channel(&self, request: impl AsyncFnOnce(&Channel) -> Result<()>) -> Result<()> {
        let channel = bounded(self.connection.create_channel()).await?;
        request(&channel).await?;
        bounded(channel.close(REPLY_SUCCESS, "done".into())).await
    }

    /// Gives back all that isn't acknowledged, in order.
    pub async fn close(&self) {
        _ = tokio::time::timeout(Duration::from_secs(2), self.connection.close(REPLY_SUCCESS, "done".into())).await;
    }
}

fn short(text: &str) -> Result<ShortString> {
    ShortString::try_new(text).map_err(|_| Error::Refused)
}

/// The properties of a JSON message with the given text headers.
pub fn json_properties<'a>(headers: impl IntoIterator<Item = (&'a str, &'a str)>) -> BasicProperties {
    with_headers(BasicProperties::default().with_content_type("application/json".into()), headers)
}

pub fn with_headers<'a>(
    properties: BasicProperties,
    more: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> BasicProperties {
    let mut headers = properties.headers().clone().unwrap_or_default();
    for (name, value) in more {
        headers.insert(name.into(), AMQPValue::LongString(value.into()));
    }
    properties.with_headers(headers)
}

pub fn header(properties: &BasicProperties, name: &str) -> Option<String> {
    match properties.headers().as_ref()?.inner().get(name)? {
        AMQPValue::LongString(text) => Some(String::from_utf8_lossy(text.as_bytes()).into_owned()),
        AMQPValue::ShortString(text) => Some(text.to_string()),
        _ => None,
    }
}
