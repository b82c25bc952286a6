//! Tells the objects that Towline made from copies of them, which it must neither probe nor patch.

use std::collections::HashSet;

use crate::{
    db::{self, Db},
    store::View,
};

/// The uids of the objects that were found in their own service's namespace.
#[derive(Default)]
pub struct Originals(HashSet<String>);

impl Originals {
    /// It asks only about objects that aren't known to be originals, so probing outlasts an error.
    pub async fn look_up(&mut self, db: &Db, candidates: &View) -> db::Result<()> {
        let present: HashSet<&String> = candidates.iter().map(|object| &object.uid).collect();
        self.0.retain(|uid| present.contains(uid));

        let unknown = Vec::from_iter(candidates.iter().filter(|object| !self.0.contains(&object.uid)));
        if unknown.is_empty() {
            return Ok(());
        }
        let services = Vec::from_iter(unknown.iter().filter_map(|object| object.service.as_deref()));
        let placements = db.placements(&services).await?;
        for object in unknown {
            let placement = object.service.as_ref().and_then(|service| placements.get(service));
            if placement == Some(&object.key.namespace) {
                self.0.insert(object.uid.clone());
            }
        }
        Ok(())
    }

    pub fn among(&self, mut candidates: View) -> View {
        candidates.0.retain(|object| self.0.contains(&object.uid));
        candidates
    }
}
