//! Which change a service's trouble is likeliest to come from, and what to do about it. Commands are in backticks.

use crate::{
    compose::changes::RESTART,
    model::{
        app::report::AppRelease,
        outcome::State,
        release::ServiceState,
        report::{ReleaseSummary, ServiceDetail},
        run::Cause,
    },
};

/// Scaling, rules and restarts seldom make pods fail, so an earlier change is the likelier cause.
pub fn last_change(releases: &[ReleaseSummary]) -> Option<&ReleaseSummary> {
    let leaves_pods_alone = |release: &ReleaseSummary| {
        ["horizontal_scaling", "refreshhpa", "apply_rule", "resume"].contains(&&*release.cause)
            || release.changes.as_deref() == Some(RESTART)
    };
    releases.iter().find(|release| !leaves_pods_alone(release)).or(releases.first())
}

/// For a service in trouble. `of_app` is the latest release of its app.
pub fn remedy(detail: &ServiceDetail, of_app: Option<&AppRelease>, has_secrets: bool) -> String {
    let (service, id) = (&detail.service, &detail.service.service_id);
    let release = service.way_to_release();
    if service.canary.as_ref().is_some_and(|canary| canary.status == "abnormal") {
        return format!(
            "`towline abort {id}` takes the canary out of traffic. Or correct the definition, and {release}."
        );
    }
    if service.drift.is_some() {
        return format!(
            "`towline converge {id}` undoes the drift. If that is not enough, correct the definition, and {release}."
        );
    }
    let change = last_change(&detail.releases);
    if let Some(change) = change.filter(|change| has_not_run_since(detail, change)) {
        let number = change.number;
        return format!("The run that failed was before release {number}. `towline run {id}` tries that release now.");
    }
    let can_be_undone = |change: &&ReleaseSummary| {
        let has_good_before = detail.releases.iter().any(|it| it.good && it.number < change.number);
        change.restores.is_none() && change.changes.is_some() && has_good_before
    };
    let Some(change) = change.filter(can_be_undone) else {
        return format!("Remove the cause. If it is in the definition, correct that, and {release}.");
    };
    let rollback = match service.tenant_id.as_ref().zip(service.app.as_ref()) {
        Some((tenant, app)) if of_app.is_some_and(|latest| latest.has_made(id, change.number)) => {
            format!("towline rollback --tenant {tenant} --app {app}")
        }
        // The app's rollback would undo another change.
        _ => format!("towline rollback {id}"),
    };
    let may_be_secret = |changes: &str| has_secrets && (changes.contains("env") || changes.contains("config files"));
    let secrets = if change.changes.as_deref().is_some_and(may_be_secret) {
        ", and with `--secrets` also their secrets"
    } else {
        ""
    };
    format!(
        "If that change is the cause, `{rollback}` brings back the pods before it{secrets}. \
         Or correct the definition, and {release}."
    )
}

/// Whether the service is a job whose trouble is only that of a run from before the change.
fn has_not_run_since(detail: &ServiceDetail, change: &ReleaseSummary) -> bool {
    let is_blocked = detail.schedule.as_ref().is_none_or(|schedule| schedule.obstacle.is_some());
    let has_failed = |state| matches!(state, State::Failed | State::TimedOut);
    let failed = detail.runs.iter().find(|run| run.cause != Cause::ReleaseCommand && has_failed(run.state));
    !is_blocked && failed.is_some_and(|run| run.started_at.seconds_until(change.created_at) > 0.0)
}

/// For a service whose SQL differs: that this may be what has just been given up.
pub fn caution(state: &ServiceState, of_app: Option<&AppRelease>) -> Option<String> {
    let undone = match (of_app, state.withdrawn.last()) {
        (Some(latest), _) if !latest.good && latest.ended_at.is_some() => {
            format!("Release {} of its app was given up", latest.number)
        }
        (_, Some(withdrawn)) => {
            let named = withdrawn.release.map_or(withdrawn.image.to_string(), |number| format!("release {number}"));
            if withdrawn.is_canary {
                format!("The canary of {named} was aborted")
            } else {
                format!("It was rolled back from {named}")
            }
        }
        _ => return None,
    };
    Some(format!("{undone}. Unless SQL has been corrected since, releasing it brings the same fault back."))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::json::merged;

    fn time(hour: i32) -> String {
        format!("2026-01-01T{hour:02}:00:00Z")
    }

    /// Release `n` is made at `n` o'clock, with the changes at that place.
    fn detail(changes: &[&str], more: Value) -> ServiceDetail {
        let release = |(changes, number): (&&str, i32)| {
            json!({"number": number, "cause": "rolling_upgrade", "task_id": "t", "good": true, "replicas": 1,
                   "changes": changes, "created_at": time(number)})
        };
        let mut releases = Vec::from_iter(changes.iter().zip(1..).map(release));
        releases.reverse();
        let service = json!({"service_id": "web", "tenant_id": "acme", "status": "abnormal", "replicas": 1,
            "ready_replicas": 0, "keeps_crashing": false, "open": true, "releases": releases, "endpoints": [],
            "routes": [], "dependencies": [], "dependants": [], "runs": [], "stale": false});
        serde_json::from_value(merged(service, more)).unwrap()
    }

    fn app_release(good: bool, changes: Option<&str>) -> AppRelease {
        let release = json!({"number": 7, "task_id": "g", "cause": "group_upgrade", "good": good, "builds": [],
            "created_at": time(2), "ended_at": time(3),
            "members": [{"service_id": "web", "release": 2, "changes": changes}]});
        serde_json::from_value(release).unwrap()
    }

    #[test]
    fn a_restart_hides_no_change_and_a_secret_comes_back_only_when_asked_for() {
        let detail = detail(&["new", "env (PW changed)", RESTART], json!({}));
        assert_eq!(last_change(&detail.releases).unwrap().number, 2);
        let names_secrets = |has_secrets| remedy(&detail, None, has_secrets).contains("`--secrets`");
        assert_eq!([true, false].map(names_secrets), [true, false]);
    }

    #[test]
    fn an_app_is_rolled_back_only_if_its_latest_release_has_made_the_change() {
        let detail = detail(&["new", "image"], json!({"app": "shop"}));
        let advice = |latest| remedy(&detail, Some(&latest), false);
        assert!(advice(app_release(true, Some("image"))).contains("`towline rollback --tenant acme --app shop`"));
        assert!(advice(app_release(true, None)).contains("`towline rollback web`"));
        assert!(!advice(app_release(true, None)).contains("towline upgrade"));
    }

    #[test]
    fn a_job_is_not_blamed_on_a_change_that_came_after_its_failure() {
        let advice = |hour| {
            let run = json!({"id": "r", "name": "r", "service_id": "web", "cause": "schedule", "state": "failed",
                             "output": "", "started_at": time(hour)});
            let schedule = json!({"schedule": "@daily", "time_zone": "UTC", "overlap": "forbid"});
            remedy(&detail(&["new", "command"], json!({"runs": [run], "schedule": schedule})), None, false)
        };
        assert!(advice(1).contains("`towline run web`") && advice(3).contains("`towline rollback web`"));
    }

    #[test]
    fn what_an_app_has_given_up_comes_with_a_caution() {
        let caution = |good| caution(&ServiceState::default(), Some(&app_release(good, None)));
        assert_eq!(caution(true), None);
        assert!(caution(false).unwrap().starts_with("Release 7 of its app was given up."));
    }
}
