//! What a service's release says beyond its image, and where its definition in SQL differs from that.

use crate::{
    compose::compare,
    db::{
        self, Db,
        snapshot::{Reading, Snapshot},
    },
    model::{
        report::{ScheduleSummary, ServiceDetail, Time},
        setting::Setting,
    },
    render::RenderSettings,
    store::{claim, pod},
};

pub async fn pending(db: &Db, pool: &str, service: &str) -> db::Result<Vec<String>> {
    Ok(differences(db, pool, &read(db, service).await?))
}

pub async fn service_detail(db: &Db, pool: &str, service: &str) -> db::Result<Option<ServiceDetail>> {
    let Some(detail) = db.service(service).await? else { return Ok(None) };
    let snapshot = read(db, service).await?;
    let state = snapshot.as_ref().ok().map(Snapshot::state);
    let mut settings = Vec::new();
    if let Some(release) = state.and_then(|state| state.release()) {
        settings.extend(Setting::of_release(release));
    }
    if let Some(Ok(policy)) = db.policy(detail.service.tenant_id.as_deref().unwrap_or_default()).await? {
        settings.extend(Setting::of_policy(&policy));
    }
    let timetable = state.filter(|state| state.open).and_then(|state| state.release()?.timetable());
    let halted = if timetable.is_some() { db.halted_schedules(Some(service)).await?.pop() } else { None };
    let (is_suspended, obstacle) = halted.map_or((false, None), |halted| (halted.is_suspended, halted.obstacle));
    let schedule = timetable.map(|timetable| ScheduleSummary::new(timetable, is_suspended, obstacle, Time::now()));
    let pods = db.mirrored_pods(service).await?.into_iter().map(pod::summarise).collect();
    let claims = db.mirrored_claims(service).await?.into_iter().map(claim::summarise).collect();
    Ok(Some(ServiceDetail { pods, claims, pending: differences(db, pool, &snapshot), settings, schedule, ..detail }))
}

/// One service's rows must not take the report on all the others with them, so only an outage is an error.
async fn read(db: &Db, service: &str) -> db::Result<Result<Snapshot, String>> {
    match db.snapshot(service, Reading::Everything).await {
        Err(error) if error.is_outage() => Err(error),
        result => Ok(result.map_err(|error| error.to_string())),
    }
}

fn differences(db: &Db, pool: &str, snapshot: &Result<Snapshot, String>) -> Vec<String> {
    let snapshot = match snapshot {
        Ok(snapshot) => snapshot,
        Err(reason) => return vec![reason.clone()],
    };
    let released = match snapshot.state().release() {
        Some(release) if snapshot.state().open => release,
        _ => return Vec::new(),
    };
    // The pod of a canary counts as released, so SQL is compared with what a promotion would leave.
    let promoted = released.promoted();
    let released = promoted.as_ref().unwrap_or(released);
    let settings = RenderSettings { pool: pool.to_owned(), keys: db.keys().clone(), ..RenderSettings::default() };
    let parts = snapshot
        .definition()
        .and_then(|definition| compare::differences(&definition, released, &settings, &snapshot.salt));
    parts.unwrap_or_else(|obstacle| vec![obstacle.message])
}
