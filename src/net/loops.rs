//! Runs a worker's loops in one task, so that they can borrow from their caller and end with it.

use futures::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};

/// Returns when all have ended. `join!` would poll every loop whenever one of them wakes, and this polls only that one.
pub async fn side_by_side<const N: usize>(loops: [LocalBoxFuture<'_, ()>; N]) {
    FuturesUnordered::from_iter(loops).collect().await
}
