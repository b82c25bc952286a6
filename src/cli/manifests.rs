//! `render` and `diff`: a service's definition as objects, before any task releases it.

use anyhow::anyhow;
use jiff::Timestamp;
use serde_json::Value;

use super::{Session, Verdict, output};
use crate::{
    cluster::Cluster,
    db::{
        Db,
        snapshot::{Reading, Snapshot},
    },
    executor::{
        borrowed::Borrowed,
        budgets, entrance,
        preview::{Difference, Preview, preview, shown},
    },
    model::{
        outcome::Outcome,
        release::Release,
        run::Cause,
        secret::{self, Secret},
        writers,
    },
    render::{
        self, RenderSettings,
        compose::Draft,
        entrance::Entrance,
        job::{self, OneOff},
    },
};

impl Session {
    /// The release that an upgrade would make now. Without a cluster, its pod takes nothing from its namespace.
    async fn next_release(&self, service: &str, cluster: Option<&Cluster>) -> anyhow::Result<(Snapshot, Release)> {
        let refused = |outcome: Outcome| anyhow!(outcome.message);
        let db = self.settings.checked_db().await?;
        let snapshot = db.snapshot(service, Reading::Everything).await?;
        let definition = snapshot.definition().map_err(refused)?;
        let style = self.settings.style()?;
        let resolver = self.settings.dns();
        let dns = if resolver.is_on() {
            resolver.resolve(&self.settings.cluster().await?).await?.map_err(refused)?
        } else {
            None
        };
        let mut draft = Draft::new(&definition, snapshot.state().release(), &style, &snapshot.salt);
        draft.take_all(&Default::default(), dns).map_err(refused)?;
        let serving = snapshot.state().release().filter(|_| snapshot.state().open);
        draft.judge_certificates(serving.map(|it| &it.network), Timestamp::now()).map_err(refused)?;
        self.take_entrance(&mut draft, cluster, &db, &style).await?;
        let obstacle = match (cluster, draft.pods_that_want_a_budget()) {
            (Some(cluster), Some(labels)) => {
                budgets::obstacle(cluster, &style.pool, &definition.tenant.namespace, &labels).await?
            }
            _ => None,
        };
        draft.take_budget(obstacle.as_deref());
        let running = serving.and_then(Release::revision);
        if let (Some(cluster), Some(spec)) =
            (cluster, draft.release.pod_spec().filter(|_| running != draft.release.revision()))
        {
            let surroundings = Borrowed { cluster, namespace: &definition.tenant.namespace, spec }.check(None).await?;
            draft.take_surroundings(&surroundings.map_err(refused)?).map_err(refused)?;
        }
        let command = draft.release_command().map_err(|mistake| refused(mistake.into()))?;
        let Draft { release, mut notes, .. } = draft;
        let digest = |release| job::template_digest(release, &snapshot.salt);
        if snapshot.state().release().and_then(digest) != digest(&release) {
            notes.extend(
                command.map(|_| "the pod is new, so the release command runs first, unless it has for this pod".into()),
            );
            notes.extend(release.runs_at_start().then(|| "the pod is new, so the job runs; `render` shows it".into()));
        }
        notes.extend(writers::of_release(&release));
        notes.iter().for_each(|note| output::warn(format_args!("note: {note}")));
        Ok((snapshot, release))
    }

    /// Routes can't be rendered without reading their Gateway, but Ingresses can.
    async fn take_entrance(
        &self,
        draft: &mut Draft<'_>,
        cluster: Option<&Cluster>,
        db: &Db,
        style: &RenderSettings,
    ) -> anyhow::Result<()> {
        if draft.release.network.http_rules.is_empty() {
            return Ok(());
        }
        let mut found = Entrance::default();
        if cluster.is_some() || style.gateway.is_some() {
            let cluster = self.settings.cluster().await?;
            found =
                entrance::in_cluster(&cluster, style, &draft.release, true).await?.map_err(|it| anyhow!(it.message))?;
            entrance::add_neighbours(&mut found, db, &draft.release).await?;
        }
        draft.take_entrance(&found).map_err(|outcome| anyhow!(outcome.message))
    }

    pub(super) async fn render(&self, service: &str) -> Verdict {
        let (snapshot, release) = self.next_release(service, None).await?;
        let style = self.settings.style()?;
        let mut objects = render::objects(&release, true, &style);
        if release.runs_at_start() {
            let run = OneOff { task_id: "", cause: Cause::Start, command: None, timeout: release.job_timeout() };
            let made = job::one_off(&release, run, &style, &snapshot.salt).map_err(|mistake| anyhow!("{mistake}"))?;
            objects.extend(made.into_iter().flat_map(|made| made.config.into_iter().chain([made.job])));
        }
        let objects = Vec::from_iter(objects.into_iter().map(|object| shown(object.json, None)));
        self.out.show(&objects, || Vec::from_iter(objects.iter().map(yaml)).join("---\n"));
        Ok(true)
    }

    pub(super) async fn diff(&self, service: &str) -> Verdict {
        let cluster = self.settings.cluster().await?;
        let (snapshot, release) = self.next_release(service, Some(&cluster)).await?;
        let mut preview = preview(&cluster, &self.settings.style()?, &release, snapshot.state()).await?;
        mask_live_objects(&mut preview, &release);
        self.out.show(&preview, || in_full(&preview));
        Ok(preview.refusals.is_empty())
    }
}

/// A value that is being made secret still stands in the live object as plain text.
pub(super) fn mask_live_objects(preview: &mut Preview, release: &Release) {
    let secrets = release.secrets();
    for before in preview.changes.iter_mut().filter_map(|change| change.before.as_mut()) {
        mask(before, &secrets, false);
    }
}

pub(super) fn in_full(preview: &Preview) -> String {
    if preview.changes.is_empty() && preview.refusals.is_empty() {
        return "nothing would change".into();
    }
    let refusals = preview.refusals.iter().map(|it| format!("would be refused: {it}\n"));
    preview.changes.iter().map(unified).chain(refusals).collect()
}

/// Masks a release's secrets in the fields that hold users' text.
fn mask(json: &mut Value, secrets: &[Secret], is_users: bool) {
    match json {
        Value::String(text) if is_users => *text = secret::scrub(text, secrets),
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, secrets, is_users)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, value)| {
                mask(
                    value,
                    secrets,
                    is_users || matches!(&**name, "value" | "args" | "command" | "data" | "binaryData"),
                )
            });
        }
        _ => {}
    }
}

fn yaml(object: &Value) -> String {
    serde_saphyr::to_string(object).unwrap_or_else(|_| format!("{object:#}\n"))
}

pub(super) fn verb(difference: &Difference) -> &'static str {
    match (&difference.before, &difference.after) {
        (None, Some(_)) => "create",
        (Some(_), None) => "delete",
        _ => "change",
    }
}

fn unified(difference: &Difference) -> String {
    let Difference { key, before, after, note } = difference;
    let verb = verb(difference);
    let [before, after] = [before, after].map(|object| object.as_ref().map(yaml).unwrap_or_default());
    let note = note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
    format!("# {verb} {key}{note}\n{}\n", similar::TextDiff::from_lines(&before, &after).unified_diff())
}
