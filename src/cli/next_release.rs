//! The release that an upgrade would make now, worked out by a command and not by a task.

use anyhow::anyhow;
use jiff::Timestamp;

use super::{home::Home, output};
use crate::{
    cluster::Cluster,
    compose::{Draft, Predecessor, builds::Occasion, entrance::Entrance},
    db::{
        Db,
        snapshot::{Reading, Snapshot},
    },
    executor::{
        facts::{borrowed::Borrowed, budgets, endpoints::Resolved, entrance, tags},
        ownership::is_someone_elses,
    },
    handlers::{Tags, check_against_rules},
    model::{
        image::Lookups,
        outcome::Outcome,
        release::{HttpRule, Identity, Release},
        siblings::Kept,
        single_writer,
        tenancy::{self, Standing},
    },
    render::{RenderSettings, job},
    store::addresses,
};

fn refused(outcome: Outcome) -> anyhow::Error {
    anyhow!(outcome.message)
}

/// Refuses a namespace and endpoints that are not the tenant's to use, as its task would.
async fn check_reach(
    draft: &mut Draft<'_>,
    snapshot: &Snapshot,
    cluster: &Cluster,
    db: &Db,
    settings: &RenderSettings,
) -> anyhow::Result<()> {
    let Identity { tenant_id, namespace, .. } = draft.release.identity.clone();
    let is_inherited = db.has_inherited(&tenant_id, &namespace).await?;
    let live = cluster.namespace(&namespace).await?;
    if live.is_some_and(|live| tenancy::standing(&live, &tenant_id, is_inherited) == Standing::Foreign) {
        return Err(refused(tenancy::refusal(&namespace, &tenant_id)));
    }
    if draft.release.network.endpoints.is_empty() {
        return Ok(());
    }
    let resolved = Resolved::of(draft.release.network.addresses()).await;
    let obstacles = resolved.obstacles(&addresses::read(cluster).await?, settings.allowance(&namespace));
    draft.vet_endpoints(&obstacles, snapshot.state().release()).map_err(|mistake| refused(mistake.into()))
}

/// Returns the notes on the rules that an upgrade would keep for a sibling.
async fn keep_moving_rules(release: &mut Release, serving: &Release, db: &Db) -> anyhow::Result<Vec<String>> {
    let domains = Vec::from_iter(serving.network.http_rules.iter().map(|rule| rule.domain.to_string()));
    let siblings = db.siblings(&serving.identity, &domains).await?;
    let has_route = |rule: &HttpRule| siblings.successor(rule).is_none();
    Ok(siblings.keep_until_taken(&serving.network, &mut release.network, has_route).iter().map(Kept::note).collect())
}

impl Home<'_> {
    /// Without a cluster, its pod takes nothing from its namespace.
    pub(super) async fn next_release(
        &self,
        db: &Db,
        service: &str,
        cluster: Option<&Cluster>,
    ) -> anyhow::Result<(Snapshot, Release)> {
        let snapshot = db.snapshot(service, Reading::Everything).await?;
        let definition = snapshot.definition().map_err(refused)?;
        let render_settings = self.render_settings()?;
        let resolver = self.described.dns()?;
        let dns =
            if resolver.is_on() { resolver.resolve(&self.connect(db).await?).await?.map_err(refused)? } else { None };
        let predecessor = Predecessor::of(snapshot.state());
        let mut draft = Draft::new(&definition, predecessor.base(), &render_settings, &snapshot.salt);
        draft.take_all(&Default::default(), dns).map_err(refused)?;
        predecessor.restore_stable_pod(&mut draft);
        draft.require_something_to_serve().map_err(refused)?;
        let serving = snapshot.state().release().filter(|_| snapshot.state().open);
        draft.judge_certificates(serving.map(|it| &it.network), Timestamp::now()).map_err(refused)?;
        self.take_entrance(&mut draft, cluster, db, &render_settings).await?;
        if let Some(spec) = draft.release.pod_spec() {
            check_against_rules(spec, &snapshot, &render_settings).map_err(refused)?;
        }
        if let Some(cluster) = cluster {
            check_reach(&mut draft, &snapshot, cluster, db, &render_settings).await?;
            self.take_builds(&mut draft, &snapshot, cluster, &render_settings.pool).await?;
        }
        let obstacle = match (cluster, draft.pods_that_want_a_budget()) {
            (Some(cluster), Some(labels)) => {
                budgets::obstacle(cluster, &render_settings.pool, &definition.tenant.namespace, &labels).await?
            }
            _ => None,
        };
        draft.take_budget(obstacle.as_deref());
        let running = [serving.and_then(Release::revision), serving.and_then(Release::canary_revision)];
        if let Some(cluster) = cluster
            && let Some(spec) = draft.release.pod_spec()
            && !running.contains(&draft.release.revision())
        {
            let surroundings = Borrowed { cluster, namespace: &definition.tenant.namespace, spec }.check(None).await?;
            draft.take_surroundings(&surroundings.map_err(refused)?).map_err(refused)?;
        }
        if let Some(serving) = serving {
            draft.keep_conventions_unless_changed(serving);
        }
        if let Some((cluster, key)) = cluster.zip(draft.bare_name())
            && is_someone_elses(cluster, &key, &render_settings.pool, service).await?
        {
            draft.leave_bare_name_to_its_owner();
        }
        let command = draft.release_command().map_err(|mistake| refused(mistake.into()))?;
        let Draft { mut release, mut notes, .. } = draft;
        if let Some(serving) = serving {
            notes.extend(keep_moving_rules(&mut release, serving, db).await?);
        }
        let digest = |release| job::preparation_digest(release, &snapshot.salt);
        if snapshot.state().release().and_then(digest) != digest(&release) {
            if command.is_some() {
                notes.push(
                    "the pod or its command is new, so the release command runs first, unless it has already".into(),
                );
            }
            if release.runs_at_start() {
                notes.push("the pod is new, so the job runs; `render` shows it".into());
            }
        }
        let is_checked = snapshot.state().release().is_some_and(|latest| latest.is_judged_like(&release));
        if release.commands.check.is_some() && !is_checked {
            notes.push("the pod or its check is new, so the check runs".into());
        }
        notes.extend(single_writer::warning_on_release(&release, snapshot.leaves_strategy_open));
        for note in notes {
            output::warn(format_args!("note: {note}"));
        }
        Ok((snapshot, release))
    }

    /// The pull secrets are in the cluster, so only with that are tags resolved.
    async fn take_builds(
        &self,
        draft: &mut Draft<'_>,
        snapshot: &Snapshot,
        cluster: &Cluster,
        pool: &str,
    ) -> anyhow::Result<()> {
        let state = snapshot.state();
        let predecessor = Predecessor::of(state);
        let last = predecessor.of_pod_in(&draft.release);
        let wanted = Tags::of(&draft.release, draft.tags_to_resolve(last));
        let mut lookups = Lookups::new();
        if !wanted.images.is_empty() {
            let (registries, logins) = (self.described.registries()?, tags::logins(cluster, pool, &wanted).await?);
            for image in &wanted.images {
                lookups.insert(image.clone(), registries.resolve(image, &logins).await);
            }
        }
        let makes_pods = !state.open || last.and_then(Release::revision) != draft.release.revision();
        let is_in_use = last.is_some_and(|last| last.replicas > 0 || last.runs_at_start());
        let occasion = Occasion {
            last,
            task_id: "the next task",
            makes_pods,
            was_rolled_back: state.has_withdrawn(&draft.release),
            is_in_use,
        };
        draft.take_builds(&lookups, occasion).map_err(refused)
    }

    /// Routes can't be rendered without reading their Gateway, but Ingresses can.
    async fn take_entrance(
        &self,
        draft: &mut Draft<'_>,
        cluster: Option<&Cluster>,
        db: &Db,
        render_settings: &RenderSettings,
    ) -> anyhow::Result<()> {
        if draft.release.network.http_rules.is_empty() {
            return Ok(());
        }
        let mut found = Entrance::default();
        if cluster.is_some() || render_settings.gateway.is_some() {
            let cluster = self.connect(db).await?;
            found = entrance::in_cluster(&cluster, render_settings, &draft.release, true).await?.map_err(refused)?;
            entrance::add_neighbours(&mut found, db, &draft.release).await?;
        }
        draft.take_entrance(&found).map_err(refused)
    }
}
