//! `GET /api/v1/services/{id}/logs`: a stream of JSON Lines.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{Path, Query, State},
    http::{StatusCode, header},
    response::IntoResponse,
};
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::sync::mpsc;

use super::{
    Shared, Site,
    failure::Failure,
    params::{LogParams, given, storable},
};
use crate::{
    logs::{Entry, Pace, Reader, Source, Wanted, budget::Share},
    model::text,
    store::Owner,
};

/// How many lines wait for a reader, beside those in its connection.
const WAITING_LINES: usize = 8;
/// For a reader that takes nothing.
const PATIENCE: Duration = Duration::from_secs(30);
/// A reader may have vanished without a word, and a token that was replaced must not go on working for ever.
const LONGEST: Duration = Duration::from_secs(3600);

pub async fn logs(
    State(site): Shared,
    Path(id): Path<String>,
    Query(params): Query<LogParams>,
) -> Result<impl IntoResponse, Failure> {
    let (wanted, follows) = params.wanted()?;
    let source = find_source(&site, storable(&id), given(&params.run)).await?;
    // What is kept of a run that has ended is in the database.
    if !source.run.as_ref().is_some_and(|run| run.state.is_final()) {
        site.require_cluster_of(&source.service).await?;
    }
    // A namespace is one tenant's.
    let share =
        site.logs.take(&source.namespace).map_err(|spent| Failure::new(StatusCode::TOO_MANY_REQUESTS, spent))?;
    let share = Arc::new(share);

    let (lines, mut waiting) = mpsc::channel(WAITING_LINES);
    let (site, its_share) = (site.clone(), share.clone());
    let serving = tokio::spawn(async move { serve(&site, &source, &wanted, follows, &its_share, lines).await });
    // The share is held until the connection has taken the last line, so stalled connections can't pile up.
    let last = stream::once(async move { (serving.await.ok().flatten(), share).0 }).filter_map(std::future::ready);
    let last = last.map(|notice| Entry::Notice { notice, is_fault: true });
    let entries = stream::poll_fn(move |context| waiting.poll_recv(context)).chain(last);
    let body = Body::from_stream(entries.map(|entry| Ok::<_, Infallible>(format!("{}\n", json!(entry)))));
    // The second header keeps nginx from holding lines back.
    let headers = [(header::CONTENT_TYPE.as_str(), "application/jsonl; charset=utf-8"), ("x-accel-buffering", "no")];
    Ok((headers, body))
}

async fn find_source(site: &Site, service: String, run: Option<String>) -> Result<Source, Failure> {
    let namespace = site.db.placement(&service).await?.ok_or_else(|| Failure::not_found("service"))?;
    let run = match run {
        Some(id) => Some(site.db.run_of(&service, &id).await?.ok_or_else(|| Failure::not_found("run of the service"))?),
        None => None,
    };
    Ok(Source { service, namespace, run })
}

/// Returns why it has ended before the log did, if it has.
async fn serve(
    site: &Site,
    source: &Source,
    wanted: &Wanted,
    follows: bool,
    share: &Share,
    lines: mpsc::Sender<Entry>,
) -> Option<String> {
    let (out, mut entries) = mpsc::channel(1);
    let reader = Reader { db: &site.db, cluster: &site.cluster, pool: &site.settings.pool, source, wanted, out };
    let changes = Some(site.store.listen(&Owner::new(&source.namespace, &source.service)));
    let read = async move {
        let result =
            if follows { reader.follow(Pace { changes, share: Some(share) }).await } else { reader.read().await };
        result.map_err(|error| text::causes(&*error))
    };
    let pass_on = async {
        while let Some(entry) = entries.recv().await {
            let too_slow = |_| format!("the stream was ended, because nothing was read for {} s", PATIENCE.as_secs());
            lines.send_timeout(entry, PATIENCE).await.map_err(too_slow)?;
            // This thread also renews leases, and a pod may print without end.
            tokio::task::yield_now().await;
        }
        Ok(())
    };
    tokio::select! {
        result = async { tokio::try_join!(read, pass_on) } => result.err(),
        () = lines.closed() => None,
        () = site.draining.cancelled() => Some("the worker is shutting down; ask again with `since`".into()),
        () = tokio::time::sleep(LONGEST) => Some("a stream lasts an hour at most; ask again with `since`".into()),
    }
}
