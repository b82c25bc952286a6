//! The schedules that start no runs.

use serde::{Deserialize, Serialize};

use super::{Db, Result, json, parsed};

/// A row of `towline.halted_schedules`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HaltedSchedule {
    pub service_id: String,
    pub namespace: String,
    /// Of the pods that its CronJob makes.
    pub revision: String,
    pub is_suspended: bool,
    pub obstacle: Option<String>,
}

impl Db {
    /// Those of one service, or of all.
    pub async fn halted_schedules(&self, service: Option<&str>) -> Result<Vec<HaltedSchedule>> {
        let read = sqlx::query_scalar!(
            "select coalesce(jsonb_agg(h order by service_id), '[]') from towline.halted_schedules h
             where ($1::text is null or service_id = $1)
               and ($2::text is null or towline.is_in_cluster(service_id, towline.cluster_number($2)))",
            service,
            self.cluster()
        );
        parsed(self.run(async |db| read.fetch_one(db).await).await?)
    }

    /// Puts these in the place of all of the cluster's. Returns them without those of copies, which are elsewhere.
    pub async fn store_halted_schedules(&self, all: &[HaltedSchedule]) -> Result<Vec<HaltedSchedule>> {
        let store = sqlx::query_scalar!(
            "with wanted as (
                 select h.* from jsonb_populate_recordset(null::towline.halted_schedules, $1) h
                 join towline.service_states s on s.service_id = h.service_id and s.namespace = h.namespace
                 where s.cluster_number = towline.cluster_number($2)),
             gone as (delete from towline.halted_schedules where service_id not in (select service_id from wanted)
                      and towline.is_in_cluster(service_id, towline.cluster_number($2))),
             stored as (
                 insert into towline.halted_schedules select * from wanted on conflict (service_id) do update
                 set namespace = excluded.namespace, revision = excluded.revision,
                     is_suspended = excluded.is_suspended, obstacle = excluded.obstacle)
             select coalesce(jsonb_agg(wanted), '[]') from wanted",
            json(&all),
            self.cluster()
        );
        parsed(self.run(async |db| store.fetch_one(db).await).await?)
    }
}
