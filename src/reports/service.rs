//! What a service's release says beyond its image, and where its definition in SQL differs from that.

use super::{advice, policy};
use crate::{
    compose::compare::{self, Differences},
    db::{
        self, Db,
        reports::ServiceFilter,
        snapshot::{Reading, Snapshot},
    },
    model::{
        release::ServiceState,
        report::{Page, PodSummary, ScheduleSummary, ServiceDetail, ServiceSummary, Time},
        setting::Setting,
    },
    render::RenderSettings,
    store::{claim, pod},
};

pub async fn pending(db: &Db, pool: &str, service: &str) -> db::Result<Vec<String>> {
    Ok(differences(db, pool, &read(db, service).await?).parts)
}

/// Each that is in trouble says why.
pub async fn find_services(db: &Db, filter: &ServiceFilter) -> db::Result<Page<ServiceSummary>> {
    let mut page = db.services(filter).await?;
    let troubled = Vec::from_iter(page.items.iter().filter(|it| it.is_in_trouble()).map(|it| &*it.service_id));
    if troubled.is_empty() {
        return Ok(page);
    }
    let (mut pods, mut of_jobs) = (db.mirrored_pods(&troubled).await?, db.troubles_of_jobs(&troubled).await?);
    for service in &mut page.items {
        let pods = Vec::from_iter(pods.remove(&service.service_id).into_iter().flatten().map(pod::summarise));
        service.trouble = trouble_of_pods(service, &pods).or(of_jobs.remove(&service.service_id));
    }
    Ok(page)
}

fn trouble_of_pods(service: &ServiceSummary, pods: &[PodSummary]) -> Option<String> {
    // A crash says more than another pod's failing probe.
    let worst = pods.iter().filter(|pod| pod.trouble.is_some()).min_by_key(|pod| pod.crash.is_none());
    worst.and_then(|pod| pod.trouble.clone()).or_else(|| {
        let (_, crash) = service.crash(pods)?;
        Some(format!("a container is up for now, but keeps exiting with code {}", crash.exit_code))
    })
}

pub async fn service_detail(db: &Db, pool: &str, service: &str) -> db::Result<Option<ServiceDetail>> {
    let Some(mut detail) = db.service(service).await? else { return Ok(None) };
    let pods = Vec::from_iter(db.mirrored_pods(&[service]).await?.into_values().flatten().map(pod::summarise));
    if detail.service.is_in_trouble() {
        let of_job = db.troubles_of_jobs(&[service]).await?.remove(service);
        detail.service.trouble = trouble_of_pods(&detail.service, &pods).or(of_job);
    }
    let snapshot = read(db, service).await?;
    let state = snapshot.as_ref().ok().map(Snapshot::state);
    let mut settings = Vec::new();
    if let Some(release) = state.and_then(|state| state.release()) {
        settings.extend(Setting::of_release(release));
    }
    settings.extend(policy::in_force(db, detail.service.tenant_id.as_deref().unwrap_or_default()).await?);
    let timetable = state.filter(|state| state.open).and_then(|state| state.release()?.timetable());
    let halted = if timetable.is_some() { db.halted_schedules(Some(service)).await?.pop() } else { None };
    let (is_suspended, obstacle) = halted.map_or((false, None), |halted| (halted.is_suspended, halted.obstacle));
    let schedule = timetable.map(|timetable| ScheduleSummary::new(timetable, is_suspended, obstacle, Time::now()));
    let claims = db.mirrored_claims(service).await?.into_iter().map(claim::summarise).collect();
    let Differences { parts: pending, changes: pending_changes, values: pending_values } =
        differences(db, pool, &snapshot);
    let detail = ServiceDetail { pods, claims, pending, pending_changes, pending_values, settings, schedule, ..detail };
    Ok(Some(with_advice(db, detail, state).await?))
}

async fn with_advice(db: &Db, detail: ServiceDetail, state: Option<&ServiceState>) -> db::Result<ServiceDetail> {
    let service = &detail.service;
    if !service.is_in_trouble() && detail.pending.is_empty() {
        return Ok(detail);
    }
    let of_app = match service.tenant_id.as_ref().zip(service.app.as_ref()) {
        Some((tenant, app)) => db.app_releases(tenant, app).await?.into_iter().next(),
        None => None,
    };
    let release = state.and_then(ServiceState::release);
    let has_secrets = release.is_some_and(|release| release.sealed.is_some() || !release.secrets().is_empty());
    let remedy = service.is_in_trouble().then(|| advice::remedy(&detail, of_app.as_ref(), has_secrets));
    let pending_caution =
        state.filter(|_| !detail.pending.is_empty()).and_then(|state| advice::caution(state, of_app.as_ref()));
    Ok(ServiceDetail { remedy, pending_caution, ..detail })
}

/// One service's rows must not take the report on all the others with them, so only an outage is an error.
async fn read(db: &Db, service: &str) -> db::Result<Result<Snapshot, String>> {
    match db.snapshot(service, Reading::Everything).await {
        Err(error) if error.is_outage() => Err(error),
        result => Ok(result.map_err(|error| error.to_string())),
    }
}

fn differences(db: &Db, pool: &str, snapshot: &Result<Snapshot, String>) -> Differences {
    let obstacle =
        |reason: String| Differences { parts: vec![reason.clone()], changes: vec![reason], values: Vec::new() };
    let snapshot = match snapshot {
        Ok(snapshot) => snapshot,
        Err(reason) => return obstacle(reason.clone()),
    };
    let released = match snapshot.state().release() {
        Some(release) if snapshot.state().open => release,
        _ => return Differences::default(),
    };
    // The pod of a canary counts as released, so SQL is compared with what a promotion would leave.
    let promoted = released.promoted();
    let released = promoted.as_ref().unwrap_or(released);
    let settings = RenderSettings { pool: pool.to_owned(), keys: db.keys().clone(), ..RenderSettings::default() };
    let parts = snapshot
        .definition()
        .and_then(|definition| compare::differences(&definition, released, &settings, &snapshot.salt));
    parts.unwrap_or_else(|refusal| obstacle(refusal.message))
}
