//! What people are told of an app.

pub mod builds;
pub mod report;

/// Names each of these apps, given with its tenant. Apps of several tenants may have one id.
pub fn names(apps: &[(&str, &str)]) -> Vec<String> {
    let has_several_tenants = apps.windows(2).any(|pair| pair[0].0 != pair[1].0);
    let name = |(tenant, app): &(&str, &str)| {
        if has_several_tenants { format!("app {app} of tenant {tenant}") } else { format!("app {app}") }
    };
    apps.iter().map(name).collect()
}
