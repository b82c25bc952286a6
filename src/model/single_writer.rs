//! Keeps an old and a new pod from writing to one volume at once.
//!
//! A stateless service has one claim for all its pods. ReadWriteOnce only ties that to one node, on
//! which any number of pods can mount it.

use super::{
    definition::{Service, ServiceKind, Strategy, VolumeKind},
    name::Id,
    release::Release,
    text,
};

/// Whether just one pod is meant to write to a persistent volume. Such a pod is recreated by default.
pub fn definition_has_one(service: &Service) -> bool {
    let has_one_pod = service.replicas.get() == 1 && service.autoscale.is_none() && service.canary.is_empty();
    has_one_pod && !volumes_of_definition(service).is_empty()
}

pub fn release_has_one(release: &Release) -> bool {
    let has_one_pod = release.replicas == 1 && release.autoscale.is_none() && release.canary.is_none();
    has_one_pod && !volumes_of_release(release).is_empty()
}

pub fn warning_on_definition(service: &Service) -> Option<String> {
    let most_pods = service.autoscale.map_or(service.replicas.get(), |rule| rule.max.get());
    warning(service.strategy(), most_pods, &volumes_of_definition(service))
}

/// How its pods are replaced if the definition names no strategy.
pub fn default_strategy(release: &Release) -> Strategy {
    if release_has_one(release) { Strategy::Recreate } else { Strategy::Rolling }
}

/// A strategy that the definition leaves open is chosen anew for each replacement, so the release's own says nothing.
pub fn warning_on_release(release: &Release, is_strategy_open: bool) -> Option<String> {
    let most_pods = *release.replica_range().end();
    let strategy = if is_strategy_open { default_strategy(release) } else { release.pod_spec()?.strategy };
    warning(strategy, most_pods, &volumes_of_release(release))
}

fn volumes_of_definition(service: &Service) -> Vec<&Id> {
    common_to_all_pods(service.kind, service.volumes.iter().map(|volume| (&volume.name, volume.true_kind())))
}

fn volumes_of_release(release: &Release) -> Vec<&Id> {
    let volumes = release.pod_spec().into_iter().flat_map(|spec| &spec.volumes);
    common_to_all_pods(release.identity.kind, volumes.map(|volume| (&volume.name, volume.kind)))
}

fn common_to_all_pods<'a>(kind: ServiceKind, volumes: impl Iterator<Item = (&'a Id, VolumeKind)>) -> Vec<&'a Id> {
    if kind != ServiceKind::Stateless {
        return Vec::new();
    }
    volumes.filter(|(_, kind)| *kind == VolumeKind::Persistent).map(|(name, _)| name).collect()
}

fn warning(strategy: Strategy, most_pods: u32, volumes: &[&Id]) -> Option<String> {
    let subject = match volumes {
        [] => return None,
        [name] => format!("volume {name} has"),
        names => format!("volumes {} have", text::list(names)),
    };
    match (most_pods, strategy) {
        (0, _) | (1, Strategy::Recreate) => None,
        (1, Strategy::Rolling) => Some(format!(
            "{subject} two writers while pods are replaced, because the new one starts before the old one goes, \
             unless the service has `strategy: recreate`"
        )),
        _ => Some(format!("{subject} up to {most_pods} writers at once; with `kind: stateful` each pod has its own")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{definitions, release};

    #[test]
    fn a_volume_has_two_writers_only_where_the_definition_asks_for_several_pods() {
        let one = "volumes: [{name: a, path: /a}]";
        let cases = [
            (one.to_owned(), Strategy::Recreate, None),
            ("volumes: [{name: a, path: /a, claim: theirs}]".into(), Strategy::Recreate, None),
            (format!("{one}, strategy: rolling"), Strategy::Rolling, Some("volume a has two writers")),
            (
                format!("{one}, canary: [{{weight: 1, seconds: 1}}]"),
                Strategy::Rolling,
                Some("volume a has two writers"),
            ),
            (
                format!("{one}, autoscale: {{max: 2, cpu_percent: 5}}"),
                Strategy::Rolling,
                Some("volume a has up to 2 writers"),
            ),
            (
                format!("{one}, replicas: 3, strategy: recreate"),
                Strategy::Recreate,
                Some("volume a has up to 3 writers"),
            ),
            (format!("{one}, replicas: 0"), Strategy::Rolling, None),
            (
                "volumes: [{name: a, path: /a}, {name: b, path: /b}], replicas: 2".into(),
                Strategy::Rolling,
                Some("volumes a, b have up to 2 writers"),
            ),
            (format!("{one}, kind: stateful"), Strategy::Rolling, None),
            ("volumes: [{name: a, path: /a, type: shared}]".into(), Strategy::Rolling, None),
        ];
        for (fields, strategy, expected) in cases {
            let definition = &definitions(&format!("services: [{{id: a, image: a, {fields}}}]"))[0];
            assert_eq!(definition.service.strategy(), strategy, "{fields}");
            let warning = warning_on_definition(&definition.service);
            assert_eq!(warning.as_deref().and_then(|it| it.split_inclusive("writers").next()), expected);
            assert_eq!(warning_on_release(&release(definition), false), warning);
        }
    }

    #[test]
    fn a_pod_that_was_rolled_out_has_no_second_writer_once_its_strategy_is_left_open() {
        let service = "services: [{id: a, image: a, volumes: [{name: a, path: /a}], strategy: rolling}]";
        let rolled_out = release(&definitions(service)[0]);
        assert!(warning_on_release(&rolled_out, false).is_some());
        assert_eq!(warning_on_release(&rolled_out, true), None);
    }
}
