//! What a group's outcome says of each of its apps.

use std::collections::BTreeSet;

use crate::{
    db::apps::CohortEnd,
    model::{
        app::builds,
        cohort::{Cohort, GivenUp, Milestone, release_in_words},
        outcome::{Outcome, State},
        text,
    },
};

/// Adds the apps to the message. With a single app, the outcome also has the numbers of its releases.
pub fn add(mut outcome: Outcome, ends: &[CohortEnd]) -> Outcome {
    if let [CohortEnd { cohort, .. }] = ends {
        outcome.release = cohort.number;
        outcome.rolled_back_to = restored(cohort).filter(|_| cohort.given_up().is_none());
    }
    outcome.and(ends.iter().filter_map(in_words))
}

fn restored(cohort: &Cohort) -> Option<i32> {
    cohort.members.iter().find_map(|member| member.plan.restores).map(|restored| restored.app)
}

fn in_words(CohortEnd { cohort, members }: &CohortEnd) -> Option<String> {
    let Cohort { app, number, .. } = cohort;
    let running = builds::in_words(members);
    let Some(given_up) = cohort.given_up() else {
        let restores = restored(cohort).map(|restored| format!(", which restores release {restored}"));
        return match number {
            Some(number) => {
                Some(format!("app {app} is at release {number}{}: {running}", restores.unwrap_or_default()))
            }
            None => builds::differ(members).then(|| format!("app {app}: {running}")),
        };
    };
    let changing = cohort.members.iter().filter(|member| member.plan.changes);
    let shipped = BTreeSet::from_iter(changing.filter_map(|member| member.plan.build.as_ref()));
    let shipped = if shipped.is_empty() { String::new() } else { format!(" ({})", text::list(shipped)) };
    let end = if given_up.state == State::Failed { "failed".into() } else { format!("was {}", given_up.state) };
    let when = if cohort.has_begun_replacing() { "" } else { " before any pod was replaced" };
    let migrated = text::list(cohort.runners().filter(|it| it.reached >= Milestone::Migrated).map(|it| &it.service_id));
    let migrated = if migrated.is_empty() { migrated } else { format!(", after the release command of {migrated}") };
    let GivenUp { culprit, reason, .. } = given_up;
    let why = if given_up.state == State::Superseded { format!(" ({culprit}: {reason})") } else { String::new() };
    Some(format!("{}{shipped} {end}{why}{when}{migrated}; now {running}", release_in_words(app, *number)))
}
