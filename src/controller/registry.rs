//! The tenant's image pull secret, which holds all of its registry credentials.

use super::{Attempt, Halt, Step, apply::guarded};
use crate::{
    model::kind::{Key, Kind},
    render::{
        self,
        pull_secret::{Credentials, stored},
    },
    store::Object,
};

impl Attempt<'_> {
    /// Edits the credentials. With none left, the Secret goes.
    pub async fn edit_credentials(&self, tenant: &str, namespace: &str, edit: impl FnOnce(&mut Credentials)) -> Step {
        let (cluster, pool) = (&self.context.cluster, &self.context.style.pool);
        let key = Key { kind: Kind::Secret, namespace: namespace.into(), name: render::pull_secret_name(pool) };
        let json = self.read_own(&key).await?;
        let live = json.as_ref().map(|json| Object::project(key.kind, json));
        let before = json.and_then(stored).unwrap_or_default();
        let mut after = before.clone();
        edit(&mut after);

        // The record errs on the side of the Secret's being there.
        if !after.is_empty() {
            self.context.db.record_pull_secret(tenant, namespace, true).await?;
        }
        let result = match &live {
            _ if after == before => Ok(()),
            Some(live) if after.is_empty() => self.write(cluster.delete(&key.path(), &live.uid, false)).await?,
            _ => {
                let secret = guarded(render::pull_secret(namespace, pool, tenant, &after), live.as_ref());
                match self.write(cluster.apply(&key, &secret, false)).await? {
                    Err(error) if error.is_not_found() => {
                        self.create_namespace(namespace, tenant).await?;
                        self.write(cluster.apply(&key, &secret, false)).await?.map(drop)
                    }
                    Err(error) if error.is_conflict() => return Err(Halt::Retry(format!("{key} changed meanwhile"))),
                    result => result.map(drop),
                }
            }
        };
        self.or_blame(result, format!("write {key}")).await?;
        if after.is_empty() {
            self.context.db.record_pull_secret(tenant, namespace, false).await?;
        }
        Ok(())
    }
}
