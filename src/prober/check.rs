//! Checks one endpoint, again and again.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::StreamExt;
use tokio::{
    net::{TcpStream, lookup_host},
    sync::{Notify, watch},
    time::MissedTickBehavior,
};

use super::{Target, guard::Guard};
use crate::model::{release::Probe, text};

/// Checks of one endpoint overlap only when it hangs, and its timeout is close to its period.
const MOST_AT_ONCE: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    /// Out of traffic, and not yet checked.
    Unknown,
    Healthy,
    Failing(String),
    /// It leads where its tenant may not go, and so isn't probed.
    Barred(String),
}

/// Turns single results into a verdict, by the probe's thresholds.
#[derive(Default)]
struct Streak {
    /// How many results in a row have gone against the present verdict.
    length: u32,
}

impl Streak {
    fn judge(&mut self, before: &Health, result: Result<(), String>, probe: &Probe) -> Option<Health> {
        let agrees = result.is_ok() == (*before == Health::Healthy);
        self.length = if agrees { 0 } else { self.length + 1 };
        let verdict = match result {
            Ok(()) if self.length >= probe.success_threshold.get() => Health::Healthy,
            Err(reason) if self.length >= probe.failure_threshold.get() || *before == Health::Unknown => {
                Health::Failing(reason)
            }
            _ => return None,
        };
        self.length = 0;
        Some(verdict)
    }
}

#[derive(Clone)]
pub(super) struct Checker {
    client: reqwest::Client,
    guard: Guard,
}

impl Checker {
    pub fn new(guard: Guard) -> reqwest::Result<Self> {
        Ok(Self { client: client().build()?, guard })
    }

    pub async fn keep_checking(self, target: Target, health: watch::Sender<Health>, verdicts: Arc<Notify>) {
        let report = |verdict| {
            health.send_replace(verdict);
            verdicts.notify_one();
        };
        let mut refusal = self.guard.look(&target).await;
        loop {
            if let Some(reason) = refusal {
                report(Health::Barred(reason));
                self.guard.until_changed(&target, true).await;
                report(Health::Unknown);
            }
            refusal = tokio::select! {
                refusal = self.guard.until_changed(&target, false) => refusal,
                () = self.keep_probing(&target, &health, report) => return,
            };
        }
    }

    async fn keep_probing(&self, target: &Target, health: &watch::Sender<Health>, report: impl Fn(Health)) {
        let Some(probe) = &target.probe else {
            report(Health::Healthy);
            return std::future::pending().await;
        };
        // What a new leader finds in traffic has had its initial delay.
        let delay = if *health.borrow() == Health::Healthy { 0 } else { probe.initial_delay.get() };
        let first = Duration::from_secs(delay.into()) + Duration::from_millis(fastrand::u64(..500));
        let (interval, timeout) = pace(probe);
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + first, interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let check = |_| async {
            let result = tokio::time::timeout(timeout, self.check(target, probe)).await;
            result.unwrap_or_else(|_| Err(format!("no answer in {} s", timeout.as_secs())))
        };
        let ticks = futures::stream::poll_fn(|context| ticks.poll_tick(context).map(Some));
        let mut results = ticks.map(check).buffered(MOST_AT_ONCE);
        let mut streak = Streak::default();
        while let Some(result) = results.next().await {
            let verdict = streak.judge(&health.borrow(), result, probe);
            if let Some(verdict) = verdict {
                report(verdict);
            }
        }
    }

    /// The address to connect to. It is judged here, after resolving, because a name can point elsewhere each time.
    async fn permitted(&self, endpoint: &Target, port: u16) -> Result<SocketAddr, String> {
        let resolved = lookup_host((&*endpoint.address, port)).await;
        let resolved = Vec::from_iter(resolved.map_err(|error| format!("the name doesn't resolve: {error}"))?);
        if let Some(reason) = self.guard.refusal(endpoint, &Vec::from_iter(resolved.iter().map(SocketAddr::ip))).await {
            return Err(reason);
        }
        resolved.into_iter().min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the name has no address".into())
    }

    async fn check(&self, endpoint: &Target, probe: &Probe) -> Result<(), String> {
        let address = &*endpoint.address;
        let port = probe.port.and_then(|port| u16::try_from(port.get()).ok()).ok_or("the probe has no port")?;
        let target = self.permitted(endpoint, port).await?;
        let Some(path) = &probe.http else {
            return TcpStream::connect(target).await.map(drop).map_err(|error| error.to_string());
        };
        let is_name = endpoint.is_name();
        let host = if is_name { format!("{address}:{port}") } else { target.to_string() };
        let mut request = match (probe.https, is_name) {
            // A server that has several names needs this one in the handshake.
            (true, true) => {
                let client = client().resolve(address, target).build().map_err(|error| text::causes(&error))?;
                client.get(format!("https://{host}{path}"))
            }
            (true, false) => self.client.get(format!("https://{target}{path}")),
            (false, _) => self.client.get(format!("http://{target}{path}")),
        };
        if !probe.headers.keys().any(|name| name.eq_ignore_ascii_case("host")) {
            request = request.header(http::header::HOST, host);
        }
        for (name, value) in &probe.headers {
            request = request.header(&**name, &**value);
        }
        let response = request.send().await;
        match response.map_err(|error| text::causes(&error.without_url()))?.status() {
            status if status.is_success() || status.is_redirection() => Ok(()),
            status => Err(format!("HTTP {status}")),
        }
    }
}

/// A redirect or a proxy would lead to an address that nobody has checked. Like the kubelet, it
/// trusts any certificate, since it only asks whether the endpoint is up.
fn client() -> reqwest::ClientBuilder {
    let builder =
        reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy().pool_max_idle_per_host(0);
    builder.user_agent("towline-probe").tls_certs_only([]).tls_danger_accept_invalid_certs(true)
}

/// The time between checks, and the timeout of each. An endpoint that hangs has failed often enough
/// within period × threshold + 1 s, so a long timeout moves the checks closer together.
fn pace(probe: &Probe) -> (Duration, Duration) {
    let period = Duration::from_secs(probe.period.get().into());
    let timeout = Duration::from_secs(probe.timeout.get().into()).min(period);
    let time_to_make_up = timeout.saturating_sub(Duration::from_secs(1));
    (period - time_to_make_up / probe.failure_threshold.get(), timeout)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::quantity::{Count, PositiveSeconds};

    #[test]
    fn a_long_timeout_does_not_delay_the_verdict() {
        let paced = |timeout| pace(&Probe { period: PositiveSeconds::of::<10>(), timeout, ..Probe::default() });
        let seconds = Duration::from_secs;
        assert_eq!(paced(PositiveSeconds::of::<1>()), (seconds(10), seconds(1)));
        assert_eq!(paced(PositiveSeconds::of::<60>()), (seconds(7), seconds(10)));
    }

    #[test]
    fn only_an_unbroken_run_changes_the_verdict() {
        let probe = Probe { success_threshold: Count::of::<2>(), ..Probe::default() };
        let mut streak = Streak::default();
        let mut health = Health::Unknown;
        let mut step = |passes: char| {
            let result = if passes == '+' { Ok(()) } else { Err("down".into()) };
            health = streak.judge(&health, result, &probe).unwrap_or(health.clone());
            if health == Health::Healthy { 'H' } else { '.' }
        };
        assert_eq!("+-++--+---+".chars().map(&mut step).collect::<String>(), "...HHHHHH..");
    }
}
