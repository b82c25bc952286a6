//! Has the workers agree on the key that seals, with each heartbeat.
//!
//! A key becomes the pool's once every live worker has it first. Until then a pool that has plain secrets stores them
//! as before, so that a rolling restart which brings the key fails no task.

use crate::{
    db::{self, Db, pool_key::PoolKey},
    health::{Health, Requirement},
    model::keyring::Storage,
};

pub(super) async fn follow(mut pool: PoolKey, db: &Db, health: &Health, allows_plain: bool) -> db::Result<()> {
    let keys = db.keys();
    if let Some(recorded) = pool.public_key.as_ref().filter(|recorded| !keys.opens(recorded)) {
        let reason = format!(
            "the pool seals its secrets for {recorded}, and TOWLINE_SECRET_KEY_FILE lacks that private key; \
             if it is lost, run `towline seal --forget-key`"
        );
        health.report(Requirement::SecretKey, Err(reason));
        return Ok(());
    }
    if pool.allows_plain_secrets != allows_plain {
        db.allow_plain_secrets(allows_plain).await?;
    }
    if let Some(own) = keys.public_key().filter(|own| pool.public_key.as_ref() != Some(own)) {
        db.record_key(&own).await?;
        pool = db.pool_key().await?;
    }

    let without_key = if allows_plain { Storage::Plain } else { Storage::Refused };
    let seals = pool.public_key.is_some() || (!keys.is_empty() && !allows_plain && !db.has_plain_secrets().await?);
    keys.set_storage(if seals { Storage::Sealed } else { without_key });
    health.report(Requirement::SecretKey, Ok::<(), String>(()));
    Ok(())
}
