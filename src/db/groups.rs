//! What a group stands for: its members, and the dependencies that order them.

use std::collections::HashSet;

use serde::Serialize;
use sqlx::types::Json;

use super::{Db, Result};
use crate::model::{
    name::Id,
    task::{ApplyRule, Group, Lifecycle, Target, Task},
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
}

/// How `towline.expand_groups` is told of a group.
#[derive(Default, Serialize)]
struct Request<'a> {
    listed: Option<Vec<&'a Id>>,
    tenant: Option<&'a Id>,
    /// Also the open services whose rows are gone.
    with_open: bool,
    /// The services that have a release, in place of those that are defined.
    released: bool,
    certificate: Option<&'a Id>,
}

impl Db {
    /// Expands as many of the groups as make a batch, from the first on, and at least that one.
    /// One that is past a limit has the reason in its place.
    pub(super) async fn expand(&self, groups: &[&Task]) -> Result<Vec<std::result::Result<Expansion, String>>> {
        if groups.is_empty() {
            return Ok(Vec::new());
        }
        let requests = Vec::from_iter(groups.iter().map(|group| request(group)));
        let expand = sqlx::query!(
            r#"select members as "members!", dependencies as "dependencies!: Json<Vec<(String, String)>>"
               from towline.expand_groups($1, $2, $3, $4)"#,
            Json(&requests) as _,
            MAX_MEMBERS as i32,
            MAX_DEPENDENCIES as i32,
            BATCH_SIZE as i32
        );
        let rows = self.run(async |db| expand.fetch_all(db).await).await?;
        Ok(groups.iter().zip(rows).map(|(group, row)| expansion(group, &row.members, row.dependencies.0)).collect())
    }
}

fn request(group: &Task) -> Request<'_> {
    match group {
        Task::ApplyRule(rule) => Request { certificate: rule.certificate_id.as_ref(), ..Request::default() },
        _ => Request {
            listed: listed(group).map(|bodies| bodies.into_iter().map(|body| &body.service_id).collect()),
            tenant: group.ids().1,
            with_open: matches!(group, Task::GroupStop(_)),
            released: matches!(group, Task::GroupConverge(_)),
            certificate: None,
        },
    }
}

/// The bodies that a group lists, if it does. Of two for one service, the first counts.
fn listed(group: &Task) -> Option<Vec<&Lifecycle>> {
    let (Task::GroupStart(Group { services, .. })
    | Task::GroupStop(Group { services, .. })
    | Task::GroupUpgrade(Group { services, .. })
    | Task::GroupConverge(Group { services, .. })) = group
    else {
        return None;
    };
    let mut seen = HashSet::new();
    Some(services.as_ref()?.iter().filter(|body| seen.insert(&body.service_id)).collect())
}

fn expansion(
    group: &Task,
    services: &[String],
    dependencies: Vec<(String, String)>,
) -> std::result::Result<Expansion, String> {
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
        Task::GroupStop(_) => dependencies.into_iter().map(|(service, dependency)| (dependency, service)).collect(),
        _ => dependencies,
    };
    Ok(Expansion { members: bodies.into_iter().map(|body| member(group, body)).collect(), sequence })
}

fn member(group: &Task, body: Lifecycle) -> Task {
    let body = Lifecycle { tenant_id: group.ids().1.cloned().or(body.tenant_id), ..body };
    let guarded =
        |body: Lifecycle, group: &Group| Lifecycle { if_version: body.if_version.or(group.if_version.clone()), ..body };
    match group {
        Task::GroupStart(_) if body.current => Task::Start(Lifecycle { if_version: None, ..body }),
        Task::GroupStart(group) => Task::Start(guarded(body, group)),
        Task::GroupUpgrade(group) => Task::RollingUpgrade(guarded(body, group)),
        Task::GroupStop(_) => Task::Stop(body),
        Task::GroupConverge(_) => Task::Converge(Target { service_id: body.service_id, tenant_id: body.tenant_id }),
        // The only other group is that of a certificate's users.
        _ => Task::ApplyRule(ApplyRule {
            service_id: Some(body.service_id),
            tenant_id: body.tenant_id,
            ..ApplyRule::default()
        }),
    }
}
