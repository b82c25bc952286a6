//! Begins and ends suspensions at intake, and keeps their marks on the cluster, which outlast a restore.

use std::collections::HashSet;

use sqlx::PgConnection;

use super::{Db, Result, groups::Expansion};
use crate::model::task::{Task, TaskType};

/// The suspensions as one batch of intake changes them, task by task.
pub(super) struct Suspensions {
    /// Of the tenants whose apps the batch releases.
    suspended: HashSet<String>,
    /// The id of each group that begins or ends one, and which it does.
    changes: Vec<(String, bool)>,
}

impl Suspensions {
    pub async fn read(db: &mut PgConnection, groups: impl Iterator<Item = &Expansion>) -> Result<Self> {
        let tenants = Vec::from_iter(groups.flat_map(|group| group.apps.keys()).map(|(tenant, _)| tenant.clone()));
        let suspended = sqlx::query_scalar!(
            "select tenant_id from towline.suspensions where tenant_id = any($1) and ended_at is null",
            &tenants
        );
        let suspended = if tenants.is_empty() { Vec::new() } else { suspended.fetch_all(db).await? };
        Ok(Self { suspended: suspended.into_iter().collect(), changes: Vec::new() })
    }

    pub fn follow(&mut self, id: &str, group: &Task, expansion: &mut Expansion) {
        if let (Some(is_wanted), (_, Some(tenant))) = (group.sets_suspension(), group.ids()) {
            self.changes.push((id.to_owned(), is_wanted));
            _ = if is_wanted { self.suspended.insert(tenant.to_string()) } else { self.suspended.remove(&**tenant) };
        }
        // Each member will be refused. As a release of its app, that would count as a build that was rolled back.
        if matches!(group, Task::GroupStart(_) | Task::GroupUpgrade(_)) {
            expansion.apps.retain(|(tenant, _), _| !self.suspended.contains(tenant));
        }
    }

    /// The groups must have their places in line by now.
    pub async fn store(self, db: &mut PgConnection) -> Result<()> {
        for (id, is_wanted) in self.changes {
            sqlx::query!("select from towline.set_suspension($1, $2)", id, is_wanted).execute(&mut *db).await?;
        }
        Ok(())
    }
}

pub struct DueMark {
    /// That of its suspension, unless a restore has found it in another cluster than its tenant's.
    pub id: Option<i64>,
    pub tenant_id: String,
    /// That which began the suspension.
    pub task_id: String,
    pub namespace: String,
    /// Otherwise the suspension has ended, and its mark is to go.
    pub is_wanted: bool,
}

impl Db {
    pub async fn due_suspension_marks(&self) -> Result<Vec<DueMark>> {
        let due = sqlx::query_as!(
            DueMark,
            r#"select id, tenant_id as "tenant_id!", task_id as "task_id!", namespace as "namespace!",
                      is_wanted as "is_wanted!"
               from towline.due_suspension_marks(towline.cluster_number($1))"#,
            self.cluster()
        );
        self.run(async |db| due.fetch_all(db).await).await
    }

    pub async fn hasten_suspensions(&self) -> Result<()> {
        let hasten = sqlx::query!("select from towline.hasten_suspensions(towline.cluster_number($1))", self.cluster());
        self.run(async |db| hasten.execute(db).await).await.map(drop)
    }

    pub async fn record_suspension_mark(&self, mark: &DueMark) -> Result<()> {
        let record = match mark.id {
            Some(suspension) => sqlx::query!(
                "update towline.suspensions
                 set marked_namespace = $2,
                     marked_in = (select epoch from towline.cluster_records where number = towline.cluster_number($3))
                 where id = $1",
                suspension,
                mark.is_wanted.then_some(&mark.namespace),
                self.cluster()
            ),
            None => sqlx::query!(
                "delete from towline.stray_marks where cluster_number = towline.cluster_number($1) and namespace = $2",
                self.cluster(),
                mark.namespace
            ),
        };
        self.run(async |db| record.execute(db).await).await.map(drop)
    }

    /// For a mark that is found after a restore.
    pub async fn keep_suspension(&self, tenant: &str, namespace: &str, task: &str) -> Result<()> {
        let closer = TaskType::SuspendTenant.to_string();
        let keep = sqlx::query!(
            "select from towline.keep_suspension(towline.cluster_number($1), $2, $3, $4, $5)",
            self.cluster(),
            tenant,
            namespace,
            task,
            closer
        );
        self.run(async |db| keep.execute(db).await).await.map(drop)
    }
}
