//! `towline doctor`: checks all that a pool needs, and gives the remedy for each fault.

mod broker;
mod cluster;
mod clusters;
mod database;
mod recovery;
mod routes;
mod stalls;
mod tenants;

use serde::Serialize;

use super::{Session, Verdict};
use crate::{db, model::text};

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    finding: String,
    remedy: Option<&'static str>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    /// Records the finding of a check, or its fault with the remedy. Returns whether it has passed.
    fn add(&mut self, name: &'static str, remedy: &'static str, finding: anyhow::Result<impl Into<String>>) -> bool {
        match finding {
            Ok(finding) => {
                self.0.push(Check { name, ok: true, finding: finding.into(), remedy: None });
                true
            }
            Err(error) => {
                self.add_fault(name, remedy, error);
                false
            }
        }
    }

    fn add_fault(&mut self, name: &'static str, remedy: &'static str, error: impl Into<anyhow::Error>) {
        let error: anyhow::Error = error.into();
        // A check that could not be made says nothing of its own subject.
        let is_locked = matches!(error.downcast_ref(), Some(db::Error::Locked(_)));
        let remedy = if is_locked { db::REMEDY_FOR_A_LOCK } else { remedy };
        self.0.push(Check { name, ok: false, finding: text::causes(&*error), remedy: Some(remedy) });
    }

    /// Records the check of a connection, and passes that on for the checks that need it.
    fn add_connection<T>(
        &mut self,
        name: &'static str,
        remedy: &'static str,
        result: anyhow::Result<(T, String)>,
    ) -> Option<T> {
        match result {
            Ok((connection, finding)) => {
                self.add(name, remedy, Ok(finding));
                Some(connection)
            }
            Err(error) => {
                self.add_fault(name, remedy, error);
                None
            }
        }
    }
}

/// The finding of a check for which a warning is a fault.
fn unless_warned(warning: Option<String>, when_well: &str) -> anyhow::Result<&str> {
    match warning {
        Some(warning) => Err(anyhow::anyhow!(warning)),
        None => Ok(when_well),
    }
}

impl Check {
    fn lines(&self) -> String {
        let verdict = if self.ok { "ok" } else { "FAULT" };
        let mut lines = format!("{verdict:5} {:12} {}\n", self.name, self.finding);
        if let Some(remedy) = self.remedy {
            lines += &format!("{:19}remedy: {remedy}\n", "");
        }
        lines
    }
}

impl Session {
    pub(super) async fn doctor(&self) -> Verdict {
        let mut checks = Checks::default();
        broker::check(&self.settings, &mut checks).await;
        let reached = cluster::check(&self.settings, &mut checks).await;
        database::check(&self.settings, reached.as_ref(), &mut checks).await;
        self.out.show(&checks.0, || checks.0.iter().map(Check::lines).collect());
        Ok(checks.0.iter().all(|check| check.ok))
    }
}
