//! Goes on with new lines, new containers and new pods.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::watch;

use super::{
    Reader,
    budget::Share,
    tap::{Place, Tap},
};
use crate::model::{report::RunSummary, text};

/// The least time between two looks for new pods and containers.
const PAUSE: Duration = Duration::from_secs(1);
/// The most, where a watch tells of changes.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// What keeps a worker's many readers light on it and on the API server. A command has neither.
#[derive(Default)]
pub struct Pace<'a> {
    /// Fires when an object of the service changes.
    pub changes: Option<watch::Receiver<()>>,
    /// Each pod that is followed takes a further one of these.
    pub share: Option<&'a Share>,
}

impl Reader<'_> {
    /// It ends only with its run, if it has one, and goes on through an outage.
    pub async fn follow(&self, Pace { mut changes, share }: Pace<'_>) -> anyhow::Result<()> {
        if self.source.run.as_ref().is_some_and(|run| run.state.is_final()) {
            return self.read().await;
        }
        // By pod: how far its last stream came, or `None` while one is open.
        let mut places: HashMap<String, Option<Place>> = HashMap::new();
        let mut streams = FuturesUnordered::new();
        let mut taps = self.taps().await?;
        let first_containers = HashSet::<String>::from_iter(taps.iter().map(|tap| tap.container.clone()));
        let (mut has_read_any, mut was_left_out) = (false, 0);
        if taps.is_empty() && self.source.run.is_none() {
            self.explain_silence().await?;
        }
        loop {
            let mut left_out = 0;
            for mut tap in taps.into_iter().rev() {
                if places.get(&tap.uid).is_some_and(|place| place.as_ref().is_none_or(|it| !tap.has_more_after(it))) {
                    continue;
                }
                let Ok(taken) = share.map(Share::another).transpose() else {
                    left_out += 1;
                    continue;
                };
                // All that a later container prints is new.
                if !first_containers.contains(&tap.container) {
                    tap.tail = None;
                }
                has_read_any = true;
                let earlier = places.insert(tap.uid.clone(), None).flatten();
                streams.push(async move { (tap.drain(self, true, earlier).await, tap.uid, taken) });
            }
            if left_out > was_left_out {
                let pods = text::count(left_out, "pod");
                self.complain(format!("{pods} can't be followed for now, because too many logs are open")).await;
            }
            was_left_out = left_out;

            let (listed, ended) = self.next_look(&mut streams, &mut places, changes.as_mut()).await;
            if let Some(run) = ended.filter(|_| streams.is_empty()) {
                if !has_read_any {
                    self.send_kept(&run).await;
                }
                return Ok(());
            }
            if let Some(listed) = &listed {
                places.retain(|uid, place| place.is_none() || listed.iter().any(|tap| tap.uid == *uid));
            }
            taps = listed.unwrap_or_default();
        }
    }

    /// Keeps the streams going until it is time to look again. Returns the pods, and the run if that has ended.
    async fn next_look<Taken>(
        &self,
        streams: &mut FuturesUnordered<impl Future<Output = (Place, String, Taken)>>,
        places: &mut HashMap<String, Option<Place>>,
        changes: Option<&mut watch::Receiver<()>>,
    ) -> (Option<Vec<Tap>>, Option<RunSummary>) {
        let has_closed = tokio::sync::Notify::new();
        let look = async {
            tokio::time::sleep(PAUSE).await;
            if let Some(changes) = changes {
                tokio::select! {
                    _ = tokio::time::timeout(LONGEST_PAUSE, changes.changed()) => {}
                    () = has_closed.notified() => {}
                }
            }
            (self.taps().await.ok(), self.ended_run().await)
        };
        let mut look = std::pin::pin!(look);
        loop {
            tokio::select! {
                Some((place, uid, _)) = streams.next() => {
                    places.insert(uid, Some(place));
                    has_closed.notify_one();
                }
                found = &mut look => return found,
            }
        }
    }

    async fn ended_run(&self) -> Option<RunSummary> {
        self.db.job_run(&self.source.run.as_ref()?.id).await.ok()?.filter(|run| run.state.is_final())
    }
}
