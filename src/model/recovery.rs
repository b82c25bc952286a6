//! What is left to do after a restore of the database, or a replacement of a cluster.

use serde::Deserialize;

use super::{report::Time, text};

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Recovery {
    /// `None` in a pool that has only one cluster.
    pub cluster_id: Option<String>,
    pub replaced_at: Option<Time>,
    pub restored_at: Option<Time>,
    pub awaits_comparison: bool,
    /// The services that have not been seen as released since the cluster was replaced.
    pub unbuilt: Vec<String>,
    /// The same, since the database was restored.
    pub behind: Vec<String>,
    /// The services that have objects, and no release in SQL.
    pub orphans: Vec<Orphan>,
    /// The services, each with its tenant, that run here although SQL has that tenant in another cluster.
    pub strays: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Orphan {
    pub service_id: String,
    pub tenant_id: String,
    pub namespace: String,
    pub domains: Vec<String>,
}

impl Recovery {
    fn cluster(&self) -> String {
        self.cluster_id.as_ref().map_or("the cluster".into(), |id| format!("cluster {id}"))
    }

    pub fn of_cluster(&self) -> Option<String> {
        if self.unbuilt.is_empty() {
            return None;
        }
        let when = at(self.replaced_at);
        Some(format!(
            "{} was found replaced{when}, and these are not as released: {}",
            self.cluster(),
            text::list(&self.unbuilt)
        ))
    }

    pub fn of_database(&self) -> Option<String> {
        if self.awaits_comparison {
            let cluster = self.cluster();
            return Some(format!(
                "the database was restored, and no task runs in {cluster} until a worker has compared the two"
            ));
        }
        if self.behind.is_empty() {
            return None;
        }
        let when = at(self.restored_at);
        Some(format!(
            "the database was found restored{when}, and {} may be ahead of it for these: {}",
            self.cluster(),
            text::list(&self.behind)
        ))
    }

    pub fn of_orphans(&self) -> Option<String> {
        if self.orphans.is_empty() {
            return None;
        }
        Some(format!("these have objects in {}, and no release in SQL: {}", self.cluster(), text::list(&self.orphans)))
    }

    pub fn of_strays(&self) -> Option<String> {
        if self.strays.is_empty() {
            return None;
        }
        Some(format!(
            "these have objects in {}, but the restored database has their tenants elsewhere: {}",
            self.cluster(),
            text::list(&self.strays)
        ))
    }

    pub fn warnings(&self) -> Vec<String> {
        [self.of_cluster(), self.of_database(), self.of_orphans(), self.of_strays()].into_iter().flatten().collect()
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
