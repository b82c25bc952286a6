//! Chooses the build that each of a draft's images stands for.

use std::collections::BTreeSet;

use super::draft::Draft;
use crate::model::{
    definition::PullPolicy,
    image::{Digest, Lookups, Pinning},
    name::Image,
    outcome::{Code, Outcome},
    release::{Build, Builds, Container, Release},
};

/// What bears on the choice, beside the registries' answers.
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    /// The release whose pod the draft has begun with.
    pub last: Option<&'a Release>,
    pub task_id: &'a str,
    /// New pods are made whatever the builds are.
    pub makes_pods: bool,
    /// The draft's image and version were rolled back, so its tag may have another build than the pods.
    pub was_rolled_back: bool,
    /// The last pod is in use, so that another one is no matter of course.
    pub is_in_use: bool,
}

/// Why a tag is resolved anew.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    NewImage,
    NewVersion,
    AlwaysPulls,
}

impl Draft<'_> {
    pub fn tags_to_resolve(&self, last: Option<&Release>) -> BTreeSet<Image> {
        if self.settings.pinning == Pinning::Off {
            return BTreeSet::new();
        }
        let containers = self.release.pod_spec().into_iter().flat_map(|spec| spec.containers());
        containers.filter(|it| self.reason(it, last).is_some()).map(|it| it.image.clone()).collect()
    }

    /// `lookups` has the answers for [`Draft::tags_to_resolve`]. Any further tag in it is taken as if it were
    /// always pulled.
    pub fn take_builds(&mut self, lookups: &Lookups, occasion: Occasion) -> Result<(), Outcome> {
        let Some(pod) = &self.release.pod else { return Ok(()) };
        let mut builds = pod.builds.clone();
        if self.settings.pinning == Pinning::Off && occasion.makes_pods {
            builds = Builds::new();
        }
        let mut notes = Vec::new();
        for container in pod.spec.containers() {
            let image = &container.image;
            let Some(lookup) = lookups.get(image) else { continue };
            let reason = self.reason(container, occasion.last).unwrap_or(Reason::AlwaysPulls);
            let chosen = match lookup {
                Ok(digest) => resolved(digest, reason, builds.get(image), occasion),
                Err(cause) => {
                    let trouble = format!("{image} was not resolved to a digest, because {cause}");
                    if self.settings.pinning == Pinning::Require {
                        return Err(Outcome::failed(Code::ImageUnresolved, trouble));
                    }
                    let chosen = unresolved(reason, pod.spec.pull_policy(container), occasion);
                    let sequel = match (&chosen, reason) {
                        (Some(_), _) => "the nodes pull it anew",
                        (None, Reason::NewImage) => "it keeps its pull policy",
                        (None, _) => "a new `version` has the nodes pull it anew",
                    };
                    notes.push(format!("{trouble}; {sequel}"));
                    chosen
                }
            };
            builds.extend(chosen.map(|build| (image.clone(), build)));
        }
        self.notes.extend(notes);
        self.set_builds(builds)?;
        if occasion.makes_pods {
            self.settings.pin(&mut self.release, self.salt)?;
        }
        Ok(())
    }

    fn reason(&self, container: &Container, last: Option<&Release>) -> Option<Reason> {
        let spec = self.release.pod_spec().filter(|_| container.image.can_move())?;
        let has_image = |last: &&Release| last.pod_spec().is_some_and(|it| it.has_image(&container.image));
        match last.filter(has_image) {
            None => Some(Reason::NewImage),
            Some(last) if last.version != self.release.version => Some(Reason::NewVersion),
            Some(_) => (spec.pull_policy(container) == PullPolicy::Always).then_some(Reason::AlwaysPulls),
        }
    }
}

/// `None` leaves the image as it is. That is for pods that report no build, if nothing else speaks for new ones.
fn resolved(digest: &Digest, reason: Reason, known: Option<&Build>, occasion: Occasion) -> Option<Build> {
    let is_comparable = known.and_then(Build::digest).is_some();
    let stays = reason == Reason::AlwaysPulls && !is_comparable && occasion.is_in_use && !occasion.makes_pods;
    (!stays).then(|| Build::Digest(digest.clone()))
}

/// Whatever pulls anew counts as another build, so that the release command runs for it.
fn unresolved(reason: Reason, policy: PullPolicy, occasion: Occasion) -> Option<Build> {
    let pulls_anew = reason == Reason::NewVersion
        || (policy == PullPolicy::Always && (occasion.makes_pods || occasion.was_rolled_back));
    pulls_anew.then(|| Build::PulledFor(occasion.task_id.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        render::{RenderSettings, job::template_digest},
        testing::{definitions, digest, render_settings},
    };

    /// Upgrades an open service, while its registry has that build, or can't be reached.
    fn upgrade(last: Option<&Release>, fields: &str, build: Option<u8>, pinning: Pinning) -> Result<Release, Outcome> {
        let definition = definitions(&format!("services: [{{id: web, {fields}}}]")).remove(0);
        let settings = RenderSettings { pinning, ..render_settings() };
        let mut draft = Draft::new(&definition, last, &settings, "salt");
        draft.take_all(&Default::default(), None)?;
        let answer = build.map(digest).ok_or("it is down".to_owned());
        let lookups = draft.tags_to_resolve(last).into_iter().map(|image| (image, answer.clone())).collect();
        let makes_pods = last.and_then(Release::revision) != draft.release.revision();
        let task_id = &format!("after {:?}", last.and_then(Release::revision));
        draft.take_builds(
            &lookups,
            Occasion { last, task_id, makes_pods, was_rolled_back: false, is_in_use: last.is_some() },
        )?;
        Ok(draft.release)
    }

    fn next(last: Option<&Release>, fields: &str, build: Option<u8>) -> Release {
        upgrade(last, fields, build, Pinning::Prefer).unwrap()
    }

    /// The build that the template names, or else its tag, and the pull policy.
    fn pulls(release: &Release) -> String {
        let main = &release.pod.as_ref().unwrap().template["spec"]["containers"][0];
        let image = main["image"].as_str().unwrap();
        let build = image.split_once("@sha256:").map_or(image, |(_, hex)| &hex[..2]);
        format!("{build} {}", main["imagePullPolicy"].as_str().unwrap())
    }

    const VARIABLE: &str = "env: [{name: A, value: b}]";

    #[test]
    fn a_tag_is_resolved_anew_only_for_a_new_image_a_new_version_or_a_policy_of_always() {
        let cases = [
            ("image: 'a:1'", "image: 'a:1'".to_owned(), "01 IfNotPresent"),
            ("image: 'a:1'", format!("image: 'a:1', {VARIABLE}"), "01 IfNotPresent"),
            ("image: 'a:1'", "image: 'a:2'".into(), "02 IfNotPresent"),
            ("image: 'a:1'", "image: 'a:1', version: b".into(), "02 IfNotPresent"),
            ("image: a", "image: a".into(), "02 IfNotPresent"),
            ("image: 'a:1', pull_policy: always", "image: 'a:1', pull_policy: always".into(), "02 Always"),
            ("image: localhost/a", "image: localhost/a, version: b".into(), "localhost/a Always"),
        ];
        for (first, second, expected) in cases {
            assert_eq!(pulls(&next(Some(&next(None, first, Some(1))), &second, Some(2))), expected, "{second}");
        }
    }

    #[test]
    fn a_plugins_tag_is_resolved_too() {
        let release = next(None, "image: localhost/a, plugins: [{id: p, image: 'p:1'}]", Some(1));
        let image = &release.pod.unwrap().template["spec"]["initContainers"][0]["image"];
        assert_eq!(*image, format!("p:1@{}", digest(1)));
    }

    #[test]
    fn whatever_pulls_anew_is_another_pod_for_the_release_command() {
        let cases = [
            ("image: 'a:1'", "image: 'a:1', version: b".to_owned(), "a:1 Always", true),
            ("image: 'a:1'", "image: 'a:2'".into(), "a:2 IfNotPresent", true),
            ("image: a", format!("image: a, {VARIABLE}"), "a Always", true),
            ("image: a", "image: a".into(), "01 IfNotPresent", false),
        ];
        for (first, second, expected, is_new) in cases {
            let last = next(None, first, Some(1));
            let release = next(Some(&last), &second, None);
            assert_eq!(pulls(&release), expected, "{second}");
            assert_eq!(template_digest(&release, "") != template_digest(&last, ""), is_new, "{second}");
        }
    }

    #[test]
    fn a_release_without_a_digest_is_compared_by_what_its_pods_report() {
        let mut last = upgrade(None, "image: a", Some(1), Pinning::Off).unwrap();
        assert_eq!(pulls(&last), "a Always");
        assert_eq!(next(Some(&last), "image: a", Some(2)), last);
        last.pod.as_mut().unwrap().learn(&[("a".parse().unwrap(), digest(1))].into());
        assert_eq!(next(Some(&last), "image: a", Some(1)), last);
        assert_eq!(pulls(&next(Some(&last), "image: a", Some(2))), "02 IfNotPresent");
    }

    #[test]
    fn an_unresolved_latest_that_was_rolled_back_is_pulled_anew() {
        let choose = |was_rolled_back| {
            let occasion = Occasion { last: None, task_id: "t", makes_pods: false, was_rolled_back, is_in_use: true };
            unresolved(Reason::AlwaysPulls, PullPolicy::Always, occasion)
        };
        assert_eq!([false, true].map(choose), [None, Some(Build::PulledFor("t".into()))]);
    }

    #[test]
    fn require_refuses_a_tag_that_is_not_resolved() {
        let refusal = upgrade(None, "image: a", None, Pinning::Require).unwrap_err();
        assert_eq!(refusal.code, Some(Code::ImageUnresolved));
        assert!(upgrade(None, &format!("image: 'a@{}'", digest(1)), None, Pinning::Require).is_ok());
    }
}
