//! Says in which parts a definition differs from a release.

use std::collections::BTreeMap;

use super::{changes, draft::Draft};
use crate::{
    model::{
        definition::Definition,
        keyring::Opener,
        outcome::Outcome,
        release::{HouseRules, Release},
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
        draft.release.network.take_conventions_of(&released.network);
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
    changes::between(old, new).into_iter().map(|change| change.part.to_owned()).collect()
}

/// Whatever is derived from a secret goes too, such as the digests in the template.
fn without_secrets(mut release: Release) -> Release {
    release.take_secrets();
    release.sealed = None;
    if let Some(pod) = &mut release.pod {
        pod.spec.imports.clear();
        pod.secret = None;
        pod.formulas.clear();
        pod.revision.clear();
        pod.template.take();
    }
    release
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
