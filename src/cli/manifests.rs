//! `render` and `diff`: a service's definition as objects, before any task releases it.

use anyhow::anyhow;
use serde_json::Value;

use super::{Session, Verdict, output};
use crate::{
    db::snapshot::{Reading, Snapshot},
    executor::preview::{Difference, Preview, preview, shown},
    model::{outcome::Outcome, release::Release, secret, writers},
    render::{self, compose::Draft},
};

impl Session {
    /// The release that an upgrade would make now.
    async fn next_release(&self, service: &str) -> anyhow::Result<(Snapshot, Release)> {
        let refused = |outcome: Outcome| anyhow!(outcome.message);
        let snapshot = self.settings.checked_db().await?.snapshot(service, Reading::Everything).await?;
        let (definition, style, resolver) =
            (snapshot.definition().map_err(refused)?, self.settings.style(), self.settings.dns());
        let dns = if resolver.is_on() {
            resolver.resolve(&self.settings.cluster().await?).await?.map_err(refused)?
        } else {
            None
        };
        let mut draft = Draft::new(&definition, snapshot.state().release(), &style, &snapshot.salt);
        draft.take_all(&Default::default(), dns).map_err(refused)?;
        let Draft { release, mut notes, .. } = draft;
        notes.extend(writers::of_release(&release));
        notes.iter().for_each(|note| output::warn(format_args!("note: {note}")));
        Ok((snapshot, release))
    }

    pub(super) async fn render(&self, service: &str) -> Verdict {
        let (_, release) = self.next_release(service).await?;
        let objects = Vec::from_iter(
            render::objects(&release, true, &self.settings.style()).into_iter().map(|object| shown(object.json, None)),
        );
        self.out.show(&objects, || Vec::from_iter(objects.iter().map(yaml)).join("---\n"));
        Ok(true)
    }

    pub(super) async fn diff(&self, service: &str) -> Verdict {
        let (snapshot, release) = self.next_release(service).await?;
        let mut preview =
            preview(&self.settings.cluster().await?, &self.settings.style(), &release, snapshot.state()).await?;
        mask_live_objects(&mut preview, &release);
        self.out.show(&preview, || in_full(&preview));
        Ok(preview.refusals.is_empty())
    }
}

/// A value that is being made secret still stands in the live object as plain text.
pub(super) fn mask_live_objects(preview: &mut Preview, release: &Release) {
    for before in preview.changes.iter_mut().filter_map(|change| change.before.as_mut()) {
        mask(before, release, false);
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
fn mask(json: &mut Value, release: &Release, is_users: bool) {
    match json {
        Value::String(text) if is_users => *text = secret::scrub(text, release.secrets()),
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, release, is_users)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, value)| {
                mask(value, release, is_users || matches!(&**name, "value" | "args" | "command" | "data"))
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
