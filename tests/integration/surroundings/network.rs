use std::sync::{Arc, Mutex};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use zookeeper_client::{Acls, Client, CreateMode};

use crate::support::*;

/// Tunnels to the stack's API server, and keeps the head of each request.
async fn proxy() -> (u16, Arc<Mutex<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let heads = Arc::<Mutex<String>>::default();
    let noted = heads.clone();
    tokio::spawn(async move {
        loop {
            let mut client = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await.unwrap_or(0) > 0 {}
            noted.lock().unwrap().push_str(&head);
            _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await;
            let mut server = TcpStream::connect((NODE_IP, 6443)).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    (port, heads)
}

#[tokio::test]
async fn the_cluster_is_reached_through_a_proxy_unless_it_is_exempt_and_the_password_is_never_shown() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let (port, heads) = proxy().await;
    let url = format!("http://mia:hunter2@127.0.0.1:{port}");
    let doctor = async |proxy: &str, exempt: &str| {
        world.cli_with("doctor", &[("HTTPS_PROXY", proxy), ("NO_PROXY", exempt)], b"").await.exits(1)
    };
    assert_has(&doctor(&url, "localhost,10.244.0.0/24").await, "ok    cluster");
    assert_eq!(*heads.lock().unwrap(), "");
    let refusal = doctor(&url.replace("http", "gopher"), "localhost").await;
    assert_has(&refusal, "must begin with http:// or https://");

    world.worker(&[("HTTPS_PROXY", &url), ("NO_PROXY", "localhost")]).await;
    world.run("start", "web").await.is("succeeded");
    assert_has(&heads.lock().unwrap(), "CONNECT 10.244.0.1:6443");
    assert_has(&heads.lock().unwrap(), "Basic bWlhOmh1bnRlcjI=");
    assert!(!(refusal + &world.logs()).contains("hunter2"));
}

#[tokio::test]
async fn a_plugins_credentials_without_an_expiry_are_renewed_once_they_are_refused() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let issue = |token: &str| {
        let credential = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "kind": "ExecCredential",
            "status": {"token": token},
        });
        world.write_file("credential", &credential.to_string())
    };
    let plugin = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "cat",
        "args": [issue("lapsed")],
        "interactiveMode": "Never",
    });
    let original = std::fs::read_to_string(stack_file("kubeconfig")).unwrap();
    let kubeconfig = world.write_file(
        "kubeconfig",
        &original.replace(&format!("token: \"{}\"", admin_token()), &format!("exec: {plugin}")),
    );
    let worker = world.unready_worker(&[("KUBECONFIG", &kubeconfig)]).await;
    worker.until_lacking("Unauthorized").await;

    world.write_file("credential", "token: [hunter2");
    worker.until_logged("the credential plugin has printed no ExecCredential").await;
    issue(&admin_token());
    world.run("start", "web").await.is("succeeded");
    assert!(!world.logs().contains("hunter2"));
}

#[tokio::test]
async fn a_zookeeper_tree_with_a_digest_acl_is_read_with_its_password() {
    let world = World::new().await;
    let owner = Client::connector().with_auth("digest", b"bcs:hunter2").connect("127.0.0.1:2181").await.unwrap();
    let private = CreateMode::Persistent.with_acls(Acls::creator_all());
    owner.mkdir(&format!("/{}/deployment/a", world.name), &private).await.unwrap();
    owner.create(&format!("/{}/deployment/a/b", world.name), b"{}", &private).await.unwrap();
    let tree = format!("127.0.0.1:2181/{}", world.name);

    let stranger = world.worker(&[("TOWLINE_ZOOKEEPER", &tree)]).await;
    stranger.until_logged("check TOWLINE_ZOOKEEPER_AUTH_FILE").await;
    stranger.signal("TERM").await;
    let file = world.write_file("digest", "bcs:expired");
    let env =
        [("TOWLINE_ZOOKEEPER", &*tree), ("TOWLINE_ZOOKEEPER_AUTH_FILE", &file), ("TOWLINE_ZOOKEEPER_INTERVAL", "1s")];
    world.worker(&env).await.until_logged("check TOWLINE_ZOOKEEPER_AUTH_FILE").await;
    world.write_file("digest", "bcs:hunter2\r\n");
    until_equal(async || world.column("select name from towline.resources where kind = 'deployment'").await, ["b"])
        .await;
    assert!(!world.logs().contains("hunter2"));
}

#[tokio::test]
async fn spans_go_to_the_endpoint_for_traces_under_the_operators_name() {
    let exported = Arc::<Mutex<Vec<u8>>>::default();
    let collector = exported.clone();
    let collect = axum::routing::post(async move |body: axum::body::Bytes| collector.lock().unwrap().extend(body));
    let base = format!("http://127.0.0.1:{}", serve("127.0.0.1", axum::Router::new().route("/own", collect)).await);
    let world = World::new().await;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let own = format!("{base}/own");
    let env = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*base),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &own),
        ("OTEL_SERVICE_NAME", "deployer"),
    ];
    world.worker(&env).await;
    world.run("start", "web").await.is("succeeded");
    until_true("a span has that name", async || {
        String::from_utf8_lossy(&exported.lock().unwrap()).contains("deployer")
    })
    .await;
}
