//! What is left to do after a restore of the database, or a replacement of the cluster.

use serde::Deserialize;

use super::{report::Time, text};

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Recovery {
    pub cluster_uid: Option<String>,
    pub replaced_at: Option<Time>,
    pub restored_at: Option<Time>,
    pub awaits_comparison: bool,
    /// The services that have not been seen as released since the cluster was replaced.
    pub unbuilt: Vec<String>,
    /// The same, since the database was restored.
    pub behind: Vec<String>,
    /// The services that have objects, and no release in SQL.
    pub orphans: Vec<Orphan>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Orphan {
    pub service_id: String,
    pub tenant_id: String,
    pub namespace: String,
    pub domains: Vec<String>,
}

impl Recovery {
    pub fn of_cluster(&self) -> Option<String> {
        if self.unbuilt.is_empty() {
            return None;
        }
        let when = at(self.replaced_at);
        Some(format!(
            "the cluster was found replaced{when}, and these are not as released: {}",
            text::list(&self.unbuilt)
        ))
    }

    pub fn of_database(&self) -> Option<String> {
        if self.awaits_comparison {
            return Some(
                "the database was restored, and no task runs until a worker has compared it with the cluster".into(),
            );
        }
        if self.behind.is_empty() {
            return None;
        }
        let when = at(self.restored_at);
        Some(format!(
            "the database was found restored{when}, and the cluster may be ahead of it for these: {}",
            text::list(&self.behind)
        ))
    }

    pub fn of_orphans(&self) -> Option<String> {
        if self.orphans.is_empty() {
            return None;
        }
        Some(format!("these have objects in the cluster, and no release in SQL: {}", text::list(&self.orphans)))
    }

    pub fn warnings(&self) -> Vec<String> {
        [self.of_cluster(), self.of_database(), self.of_orphans()].into_iter().flatten().collect()
    }
}

fn at(time: Option<Time>) -> String {
    time.map(|time| format!(" at {time}")).unwrap_or_default()
}

impl std::fmt::Display for Orphan {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} (tenant {}, namespace {}", self.service_id, self.tenant_id, self.namespace)?;
        if !self.domains.is_empty() {
            write!(f, ", serving {}", text::list(&self.domains))?;
        }
        f.write_str(")")
    }
}
