//! The most that a pool has used of whatever could leak.

use std::{collections::BTreeMap, fmt};

use crate::support::*;

#[derive(Default)]
pub struct Usage {
    worker_mib: f64,
    /// Its connections to all three servers are among them.
    worker_files: usize,
    database_connections: u64,
    database_mib: f64,
    rows: BTreeMap<String, u64>,
}

impl Usage {
    pub async fn note(&mut self, world: &World, worker: &Worker) {
        self.worker_mib = self.worker_mib.max(worker.process().resident_mib());
        self.worker_files = self.worker_files.max(worker.process().open_files());
        let connections = world.value("select count(*) from pg_stat_activity where datname = current_database()").await;
        self.database_connections = self.database_connections.max(connections.as_u64().unwrap());
        let tables = "from pg_stat_user_tables where schemaname = 'towline'";
        let bytes = world.value(&format!("select sum(pg_total_relation_size(relid)) {tables}")).await;
        self.database_mib = self.database_mib.max(bytes.as_f64().unwrap() / 1024.0 / 1024.0);
        for table in world.column(&format!("select relname {tables}")).await {
            let table = text(&table);
            let count = world.value(&format!("select count(*) from towline.{table}")).await.as_u64().unwrap();
            let most = self.rows.entry(table).or_default();
            *most = count.max(*most);
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "a worker with {:.1} MiB and {} open files, ", self.worker_mib, self.worker_files)?;
        write!(out, "{} database connections, tables of {:.1} MiB", self.database_connections, self.database_mib)?;
        for (table, rows) in self.rows.iter().filter(|(_, rows)| **rows > 2) {
            write!(out, ", {table} {rows}")?;
        }
        Ok(())
    }
}
