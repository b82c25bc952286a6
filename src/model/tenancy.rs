//! Which namespace a tenant may use. Whoever lives in one can read its Secrets, and mount its claims.

use k8s_openapi::api::core::v1::Namespace;

use super::{
    labels,
    outcome::{Code, Outcome},
};

#[derive(Debug, PartialEq)]
pub enum Standing {
    Own,
    /// The tenant may use it, and it is to get the tenant's label, which has other tenants keep it out.
    Unlabelled,
    Foreign,
}

/// `is_inherited` says that the tenant used the namespace before that took a label.
pub fn standing(namespace: &Namespace, tenant: &str, is_inherited: bool) -> Standing {
    let is_default = tenant == "default" && namespace.metadata.name.as_deref() == Some("default");
    match namespace.metadata.labels.as_ref().and_then(|all| all.get(labels::TENANT)) {
        Some(labelled) if labelled == tenant => Standing::Own,
        // The label may be all that lets another pool's tenant stay.
        Some(_) if is_inherited => Standing::Own,
        None if is_inherited || is_default => Standing::Unlabelled,
        _ => Standing::Foreign,
    }
}

pub fn refusal(namespace: &str, tenant: &str) -> Outcome {
    let message = format!(
        "namespace {namespace} was not made for tenant {tenant}: give the tenant another `namespace`, or hand this \
         one and all its Secrets over by the label {}={tenant}",
        labels::TENANT
    );
    Outcome::failed(Code::NotOurs, message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tenant_has_only_a_namespace_with_its_label_or_one_that_it_had_before() {
        let cases = [
            ("shop", Some("acme"), "acme", false, Standing::Own),
            ("acme", None, "acme", false, Standing::Foreign),
            ("acme", Some("other"), "acme", false, Standing::Foreign),
            ("acme", None, "acme", true, Standing::Unlabelled),
            ("acme", Some("other"), "acme", true, Standing::Own),
            ("default", None, "default", false, Standing::Unlabelled),
            ("default", None, "acme", false, Standing::Foreign),
            ("default", Some("acme"), "default", false, Standing::Foreign),
            ("monitoring", None, "default", false, Standing::Foreign),
        ];
        for (name, label, tenant, is_inherited, expected) in cases {
            let labels = label.map(|label| json!({labels::TENANT: label}));
            let namespace = serde_json::from_value(json!({"metadata": {"name": name, "labels": labels}})).unwrap();
            assert_eq!(standing(&namespace, tenant, is_inherited), expected, "{name} {label:?} {tenant}");
        }
    }
}
