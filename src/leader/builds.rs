//! Finds the builds that running pods report, for releases whose templates name only tags. No I/O.

use std::collections::{BTreeSet, HashMap};

use super::canaries::ServiceRecord;
use crate::{db::builds::ReportedBuilds, store::View};

/// For each service, its latest release, and the revisions that SQL has been told of since that was made.
#[derive(Default)]
pub struct Told(HashMap<String, (Option<String>, BTreeSet<String>)>);

impl Told {
    /// What is returned counts as told.
    pub fn news<'a>(&mut self, record: &'a ServiceRecord, view: &View) -> Vec<ReportedBuilds<'a>> {
        let service_id = &*record.service_id;
        let reported = view.reported_builds();
        let earlier = self.0.remove(service_id).filter(|(release, _)| *release == record.release);
        let (_, told) = earlier.unwrap_or_default();
        if !reported.is_empty() {
            self.0.insert(service_id.to_owned(), (record.release.clone(), reported.keys().cloned().collect()));
        }
        let untold = reported.into_iter().filter(|(revision, _)| !told.contains(revision));
        untold.map(|(revision, digests)| ReportedBuilds { service_id, revision, digests }).collect()
    }

    pub fn forget(&mut self, service: &str) {
        self.0.remove(service);
    }
}
