//! Certificates for rules.

use super::*;

/// A certificate for a domain, signed by the stack's CA, and its key. With 0 `days` it has just expired.
pub async fn certificate(world: &World, domain: &str, days: i32) -> (String, String) {
    let [request, crt, key] = ["csr", "crt", "key"].map(|name| world.folder.join(name).display().to_string());
    let [ca, ca_key] = ["tls/ca.crt", "tls/ca.key"].map(|name| stack_file(name).display().to_string());
    for line in [
        format!(
            "req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop -out {request} -keyout {key}
             -addext basicConstraints=CA:false -addext subjectAltName=DNS:{domain}"
        ),
        format!("x509 -req -in {request} -copy_extensions copy -CA {ca} -CAkey {ca_key} -days {days} -out {crt}"),
    ] {
        run("openssl", &Vec::from_iter(line.split_whitespace())).await;
    }
    [crt, key].map(|path| std::fs::read_to_string(path).unwrap()).into()
}

/// Stores it under the id `cert`.
pub async fn store(world: &World, certificate: &str, key: &str) {
    let certificates = json!([{"id": "cert", "certificate": certificate, "private_key": key}]);
    world.define_file(&json!({"tenant": {"id": world.name}, "certificates": certificates}).to_string()).await.ok();
}

/// Stores a new one for the world's own domain, and returns that domain.
pub async fn renew(world: &World) -> String {
    let domain = format!("{}.test", world.name);
    let (certificate, key) = certificate(world, &domain, 90).await;
    store(world, &certificate, &key).await;
    domain
}

/// The certificate that the ingress presents, once it is trusted and the page is served.
pub async fn presented(domain: &str) -> Option<Vec<u8>> {
    let response = secure_client(domain).get(format!("https://{domain}")).send().await.ok()?.error_for_status().ok()?;
    response.extensions().get::<reqwest::tls::TlsInfo>()?.peer_certificate().map(<[u8]>::to_vec)
}

/// Like [`get`], over HTTPS through the ingress.
pub async fn get_securely(domain: &str, path: &str) -> (u16, String) {
    answer_to(secure_client(domain).get(format!("https://{domain}{path}"))).await
}

fn secure_client(domain: &str) -> reqwest::Client {
    trusting_the_stack().tls_info(true).resolve(domain, "127.0.0.1:443".parse().unwrap()).build().unwrap()
}
