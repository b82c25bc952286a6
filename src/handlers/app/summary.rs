//! What a group's outcome says of each of its apps.

use crate::{
    db::apps::CohortEnd,
    model::{
        app::{self, builds},
        cohort::{Cohort, GivenUp},
        outcome::{Outcome, State},
        run::Cause,
        text,
    },
};

/// Adds the apps to the message. With a single app, the outcome also has the numbers of its releases.
pub fn add(mut outcome: Outcome, ends: &[CohortEnd]) -> Outcome {
    if let [CohortEnd { cohort, .. }] = ends {
        outcome.release = cohort.number;
        outcome.rolled_back_to = restored(cohort).filter(|_| cohort.given_up().is_none());
    }
    let names = app::names(&Vec::from_iter(ends.iter().map(|end| (&*end.cohort.tenant_id, &*end.cohort.app))));
    outcome.and(ends.iter().zip(names).filter_map(|(end, app)| match end.cohort.given_up() {
        Some(given_up) => Some(of_given_up(&app, end, given_up)),
        None => of_kept(&app, end),
    }))
}

pub fn restored(cohort: &Cohort) -> Option<i32> {
    cohort.members.iter().find_map(|member| member.plan.restores).map(|restored| restored.app)
}

fn of_kept(app: &str, CohortEnd { cohort, members, .. }: &CohortEnd) -> Option<String> {
    let running = builds::in_words(members);
    let restores = restored(cohort).map(|number| format!(", which restores release {number}")).unwrap_or_default();
    match (cohort.number, restored(cohort)) {
        (Some(number), _) => Some(format!("{app} is at release {number}{restores}: {running}")),
        (None, Some(number)) => Some(format!("{app} has the pods of its release {number} already: {running}")),
        (None, None) => builds::differ(members).then(|| format!("{app}: {running}")),
    }
}

fn of_given_up(app: &str, CohortEnd { cohort, builds, jobs, members, .. }: &CohortEnd, given_up: &GivenUp) -> String {
    let mut words =
        cohort.number.map_or(format!("the release of {app}"), |number| format!("release {number} of {app}"));
    if !builds.is_empty() {
        words += &format!(" ({})", builds.join(" and "));
    }
    words += &match given_up {
        GivenUp { state: State::Superseded, culprit, .. } => {
            format!(" was superseded ({culprit}: {})", given_up.reason_in_brief())
        }
        GivenUp { state: State::Cancelled, .. } => " was cancelled".into(),
        _ => " failed".into(),
    };
    if !cohort.has_begun_replacing() {
        words += " before any pod was replaced";
    }
    for (cause, what) in [(Cause::ReleaseCommand, "the release command of"), (Cause::Start, "the job")] {
        let services = text::list(jobs.iter().filter(|(_, its)| *its == cause).map(|(service, _)| service));
        if !services.is_empty() {
            words += &format!(", after {what} {services}");
        }
    }
    if let Some(good) = cohort.good_release {
        words += &format!("; the app's last good release is {good}");
    }
    if !members.is_empty() {
        words += &format!("; now {}", builds::in_words(members));
    }
    words
}
