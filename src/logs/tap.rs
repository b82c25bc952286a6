//! Reads one container's log, masked.

use anyhow::Context;
use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use jiff::Timestamp;
use serde_json::Value;

use super::{Entry, Reader, Wanted};
use crate::{
    cluster::LogStart,
    model::{
        kind::{Key, Kind, LogSource},
        masking::Masker,
        name::MAIN_CONTAINER,
        report::Time,
        text,
    },
    render::template::plugin_name,
    runs::{dated_line, secrets},
};

/// More of a line is read than is shown, so that no secret is cut before it is masked.
const READ_LINE_BYTES: u64 = 256 * 1024;
const SHOWN_LINE_CHARACTERS: usize = 16 * 1024;

pub struct Tap {
    /// Of the pod.
    pub uid: String,
    log: LogSource,
    spec: Value,
    /// The runtime's id, which is another after each restart.
    pub container: String,
    /// How many of the lines so far to begin with, if not all.
    pub tail: Option<u32>,
    is_running: bool,
    pub created_at: Option<Timestamp>,
}

/// How far a pod's log has been shown.
#[derive(Default)]
pub struct Place {
    shown_until: Option<Timestamp>,
    /// The container that has been read to its end.
    finished: Option<String>,
    complaint: Option<String>,
}

impl Tap {
    /// `None` if the pod has no such log yet.
    pub fn new(pod: &Value, wanted: &Wanted) -> Option<Self> {
        let name = wanted.plugin.as_ref().map_or(MAIN_CONTAINER.to_owned(), plugin_name);
        let lists = ["containerStatuses", "initContainerStatuses"].map(|list| pod["status"][list].as_array());
        let status = lists.into_iter().flatten().flatten().find(|status| status["name"] == name)?;
        let container = if wanted.previous { &status["lastState"]["terminated"] } else { status };
        let metadata = |field: &str| pod["metadata"][field].as_str().map(str::to_owned);
        let key = Key { kind: Kind::Pod, namespace: metadata("namespace")?, name: metadata("name")? };
        if wanted.pod.as_ref().is_some_and(|pod| *pod != key.name) {
            return None;
        }
        Some(Self {
            uid: metadata("uid")?,
            log: LogSource { pod: key, container: name, previous: wanted.previous },
            spec: pod["spec"].clone(),
            container: container["containerID"].as_str()?.to_owned(),
            tail: wanted.tail,
            is_running: status["state"]["running"].is_object(),
            created_at: metadata("creationTimestamp").and_then(|time| time.parse().ok()),
        })
    }

    pub fn has_more_after(&self, place: &Place) -> bool {
        place.finished.as_ref() != Some(&self.container)
    }

    /// One pod's trouble is said once, and keeps no other from being read.
    pub async fn drain(&self, reader: &Reader<'_>, follows: bool, earlier: Option<Place>) -> Place {
        let mut place = earlier.unwrap_or_default();
        let result = self.copy(reader, follows, &mut place.shown_until).await;
        let complaint = result.err().map(|error| text::causes(&*error));
        if complaint != place.complaint
            && let Some(complaint) = &complaint
        {
            reader.complain(format!("pod {}: {complaint}", self.log.pod.name)).await;
        }
        let finished = (complaint.is_none() && !self.is_running).then(|| self.container.clone());
        Place { finished, complaint, ..place }
    }

    async fn copy(
        &self,
        reader: &Reader<'_>,
        follows: bool,
        shown_until: &mut Option<Timestamp>,
    ) -> anyhow::Result<()> {
        let (pod, cluster) = (&self.log.pod, reader.cluster);
        let secrets = secrets::of_pod(cluster, &pod.namespace, &self.spec).await.context("can't read its Secrets")?;
        let secrets = secrets.context("its log is left out, because a Secret whose values it may hold is gone")?;
        let (shown_before, since) = (*shown_until, reader.wanted.since);
        let start = LogStart { since: shown_before.or(since), tail: self.tail.filter(|_| shown_before.is_none()) };
        let mut stream = std::pin::pin!(cluster.log_stream(&self.log, start, follows).await?);
        let masker = Masker::new(&secrets);
        let mut may_be_midway = start.since.is_some() || start.tail.is_some();
        loop {
            let line = match next_line(&mut stream).await {
                Ok(Some(line)) => line,
                // The client hangs up on a log that is silent for long. The next look opens it again.
                Err(_) if follows && self.is_running => return Ok(()),
                Ok(None) => return Ok(()),
                Err(error) => return Err(error.into()),
            };
            let Some((time, words)) = dated_line(&line) else { continue };
            if shown_before.is_none_or(|shown| time > shown) && since.is_none_or(|since| time >= since) {
                *shown_until = Some(time).max(*shown_until);
                let masked = if may_be_midway { masker.mask_from_midway(words) } else { masker.mask(words) };
                let line = text::clip(&masked, SHOWN_LINE_CHARACTERS);
                reader.send(Entry::Line { pod: pod.name.clone(), time: Some(Time(time)), line }).await;
            }
            may_be_midway = false;
        }
    }
}

/// The start of the next line, without its end-of-line characters.
async fn next_line(stream: &mut (impl AsyncBufRead + Unpin)) -> std::io::Result<Option<String>> {
    let mut read = async || {
        let mut part = Vec::new();
        (&mut *stream).take(READ_LINE_BYTES).read_until(b'\n', &mut part).await.map(|_| part)
    };
    let start = read().await?;
    let mut is_over = start.is_empty() || start.ends_with(b"\n");
    while !is_over {
        let rest = read().await?;
        is_over = rest.is_empty() || rest.ends_with(b"\n");
    }
    Ok((!start.is_empty()).then(|| String::from_utf8_lossy(&start).trim_end_matches(['\r', '\n']).to_owned()))
}
