//! What pods are asked, to tell a release that is up from one that works.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    definition::Protocol,
    kind::Key,
    ports::lowest_tcp_port,
    quantity::PortNumber,
    release::{HttpRule, Port, Probe, Release},
};

/// A service may have any number of rules, and each question is a request to the API server.
const MOST_QUESTIONS: usize = 5;

/// A GET of a path that a rule makes public anyway.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Question {
    pub port: PortNumber,
    pub is_https: bool,
    pub path: String,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub pod: Key,
    pub question: Question,
    /// `None` unless the pod itself has answered.
    pub status: Option<u16>,
}

impl Answer {
    pub fn is_server_error(&self) -> bool {
        self.status.is_some_and(|status| status >= 500)
    }
}

impl Question {
    /// None for a port that has its own way to tell that it is well, or a service that asks for patience.
    pub fn all_for(release: &Release) -> Vec<Self> {
        let Some(spec) = release.pod_spec().filter(|_| release.fails_fast() && !release.settling_time().is_zero())
        else {
            return Vec::new();
        };
        let own_probe = spec.probes.readiness.as_ref().filter(|probe| **probe != Probe::by_default());
        let is_probed = |port| {
            let probed = |probe: &Probe| probe.port.or_else(|| lowest_tcp_port(&release.network.ports));
            own_probe.is_some_and(|probe| probe.command.is_some() || probed(probe) == Some(port))
        };
        let all = BTreeSet::from_iter(release.network.http_rules.iter().filter_map(|rule| Self::of(rule, release)));
        all.into_iter().filter(|question| !is_probed(question.port)).take(MOST_QUESTIONS).collect()
    }

    /// The same question for the pods of the release before, which may have served that path on another port.
    pub fn for_predecessor(&self, old: &Release) -> Option<Self> {
        let on_same_port = old.network.ports.iter().find(|port| port.port == self.port && old.listens_on(port));
        let of_its_rules = || {
            let questions = old.network.http_rules.iter().filter_map(|rule| Self::of(rule, old));
            let nearest = questions.max_by_key(|question| question.path == self.path)?;
            Some(Self { path: self.path.clone(), ..nearest })
        };
        on_same_port.and_then(|port| Self::at(port, &self.path)).or_else(of_its_rules)
    }

    fn of(rule: &HttpRule, release: &Release) -> Option<Self> {
        Self::at(rule.target(&release.network.ports)?, &rule.path)
    }

    fn at(port: &Port, path: &str) -> Option<Self> {
        let is_https = port.protocol == Protocol::Https;
        (port.protocol != Protocol::Grpc).then(|| Self { port: port.port, is_https, path: path.to_owned() })
    }
}

/// The paths that have had an answer, and no 5xx.
pub fn sound_paths(answers: &[Answer]) -> Vec<String> {
    let paths = |counts: fn(&Answer) -> bool| {
        BTreeSet::from_iter(answers.iter().filter(|answer| counts(answer)).map(|answer| answer.question.path.clone()))
    };
    paths(|answer| answer.status.is_some()).difference(&paths(Answer::is_server_error)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{definitions, release};

    fn asked_ports(fields: &str) -> Vec<u32> {
        let file = format!(
            "services: [{{id: a, image: a, {fields}
               ports: [{{port: 80, outer: true}}, {{port: 81, outer: true}}, {{port: 82, outer: true, protocol: grpc}}],
               http_rules: [{{domain: a.test}}, {{domain: b.test}}, {{domain: c.test, port: 81}},
                            {{domain: d.test, port: 82}}]}}]"
        );
        Question::all_for(&release(&definitions(&file)[0])).iter().map(|question| question.port.get()).collect()
    }

    #[test]
    fn only_ports_without_a_probe_of_their_own_are_asked() {
        assert_eq!(asked_ports(""), [80, 81]);
        assert_eq!(asked_ports("probes: {readiness: {http: /up}},"), [81]);
        assert_eq!(asked_ports("probes: {readiness: {tcp: true, port: 81}},"), [80]);
        for exempt in ["probes: {readiness: {command: [a]}},", "fail_fast: false,", "settle_seconds: 0,"] {
            assert_eq!(asked_ports(exempt), [0; 0], "{exempt}");
        }
    }
}
