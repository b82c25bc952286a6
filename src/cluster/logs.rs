//! Containers' logs.

use std::time::Duration;

use futures::{AsyncBufRead, AsyncReadExt};
use http::Method;
use jiff::Timestamp;

use super::{CALL_DEADLINE, Cluster, Result, counted, request};
use crate::model::kind::LogSource;

const MOST_BYTES: usize = 256 * 1024;
const QUOTE_DEADLINE: Duration = Duration::from_secs(2);
const READ_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct LogLines {
    pub lines: Vec<String>,
    /// They were too long, so the last ones are missing.
    pub is_cut: bool,
}

#[derive(Clone, Copy)]
pub struct LogStart {
    /// The server rounds it down to a second.
    pub since: Option<Timestamp>,
    /// At most this many of the lines so far.
    pub tail: Option<u32>,
}

impl Cluster {
    /// The last lines of a container's log.
    pub async fn log_tail(&self, log: &LogSource) -> Result<Vec<String>> {
        Ok(self.read_log(&format!("{}&tailLines=10", log.path()), QUOTE_DEADLINE).await?.lines)
    }

    /// That many of the last lines, each after its time. The server rounds `since` down to a second.
    pub async fn dated_log(&self, log: &LogSource, since: Option<Timestamp>, most: usize) -> Result<LogLines> {
        let since = since.map(|time| format!("&sinceTime={time:.0}")).unwrap_or_default();
        self.read_log(&format!("{}&timestamps=true&tailLines={most}{since}", log.path()), READ_DEADLINE).await
    }

    /// Each line after its time. With `follow`, it ends when the container does.
    pub async fn log_stream(
        &self,
        log: &LogSource,
        start: LogStart,
        follow: bool,
    ) -> Result<impl AsyncBufRead + use<>> {
        let since = start.since.map(|time| format!("&sinceTime={time:.0}")).unwrap_or_default();
        let tail = start.tail.map(|count| format!("&tailLines={count}")).unwrap_or_default();
        let path = format!("{}&timestamps=true&follow={follow}{since}{tail}", log.path());
        let request = request(Method::GET, &path, None)?;
        counted("GET".into(), CALL_DEADLINE, self.connection.client().request_stream(request)).await
    }

    /// There are no lines if the node has dropped that run.
    async fn read_log(&self, path: &str, deadline: Duration) -> Result<LogLines> {
        let request = request(Method::GET, &format!("{path}&limitBytes={MOST_BYTES}"), None)?;
        let read = async {
            let mut bytes = Vec::new();
            let client = self.connection.client();
            let mut log = std::pin::pin!(client.request_stream(request).await?);
            log.read_to_end(&mut bytes).await.map_err(kube::Error::ReadEvents).map(|_| bytes)
        };
        let bytes = counted("GET".into(), deadline, read).await?;
        // The kubelet says so in the body of a success.
        if bytes.starts_with(b"unable to retrieve container logs for ") {
            return Ok(LogLines::default());
        }
        let mut lines = Vec::from_iter(String::from_utf8_lossy(&bytes).lines().map(str::to_owned));
        let is_cut = bytes.len() >= MOST_BYTES;
        // A line that is cut may end in half a secret, which masking would miss.
        lines.truncate(lines.len() - usize::from(is_cut));
        Ok(LogLines { lines, is_cut })
    }
}
