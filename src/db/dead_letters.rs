//! The index of the dead queue.

use super::{Db, Result};

/// What the index says of a message in the dead queue.
#[derive(Debug, serde::Serialize)]
pub struct Letter {
    pub id: String,
    pub task_id: Option<String>,
    pub reason: String,
    pub bytes: usize,
}

impl Db {
    pub async fn index_dead_letters(&self, letters: &[Letter]) -> Result<()> {
        let insert = sqlx::query!(
            "insert into towline.dead_letters (id, task_id, reason, bytes)
             select id, task_id, reason, bytes
             from jsonb_populate_recordset(null::towline.dead_letters, $1), towline.skip_flush()",
            super::json(&letters)
        );
        self.run(async |db| insert.execute(db).await).await.map(drop)
    }

    /// Forgets one letter, or all.
    pub async fn unindex_dead_letters(&self, id: Option<&str>) -> Result<()> {
        let delete = sqlx::query!("delete from towline.dead_letters where id = $1 or $1 is null", id);
        self.run(async |db| delete.execute(db).await).await.map(drop)
    }
}
