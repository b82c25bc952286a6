//! What other services' rules mean for a service's own, and the certificates that are being served.

use std::collections::BTreeMap;

use super::{Db, Result, parsed};
use crate::model::{
    address::{Address, Domain},
    name::Id,
    release::Identity,
    siblings::Siblings,
};

/// A certificate in the latest release of an open service.
pub struct ServedCertificate {
    pub id: String,
    pub chain: String,
    pub services: Vec<String>,
}

/// Of an open third-party service.
#[derive(serde::Deserialize)]
pub struct ReleasedEndpoints {
    pub id: String,
    pub namespace: String,
    pub addresses: Vec<Address>,
}

impl Db {
    pub async fn released_endpoints(&self) -> Result<Vec<ReleasedEndpoints>> {
        let released = sqlx::query_scalar!(
            "select coalesce(jsonb_agg(jsonb_build_object(
                 'id', s.service_id, 'namespace', s.namespace,
                 'addresses', jsonb_path_query_array(spec, '$.network.endpoints[*].address'))), '[]')
             from towline.service_states s
             join towline.releases r on r.service_id = s.service_id and r.number = s.release
             where s.open and r.revision is null and spec @? '$.network.endpoints[*]'
               and ($1::text is null or s.cluster_number = (select towline.cluster_number($1)))",
            self.cluster()
        );
        parsed(self.run(async |db| released.fetch_one(db).await).await?)
    }

    /// For each domain, the tenant's other services that have a certificate for it. And the domains that overlap
    /// another tenant's, if a wildcard stands for any number of labels.
    pub async fn domain_neighbours(
        &self,
        service: &Identity,
        domains: &[&Domain],
    ) -> Result<(BTreeMap<Domain, Vec<Id>>, Vec<String>)> {
        let ascii = Vec::from_iter(domains.iter().map(|domain| domain.to_string()));
        let find = sqlx::query_scalar!(
            "select towline.domain_neighbours($1, $2, $3)",
            &*service.service_id,
            &*service.tenant_id,
            &ascii
        );
        parsed(self.run(async |db| find.fetch_one(db).await).await?)
    }

    pub async fn siblings(&self, service: &Identity, domains: &[String]) -> Result<Siblings> {
        let find = sqlx::query_scalar!(
            "select towline.siblings($1, $2, $3)",
            &*service.service_id,
            &*service.tenant_id,
            domains
        );
        parsed(self.run(async |db| find.fetch_one(db).await).await?)
    }

    /// By domain, the tenants that both have it.
    pub async fn contested_domains(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let find = sqlx::query_scalar!("select towline.contested_domains()");
        parsed(self.run(async |db| find.fetch_one(db).await).await?)
    }

    pub async fn served_certificates(&self) -> Result<Vec<ServedCertificate>> {
        let served = sqlx::query_as!(
            ServedCertificate,
            r#"select c ->> 'id' as "id!", c ->> 'certificate' as "chain!",
                      array_agg(r.service_id::text order by r.service_id) as "services!"
               from towline.releases r
               join towline.service_states s on s.service_id = r.service_id and s.release = r.number and s.open,
               jsonb_array_elements(r.spec #> '{network,certificates}') c
               where r.spec #> '{network,certificates}' <> '[]' group by 1, 2"#
        );
        self.run(async |db| served.fetch_all(db).await).await
    }

    pub async fn has_certificate(&self, id: &Id) -> Result<bool> {
        let exists = sqlx::query_scalar!(
            r#"select exists (select from towline.certificates where id = $1::text) as "exists!""#,
            &**id
        );
        self.run(async |db| exists.fetch_one(db).await).await
    }
}
