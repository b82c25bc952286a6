//! Where a worker may send a request for a tenant: by HTTPS to a public address, or to what the operator has listed.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

use crate::model::{
    image::{DOCKER_HUB, canonical_registry},
    text,
};

/// What IANA's special-purpose registries list as not globally reachable, and multicast. Beside those, IPv6 is public
/// only in `2000::/3`.
const NOT_PUBLIC: [&str; 18] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
];

/// `TOWLINE_REGISTRIES`.
#[derive(Debug, Default)]
pub struct Listed(Vec<Url>);

impl Listed {
    /// The error quotes no entry, which may have a password in it.
    pub fn parse(entries: &[String]) -> Result<Self, &'static str> {
        let is_origin = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.as_str() == format!("{}/", url.origin().ascii_serialization())
        };
        let urls = entries.iter().map(|entry| Url::parse(entry).ok().filter(is_origin)).collect::<Option<_>>();
        urls.map(Self).ok_or("write each as https://HOST or http://HOST:PORT, with no user and no path")
    }

    pub(super) fn has(&self, url: &Url) -> bool {
        self.0.iter().any(|listed| listed.origin() == url.origin())
    }

    /// Where a registry answers. An image's name has no scheme, so only the list can make that plain HTTP.
    pub(super) fn url_of(&self, registry: &str) -> Option<Url> {
        let host = if canonical_registry(registry) == DOCKER_HUB { "registry-1.docker.io" } else { registry };
        let [secure, plain] = ["https", "http"].map(|scheme| Url::parse(&format!("{scheme}://{host}")).ok());
        let is_only_plain = !self.has(secure.as_ref()?) && self.has(plain.as_ref()?);
        if is_only_plain { plain } else { secure }
    }
}

fn is_public(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        // A network without IPv4 reaches such an address through this prefix.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            is_public(Ipv4Addr::from_bits(v6.to_bits() as u32).into())
        }
        IpAddr::V6(v6) if v6.segments()[0] >> 13 != 1 => false,
        ip => !NOT_PUBLIC.iter().filter_map(|range| range.parse::<IpNet>().ok()).any(|range| range.contains(&ip)),
    }
}

fn refusal(host: &str, fault: &str) -> String {
    format!("{} {fault}, and TOWLINE_REGISTRIES doesn't list it", text::clip(host, 100))
}

/// The addresses of a name are left to [`PublicResolver`], so that those which are checked are those which are dialled.
pub(super) fn check_unlisted(url: &Url) -> Result<(), String> {
    let origin = url.origin().ascii_serialization();
    let is_private = match url.host() {
        Some(Host::Ipv4(ip)) => !is_public(ip.into()),
        Some(Host::Ipv6(ip)) => !is_public(ip.into()),
        Some(Host::Domain(_)) | None => false,
    };
    if is_private {
        Err(refusal(&origin, "is not a public address"))
    } else if url.scheme() != "https" {
        Err(refusal(&origin, "is not HTTPS"))
    } else {
        Ok(())
    }
}

fn only_public(name: &str, resolved: impl Iterator<Item = SocketAddr>) -> Result<Vec<SocketAddr>, String> {
    let public = Vec::from_iter(resolved.filter(|address| is_public(address.ip())));
    if public.is_empty() { Err(refusal(name, "has no public address")) } else { Ok(public) }
}

pub(super) struct PublicResolver;

impl Resolve for PublicResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let resolved = tokio::net::lookup_host((name.as_str(), 0)).await?;
            Ok(Box::new(only_public(name.as_str(), resolved)?.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_https_to_a_public_address_is_allowed_in_any_spelling() {
        let is_allowed = |url: &str| check_unlisted(&url.parse().unwrap()).is_ok();
        for host in ["8.8.8.8", "[2606:4700::1]", "[::ffff:8.8.8.8]", "[64:ff9b::808:808]", "r.test:5000"] {
            assert!(is_allowed(&format!("https://{host}/v2/")), "{host}");
            assert!(!is_allowed(&format!("http://{host}/v2/")), "{host}");
        }
        let refused = "127.0.0.1 0x7f.1 2130706433 0.0.0.0 0 10.1.2.3 172.31.0.1 192.168.0.1 100.64.0.1 169.254.1.1 \
                       224.0.0.1 255.255.255.255 [::] [::1] [::ffff:10.0.0.1] [::10.0.0.1] [64:ff9b::a00:1] [fd00::1] \
                       [fe80::1] [ff02::1] [2002:a00:1::] [2001::1] a.test@10.0.0.1";
        for host in refused.split(' ') {
            assert!(!is_allowed(&format!("https://{host}/v2/")), "{host}");
        }
        assert!(!is_allowed("file:///etc/passwd"));
        assert!(NOT_PUBLIC.iter().all(|range| range.parse::<IpNet>().is_ok()));
    }

    #[test]
    fn a_name_is_dialled_only_at_its_public_addresses() {
        let [public, private] = ["8.8.8.8:0", "10.0.0.1:0"].map(|address| address.parse::<SocketAddr>().unwrap());
        assert_eq!(only_public("r.test", [private, public].into_iter()), Ok(vec![public]));
        let refusal = only_public("r.test", [private].into_iter()).unwrap_err();
        assert!(refusal.starts_with("r.test has no public address"), "{refusal}");
    }

    #[test]
    fn an_entry_allows_one_scheme_host_and_port() {
        let listed = Listed::parse(&["http://10.0.0.1:5000".into(), "https://R.test/".into()]).unwrap();
        let has = |url: &str| listed.has(&url.parse().unwrap());
        assert_eq!(["http://10.0.0.1:5000/token", "https://r.test:443/v2/"].map(has), [true; 2]);
        assert_eq!(["http://10.0.0.1:5001", "https://10.0.0.1:5000", "http://r.test"].map(has), [false; 3]);
        let urls = ["10.0.0.1:5000", "r.test", "docker.io"].map(|host| listed.url_of(host).unwrap().to_string());
        assert_eq!(urls, ["http://10.0.0.1:5000/", "https://r.test/", "https://registry-1.docker.io/"]);
        for entry in ["r.test", "r.test:5000", "https://r.test/team", "https://u:p@r.test", "ftp://r.test"] {
            assert!(Listed::parse(&[entry.into()]).is_err(), "{entry}");
        }
    }
}
