//! `towline usage`: what services have used, for a bill.

use jiff::{SignedDuration, Timestamp, tz::Offset};

use super::{
    Session, Verdict,
    args::{OneCluster, UsageQuery},
    misuse::Misuse,
    output::table_by_cluster,
};
use crate::model::report::Usage;

impl Session {
    pub(super) async fn usage(&self, UsageQuery { tenant, cluster, since, until }: UsageQuery) -> Verdict {
        let since = match since {
            Some(since) => since,
            None => start_of_month(until.unwrap_or_else(Timestamp::now))?,
        };
        if until.is_some_and(|until| until <= since) {
            return Err(Misuse("--until is not after --since".into()).into());
        }
        let db = OneCluster { cluster }.confine_history(self.settings.db_for_reading().await?).await?;
        let used = db.usage(tenant.as_deref(), since, until).await?;
        let columns = ["TENANT", "SERVICE", "POD HOURS", "CPU HOURS", "MEMORY GIB HOURS", "STORAGE GIB HOURS"];
        self.out.show(&used, || table_by_cluster(columns, used.iter().map(|it| (&it.cluster_id, row(it)))));
        Ok(true)
    }
}

/// Of the month that the moment before `end` is in.
fn start_of_month(end: Timestamp) -> anyhow::Result<Timestamp> {
    let last_day = Offset::UTC.to_datetime(end.checked_sub(SignedDuration::from_nanos(1))?).date();
    Ok(Offset::UTC.to_timestamp(last_day.first_of_month().into())?)
}

fn row(used: &Usage) -> [String; 6] {
    let hours = |seconds: f64| format!("{:.4}", seconds / 3600.0);
    [
        used.tenant_id.clone(),
        used.service_id.clone(),
        hours(used.pod_seconds),
        hours(used.cpu_seconds),
        hours(used.memory_gib_seconds),
        hours(used.storage_gib_seconds),
    ]
}
