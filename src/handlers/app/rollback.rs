//! Which of an app's releases a `group_rollback` brings back. Every member comes to the same one, because none changes
//! before all have chosen.

use crate::{
    db::apps::{AppHistory, Recorded},
    handlers::{Input, Need, Result},
    model::{
        cohort::Restored,
        outcome::{Code, Outcome},
    },
};

/// The inner error ends the task.
pub fn target(input: &Input) -> Result<std::result::Result<Restored, Outcome>> {
    if let Some(chosen) = input.seat.and_then(|seat| seat.own.plan.restores) {
        return Ok(Ok(chosen));
    }
    let history = Need::AppHistory.met_by(&input.facts.app_history)?;
    Ok(choose(history).map(|chosen| Restored { app: chosen.number, own: chosen.own }))
}

fn choose(AppHistory { app, wanted, releases }: &AppHistory) -> std::result::Result<&Recorded, Outcome> {
    let not_found = |reason: String| {
        Outcome::failed(Code::ReleaseNotFound, format!("{reason}; `towline history --app` lists those that are kept"))
    };
    if let Some(wanted) = wanted {
        return match releases.iter().find(|release| release.number == *wanted) {
            Some(release) if release.good => Ok(release),
            Some(_) => Err(not_found(format!("release {wanted} of app {app} was never good"))),
            None => Err(not_found(format!("app {app} has no release {wanted}"))),
        };
    }
    let good = Vec::from_iter(releases.iter().filter(|release| release.good));
    let (in_force, earlier) = good.split_at(good.iter().take_while(|release| release.is_in_force).count());
    let was_given_up = releases.iter().take_while(|release| !release.good).any(|release| release.was_undone);
    // Going back again would go further than anyone has asked for, or return to the release that was just left.
    let undone_to =
        if was_given_up { in_force.first().map(|it| it.number) } else { in_force.iter().find_map(|it| it.restores) };
    if let Some(number) = undone_to {
        return Err(Outcome::skipped(format!(
            "the latest change of app {app} was already undone, back to its release {number}; \
             name a release to go elsewhere"
        )));
    }
    earlier
        .iter()
        .find(|release| release.has_run)
        .copied()
        .ok_or_else(|| not_found(format!("app {app} has no earlier good release whose pods differ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Oldest first. `=` is good and in force, `+` good, `-` given up, `.` a rollback that has failed, `?` made
    /// while the app was closed. A digit after it is the release that it restores.
    fn chosen(history: &str, wanted: Option<i32>) -> String {
        let recorded = |(word, number): (&str, i32)| Recorded {
            number,
            good: word.starts_with(['=', '+', '?']),
            restores: word[1..].parse().ok(),
            own: None,
            was_undone: word == "-",
            has_run: word != "?",
            is_in_force: word.starts_with('='),
        };
        let mut releases = Vec::from_iter(history.split(' ').zip(1..).map(recorded));
        releases.reverse();
        match choose(&AppHistory { app: "shop".into(), wanted, releases }) {
            Ok(release) => release.number.to_string(),
            Err(outcome) => outcome.state.to_string(),
        }
    }

    #[test]
    fn a_rollback_goes_back_by_one_change_and_never_by_two() {
        assert_eq!(chosen("+ ? =", None), "1");
        let cases = [
            ("+ + =", "2"),
            ("+ = =", "1"),
            ("+ - =", "1"),
            ("+ = .", "1"),
            ("+ +", "2"),
            ("+ + -", "2"),
            ("+ = -", "skipped"),
            ("+ = - .", "skipped"),
            ("= + =1", "skipped"),
            ("+ = =2", "skipped"),
            ("=", "failed"),
            ("-", "failed"),
        ];
        for (history, expected) in cases {
            assert_eq!(chosen(history, None), expected, "{history}");
        }
        assert_eq!([1, 2, 4].map(|wanted| chosen("+ - =", Some(wanted))), ["1", "failed", "failed"]);
    }
}
