//! A task's view of its service: the store's, with whatever the task knows to be newer laid over it.

use std::{sync::Arc, time::Duration};

use super::{Attempt, Result, read};
use crate::{
    model::kind::Kind,
    rollout::Selection,
    store::{Object, Owner, Store, View},
};

/// How long the store may take to show the writes of the task before.
const CATCH_UP: Duration = Duration::from_secs(2);

/// Objects from the API server's own answers, each until the store has come as far.
#[derive(Default)]
pub struct Overlay(Vec<Arc<Object>>);

impl Overlay {
    /// Waits until the store shows all that was last written, perhaps by another worker. If it is
    /// slow to, the objects are listed live.
    pub async fn caught_up(attempt: &Attempt<'_>, owner: Option<&Owner>, written: &[(Kind, u64)]) -> Result<Self> {
        let Some(owner) = owner else { return Ok(Self::default()) };
        let store = &attempt.context.store;
        let mut progress = store.listen_to_all();
        let shown = progress.wait_for(|()| written.iter().all(|&(kind, version)| store.reached(kind) >= version));
        if tokio::time::timeout(CATCH_UP, shown).await.is_ok() {
            return Ok(Self::default());
        }
        let everything = Selection::everything(None, [owner.namespace.clone()].into());
        Ok(Self(read::objects(attempt, &everything).await?))
    }

    pub fn add(&mut self, object: Object) {
        self.0.retain(|older| older.key != object.key);
        self.0.push(Arc::new(object));
    }

    pub fn remove(&mut self, uid: &str) {
        self.0.retain(|object| object.uid != uid);
    }

    pub fn view(&mut self, store: &Store, owner: Option<&Owner>) -> View {
        self.0.retain(|object| store.reached(object.key.kind) < object.version);
        let mut view = owner.map(|owner| store.view(owner)).unwrap_or_default();
        view.0.retain(|stored| self.0.iter().all(|newer| newer.key != stored.key));
        view.0.extend(self.0.iter().cloned());
        view
    }
}
