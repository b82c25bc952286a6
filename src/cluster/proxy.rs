//! GETs to a pod, through the API server's proxy.

use std::time::Duration;

use http::{HeaderMap, Method, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;

use super::{Cluster, counted, request};
use crate::model::{answers::Question, kind::Key};

const DEADLINE: Duration = Duration::from_secs(2);
/// More than any error of the API server's has.
const MOST_BYTES: usize = 8 * 1024;

impl Cluster {
    /// The status of the pod's own answer. `None` if there is none, for whatever reason.
    ///
    /// The request can't name the rule's domain as its host. A proxy in front of the API server would go by that, and
    /// might hand the worker's credentials to the tenant.
    pub async fn ask(&self, pod: &Key, Question { port, is_https, path }: &Question) -> Option<u16> {
        let scheme = if *is_https { "https" } else { "http" };
        let addressed = Key { name: format!("{scheme}:{}:{port}", pod.name), ..pod.clone() };
        let mut request = request(Method::GET, &format!("{}/proxy{path}", addressed.path()), None).ok()?;
        request.headers_mut().insert(header::USER_AGENT, header::HeaderValue::from_static("towline"));
        let exchange = async {
            let (head, body) = self.connection.client().send(request.map(Into::into)).await?.into_parts();
            // A sound answer may be a stream that never ends.
            let body =
                if head.status.is_success() { None } else { Limited::new(body, MOST_BYTES).collect().await.ok() };
            let body = body.map(|body| body.to_bytes()).unwrap_or_default();
            Ok(is_the_pods_own(head.status, &head.headers, &body).then_some(head.status.as_u16()))
        };
        counted("PROXY".into(), DEADLINE, exchange).await.ok()?
    }
}

fn is_the_pods_own(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> bool {
    // The API server marks all that passes through it, and a load balancer in front of it doesn't.
    let has_passed_the_server = headers.contains_key("audit-id");
    let is_the_servers = serde_json::from_slice::<Value>(body).is_ok_and(|json| json["kind"] == "Status")
        || status == StatusCode::TOO_MANY_REQUESTS;
    // A mesh's sidecar accepts the connection in the app's place. These are the words of Linkerd's and of Envoy.
    let is_a_sidecars = headers.contains_key("l5d-proxy-error") || body.starts_with(b"upstream connect error");
    has_passed_the_server && !is_the_servers && !is_a_sidecars
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxys_error_is_no_answer() {
        let is_own = |status: u16, names: &[&'static str], body: &str| {
            let headers = names.iter().map(|name| (header::HeaderName::from_static(name), 1.into()));
            is_the_pods_own(status.try_into().unwrap(), &headers.collect(), body.as_bytes())
        };
        assert!(is_own(500, &["audit-id"], r#"{"error": "no such column"}"#));
        assert!(!is_own(503, &["audit-id"], r#"{"kind": "Status", "message": "error trying to reach service"}"#));
        assert!(!is_own(429, &["audit-id"], "Too many requests, please try again later."));
        assert!(!is_own(502, &[], "<h1>Bad Gateway</h1>"));
        assert!(!is_own(502, &["audit-id", "l5d-proxy-error"], ""));
        assert!(!is_own(503, &["audit-id"], "upstream connect error or disconnect/reset before headers"));
    }
}
