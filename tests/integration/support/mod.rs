pub mod api_proxy;
mod broker;
pub mod browser;
mod cluster;
mod databases;
mod following;
pub mod images;
pub mod journal;
mod keys;
pub mod killing;
pub mod manual;
mod purge;
pub mod registry;
mod released;
mod stack_cluster;
pub mod storage;
pub mod tcp_proxy;
pub mod tls;
mod traffic;
pub mod webhook;
mod worker;
mod world;

use std::{
    fmt::Debug,
    path::PathBuf,
    time::{Duration, Instant},
};

pub use broker::*;
pub use cluster::*;
pub use databases::database_owner;
pub use following::Following;
pub use keys::*;
pub use released::Released;
pub use serde_json::{Value, json};
pub use stack_cluster::StackCluster;
pub use traffic::*;
pub use worker::Worker;
pub use world::*;

/// Generous, because it only bounds a test that has already failed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Looks again and again until `look` finds something.
///
/// Many tests wait at once, so their looking must leave the cores to the work. It slows as the wait grows long, and a
/// costly look, such as a command, is followed by a pause of twice its own time.
pub async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        let look_began = Instant::now();
        if let Some(found) = look().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        let pause = (began.elapsed() / 8).clamp(Duration::from_millis(25), Duration::from_millis(300));
        tokio::time::sleep(pause.max(look_began.elapsed() * 2).min(Duration::from_secs(1))).await;
    }
}

pub async fn until_true(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    until(what, async || holds().await.then_some(())).await;
}

/// Like [`until_true`], but a failure shows the last value.
pub async fn until_equal<T: PartialEq<U> + Debug, U: Debug>(mut look: impl AsyncFnMut() -> T, expected: U) {
    let began = Instant::now();
    until_true("two values are equal", async || {
        let found = look().await;
        assert!(
            found == expected || began.elapsed() < PATIENCE - Duration::from_secs(2),
            "found {found:?}\nexpected {expected:?}"
        );
        found == expected
    })
    .await;
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

pub fn stack_setting(name: &str) -> String {
    assert!(std::env::var("TOWLINE_STACK_INSIDE").is_ok(), "these tests need the local stack: run scripts/test");
    std::env::var(name).unwrap()
}

pub fn stack_file(name: &str) -> PathBuf {
    PathBuf::from(stack_setting("TOWLINE_STACK_HOME")).join("run").join(name)
}

pub fn repository_file(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// Runs a program that must succeed, and returns what it printed.
pub async fn run(program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> String {
    let output = tokio::process::Command::new(program).args(args).output().await.unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub async fn stack(args: &[&str]) {
    run(repository_file("scripts/stack"), args).await;
}

/// It is below those that the kernel hands out, so nothing takes it while its server is down.
pub fn free_port() -> u16 {
    // Holding the UDP port of that number until this process ends keeps other tests from choosing it.
    let reservation = (20_000..30_000).find_map(|port| {
        let reservation = std::net::UdpSocket::bind(("127.0.0.1", port)).ok()?;
        std::net::TcpListener::bind(("127.0.0.1", port)).is_ok().then_some(reservation)
    });
    Box::leak(Box::new(reservation.unwrap())).local_addr().unwrap().port()
}

/// Serves on a free port of that address, until the test ends.
pub async fn serve(address: &str, router: axum::Router) -> u16 {
    let listener = tokio::net::TcpListener::bind((address, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, router).into_future());
    port
}

pub fn http_client() -> reqwest::ClientBuilder {
    #[expect(deprecated, reason = "the provider that Towline uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
        .tls_certs_only([])
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .pool_max_idle_per_host(0)
}

/// The status and body of a GET on a new connection; status 0 if there was no answer.
pub async fn get(url: &str, host: Option<&str>) -> (u16, String) {
    let request = http_client().build().unwrap().get(url);
    answer_to(host.into_iter().fold(request, |request, host| request.header("host", host))).await
}

pub async fn answer_to(request: reqwest::RequestBuilder) -> (u16, String) {
    match request.timeout(Duration::from_secs(5)).send().await {
        Ok(response) => (response.status().as_u16(), response.text().await.unwrap_or_default().trim().to_owned()),
        Err(error) => (0, format!("{error:?}")),
    }
}

pub async fn until_page(url: &str, host: Option<&str>, body: &str) {
    until_equal(async || get(url, host).await, (200, body.to_owned())).await;
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
