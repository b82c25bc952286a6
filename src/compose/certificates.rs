//! Keeps a certificate that clients would refuse from taking the place of one that they accept.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::draft::Draft;
use crate::model::{
    certificate::Leaf,
    outcome::{Code, Outcome},
    release::{HttpRule, Network},
};

impl Draft<'_> {
    /// `serving` is the network of an open service. A fault that makes nothing worse is only noted.
    pub fn judge_certificates(&mut self, serving: Option<&Network>, now: Timestamp) -> Result<(), Outcome> {
        let network = &self.release.network;
        let mut notes = BTreeSet::new();
        for rule in network.http_rules.iter().filter(|rule| rule.is_secured()) {
            let first = network.securing(&rule.domain).unwrap_or(rule);
            if (&first.certificate, &first.issuer) != (&rule.certificate, &rule.issuer) {
                let domain = &rule.domain;
                notes.insert(format!("the rules for {domain} name several certificates, and only one is served"));
            }
            let Some(fault) = fault(network, rule, now) else { continue };
            if let Some(serving) = serving
                && is_served_well(serving, &rule.domain, now)
                && !has_same(serving, network, rule)
            {
                let message = format!("{fault}, so the one that serves {} stays", rule.domain);
                return Err(Outcome::failed(Code::InvalidCertificate, message));
            }
            notes.insert(format!("clients will refuse HTTPS, because {fault}"));
        }
        self.notes.extend(notes);
        Ok(())
    }
}

fn fault(network: &Network, rule: &HttpRule, now: Timestamp) -> Option<String> {
    let certificate = network.certificate(rule.certificate.as_ref()?)?;
    let fault = Leaf::read(&certificate.certificate)?.fault(&rule.domain, now)?;
    Some(format!("certificate {} {fault}", certificate.id))
}

fn is_served_well(network: &Network, domain: &str, now: Timestamp) -> bool {
    let mut rules = network.http_rules.iter().filter(|rule| *rule.domain == *domain && rule.is_secured());
    rules.any(|rule| fault(network, rule, now).is_none())
}

/// Whether the rule's certificate is in use for its domain already, as one that has expired since may be.
fn has_same(serving: &Network, next: &Network, rule: &HttpRule) -> bool {
    serving.http_rules.iter().any(|old| old.domain == rule.domain && chain(serving, old) == chain(next, rule))
}

fn chain<'a>(network: &'a Network, rule: &HttpRule) -> Option<&'a str> {
    let certificate = network.certificate(rule.certificate.as_ref()?)?;
    Some(&certificate.certificate)
}
