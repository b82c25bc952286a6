//! A relay between the broker and intake, which keeps from lapin what it can't cope with.
//!
//! AMQP lets a property such as `correlation_id` hold any bytes, but lapin drops the connection
//! unless they are UTF-8. Such a message would stand at the head of the queue for ever, so the relay
//! swaps unreadable properties for a mark. lapin also takes in whatever the broker sends, so the
//! relay is where [backpressure](super::backpressure) holds messages back.
//!
//! The relay also ends the connection when the broker cancels the subscription. From 4.3 on, that is all that RabbitMQ
//! does at a consumer timeout: it gives the overdue messages to a successor, and leaves the channel open. lapin would
//! tell of it only behind the messages that it holds, and intake would record those as well.

use std::{io, net::Ipv4Addr, sync::Arc, time::Duration};

use amq_protocol::frame::parse_frame;
use futures::{AsyncRead, AsyncReadExt, io::BufReader};
use lapin::{
    tcp::{AMQPUriTcpExt, TLSConfig},
    uri::AMQPScheme,
};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt, BufWriter},
    net::TcpListener,
};
use tokio_util::compat::FuturesAsyncWriteCompatExt;

use super::{Address, Broker, DEADLINE, Error, Link, Result, backpressure::Backpressure};

/// The `type` property of a message whose own properties were dropped.
pub const UNREADABLE: &str = "towline-unreadable";

const METHOD_FRAME: u8 = 1;
const HEADER_FRAME: u8 = 2;
const FRAME_END: u8 = 0xce;
/// The class and the method with which a `basic.cancel` begins.
const BASIC_CANCEL: [u8; 4] = [0, 60, 0, 30];
/// A frame's type, channel and size.
const PREAMBLE: usize = 7;
/// A header frame's class, weight and body size, which come before its properties.
const FIXED: usize = 12;
/// The flags of a header frame whose only property is `type`.
const ONLY_TYPE: u16 = 1 << 5;
const HEARTBEAT: [u8; PREAMBLE + 1] = [8, 0, 0, 0, 0, 0, 0, FRAME_END];
const BUFFER_BYTES: usize = 64 * 1024;

impl Broker {
    /// Like [`Broker::open_declared`], through the relay.
    pub async fn open_filtered(&self, purpose: &str, backpressure: Arc<Backpressure>) -> Result<Link> {
        self.at_any_host(|address| self.open_filtered_at(address, purpose, backpressure.clone())).await
    }

    async fn open_filtered_at(&self, address: Address, purpose: &str, backpressure: Arc<Backpressure>) -> Result<Link> {
        let started = tokio::time::timeout(DEADLINE, Self::start_relay(&address, backpressure)).await;
        let started = started.unwrap_or_else(|elapsed| Err(elapsed.into()));
        let port = started.map_err(|error| Error::Unavailable(error.to_string()))?;
        let mut relayed = address.uri;
        relayed.scheme = AMQPScheme::AMQP;
        relayed.authority.host = Ipv4Addr::LOCALHOST.to_string();
        relayed.authority.port = port;
        self.open_declared_at(Address { uri: relayed, ca: None }, purpose).await
    }

    /// Relays one connection from a loopback port, which it returns.
    async fn start_relay(Address { uri, ca }: &Address, backpressure: Arc<Backpressure>) -> io::Result<u16> {
        let runtime = lapin::runtime::default_runtime().map_err(io::Error::other)?;
        let tls = TLSConfig { cert_chain: ca.as_deref(), ..TLSConfig::default() };
        let (from_broker, to_broker) = uri.connect_with_config_async(tls, &runtime).await?.split();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        tokio::spawn(async move {
            let Ok(Ok((mut client, _))) = tokio::time::timeout(DEADLINE, listener.accept()).await else { return };
            drop(listener);
            _ = client.set_nodelay(true);
            let (mut from_client, to_client) = client.split();
            let mut to_broker = to_broker.compat_write();
            tokio::select! {
                _ = tokio::io::copy(&mut from_client, &mut to_broker) => {}
                _ = filter_frames(from_broker, to_client, &backpressure) => {}
            }
        });
        Ok(port)
    }
}

async fn filter_frames(
    from: impl AsyncRead + Unpin,
    to: impl AsyncWrite + Unpin,
    backpressure: &Backpressure,
) -> io::Result<()> {
    let mut from = BufReader::with_capacity(BUFFER_BYTES, from);
    let mut to = BufWriter::with_capacity(BUFFER_BYTES, to);
    let mut frame = Vec::new();
    loop {
        let mut preamble = [0; PREAMBLE];
        from.read_exact(&mut preamble).await?;
        let [kind, channel @ .., _, _, _, _] = preamble;
        let [_, _, _, size @ ..] = preamble;
        frame.clear();
        frame.extend(preamble);
        frame.resize(PREAMBLE + frame_size(size)? + 1, 0);
        from.read_exact(&mut frame[PREAMBLE..]).await?;

        if kind == METHOD_FRAME && frame[PREAMBLE..].starts_with(&BASIC_CANCEL) {
            tracing::warn!("the broker has cancelled intake's subscription: it timed out, or the queue was deleted");
            return Ok(());
        }
        if kind == HEADER_FRAME && !backpressure.is_abandoned() {
            backpressure.count(message_size(&frame));
            mend_properties(&mut frame);
            // lapin would take the silence for a dead connection.
            while backpressure.is_blocking() {
                to.write_all(&HEARTBEAT).await?;
                to.flush().await?;
                _ = tokio::time::timeout(Duration::from_secs(1), backpressure.until_open()).await;
            }
        }
        // Channel 0 is the connection's own.
        if !backpressure.is_abandoned() || channel == [0, 0] {
            to.write_all(&frame).await?;
        }
        if from.buffer().is_empty() {
            to.flush().await?;
        }
    }
}

/// A server that doesn't speak AMQP could otherwise name any size.
fn frame_size(bytes: [u8; 4]) -> io::Result<usize> {
    const LARGEST: u32 = 128 * 1024 * 1024;
    match u32::from_be_bytes(bytes) {
        size @ ..=LARGEST => Ok(size as usize),
        _ => Err(io::Error::other("the server sent something that is no AMQP frame")),
    }
}

/// The bytes of a header frame, and of the body that it announces.
fn message_size(header: &[u8]) -> u64 {
    let body = header.get(..PREAMBLE + FIXED).and_then(<[u8]>::last_chunk).map_or(0, |size| u64::from_be_bytes(*size));
    body.saturating_add(header.len() as u64)
}

/// Swaps the properties of a header frame for the mark [`UNREADABLE`], if lapin could not parse them.
fn mend_properties(frame: &mut Vec<u8>) {
    if frame.len() > PREAMBLE + FIXED && parse_frame(&frame[..]).is_err() {
        frame.truncate(PREAMBLE + FIXED);
        frame.extend(ONLY_TYPE.to_be_bytes());
        frame.push(UNREADABLE.len() as u8);
        frame.extend(UNREADABLE.as_bytes());
        let size = (frame.len() - PREAMBLE) as u32;
        frame[3..PREAMBLE].copy_from_slice(&size.to_be_bytes());
        frame.push(FRAME_END);
    }
}
