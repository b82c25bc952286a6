//! The commands that change definitions: `define`, `deploy`, `scale` and `delete`.

use std::path::Path;

use anyhow::{Context, anyhow};

use super::{
    Session, Verdict,
    args::{OneService, Wait},
    output::{self, read_input},
};
use crate::{
    db::definitions::DefineError,
    model::{
        file::{self, Document},
        name::Id,
        task::{Group, HorizontalScaling, Lifecycle, Task},
        text, writers,
    },
};

fn read(path: &Path) -> anyhow::Result<Vec<Document>> {
    file::read(&read_input(path, file::MAX_BYTES)?).with_context(|| path.display().to_string())
}

fn warn_of_risks(documents: &[Document]) {
    for document in documents {
        for fault in document.certificates.iter().filter_map(|certificate| certificate.check().err()) {
            output::warn(format_args!("warning: {fault}, so a task that needs it will fail"));
        }
        for service in &document.services {
            if let Some(risk) = writers::of_definition(service) {
                output::warn(format_args!("warning: service {}: {risk}", service.id));
            }
        }
    }
}

impl Session {
    async fn write(&self, path: &Path, documents: &[Document]) -> anyhow::Result<Vec<Id>> {
        match self.settings.checked_db().await?.define(documents).await {
            Ok(()) => {
                warn_of_risks(documents);
                Ok(documents.iter().flat_map(|document| &document.services).map(|service| service.id.clone()).collect())
            }
            Err(DefineError::File(mistake)) => Err(anyhow!(mistake).context(path.display().to_string())),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn define(&self, path: &Path) -> Verdict {
        let documents = read(path)?;
        let services = self.write(path, &documents).await?;
        let certificates = Vec::from_iter(documents.iter().flat_map(|document| &document.certificates));
        let names = services
            .iter()
            .map(ToString::to_string)
            .chain(certificates.iter().map(|it| format!("certificate {}", it.id)));
        let summary = Some(text::list(names)).filter(|names| !names.is_empty()).unwrap_or_else(|| "no service".into());
        self.out.show(&serde_json::json!({"services": services}), || format!("defined {summary}"));
        Ok(true)
    }

    pub(super) async fn deploy(&self, path: &Path) -> Verdict {
        let documents = read(path)?;
        let outlet = self.outlet().await?;
        let services = self.write(path, &documents).await?.into_iter().map(Lifecycle::of).collect();
        self.submit(
            outlet,
            Task::GroupUpgrade(Group { tenant_id: None, services: Some(services) }),
            Wait { wait: true },
        )
        .await
    }

    pub(super) async fn scale(&self, OneService { service, wait }: OneService, replicas: i32) -> Verdict {
        let outlet = self.outlet().await?;
        anyhow::ensure!(
            self.settings.checked_db().await?.set_replicas(&service, replicas).await?,
            "no service has the id {service}"
        );
        self.submit(
            outlet,
            Task::HorizontalScaling(HorizontalScaling {
                service_id: service,
                tenant_id: None,
                replicas: Some(replicas.into()),
            }),
            wait,
        )
        .await
    }

    pub(super) async fn delete(&self, service: Option<Id>, tenant: Option<Id>, wait: Wait) -> Verdict {
        let db = self.settings.checked_db().await?;
        let queued = match (service, tenant) {
            (Some(service), _) => db.delete_service(&service).await?,
            (_, tenant) => db.delete_tenant(&tenant.context("name a service or a tenant")?).await?,
        };
        self.queued(&[queued.map_err(|refusal| anyhow!(refusal))?], wait).await
    }
}
