//! The same load on clusters of servers, whose leaders are killed. Run it with `scripts/test failover::`.

use fastrand::Rng;

use super::{
    checker::check,
    load::{Published, define, publish},
    settle,
};
use crate::support::{journal::Journal, *};

const SERVICES: usize = 20;
const BURST: usize = 150;

struct Load {
    journal: Journal,
    random: Rng,
    tasks: Vec<Published>,
}

impl Load {
    async fn begin(world: &World) -> Self {
        let journal = Journal::new().await;
        world.cli("migrate").await.ok();
        define(world, &journal, SERVICES).await;
        tokio::join!(world.worker(&[]), world.worker(&[]));
        Self { journal, random: Rng::with_seed(1), tasks: Vec::new() }
    }

    async fn burst(&mut self, world: &World) {
        self.tasks.extend(publish(world, &self.journal, BURST, SERVICES, &mut self.random).await);
    }

    /// Returns when some tasks have ended, and others have not.
    async fn until_busy(&mut self, world: &World) {
        self.burst(world).await;
        let busy = "select count(finished_at) between 10 and count(*) - 10 from towline.tasks";
        until_equal(async || world.value(busy).await, true).await;
    }

    async fn end(mut self, world: &World) {
        self.burst(world).await;
        settle(world, &self.tasks).await;
        assert_eq!(check(world, &self.journal, &self.tasks, SERVICES).await, [""; 0]);
        assert_eq!(world.queue("dead").await, Some((0, 0)));
    }
}

/// Starts a RabbitMQ node as a component of the stack, and returns its port.
async fn rabbitmq_node(name: &str, first: &str) -> u16 {
    let (folder, port) = (stack_file(name).display().to_string(), free_port());
    std::fs::create_dir(&folder).unwrap();
    let peers = "cluster_formation.peer_discovery_backend = classic_config\ncluster_formation.classic_config.nodes";
    std::fs::write(format!("{folder}/rabbitmq.conf"), format!("{peers}.1 = {first}@localhost\n")).unwrap();
    let settings = [
        format!("HOME={}", stack_file("rabbitmq").display()),
        format!("RABBITMQ_NODENAME={name}@localhost"),
        format!("RABBITMQ_NODE_PORT={port}"),
        format!("RABBITMQ_DIST_PORT={}", free_port()),
        format!("RABBITMQ_CONFIG_FILE={folder}/rabbitmq.conf"),
        format!("RABBITMQ_ENABLED_PLUGINS_FILE={}", stack_file("rabbitmq/plugins").display()),
        format!("RABBITMQ_MNESIA_BASE={folder}"),
        format!("RABBITMQ_LOG_BASE={folder}"),
        "RABBITMQ_LOGS=-".into(),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none".into(),
    ];
    stack(&[&["run", name, "env"], &settings.each_ref().map(String::as_str)[..], &["rabbitmq-server"]].concat()).await;
    let log = || std::fs::read_to_string(stack_file(&format!("{name}.log"))).unwrap_or_default();
    until_true("the node has started", async || log().contains("Server startup complete")).await;
    port
}

#[tokio::test]
async fn the_leader_of_three_brokers_dies() {
    let mut world = World::new().await;
    let nodes = ["a", "b", "c"].map(|letter| format!("{}{letter}", world.name));
    let mut hosts = Vec::new();
    for node in &nodes {
        hosts.push(format!("127.0.0.1:{}", rabbitmq_node(node, &nodes[0]).await));
    }
    world.env.insert("AMQP_URL".into(), format!("amqp://guest:guest@{}/%2f", hosts.join(",")));
    world.broker_url = format!("amqp://guest:guest@{}/%2f", hosts[2]);
    let mut load = Load::begin(&world).await;
    let last = format!("{}@localhost", nodes[2]);
    let queues = rabbitmqctl(&["-n", &last, "list_queues", "name", "leader", "members", "--formatter=json"]).await;
    let queues: Vec<Value> = serde_json::from_str(&queues).unwrap();
    let tasks = queues.iter().find(|queue| text(&queue["name"]).ends_with(".tasks")).unwrap();
    assert_eq!(
        (text(&tasks["leader"]), tasks["members"].as_array().unwrap().len()),
        (format!("{}@localhost", nodes[0]), 3)
    );

    load.until_busy(&world).await;
    // Intake is then sure to hold messages that it has not acknowledged.
    let hold_up = world.begin("lock table towline.intake in exclusive mode").await;
    load.burst(&world).await;
    stack(&["stop", &nodes[0]]).await;
    hold_up.commit().await;
    load.end(&world).await;
    for node in &nodes {
        stack(&["stop", node]).await;
    }
}

const AS_NOBODY: [&str; 4] = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"];

async fn as_nobody(command: &[&str]) {
    run("env", &[&["-C", "/"], &AS_NOBODY[..], command].concat()).await;
}

/// Starts the PostgreSQL in the stack's folder of that name, as a component of the stack.
async fn postgres(name: &str, port: u16) {
    let (folder, port) = (stack_file(name).display().to_string(), port.to_string());
    let server = ["postgres", "-D", &folder, "-k", "", "-h", "127.0.0.1", "-p", &port];
    stack(&[&["run", name], &AS_NOBODY[..], &server].concat()).await;
    let probe = connections(&format!("postgres://postgres@127.0.0.1:{port}/postgres"));
    until("it answers", async || probe.acquire().await.ok()).await;
}

#[tokio::test]
async fn a_database_dies_and_its_synchronous_standby_is_promoted() {
    let mut world = World::new().await;
    let [primary, standby] = ["a", "b"].map(|letter| format!("{}{letter}", world.name));
    let [primary_data, standby_data] = [&primary, &standby].map(|name| stack_file(name).display().to_string());
    let [primary_port, standby_port] = [free_port(), free_port()];
    let url = |port: u16| format!("postgres://postgres@127.0.0.1:{port}/postgres");
    run("install", &["-d", "-m700", "-onobody", &primary_data, &standby_data]).await;
    as_nobody(&["initdb", "-D", &primary_data, "-Upostgres", "-Atrust", "-EUTF8", "--no-locale"]).await;
    postgres(&primary, primary_port).await;
    as_nobody(&["pg_basebackup", "-d", &url(primary_port), "-D", &standby_data, "-R", "-cfast"]).await;
    postgres(&standby, standby_port).await;
    world.db = connections(&url(primary_port));
    world.sql("alter system set synchronous_standby_names = '*'").await;
    world.sql("select pg_reload_conf()").await;
    until_equal(async || world.column("select sync_state from pg_stat_replication").await, ["sync"]).await;
    // The standby stands first, so that it must be passed over while it is one.
    let both = format!("postgres://postgres@127.0.0.1:{standby_port},127.0.0.1:{primary_port}/postgres");
    world.env.insert("DATABASE_URL".into(), both);

    let mut load = Load::begin(&world).await;
    load.until_busy(&world).await;
    let kill = ["stop", &primary];
    tokio::join!(load.burst(&world), stack(&kill));
    load.burst(&world).await;
    world.db = connections(&url(standby_port));
    assert_eq!(world.value("select pg_promote()").await, true);
    load.end(&world).await;
    stack(&["stop", &standby]).await;
}
