//! What a certificate says of its names and dates.

use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::{extensions::GeneralName, time::ASN1Time};

use super::{report::Time, text};

/// A certificate that was issued a moment ago is good, whatever the issuer's clock said.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// The first certificate of a chain.
#[derive(Debug)]
pub struct Leaf {
    /// Clients go by these alone, and not by the subject's common name.
    names: Vec<String>,
    begins: Timestamp,
    pub expires: Timestamp,
}

impl Leaf {
    pub fn read(chain: &str) -> Option<Self> {
        let der = CertificateDer::from_pem_slice(chain.as_bytes()).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
        let mut names = Vec::new();
        for name in certificate.subject_alternative_name().ok()?.iter().flat_map(|it| &it.value.general_names) {
            if let GeneralName::DNSName(name) = name {
                names.push(name.to_ascii_lowercase());
            }
        }
        // "Never" is written as the last second of the year 9999, which is just beyond a timestamp's range.
        let time = |time: ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
        let validity = certificate.validity();
        Some(Self { names, begins: time(validity.not_before), expires: time(validity.not_after) })
    }

    /// Why a client of that domain would refuse it now, as the rest of a sentence about the certificate.
    pub fn fault(&self, domain: &str, now: Timestamp) -> Option<String> {
        if now > self.expires {
            Some(format!("expired at {}", Time(self.expires)))
        } else if self.begins.duration_since(now) > CLOCK_SKEW {
            Some(format!("is not valid before {}", Time(self.begins)))
        } else if self.names.is_empty() {
            Some(format!("doesn't cover {domain}, because it has no subject alternative name"))
        } else if !self.names.iter().any(|name| covers(name, domain)) {
            Some(format!("doesn't cover {domain}, but only {}", text::clip(&text::list(&self.names), 200)))
        } else {
            None
        }
    }
}

/// A wildcard stands for exactly one label.
fn covers(name: &str, domain: &str) -> bool {
    let parent = domain.split_once('.').map(|(_, parent)| parent);
    name == domain || name.strip_prefix("*.").is_some_and(|zone| Some(zone) == parent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_good_for_its_names_between_its_dates() {
        let day = |number: i64| Timestamp::from_second(number * 86400).unwrap();
        let leaf = Leaf { names: vec!["a.test".into(), "*.b.test".into()], begins: day(1), expires: day(3) };
        for domain in ["a.test", "x.b.test", "*.b.test"] {
            assert_eq!(leaf.fault(domain, day(2)), None);
        }
        for domain in ["x.a.test", "*.a.test", "b.test", "x.y.b.test"] {
            assert_eq!(leaf.fault(domain, day(2)), Some(format!("doesn't cover {domain}, but only a.test, *.b.test")));
        }
        assert_eq!(leaf.fault("a.test", day(0)).unwrap(), "is not valid before 1970-01-02 00:00:00Z");
        assert_eq!(leaf.fault("a.test", day(4)).unwrap(), "expired at 1970-01-04 00:00:00Z");
    }
}
