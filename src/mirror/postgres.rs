//! The sink `towline.resources`.

use std::time::Duration;

use super::{
    cache::{Record, RecordKey, Stored},
    sink::Sink,
};
use crate::db::{Db, mirror::Resource};

pub struct Postgres<'a> {
    pub db: &'a Db,
    pub term: i64,
}

impl Sink for Postgres<'_> {
    const NAME: &'static str = "postgres";
    const BATCH: usize = 200;
    const PAUSE: Duration = Duration::from_millis(30);

    async fn write(&self, records: &[(&RecordKey, Option<Record>)]) -> Result<(), String> {
        let resources = Vec::from_iter(records.iter().map(|(RecordKey { kind, name: (namespace, name) }, record)| {
            Resource { kind, namespace, name, data: record.as_ref().map(|record| (&*record.json, record.digest)) }
        }));
        self.db.write_resources(self.term, &resources).await.map_err(|error| error.to_string())
    }

    async fn list(&self, kind: &str) -> Result<Vec<Stored>, String> {
        let rows = self.db.stored_resources(kind).await.map_err(|error| error.to_string())?;
        let stored = rows.into_iter().map(|row| Stored {
            name: (row.namespace.into(), row.name.into()),
            digest: row.digest,
            age: Duration::try_from_secs_f64(row.age_seconds).unwrap_or_default(),
        });
        Ok(stored.collect())
    }

    async fn kinds(&self) -> Vec<String> {
        self.db.stored_kinds().await.unwrap_or_default()
    }
}
