//! The commands that change definitions: `define`, `deploy`, `scale` and `delete`.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, anyhow};

use super::{
    Session, Verdict,
    args::{OneService, Wait},
    input::read_input,
    output, prune,
    seal::sealing_keys,
};
use crate::{
    compose::fallbacks,
    db::definitions::{DefineError, Deploy},
    model::{
        file::{self, Document, FileError},
        keyring::{Keyring, Opener},
        name::Id,
        single_writer,
        task::{HorizontalScaling, Task},
        text,
    },
};

fn read(path: &Path) -> anyhow::Result<Vec<Document>> {
    file::read(&read_input(path, file::MAX_BYTES)?).with_context(|| path.display().to_string())
}

fn service_ids(documents: &[Document]) -> Vec<Id> {
    documents.iter().flat_map(|document| &document.services).map(|service| service.id.clone()).collect()
}

fn risks(document: &Document, keys: &Keyring) -> Vec<String> {
    let opener = Opener::Keys { keys, tenant: &document.tenant.id };
    let certificates = document.certificates.iter().filter_map(|certificate| certificate.opened(opener).ok());
    let faults = certificates.filter_map(|certificate| certificate.check().err());
    let mut risks = Vec::from_iter(faults.map(|fault| format!("{fault}, so a task that needs it will fail")));
    for service in &document.services {
        risks.extend(
            single_writer::warning_on_definition(service).map(|risk| format!("service {}: {risk}", service.id)),
        );
    }
    risks
}

fn refuse_fallbacks(document: &Document, keys: &Keyring) -> Result<(), FileError> {
    let opener = Opener::Keys { keys, tenant: &document.tenant.id };
    for (at, app) in document.apps.iter().enumerate() {
        fallbacks::check_env(&format!("apps[{at}].env"), &app.env, opener).map_err(|it| document.locate(it))?;
    }
    for (at, service) in document.services.iter().enumerate() {
        let checked = fallbacks::check(service, opener);
        checked.map_err(|mistake| document.locate(mistake.under(format_args!("services[{at}]"))))?;
    }
    Ok(())
}

impl Session {
    /// Returns the ids of the deploy's tasks.
    async fn write(
        &self,
        path: &Path,
        documents: &mut [Document],
        deploy: Option<Deploy<'_>>,
    ) -> anyhow::Result<Vec<String>> {
        let db = self.settings.checked_db().await?;
        let keys = sealing_keys(&db).await?;
        let risks = Vec::from_iter(documents.iter().flat_map(|document| risks(document, &keys)));
        for document in documents.iter_mut() {
            let checked = refuse_fallbacks(document, &keys).and_then(|()| document.seal(&keys));
            checked.with_context(|| path.display().to_string())?;
        }
        match db.define(documents, deploy).await {
            Ok(tasks) => {
                for risk in risks {
                    output::warn(format_args!("warning: {risk}"));
                }
                Ok(tasks)
            }
            Err(DefineError::File(mistake)) => Err(anyhow!(mistake).context(path.display().to_string())),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn define(&self, path: &Path) -> Verdict {
        let mut documents = read(path)?;
        self.write(path, &mut documents, None).await?;
        let services = service_ids(&documents);
        let mut names = Vec::from_iter(services.iter().map(ToString::to_string));
        names.extend(documents.iter().flat_map(|document| &document.apps).map(|app| format!("app {}", app.id)));
        let certificates = documents.iter().flat_map(|document| &document.certificates);
        names.extend(certificates.map(|certificate| format!("certificate {}", certificate.id)));
        let summary = if names.is_empty() { "no service".into() } else { text::list(names) };
        self.out.show(&serde_json::json!({"services": services}), || format!("defined {summary}"));
        Ok(true)
    }

    pub(super) async fn deploy(&self, path: &Path, prune: bool) -> Verdict {
        let mut documents = read(path)?;
        let tasks = self.write(path, &mut documents, Some(Deploy { sender: self.sender() })).await?;
        let has_succeeded = self.queued(&tasks, Wait { wait: true }).await?;

        let tenants = BTreeSet::from_iter(documents.iter().map(|document| document.tenant.id.clone()));
        let db = self.settings.checked_db().await?;
        let mut in_file = service_ids(&documents);
        for (tenant, app) in file::apps_without_members(&documents) {
            let members = db.app_state(tenant, app).await?.into_iter().flat_map(|state| state.members);
            in_file.extend(members.filter_map(|member| member.service_id.parse().ok()));
        }
        let strays = prune::strays(&db, &tenants, &in_file).await?;
        match (prune, has_succeeded) {
            (true, true) => return self.prune(strays).await,
            (true, false) => output::warn("nothing was pruned, because the deploy did not succeed"),
            (false, _) => strays.mention(),
        }
        Ok(has_succeeded)
    }

    pub(super) async fn scale(&self, OneService { service, wait }: OneService, replicas: i32) -> Verdict {
        let outlet = self.outlet().await?;
        let is_defined = self.settings.checked_db().await?.set_replicas(&service, replicas).await?;
        anyhow::ensure!(is_defined, "no service has the id {service}");
        let body = HorizontalScaling { service_id: service, tenant_id: None, replicas: Some(replicas.into()) };
        self.submit_all(outlet, &[Task::HorizontalScaling(body)], wait).await
    }

    pub(super) async fn delete(&self, service: Option<Id>, tenant: Option<Id>, wait: Wait) -> Verdict {
        let db = self.settings.checked_db().await?;
        let queued = match (service, tenant) {
            (Some(service), _) => db.delete_service(&service, self.sender()).await?,
            (None, Some(tenant)) => db.delete_tenant(&tenant, self.sender()).await?,
            (None, None) => anyhow::bail!("name a service or a tenant"),
        };
        let task_id = queued.map_err(|refusal| anyhow!(refusal))?;
        self.queued(&[task_id], wait).await
    }
}
