//! Writes definitions for the command line, as a platform's API would.

use sqlx::{Connection, PgConnection};

use super::{Db, Error, Result, inbox::enqueue, json};
use crate::model::{
    definition::{Mistake, Service, Tenant},
    file::{Document, FileError},
    name::Id,
    task::{Target, Task, TenantTarget},
    text,
};

#[derive(Debug, thiserror::Error)]
pub enum DefineError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Database(#[from] Error),
}

impl Db {
    /// Replaces the definitions of the documents' services, all or none.
    pub async fn define(&self, documents: &[Document]) -> std::result::Result<(), DefineError> {
        let settings = "set local idle_in_transaction_session_timeout = '30s'";
        let db = self.for_long();
        let written = db.transact(settings, async |mut transaction| {
            lock_tenants(&mut transaction, documents).await?;
            match write(&mut transaction, documents).await {
                Err(DefineError::Database(error)) => Err(error),
                Err(refusal) => Ok(Err(refusal)),
                Ok(()) => Ok(Ok(transaction.commit().await?)),
            }
        });
        written.await?
    }

    /// False if there is no such service.
    pub async fn set_replicas(&self, service: &Id, replicas: i32) -> Result<bool> {
        let update =
            sqlx::query!("update towline.services set replicas = $2 where id = $1::text", &**service, replicas);
        Ok(self.run(async |db| update.execute(db).await).await?.rows_affected() > 0)
    }

    /// Removes a service's rows and queues its clean-up. Returns the task's id, or why not.
    pub async fn delete_service(&self, service: &Id) -> Result<std::result::Result<String, String>> {
        self.run(async |db| {
            let mut transaction = db.begin().await?;
            let found = sqlx::query!(
                r#"with deleted as (delete from towline.services where id = $1::text returning tenant_id::text)
                   select coalesce((select tenant_id from deleted),
                                   (select tenant_id from towline.service_states where service_id = $1 and namespace is not null)) as tenant,
                          array(select service_id::text from towline.dependencies where depends_on = $1 order by 1) as "dependants!""#,
                &**service
            );
            let found = found.fetch_one(&mut *transaction).await?;
            let Some(tenant) = found.tenant else { return Ok(Err(format!("no service has the id {service}"))) };
            if !found.dependants.is_empty() {
                return Ok(Err(format!("{service} can't be deleted while these depend on it: {}", text::list(found.dependants))));
            }
            let task = Task::ServiceGc(Target { service_id: service.clone(), tenant_id: tenant.parse().ok() });
            let id = enqueue(&mut transaction, &task, None, None).await?;
            transaction.commit().await.map(|()| Ok(id))
        })
        .await
    }

    /// The same for a tenant, with all of its services.
    pub async fn delete_tenant(&self, tenant: &Id) -> Result<std::result::Result<String, String>> {
        self.run(async |db| {
            let mut transaction = db.begin().await?;
            // One whose clean-up was cancelled or timed out has no row, and can be deleted again.
            let is_known = sqlx::query_scalar!(
                r#"with deleted as (delete from towline.tenants where id = $1::text returning id)
                   select exists (select from deleted)
                       or exists (select from towline.used_namespaces where tenant_id = $1 and cleared_at is null) as "known!""#,
                &**tenant
            );
            if !is_known.fetch_one(&mut *transaction).await? {
                return Ok(Err(format!("no tenant has the id {tenant}")));
            }
            let id =
                enqueue(&mut transaction, &Task::DeleteTenant(TenantTarget { tenant_id: tenant.clone() }), None, None)
                    .await?;
            transaction.commit().await.map(|()| Ok(id))
        })
        .await
    }
}

/// Two files that name the same services in another order would deadlock, so a tenant's files take
/// turns. Tenants share a few thousand locks, because the server has room for only so many.
async fn lock_tenants(db: &mut PgConnection, documents: &[Document]) -> sqlx::Result<()> {
    let tenants = Vec::from_iter(documents.iter().map(|document| &*document.tenant.id));
    let lock = sqlx::query!(
        "select from (select distinct hashtext(tenant) & 2047 as key from unnest($1::text[]) tenant order by 1) keys,
                     pg_advisory_xact_lock(hashtext('towline.define'), key)",
        &tenants as &[&str]
    );
    lock.execute(db).await.map(drop)
}

/// In passes, so that a service may refer to a later one, and a name or route may move between two.
async fn write(db: &mut PgConnection, documents: &[Document]) -> std::result::Result<(), DefineError> {
    let services = || {
        documents
            .iter()
            .flat_map(|document| document.services.iter().enumerate().map(move |(at, service)| (document, at, service)))
    };
    for document in documents {
        write_tenant(db, &document.tenant).await.map_err(|error| blame(error, document, "tenant".into()))?;
        for (at, certificate) in document.certificates.iter().enumerate() {
            let upsert = sqlx::query!(
                "insert into towline.certificates (id, tenant_id, certificate, private_key, sealed)
                 values ($1::text, $2::text, $3, $4, $5) on conflict (id) do update
                 set tenant_id = excluded.tenant_id, certificate = excluded.certificate, private_key = excluded.private_key,
                     sealed = excluded.sealed",
                &*certificate.id,
                &*document.tenant.id,
                certificate.certificate,
                certificate.private_key.expose(),
                certificate.sealed
            );
            upsert.execute(&mut *db).await.map_err(|error| blame(error, document, format!("certificates[{at}]")))?;
        }
    }
    let ids: Vec<&str> = services().map(|(.., service)| &*service.id).collect();
    clear(db, &ids).await.map_err(Error::from)?;
    for (document, at, service) in services() {
        write_service(db, &document.tenant, service)
            .await
            .map_err(|error| blame(error, document, format!("services[{at}]")))?;
    }
    // Now that all services exist, a bad reference can be pinned on the service that makes it.
    sqlx::query!("set constraints all immediate").execute(&mut *db).await.map_err(Error::from)?;
    for (document, at, service) in services() {
        write_parts(db, service).await.map_err(|error| blame(error, document, format!("services[{at}]")))?;
    }
    Ok(())
}

fn blame(error: sqlx::Error, document: &Document, place: String) -> DefineError {
    let error = Error::from(error);
    let Error::Refused { constraint, message, .. } = &error else { return error.into() };
    let (field, reason) = match constraint.as_deref() {
        Some("tenants_namespace_key") => (".namespace", "it belongs to another tenant"),
        Some("name_is_unique_in_its_tenant") => (".name", "another service of the tenant has this name"),
        Some("dependencies_depends_on_fkey") => {
            (".depends_on", "it names a service that is neither in this file nor defined")
        }
        Some("http_rules_certificate_id_fkey") => {
            (".http_rules", "a rule names a certificate that is neither in this file nor defined")
        }
        Some("http_rules_pkey" | "route_is_unique") => {
            (".http_rules", "another service has a rule for the same domain and path")
        }
        _ if error.is_domain_taken() => (".http_rules", &**message),
        _ => ("", &**message),
    };
    document.locate(Mistake::new(place + field, reason)).into()
}

/// A tenant keeps whatever the file leaves out.
async fn write_tenant(db: &mut PgConnection, tenant: &Tenant) -> sqlx::Result<()> {
    let upsert = sqlx::query!(
        "insert into towline.tenants as t (id, namespace, max_tasks, pod_security, quota, isolated, labels)
         select id, coalesce(namespace, (select namespace from towline.tenants where id = x.id)), max_tasks, pod_security,
                nullif(jsonb_strip_nulls(quota), '{}'), coalesce(isolated, false), nullif(labels, '{}')
         from jsonb_to_record($1::jsonb) x (
             id text, namespace text, max_tasks int, pod_security text, quota jsonb, isolated bool, labels jsonb)
         on conflict (id) do update set
             namespace = excluded.namespace,
             max_tasks = case when $1 ? 'max_tasks' then excluded.max_tasks else t.max_tasks end,
             pod_security = case when $1 ? 'pod_security' then excluded.pod_security else t.pod_security end,
             quota = case when $1 ? 'quota' then excluded.quota else t.quota end,
             isolated = case when $1 ? 'isolated' then excluded.isolated else t.isolated end,
             labels = case when $1 ? 'labels' then excluded.labels else t.labels end",
        json(tenant)
    );
    upsert.execute(db).await.map(drop)
}

/// Deletes the services' parts, and frees their names. Rules go with their ports.
async fn clear(db: &mut PgConnection, ids: &[&str]) -> sqlx::Result<()> {
    let clear = sqlx::query!(
        "with a as (delete from towline.dependencies where service_id = any($1::text[])),
              b as (delete from towline.ports where service_id = any($1)),
              c as (delete from towline.env where service_id = any($1)),
              d as (delete from towline.config_files where service_id = any($1)),
              e as (delete from towline.volumes where service_id = any($1)),
              f as (delete from towline.probes where service_id = any($1)),
              g as (delete from towline.node_selectors where service_id = any($1)),
              h as (delete from towline.tolerations where service_id = any($1)),
              i as (delete from towline.autoscaling where service_id = any($1)),
              j as (delete from towline.plugins where service_id = any($1)),
              k as (delete from towline.endpoints where service_id = any($1))
         update towline.services set name = gen_random_uuid() where id = any($1)",
        ids as &[&str]
    );
    clear.execute(db).await.map(drop)
}

/// It names its columns, so that one which a later migration adds gets its default, or keeps its value.
async fn write_service(db: &mut PgConnection, tenant: &Tenant, service: &Service) -> sqlx::Result<()> {
    let upsert = sqlx::query!(
        "insert into towline.services
             (id, tenant_id, name, kind, image, version, command, args, replicas, cpu, memory, strategy,
              timeout_seconds, grace_seconds, min_ready_seconds, run_as_user, fs_group, expand,
              settle_seconds, fail_fast, drift, cpu_request, memory_request, resources, pull_policy, labels, annotations,
              service_account, read_only_root, spread, release_command, release_timeout_seconds, schedule, time_zone,
              overlap, retries, canary)
         select id, $2::text, name, kind, image, version, command, args, replicas, cpu, memory, strategy,
                timeout_seconds, grace_seconds, min_ready_seconds, run_as_user, fs_group, expand,
                settle_seconds, fail_fast, drift, cpu_request, memory_request, nullif(resources, '{}'), pull_policy,
                nullif(labels, '{}'), nullif(annotations, '{}'), service_account, nullif(read_only_root, false), spread,
                nullif(release_command, '{}'), release_timeout_seconds, schedule, time_zone, overlap, retries,
                nullif(canary, '[]')
         from jsonb_to_record($1::jsonb) x (
             id text, name text, kind text, image text, version text, command text[], args text[], replicas int,
             cpu int, memory int, strategy text, timeout_seconds int, grace_seconds int, min_ready_seconds int,
             run_as_user int, fs_group int, expand bool, settle_seconds int, fail_fast bool, drift text,
             cpu_request int, memory_request int, resources jsonb, pull_policy text, labels jsonb, annotations jsonb,
             service_account text, read_only_root bool, spread text, release_command text[], release_timeout_seconds int,
             schedule text, time_zone text, overlap text, retries int, canary jsonb)
         on conflict (id) do update set
             (tenant_id, name, kind, image, version, command, args, replicas, cpu, memory, strategy, timeout_seconds,
              grace_seconds, min_ready_seconds, run_as_user, fs_group, expand, settle_seconds, fail_fast, drift, cpu_request,
              memory_request, resources, pull_policy, labels, annotations, service_account, read_only_root, spread,
              release_command, release_timeout_seconds, schedule, time_zone, overlap, retries, canary) = row(
              excluded.tenant_id, excluded.name, excluded.kind, excluded.image, excluded.version, excluded.command, excluded.args,
              excluded.replicas, excluded.cpu, excluded.memory, excluded.strategy, excluded.timeout_seconds,
              excluded.grace_seconds, excluded.min_ready_seconds, excluded.run_as_user, excluded.fs_group, excluded.expand,
              excluded.settle_seconds, excluded.fail_fast, excluded.drift, excluded.cpu_request, excluded.memory_request,
              excluded.resources, excluded.pull_policy, excluded.labels, excluded.annotations, excluded.service_account,
              excluded.read_only_root, excluded.spread, excluded.release_command, excluded.release_timeout_seconds,
              excluded.schedule, excluded.time_zone, excluded.overlap, excluded.retries, excluded.canary)",
        json(service),
        &*tenant.id
    );
    upsert.execute(db).await.map(drop)
}

async fn write_parts(db: &mut PgConnection, service: &Service) -> sqlx::Result<()> {
    let mut service = service.clone();
    for rule in &mut service.http_rules {
        rule.port = rule.target(&service.ports).map(|port| port.port);
    }
    for rule in &mut service.tcp_rules {
        rule.protocol = rule.target(&service.ports).map(|port| port.transport());
    }
    let insert = sqlx::query!(
        r#"with s as (select $1::text as id, $2::jsonb as d),
           a as (insert into towline.dependencies select id, x from s, jsonb_array_elements_text(d -> 'depends_on') x),
           b as (insert into towline.ports (service_id, port, protocol, is_inner, is_outer, alias, service_port) select id, x.* from s,
                 jsonb_to_recordset(d -> 'ports') x (port int, protocol text, "inner" bool, "outer" bool, alias text, service_port int)),
           c as (insert into towline.env select id, x.* from s, jsonb_to_recordset(d -> 'env')
                 x (name text, value text, scope text, secret bool, expand bool, sealed bool, from_secret jsonb)),
           d as (insert into towline.config_files select id, x.* from s,
                 jsonb_to_recordset(d -> 'config_files')
                 x (path text, content text, secret bool, executable bool, expand bool, sealed bool, mode text, base64 bool)),
           e as (insert into towline.volumes select id, x.* from s,
                 jsonb_to_recordset(d -> 'volumes') x (name text, path text, type text, size text, storage_class text, claim text)),
           f as (insert into towline.probes select id, p.key, x.*, nullif(p.value -> 'headers', '{}')
                 from s, jsonb_each(jsonb_strip_nulls(d -> 'probes')) p,
                 jsonb_to_record(p.value) x (http text, tcp bool, command text[], port int, initial_delay int, period int,
                                             timeout int, failure_threshold int, success_threshold int, grpc bool, https bool)),
           g as (insert into towline.node_selectors select id, x.* from s, jsonb_each_text(d -> 'node_selector') x),
           h as (insert into towline.tolerations select id, x.* from s, jsonb_to_recordset(d -> 'tolerations') x (key text, value text, effect text)),
           i as (insert into towline.autoscaling select id, x.* from s,
                 jsonb_to_record(nullif(d -> 'autoscale', 'null')) x (min int, max int, cpu_percent int, memory_percent int) where x.max is not null),
           j as (insert into towline.http_rules (service_id, domain, path, port, certificate_id, issuer, redirect_https, annotations)
                 select id, x.* from s, jsonb_to_recordset(d -> 'http_rules')
                 x (domain text, path text, port int, certificate text, issuer text, redirect_https bool, annotations jsonb)),
           k as (insert into towline.tcp_rules select id, x.* from s, jsonb_to_recordset(d -> 'tcp_rules') x (port int, protocol text, type text, node_port int)),
           l as (insert into towline.plugins (service_id, position, id, kind, image, command, args, cpu, memory, config)
                 select s.id, p.ordinality, x.* from s, jsonb_array_elements(d -> 'plugins') with ordinality p,
                 jsonb_to_record(p.value) x (id text, kind text, image text, command text[], args text[], cpu int, memory int, config jsonb)),
           m as (insert into towline.plugin_env select id, p ->> 'id', x.* from s, jsonb_array_elements(d -> 'plugins') p,
                 jsonb_to_recordset(p -> 'env') x (name text, value text, secret bool, expand bool, sealed bool, from_secret jsonb))
           insert into towline.endpoints select id, x.* from s, jsonb_to_recordset(d -> 'endpoints') x (address text, port int)"#,
        &*service.id,
        json(&service)
    );
    insert.execute(db).await.map(drop)
}
