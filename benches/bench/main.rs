//! Measures the release build and its peers on the local stack. Run it with `scripts/bench`.

#![allow(clippy::unwrap_used, clippy::print_stdout)]

mod fairness;
mod floods;
mod growth;
mod jobs;
mod latency;
mod ledger;
mod measure;
mod promises;
mod scale;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/integration/support/mod.rs"]
mod support;
mod throughput;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for section in std::env::args().skip(1) {
        println!("\n## {section}");
        match &*section {
            "throughput" => throughput::beside_the_floor().await,
            "peers" => throughput::of_slow_peers().await,
            "latency" => latency::run().await,
            "ledger" => ledger::run().await,
            "floods" => floods::run().await,
            "fairness" => fairness::run().await,
            "growth" => growth::run().await,
            "jobs" => jobs::run().await,
            "pool" => scale::workers().await,
            "promises" => promises::run().await,
            "scale" => scale::services().await,
            _ => panic!("there is no section {section}"),
        }
    }
}
