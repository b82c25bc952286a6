//! Domains that routes answer to, and addresses that third-party services live at.

use std::net::IpAddr;

use super::name::{is_dns_name, is_not, validated};

fn to_ascii(domain: &str) -> Option<String> {
    let ascii = idna::domain_to_ascii(domain.strip_suffix('.').unwrap_or(domain)).ok()?;
    // A last label such as `1` or `0x7f` is an IP address to many resolvers.
    let numeric = ascii.rsplit('.').next()?.starts_with(|c: char| c.is_ascii_digit());
    (is_dns_name(&ascii) && !numeric).then_some(ascii)
}

validated!(
    /// A host name, in any script, which may begin with `*.`.
    Domain,
    |domain| {
        let (star, rest) = match domain.strip_prefix("*.") {
            Some(rest) => ("*.", rest),
            None => ("", &*domain),
        };
        match to_ascii(rest).map(|ascii| format!("{star}{ascii}")) {
            Some(ascii) if ascii.len() <= 253 => Ok(ascii),
            _ => Err(is_not(&domain, "a domain name, such as shop.example.com or *.example.com")),
        }
    }
);

validated!(
    /// An IP address or a domain name. Loopback, link-local and multicast addresses are refused.
    Address,
    |address| match (address.parse::<IpAddr>(), to_ascii(&address)) {
        (Ok(ip), _) => reachable(ip).map(|ip| ip.to_string()),
        (_, Some(name)) if name.rsplit('.').next() == Some("localhost") => Err(format!("{name} is a loopback address")),
        (_, Some(name)) => Ok(name),
        _ => Err(is_not(&address, "an IP address or a domain name")),
    }
);

impl Address {
    pub fn ip(&self) -> Option<IpAddr> {
        self.parse().ok()
    }

    pub fn is_domain(&self) -> bool {
        self.ip().is_none()
    }
}

/// Refuses addresses that would lead a probe to the worker itself, its node or a metadata service.
pub fn reachable(ip: IpAddr) -> Result<IpAddr, String> {
    let ip = ip.to_canonical();
    let kind = match ip {
        _ if ip.is_loopback() => "a loopback",
        _ if ip.is_multicast() => "a multicast",
        _ if ip.is_unspecified() => "an unspecified",
        IpAddr::V4(v4) if v4.octets()[0] == 0 => "an unspecified",
        IpAddr::V4(v4) if v4.is_broadcast() => "a broadcast",
        IpAddr::V4(v4) if v4.is_link_local() => "a link-local",
        IpAddr::V6(v6) if v6.is_unicast_link_local() => "a link-local",
        _ => return Ok(ip),
    };
    Err(format!("{ip} is {kind} address"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_addresses_are_refused_in_every_spelling() {
        let refused = [
            ("127.0.0.1", "loopback"),
            ("::1", "loopback"),
            ("::ffff:127.0.0.9", "loopback"),
            ("LocalHost.", "loopback"),
            ("db.localhost", "loopback"),
            ("169.254.1.1", "link-local"),
            ("::ffff:169.254.1.1", "link-local"),
            ("fe80::1", "link-local"),
            ("224.0.0.1", "multicast"),
            ("ff02::1", "multicast"),
            ("0.0.0.0", "unspecified"),
            ("127.1", "not an IP address"),
            ("0x7f000001", "not an IP address"),
        ];
        for (address, reason) in refused {
            let error = address.parse::<Address>().unwrap_err();
            assert!(error.contains(reason), "{address}: {error}");
        }
        assert_eq!(&*"2001:DB8:0::1".parse::<Address>().unwrap(), "2001:db8::1");
    }

    #[test]
    fn domains_have_one_spelling() {
        assert_eq!(&*"*.Bücher.Example.".parse::<Domain>().unwrap(), "*.xn--bcher-kva.example");
        for bad in ["*", "a.*.b", "10.0.0.1", "a b", "http://a.test", ""] {
            assert!(bad.parse::<Domain>().is_err(), "{bad}");
        }
    }
}
