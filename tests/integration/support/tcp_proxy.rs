//! Stands between a worker and a real server, so that one test can have an outage to itself.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp::WriteHalf},
    sync::watch,
};

use super::{StackCluster, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line {
    Up,
    /// Connections are closed.
    Down,
    /// Connections stay open, and carry nothing ever again.
    Silent,
}

pub struct TcpProxy {
    pub port: u16,
    line: watch::Sender<Line>,
    from_server: Arc<AtomicUsize>,
}

impl TcpProxy {
    pub async fn to(port: u16) -> Self {
        Self::with_latency(port, Duration::ZERO).await
    }

    /// Each round trip takes that much longer.
    pub async fn with_latency(port: u16, latency: Duration) -> Self {
        Self::to_server(("127.0.0.1", port), latency).await
    }

    async fn to_server(server: (&'static str, u16), latency: Duration) -> Self {
        let (listener, line) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::Sender::new(Line::Up));
        let from_server = Arc::<AtomicUsize>::default();
        let proxy =
            Self { port: listener.local_addr().unwrap().port(), line: line.clone(), from_server: from_server.clone() };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, server, latency, line.subscribe(), from_server.clone()));
            }
        });
        proxy
    }

    pub fn bytes_from_server(&self) -> usize {
        self.from_server.load(Relaxed)
    }

    pub fn set(&self, line: Line) {
        self.line.send_replace(line);
    }
}

async fn carry(
    mut client: TcpStream,
    server: (&str, u16),
    latency: Duration,
    mut line: watch::Receiver<Line>,
    received: Arc<AtomicUsize>,
) {
    let Ok(mut server) = TcpStream::connect(server).await else { return };
    _ = (client.set_nodelay(true), server.set_nodelay(true));
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let from_server =
        tokio_util::io::InspectReader::new(from_server, |bytes| _ = received.fetch_add(bytes.len(), Relaxed));
    let fault = tokio::select! {
        biased;
        fault = line.wait_for(|line| *line != Line::Up) => fault.map_or(Line::Down, |line| *line),
        () = copy_late(from_client, to_server, latency / 2) => return,
        () = copy_late(from_server, to_client, latency / 2) => return,
    };
    if fault == Line::Silent {
        std::future::pending::<()>().await;
    }
}

/// Delays each byte, without slowing the flow of them.
async fn copy_late(mut from: impl AsyncRead + Unpin, mut to: WriteHalf<'_>, delay: Duration) {
    if delay.is_zero() {
        _ = tokio::io::copy(&mut from, &mut to).await;
        return;
    }
    let (under_way, mut arriving) = tokio::sync::mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(count @ 1..) = from.read(&mut buffer).await {
            _ = under_way.send((tokio::time::Instant::now() + delay, buffer[..count].to_vec()));
        }
    };
    let write = async {
        while let Some((due, bytes)) = arriving.recv().await {
            tokio::time::sleep_until(due).await;
            _ = to.write_all(&bytes).await;
        }
    };
    tokio::join!(read, write);
}

/// A way to each of a worker's three servers.
pub struct Lines {
    pub database: TcpProxy,
    pub broker: TcpProxy,
    pub cluster: TcpProxy,
    settings: [(&'static str, String); 3],
}

impl Lines {
    pub async fn new(world: &World) -> Self {
        Self::of_worker_in(world, StackCluster::First, Duration::ZERO).await
    }

    /// A round trip to the database or the broker takes `distance` longer.
    pub async fn of_worker_in(world: &World, home: StackCluster, distance: Duration) -> Self {
        let database = TcpProxy::with_latency(5432, distance).await;
        let broker = TcpProxy::with_latency(5672, distance).await;
        let cluster = TcpProxy::to_server((home.node_ip(), 6443), Duration::ZERO).await;
        let settings = [
            ("DATABASE_URL", world.database_at(database.port)),
            ("AMQP_URL", format!("amqp://guest:guest@127.0.0.1:{}/%2f", broker.port)),
            ("KUBECONFIG", world.kubeconfig_of(home, &format!("https://127.0.0.1:{}", cluster.port), None)),
        ];
        Self { database, broker, cluster, settings }
    }

    /// Sets the link from the worker's cluster to the database and the broker.
    pub fn set_link(&self, line: Line) {
        self.database.set(line);
        self.broker.set(line);
    }

    pub fn env(&self) -> Vec<(&str, &str)> {
        self.settings.iter().map(|(name, value)| (*name, &**value)).collect()
    }
}

impl World {
    /// A `DATABASE_URL` by which a round trip takes 50 ms, for as long as the proxy lives.
    pub async fn distant_database(&self) -> (TcpProxy, String) {
        let proxy = TcpProxy::with_latency(5432, Duration::from_millis(50)).await;
        let url = self.database_at(proxy.port);
        (proxy, url)
    }
}
