//! Writes definitions for the command line, as a platform's API would.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;
use sqlx::{Connection, PgConnection};

use super::{
    Db, Error, Result,
    inbox::{Sender, enqueue},
    parsed,
    policies::policy_state,
};
use crate::model::{
    definition::Mistake,
    file::{self, Document, FileError},
    keyring::Storage,
    name::Id,
    task::{ApplyEnv, Group, Target, Task, TenantTarget},
    text,
};

#[derive(Debug, thiserror::Error)]
pub enum DefineError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Database(#[from] Error),
}

/// What `towline.write_documents` answers when it has written nothing.
#[derive(Deserialize)]
struct Refusal {
    document: usize,
    #[serde(flatten)]
    mistake: Mistake,
}

/// The tasks that release a file's services.
#[derive(Clone, Copy)]
pub struct Deploy<'a> {
    pub sender: Sender<'a>,
}

impl Deploy<'_> {
    async fn enqueue(self, db: &mut PgConnection, documents: &[Document]) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for tenant in BTreeSet::from_iter(documents.iter().map(|document| &document.tenant.id)) {
            if policy_state(db, tenant).await?.is_due {
                let apply = Task::ApplyTenant(TenantTarget { tenant_id: tenant.clone() });
                ids.push(enqueue(db, &apply, self.sender).await?);
            }
        }
        let services = documents.iter().flat_map(|document| &document.services).map(|service| service.id.clone());
        let services = Vec::from_iter(services);
        let apps = Vec::from_iter(file::apps_without_members(documents));
        if !services.is_empty() || apps.is_empty() {
            ids.push(enqueue(db, &Task::GroupUpgrade(Group::of(services)), self.sender).await?);
        }
        // The file has nothing of those members but their variables.
        for (tenant, app) in apps {
            let body = ApplyEnv { service_id: None, tenant_id: Some(tenant.clone()), app: Some(app.clone()) };
            ids.push(enqueue(db, &Task::ApplyEnv(body), self.sender).await?);
        }
        Ok(ids)
    }
}

impl Db {
    /// Replaces the definitions of the documents' services, all or none. With a deploy, it queues that in the same
    /// transaction, and returns the ids of its tasks.
    pub async fn define(
        &self,
        documents: &[Document],
        deploy: Option<Deploy<'_>>,
    ) -> std::result::Result<Vec<String>, DefineError> {
        let contents = |document: &Document| {
            let Document { tenant, certificates, apps, services, .. } = document;
            json!({"tenant": tenant, "certificates": certificates, "apps": apps, "services": services})
        };
        let write = sqlx::query_scalar!(
            "select towline.write_documents($1, $2)",
            serde_json::Value::from_iter(documents.iter().map(contents)),
            self.keys.storage() == Storage::Plain
        );
        let define = async |db: &mut PgConnection| {
            let mut transaction = db.begin().await?;
            if let Some(refusal) = parsed::<Option<Refusal>>(write.fetch_one(&mut *transaction).await?)? {
                return Result::Ok(Err(refusal));
            }
            let ids = match deploy {
                Some(deploy) => deploy.enqueue(&mut transaction, documents).await?,
                None => Vec::new(),
            };
            transaction.commit().await?;
            Ok(Ok(ids))
        };
        let written = self.for_long().run(define).await?;
        written.map_err(|Refusal { document, mistake }| documents[document].locate(mistake).into())
    }

    /// False if there is no such service.
    pub async fn set_replicas(&self, service: &Id, replicas: i32) -> Result<bool> {
        let update =
            sqlx::query!("update towline.services set replicas = $2 where id = $1::text", &**service, replicas);
        Ok(self.run(async |db| update.execute(db).await).await?.rows_affected() > 0)
    }

    /// Removes a service's rows and queues its clean-up. Returns the task's id, or why not.
    pub async fn delete_service(
        &self,
        service: &Id,
        sender: Sender<'_>,
    ) -> Result<std::result::Result<String, String>> {
        self.run(async |db| {
            let mut transaction = db.begin().await?;
            let found = sqlx::query!(
                r#"with deleted as (delete from towline.services where id = $1::text returning tenant_id::text)
                   select coalesce((select tenant_id from deleted),
                                   (select tenant_id from towline.service_states
                                    where service_id = $1 and namespace is not null)) as tenant,
                          array(select service_id::text from towline.dependencies
                                where depends_on = $1 order by 1) as "dependants!""#,
                &**service
            );
            let found = found.fetch_one(&mut *transaction).await?;
            let Some(tenant) = found.tenant else { return Ok(Err(format!("no service has the id {service}"))) };
            if !found.dependants.is_empty() {
                let dependants = text::list(found.dependants);
                return Ok(Err(format!("{service} can't be deleted while these depend on it: {dependants}")));
            }
            let users = super::dependencies::volume_users(&mut transaction, service, &tenant).await?;
            if !users.is_empty() {
                let users = text::list(users);
                return Ok(Err(format!("{service} can't be deleted while these have a volume `from` it: {users}")));
            }
            let task = Task::ServiceGc(Target { service_id: service.clone(), tenant_id: tenant.parse().ok() });
            let id = enqueue(&mut transaction, &task, sender).await?;
            transaction.commit().await.map(|()| Ok(id))
        })
        .await
    }

    /// The same for a tenant, with all of its services.
    pub async fn delete_tenant(&self, tenant: &Id, sender: Sender<'_>) -> Result<std::result::Result<String, String>> {
        self.run(async |db| {
            let mut transaction = db.begin().await?;
            // One whose clean-up was cancelled or timed out has no row, and can be deleted again.
            let is_known = sqlx::query_scalar!(
                r#"with deleted as (delete from towline.tenants where id = $1::text returning id)
                   select exists (select from deleted)
                       or exists (select from towline.used_namespaces
                                  where tenant_id = $1 and cleared_at is null) as "known!""#,
                &**tenant
            );
            if !is_known.fetch_one(&mut *transaction).await? {
                return Ok(Err(format!("no tenant has the id {tenant}")));
            }
            let id = enqueue(&mut transaction, &Task::DeleteTenant(TenantTarget { tenant_id: tenant.clone() }), sender)
                .await?;
            transaction.commit().await.map(|()| Ok(id))
        })
        .await
    }
}
