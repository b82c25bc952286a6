//! Databases, brokers and networks that are not set up as the stack's own are.

mod broker;
mod cluster;
mod consumer_timeout;
mod database;
mod installs;
mod network;
mod prometheus;
mod rotation;

use crate::support::*;

/// A server that one test has to itself, and that ends with it.
struct Neighbour {
    _process: tokio::process::Child,
}

impl Neighbour {
    /// It returns once the server listens on that port.
    async fn start(world: &World, program: &str, args: &[&str], port: u16) -> Self {
        let log = std::fs::File::create(world.folder.join(format!("{program}.log"))).unwrap();
        let process = tokio::process::Command::new(program).args(args).stderr(log).kill_on_drop(true).spawn().unwrap();
        until(program, async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok()).await;
        Self { _process: process }
    }
}
