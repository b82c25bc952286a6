//! What a group stands for: its members, and the dependencies that order them.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use sqlx::types::Json;

use super::{Db, Result};
use crate::model::{
    definition::App,
    name::Id,
    task::{ApplyEnv, ApplyRule, Group, Lifecycle, Rollback, Target, Task},
};

/// A group is recorded in one transaction, during which no task of the pool can end.
pub const MAX_MEMBERS: usize = 10_000;
const MAX_DEPENDENCIES: usize = 100_000;
/// Once the groups of a batch have this many members and dependencies, the rest wait for the next.
const BATCH_SIZE: usize = 2_000;

#[derive(Debug)]
pub struct Expansion {
    pub members: Vec<Task>,
    /// Pairs of a service and one that goes before it. They may be outside the group.
    pub sequence: Vec<(String, String)>,
    /// That of all members, if they have only one.
    pub tenant: Option<Id>,
    /// By tenant and app, the members that are released as one.
    pub apps: BTreeMap<(String, String), Vec<String>>,
}

/// A group, as `towline.expand_groups` finds it.
struct Found {
    members: Vec<String>,
    dependencies: Json<Vec<(String, String)>>,
    sole_tenant: Option<String>,
    /// Each has a service, its tenant and its app.
    apps: Json<Vec<(String, String, String)>>,
}

/// How `towline.expand_groups` is told of a group.
#[derive(Default, Serialize)]
struct Request<'a> {
    listed: Option<Vec<&'a Id>>,
    tenant: Option<&'a Id>,
    /// Also the open services whose rows are gone.
    with_open: bool,
    /// Also all others that have anything on the cluster.
    with_placed: bool,
    /// The services that have a release, in place of those that are defined.
    released: bool,
    certificate: Option<&'a Id>,
    app: Option<&'a Id>,
}

impl Db {
    /// Expands as many of the groups as make a batch, from the first on, and at least that one.
    /// One that is past a limit has the reason in its place.
    pub(super) async fn expand(&self, groups: &[&Task]) -> Result<Vec<std::result::Result<Expansion, String>>> {
        if groups.is_empty() {
            return Ok(Vec::new());
        }
        let requests = Vec::from_iter(groups.iter().map(|group| request(group)));
        let expand = sqlx::query_as!(
            Found,
            r#"select members as "members!", dependencies as "dependencies!: _", sole_tenant, apps as "apps!: _"
               from towline.expand_groups($1, $2, $3, $4)"#,
            Json(&requests) as _,
            MAX_MEMBERS as i32,
            MAX_DEPENDENCIES as i32,
            BATCH_SIZE as i32
        );
        let rows = self.run(async |db| expand.fetch_all(db).await).await?;
        Ok(groups.iter().zip(rows).map(|(group, found)| expansion(group, found)).collect())
    }
}

fn request(group: &Task) -> Request<'_> {
    match group {
        Task::ApplyRule(rule) => Request { certificate: rule.certificate_id.as_ref(), ..Request::default() },
        _ => Request {
            listed: listed(group).map(|bodies| bodies.into_iter().map(|body| &body.service_id).collect()),
            tenant: group.ids().1,
            with_open: matches!(group, Task::GroupStop(_)),
            with_placed: group.sets_suspension().is_some(),
            released: matches!(group, Task::GroupConverge(_)),
            certificate: None,
            app: group.app(),
        },
    }
}

/// The bodies that a group lists, if it does. Of two for one service, the first counts.
fn listed(group: &Task) -> Option<Vec<&Lifecycle>> {
    let mut seen = HashSet::new();
    Some(group.listed_services()?.iter().filter(|body| seen.insert(&body.service_id)).collect())
}

fn expansion(group: &Task, found: Found) -> std::result::Result<Expansion, String> {
    let Found { members: services, dependencies: Json(dependencies), sole_tenant, apps: Json(apps) } = found;
    if services.len() > MAX_MEMBERS {
        return Err(format!("the group has over {MAX_MEMBERS} members, which is the limit: send it in parts"));
    }
    if dependencies.len() > MAX_DEPENDENCIES {
        return Err(format!(
            "the group's members reach over {MAX_DEPENDENCIES} dependencies, which is the limit: send it in parts"
        ));
    }
    let bodies: Vec<Lifecycle> = match listed(group) {
        Some(bodies) => bodies.into_iter().cloned().collect(),
        None => services.iter().filter_map(|id| id.parse().ok()).map(Lifecycle::of).collect(),
    };
    let sequence = match group {
        Task::GroupStop(_) | Task::SuspendTenant(_) => {
            dependencies.into_iter().map(|(service, dependency)| (dependency, service)).collect()
        }
        // Whoever rolls back is in a hurry, and an app that fails goes back side by side too.
        Task::GroupRollback(_) => Vec::new(),
        _ => dependencies,
    };
    let members = Vec::from_iter(bodies.into_iter().map(|body| member(group, body)));
    let apps = if releases_apps(group) { by_app(&members, apps)? } else { BTreeMap::new() };
    Ok(Expansion { members, sequence, tenant: sole_tenant.and_then(|id| id.parse().ok()), apps })
}

fn releases_apps(group: &Task) -> bool {
    matches!(group, Task::GroupStart(_) | Task::GroupUpgrade(_) | Task::GroupRollback(_) | Task::ApplyEnv(_))
}

/// A member that names the wrong tenant is rejected alone, and its group learns nothing of the app.
fn by_app(
    members: &[Task],
    found: Vec<(String, String, String)>,
) -> std::result::Result<BTreeMap<(String, String), Vec<String>>, String> {
    let named_tenants = BTreeMap::from_iter(members.iter().filter_map(|it| Some((&**it.ids().0?, &**it.ids().1?))));
    let mut apps = BTreeMap::<_, Vec<_>>::new();
    for (service, tenant, app) in found {
        if named_tenants.get(&*service).is_none_or(|named| *named == tenant) {
            apps.entry((tenant, app)).or_default().push(service);
        }
    }
    match apps.iter().find(|(_, services)| services.len() > App::MOST_MEMBERS) {
        Some(((_, app), _)) => Err(format!("app {app} has over {} members, which is the limit", App::MOST_MEMBERS)),
        None => Ok(apps),
    }
}

fn member(group: &Task, body: Lifecycle) -> Task {
    let body = Lifecycle { tenant_id: group.ids().1.cloned().or(body.tenant_id), ..body };
    let guarded =
        |body: Lifecycle, group: &Group| Lifecycle { if_version: body.if_version.or(group.if_version.clone()), ..body };
    let target = |body: Lifecycle| Target { service_id: body.service_id, tenant_id: body.tenant_id };
    match group {
        Task::GroupStart(group) if body.current || group.current => {
            Task::Start(Lifecycle { if_version: None, current: true, ..body })
        }
        Task::GroupStart(group) => Task::Start(guarded(body, group)),
        Task::GroupUpgrade(group) => Task::RollingUpgrade(guarded(body, group)),
        Task::GroupStop(_) => Task::Stop(body),
        Task::GroupConverge(_) => Task::Converge(target(body)),
        Task::SuspendTenant(_) => Task::Suspend(target(body)),
        Task::ResumeTenant(_) => Task::Resume(target(body)),
        Task::GroupRollback(group) => Task::Rollback(Rollback {
            service_id: body.service_id,
            tenant_id: body.tenant_id,
            release: None,
            secrets: group.secrets,
        }),
        Task::ApplyEnv(_) => {
            Task::ApplyEnv(ApplyEnv { service_id: Some(body.service_id), tenant_id: body.tenant_id, app: None })
        }
        // The only other group is that of a certificate's users.
        _ => Task::ApplyRule(ApplyRule {
            service_id: Some(body.service_id),
            tenant_id: body.tenant_id,
            ..ApplyRule::default()
        }),
    }
}
