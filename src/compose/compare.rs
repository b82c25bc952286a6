//! Says in which parts two releases differ, or a definition from a release.

use std::collections::BTreeMap;

use super::draft::Draft;
use crate::{
    model::{
        definition::Definition,
        keyring::Opener,
        outcome::Outcome,
        release::{HouseRules, Network, PodSpec, Release},
    },
    render::RenderSettings,
};

/// The parts in which a definition differs from a release, or why it can't be released. Of the
/// settings it needs only the pool, and without its keys it compares all but the secrets.
pub fn differences(
    definition: &Definition,
    released: &Release,
    settings: &RenderSettings,
    salt: &str,
) -> Result<Vec<String>, Outcome> {
    let next = |is_blind: bool| -> Result<Release, Outcome> {
        let mut draft = Draft::new(definition, Some(released), settings, salt);
        if is_blind {
            draft.opener = Opener::Blind;
        }
        draft.house_rules = released.pod_spec().map_or_else(HouseRules::default, |spec| spec.house_rules.clone());
        draft.take_all(&BTreeMap::new(), released.pod_spec().and_then(|spec| spec.dns.clone()))?;
        // The names that a newer version gives are no change of the definition's.
        draft.release.network.has_unique_targets = released.network.has_unique_targets;
        Ok(draft.release)
    };
    match next(false) {
        Ok(next) if released.sealed.is_none() => Ok(all_changes(released, &next)),
        Err(obstacle) if settings.keys.opens_any() => Err(obstacle),
        // One of the two has secrets that can't be opened here, so they are left out of both.
        _ => {
            let blind = next(true)?;
            Ok(all_changes(&without_secrets(released.clone()), &without_secrets(blind)))
        }
    }
}

fn all_changes(old: &Release, new: &Release) -> Vec<String> {
    let parts = changed_parts(old, new);
    if parts.is_empty() && old != new { vec!["other settings".into()] } else { parts }
}

/// Whatever is derived from a secret goes too, such as the digests in the template.
fn without_secrets(mut release: Release) -> Release {
    release.take_secrets();
    release.sealed = None;
    if let Some(pod) = &mut release.pod {
        pod.spec.imports.clear();
        pod.secret = None;
        pod.revision.clear();
        pod.template.take();
    }
    release
}

/// The parts that have a name of their own for users, in alphabetical order.
pub fn changed_parts<'a>(old: &'a Release, new: &'a Release) -> Vec<String> {
    let specs = [old.pod_spec(), new.pod_spec()];
    let routes = |it: &'a Network| (&it.http_rules, &it.tcp_rules, &it.certificates, it.targets(), &it.gateway);
    // A plugin inherits the service's variables, so comparing them would blame it for every change of `env`.
    let plugins = |spec: &'a PodSpec| {
        Vec::from_iter(spec.plugins.iter().map(|(id, kind, it)| (id, kind, &it.image, &it.command, &it.args)))
    };
    let parts = [
        ("autoscaling", old.autoscale != new.autoscale),
        ("command", differ(specs, |spec| (&spec.main.command, &spec.main.args))),
        ("config files", differ(specs, |spec| &spec.files)),
        (
            "cpu or memory",
            differ(specs, |spec| (spec.main.cpu, spec.main.memory, spec.main.cpu_request, spec.main.memory_request)),
        ),
        ("disruption budget", old.has_budget != new.has_budget),
        ("endpoints", old.network.endpoints != new.network.endpoints),
        ("env", differ(specs, |spec| &spec.main.env)),
        ("image", differ(specs, |spec| &spec.main.image)),
        ("labels or annotations", differ(specs, |spec| (&spec.options.labels, &spec.options.annotations))),
        ("plugin configs", old.plugin_configs != new.plugin_configs),
        ("plugins", differ(specs, plugins)),
        ("ports", old.network.ports != new.network.ports),
        ("probes", differ(specs, |spec| &spec.probes)),
        ("pull policy", differ(specs, |spec| spec.options.pull_policy)),
        ("replicas", old.replicas != new.replicas),
        ("resources", differ(specs, |spec| &spec.options.resources)),
        ("retries", old.job.as_ref().map(|job| job.retries) != new.job.as_ref().map(|job| job.retries)),
        ("routes", routes(&old.network) != routes(&new.network)),
        ("schedule", old.timetable() != new.timetable()),
        (
            "security",
            differ(specs, |spec| {
                (spec.run_as_user, spec.fs_group, spec.must_be_restricted(), spec.options.read_only_root)
            }),
        ),
        ("service account", differ(specs, |spec| &spec.options.service_account)),
        ("spread", differ(specs, |spec| spec.options.spread)),
        ("version", old.version != new.version),
        ("volumes", differ(specs, |spec| &spec.volumes)),
    ];
    parts.into_iter().filter(|(_, changed)| *changed).map(|(part, _)| part.to_owned()).collect()
}

/// Whether two pods differ in a part. A pod differs in every part from no pod.
fn differ<'a, T: PartialEq>([old, new]: [Option<&'a PodSpec>; 2], part: impl Fn(&'a PodSpec) -> T) -> bool {
    old.map(&part) != new.map(&part)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::keyring::Keyring,
        testing::{definitions, new_key, release, render_settings},
    };

    #[test]
    fn without_the_key_all_but_the_secrets_are_compared() {
        let keys = Keyring::parse(&new_key()).unwrap();
        let file = |image| {
            format!(
                "services: [{{id: a, image: {image}, args: ['${{PW}}'],
                              env: [{{name: PW, value: old, secret: true}}, {{name: URL, value: 'u:${{PW}}'}}]}}]"
            )
        };
        let whole = release(&definitions(&file("a"))[0]);
        let sealed = whole.to_sealed(&keys).unwrap().unwrap();
        let parts = |image, released: &Release, keys: Keyring, sealing: &Keyring| {
            let mut definition = definitions(&file(image)).remove(0);
            definition.service.env[0].value = sealing.seal("default", &"new".into()).unwrap().unwrap();
            definition.service.env[0].sealed = true;
            differences(&definition, released, &RenderSettings { keys, ..render_settings() }, "salt").unwrap()
        };
        assert_eq!(parts("a", &sealed, Keyring::default(), &keys), [""; 0]);
        assert_eq!(parts("b", &sealed, Keyring::default(), &keys), ["image"]);
        assert_eq!(parts("a", &whole, keys.clone(), &keys), ["env"]);
    }
}
