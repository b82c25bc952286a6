//! `towline ready`: a health check for the image, which has no curl.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use super::{Verdict, output::Output};

pub async fn ask_worker(mut address: SocketAddr, out: Output) -> Verdict {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(3)).build()?;
    let response = client.get(format!("http://{address}/readyz")).send().await?;
    let ready = response.status().is_success();
    let answer = response.text().await?;
    let missing = if ready { Vec::new() } else { answer.lines().collect() };
    out.show(&serde_json::json!({"ready": ready, "missing": missing}), || answer.clone());
    Ok(ready)
}
