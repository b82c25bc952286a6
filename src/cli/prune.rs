//! `deploy --prune`: the services that still run, and that their tenant's file no longer has.

use std::collections::BTreeSet;

use petgraph::{graphmap::DiGraphMap, visit::Dfs};

use super::{Session, Verdict, args::Wait, output};
use crate::{
    db::Db,
    model::{
        name::Id,
        task::{Group, Task},
        text,
    },
};

#[derive(Default)]
pub struct Strays {
    unused: Vec<Id>,
    /// The file's services depend on these, directly or not.
    needed: Vec<Id>,
}

pub async fn strays(db: &Db, tenants: &BTreeSet<Id>, in_file: &[Id]) -> anyhow::Result<Strays> {
    let in_file = BTreeSet::from_iter(in_file.iter().map(|id| &**id));
    let mut strays = Strays::default();
    for tenant in tenants {
        let dependencies = db.tenant_dependencies(tenant).await?;
        let needed = reached_from(&in_file, &dependencies);
        for service in db.open_service_ids(tenant).await? {
            if in_file.contains(&*service) {
                continue;
            }
            if needed.contains(&*service) {
                strays.needed.push(service);
            } else {
                strays.unused.push(service);
            }
        }
    }
    Ok(strays)
}

fn reached_from<'a>(services: &BTreeSet<&str>, dependencies: &'a [(String, String)]) -> BTreeSet<&'a str> {
    let graph = DiGraphMap::<&str, ()>::from_edges(dependencies.iter().map(|(from, to)| (&**from, &**to)));
    let mut walk = Dfs::empty(&graph);
    walk.stack.extend(graph.nodes().filter(|service| services.contains(service)));
    std::iter::from_fn(|| walk.next(&graph)).collect()
}

impl Strays {
    pub fn mention(&self) {
        if !self.unused.is_empty() {
            let names = text::list(&self.unused);
            output::warn(format_args!("note: these run on, and are not in the file; --prune stops them: {names}"));
        }
    }
}

impl Session {
    pub(super) async fn prune(&self, Strays { unused, needed }: Strays) -> Verdict {
        if !needed.is_empty() {
            let names = text::list(needed);
            output::warn(format_args!("note: these are not pruned, because the file's services need them: {names}"));
        }
        if unused.is_empty() {
            return Ok(true);
        }
        self.submit(Task::GroupStop(Group::of(unused)), Wait { wait: true }).await
    }
}
