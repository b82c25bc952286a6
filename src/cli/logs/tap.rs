//! Copies one container's log to standard output, masked and harmless.

use std::io::Write;

use anyhow::Context;
use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    cli::{
        args::Logs,
        output::{self, Output},
    },
    cluster::{Cluster, LogStart},
    model::{
        kind::{Key, Kind, LogSource},
        masking::Masker,
        name::MAIN_CONTAINER,
        text,
    },
    render::template::plugin_name,
    runs::{dated_line, secrets},
};

/// More of a line is read than is shown, so that no secret is cut before it is masked.
const READ_LINE_BYTES: u64 = 256 * 1024;
const SHOWN_LINE_CHARACTERS: usize = 16 * 1024;

pub struct Tap<'a> {
    /// Of the pod.
    pub uid: String,
    log: LogSource,
    spec: Value,
    /// The runtime's id, which is another after each restart.
    pub container: String,
    /// How many of the lines so far to begin with, if not all.
    pub tail: Option<u32>,
    is_running: bool,
    options: &'a Logs,
}

/// How far a pod's log has been shown.
#[derive(Default)]
pub struct Place {
    shown_until: Option<Timestamp>,
    /// The container that has been read to its end.
    finished: Option<String>,
    pub is_well: bool,
    complaint: Option<String>,
}

impl<'a> Tap<'a> {
    /// `None` if the pod has no such log yet.
    pub fn new(pod: &Value, options: &'a Logs) -> Option<Self> {
        let name = options.plugin.as_ref().map_or(MAIN_CONTAINER.to_owned(), plugin_name);
        let lists = ["containerStatuses", "initContainerStatuses"].map(|list| pod["status"][list].as_array());
        let status = lists.into_iter().flatten().flatten().find(|status| status["name"] == name)?;
        let container = if options.previous { &status["lastState"]["terminated"] } else { status };
        let metadata = |field: &str| pod["metadata"][field].as_str().map(str::to_owned);
        let key = Key { kind: Kind::Pod, namespace: metadata("namespace")?, name: metadata("name")? };
        Some(Self {
            uid: metadata("uid")?,
            log: LogSource { pod: key, container: name, previous: options.previous },
            spec: pod["spec"].clone(),
            container: container["containerID"].as_str()?.to_owned(),
            tail: options.tail,
            is_running: status["state"]["running"].is_object(),
            options,
        })
    }

    pub fn has_more_after(&self, place: &Place) -> bool {
        place.finished.as_ref() != Some(&self.container)
    }

    /// One pod's trouble is said once, and keeps no other from being read.
    pub async fn drain(&self, cluster: &Cluster, out: Output, earlier: Option<Place>) -> Place {
        let mut place = earlier.unwrap_or_default();
        let result = self.copy(cluster, out, &mut place.shown_until).await;
        let complaint = result.err().map(|error| text::causes(&*error));
        if complaint != place.complaint
            && let Some(complaint) = &complaint
        {
            output::warn(format_args!("towline: pod {}: {complaint}", self.log.pod.name));
        }
        let is_well = complaint.is_none();
        let finished = (is_well && !self.is_running).then(|| self.container.clone());
        Place { finished, is_well, complaint, ..place }
    }

    async fn copy(&self, cluster: &Cluster, out: Output, shown_until: &mut Option<Timestamp>) -> anyhow::Result<()> {
        let pod = &self.log.pod;
        let secrets = secrets::of_pod(cluster, &pod.namespace, &self.spec).await.context("can't read its Secrets")?;
        let secrets = secrets.context("its log is left out, because a Secret whose values it may hold is gone")?;
        let shown_before = *shown_until;
        let start = match (shown_before, self.tail) {
            (Some(time), _) => LogStart::Since(time),
            (None, Some(count)) => LogStart::LastLines(count),
            (None, None) => LogStart::Beginning,
        };
        let mut stream = std::pin::pin!(cluster.log_stream(&self.log, start, self.options.follow).await?);
        let masker = Masker::new(&secrets);
        let mut may_be_midway = !matches!(start, LogStart::Beginning);
        loop {
            let line = match next_line(&mut stream).await {
                Ok(Some(line)) => line,
                // The client hangs up on a log that is silent for long. The next look opens it again.
                Err(_) if self.options.follow && self.is_running => return Ok(()),
                Ok(None) => return Ok(()),
                Err(error) => return Err(error.into()),
            };
            let Some((time, words)) = dated_line(&line) else { continue };
            if shown_before.is_none_or(|shown| time > shown) {
                *shown_until = Some(time).max(*shown_until);
                let masked = if may_be_midway { masker.mask_from_midway(words) } else { masker.mask(words) };
                show(out, &pod.name, Some(time), &text::clip(&masked, SHOWN_LINE_CHARACTERS));
            }
            may_be_midway = false;
        }
    }
}

pub fn show(out: Output, pod: &str, time: Option<Timestamp>, line: &str) {
    let line = if out.json {
        json!({"pod": pod, "time": time, "line": line}).to_string()
    } else {
        text::inert_output(&format!("{pod} | {line}"))
    };
    // Nobody reads any more, as after `| head`, and following would never end.
    if writeln!(std::io::stdout(), "{line}").is_err() {
        std::process::exit(0);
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
