//! Warns of a volume that an old and a new pod write to at once.
//!
//! A stateless service has one claim for all its pods. ReadWriteOnce only ties that to one node, on
//! which any number of pods can mount it.

use super::{
    definition::{Service, ServiceKind, Strategy, VolumeKind},
    name::Id,
    release::Release,
    text,
};

pub fn of_definition(service: &Service) -> Option<String> {
    warning(service.kind, service.strategy, service.volumes.iter().map(|volume| (&volume.name, volume.kind)))
}

pub fn of_release(release: &Release) -> Option<String> {
    let spec = release.pod_spec()?;
    warning(release.identity.kind, spec.strategy, spec.volumes.iter().map(|volume| (&volume.name, volume.kind)))
}

fn warning<'a>(
    kind: ServiceKind,
    strategy: Strategy,
    volumes: impl Iterator<Item = (&'a Id, VolumeKind)>,
) -> Option<String> {
    if kind != ServiceKind::Stateless || strategy != Strategy::Rolling {
        return None;
    }
    let names = Vec::from_iter(volumes.filter(|(_, kind)| *kind == VolumeKind::Persistent).map(|(name, _)| name));
    let subject = match names.as_slice() {
        [] => return None,
        [name] => format!("volume {name} has"),
        names => format!("volumes {} have", text::list(names)),
    };
    Some(format!(
        "{subject} two writers while pods are replaced, because the new one starts before the old one goes, \
         unless the service has `strategy: recreate`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{definitions, release};

    #[test]
    fn only_a_persistent_volume_of_a_rolling_stateless_service_has_two_writers() {
        let cases = [
            ("volumes: [{name: a, path: /a}, {name: b, path: /b, type: memory}]", Some("volume a has two writers")),
            ("volumes: [{name: a, path: /a}, {name: b, path: /b}]", Some("volumes a, b have two writers")),
            ("volumes: [{name: a, path: /a}], strategy: recreate", None),
            ("volumes: [{name: a, path: /a}], kind: stateful", None),
            ("volumes: [{name: a, path: /a, type: shared}]", None),
        ];
        for (fields, expected) in cases {
            let definition = &definitions(&format!("services: [{{id: a, image: a, {fields}}}]"))[0];
            let warning = of_definition(&definition.service);
            assert_eq!(warning.as_deref().and_then(|it| it.split(" while").next()), expected);
            assert_eq!(of_release(&release(definition)), warning);
        }
    }
}
