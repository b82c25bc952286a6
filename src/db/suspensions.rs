//! The marks of suspensions on the cluster, which outlast a restore of the database.

use super::{Db, Result};
use crate::model::task::TaskType;

pub struct DueMark {
    pub id: i64,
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
            r#"select id as "id!", tenant_id as "tenant_id!", task_id as "task_id!", namespace as "namespace!",
                      is_wanted as "is_wanted!" from towline.due_suspension_marks()"#
        );
        self.run(async |db| due.fetch_all(db).await).await
    }

    pub async fn record_suspension_mark(&self, mark: &DueMark) -> Result<()> {
        let record = sqlx::query!(
            "update towline.suspensions
             set marked_namespace = $2, marked_in = (select cluster_epoch from towline.continuity) where id = $1",
            mark.id,
            mark.is_wanted.then_some(&mark.namespace)
        );
        self.run(async |db| record.execute(db).await).await.map(drop)
    }

    /// For a mark that is found after a restore.
    pub async fn keep_suspension(&self, tenant: &str, namespace: &str, task: &str) -> Result<()> {
        let closer = TaskType::SuspendTenant.to_string();
        let keep = sqlx::query!("select from towline.keep_suspension($1, $2, $3, $4)", tenant, namespace, task, closer);
        self.run(async |db| keep.execute(db).await).await.map(drop)
    }
}
