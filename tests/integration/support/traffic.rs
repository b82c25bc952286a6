//! Steady requests while something changes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;

/// Sends requests on new connections while `work` runs, and returns the answers.
pub async fn under_traffic(url: &str, host: Option<&str>, work: impl Future<Output = ()>) -> Vec<(u16, String)> {
    under_requests(async || get(url, host).await, work).await
}

pub async fn under_requests(
    request: impl AsyncFn() -> (u16, String),
    work: impl Future<Output = ()>,
) -> Vec<(u16, String)> {
    let done = AtomicBool::new(false);
    let traffic = async {
        let (mut answers, mut pace) = (Vec::new(), tokio::time::interval(std::time::Duration::from_millis(50)));
        while !done.load(Relaxed) && answers.len() < 10_000 {
            pace.tick().await;
            answers.push(request().await);
        }
        answers
    };
    let work = async {
        work.await;
        done.store(true, Relaxed);
    };
    tokio::join!(traffic, work).0
}

pub fn assert_all_served(answers: &[(u16, String)]) {
    let failed = Vec::from_iter(answers.iter().filter(|(status, _)| *status != 200));
    assert!(answers.len() > 20 && failed.is_empty(), "of {}: {failed:?}", answers.len());
}
