//! Says where a service's definition in SQL differs from what is released.

use crate::{
    db::{self, Db, snapshot::Reading},
    model::report::ServiceDetail,
    render::{RenderSettings, compose},
};

pub async fn pending(db: &Db, pool: &str, service: &str) -> db::Result<Vec<String>> {
    let snapshot = match db.snapshot(service, Reading::Everything).await {
        Ok(snapshot) => snapshot,
        Err(error) if error.is_outage() => return Err(error),
        // One service's rows must not take the report on all the others with them.
        Err(error) => return Ok(vec![error.to_string()]),
    };
    let Some(released) = snapshot.state().release().filter(|_| snapshot.state().open) else { return Ok(Vec::new()) };
    let style = RenderSettings { pool: pool.to_owned(), ..RenderSettings::default() };
    let parts = snapshot
        .definition()
        .and_then(|definition| compose::differences(&definition, released, &style, &snapshot.salt));
    Ok(parts.unwrap_or_else(|obstacle| vec![obstacle.message]))
}

pub async fn service_detail(db: &Db, pool: &str, service: &str) -> db::Result<Option<ServiceDetail>> {
    let Some(detail) = db.service(service).await? else { return Ok(None) };
    Ok(Some(ServiceDetail { pending: pending(db, pool, service).await?, ..detail }))
}
