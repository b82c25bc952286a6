//! Checks one endpoint, again and again.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::StreamExt;
use tokio::{
    net::{TcpStream, lookup_host},
    sync::{Notify, watch},
    time::MissedTickBehavior,
};

use crate::model::{address, release::Probe, text};

/// Checks of one endpoint overlap only when it hangs, and its timeout is close to its period.
const MOST_AT_ONCE: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    /// Out of traffic, and not yet checked.
    Unknown,
    Healthy,
    Failing(String),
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
pub struct Checker(reqwest::Client);

impl Checker {
    pub fn new() -> reqwest::Result<Self> {
        client().build().map(Self)
    }

    pub async fn keep_checking(
        self,
        address: String,
        probe: Probe,
        health: watch::Sender<Health>,
        verdicts: Arc<Notify>,
    ) {
        // What a new leader finds in traffic has had its initial delay.
        let delay = if *health.borrow() == Health::Healthy { 0 } else { probe.initial_delay.get() };
        let first = Duration::from_secs(delay.into()) + Duration::from_millis(fastrand::u64(..500));
        let (interval, timeout) = pace(&probe);
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + first, interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let check = |_| async {
            let result = tokio::time::timeout(timeout, self.check(&address, &probe)).await;
            result.unwrap_or_else(|_| Err(format!("no answer in {} s", timeout.as_secs())))
        };
        let ticks = futures::stream::poll_fn(|context| ticks.poll_tick(context).map(Some));
        let mut results = ticks.map(check).buffered(MOST_AT_ONCE);
        let mut streak = Streak::default();
        while let Some(result) = results.next().await {
            let verdict = streak.judge(&health.borrow(), result, &probe);
            if let Some(verdict) = verdict {
                health.send_replace(verdict);
                verdicts.notify_one();
            }
        }
    }

    async fn check(&self, address: &str, probe: &Probe) -> Result<(), String> {
        let port = probe.port.and_then(|port| u16::try_from(port.get()).ok()).ok_or("the probe has no port")?;
        let resolved =
            lookup_host((address, port)).await.map_err(|error| format!("the name doesn't resolve: {error}"))?;
        let target = permitted(resolved.collect())?;
        let Some(path) = &probe.http else {
            return TcpStream::connect(target).await.map(drop).map_err(|error| error.to_string());
        };
        let is_name = address.parse::<std::net::IpAddr>().is_err();
        let host = if is_name { format!("{address}:{port}") } else { target.to_string() };
        let mut request = match (probe.https, is_name) {
            // A server that has several names needs this one in the handshake.
            (true, true) => {
                let client = client().resolve(address, target).build().map_err(|error| text::causes(&error))?;
                client.get(format!("https://{host}{path}"))
            }
            (true, false) => self.0.get(format!("https://{target}{path}")),
            (false, _) => self.0.get(format!("http://{target}{path}")),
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

/// The address to connect to. It is checked here, after resolving, because a name can point
/// anywhere, and an object can be edited after Towline wrote it.
fn permitted(resolved: Vec<SocketAddr>) -> Result<SocketAddr, String> {
    for target in &resolved {
        address::reachable(target.ip())?;
    }
    resolved.into_iter().min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the name has no address".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::quantity::{Count, PositiveSeconds};

    #[test]
    fn a_name_with_any_refused_address_is_refused() {
        let resolved = |addresses: &[&str]| permitted(addresses.iter().map(|it| it.parse().unwrap()).collect());
        assert_eq!(resolved(&["192.0.2.1:80", "127.0.0.1:80"]).unwrap_err(), "127.0.0.1 is a loopback address");
        assert_eq!(resolved(&["[2001:db8::1]:80", "192.0.2.1:80"]).unwrap().to_string(), "192.0.2.1:80");
    }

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
