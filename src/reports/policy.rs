//! What a tenant's namespace has been given, and whether its row asks for anything else.

use crate::{
    db::{self, Db, policies::AppliedPolicy},
    model::{
        definition::{Isolation, Policy},
        setting::Setting,
        text,
    },
};

/// A row that is only defined protects nobody, so it has a setting of its own, which says so.
pub async fn in_force(db: &Db, tenant: &str) -> db::Result<Vec<Setting>> {
    let defined = match db.policy(tenant).await? {
        None => return Ok(Vec::new()),
        Some(defined) => defined,
    };
    let state = db.policy_state(tenant).await?;
    let applied = db.applied_policy(tenant).await?.filter(|_| state.is_current);
    let mut settings = Vec::from_iter(applied.iter().flat_map(of_applied));
    let wanted = match (&defined, applied.map(|applied| applied.policy)) {
        (Err(mistake), _) => mistake.to_string(),
        (Ok(defined), Some(Some(applied))) if *defined == applied => return Ok(settings),
        (Ok(defined), None) if !defined.has_rules() && defined.isolated != Some(true) => return Ok(settings),
        (Ok(defined), Some(None)) => {
            let words = format!("{}; an earlier version has applied it, and kept no record", in_words(defined));
            settings.push(Setting::new("tenant's row has", words));
            return Ok(settings);
        }
        (Ok(defined), _) => in_words(defined),
    };
    settings.push(Setting::new(NOT_APPLIED, format!("{wanted}; `apply_tenant` puts it in force")));
    Ok(settings)
}

pub const NOT_APPLIED: &str = "not yet in force";

fn of_applied(applied: &AppliedPolicy) -> Vec<Setting> {
    let Some(row) = applied.policy.clone() else { return Vec::new() };
    let isolated = match applied.isolation {
        Some(Isolation::Strict) => Some(true),
        Some(Isolation::FromTenants) => None,
        None => row.isolated.map(|_| false),
    };
    Setting::of_policy(&Policy { pod_security: applied.pod_security, isolated, ..row })
}

fn in_words(policy: &Policy) -> String {
    let settings = Setting::of_policy(policy);
    if settings.is_empty() { "the default policy".into() } else { text::list(settings.iter().map(|it| &it.value)) }
}
