//! The one function that takes a program a step further.
//!
//! An attempt can die between any two effects, and the next begins at the stored cursor with a new
//! [`Run`]. So each step asks what can be seen whether it still has anything to do.

use std::time::Duration;

use super::{
    Action, Carryover, Course, Effect, Failure, Goal, Next, Pending, Polled, Program, Read, Report, Run, Seen,
    Selection, Setback, Step, Wait, canary, census, check, collector,
    crashes::Crashes,
    evictions, growth, job, plan,
    pods::Look,
    program::no_release,
    removal::{Leftovers, Removal},
    room, routes,
    step::StepResult,
    verdict,
    waiting::Judgement,
};
use crate::{
    model::{
        kind::Key,
        outcome::{Code, Outcome},
        release::Write,
        run::Cause,
    },
    render::{self, bridge},
    store::{Owner, View},
};

/// Names the next effect. `report` is the answer to the one before, if that asked for one.
pub fn advance(program: &Program, run: &mut Run, report: Option<Report>, seen: &Seen) -> Effect {
    if run.cursor == program.cursor {
        run.recall(program, seen);
    }
    let Some(step) = program.steps.get(run.cursor) else { return conclude(program, run, seen.view) };
    match run_step(program, step, run, report, seen) {
        StepResult::Next => {
            if routes::is_proxys_time(step) {
                run.waited_for_proxy += seen.waited.saturating_sub(run.waiting.began());
            }
            run.go_to(run.cursor + 1, seen.waited);
        }
        StepResult::Stay => return advance(program, run, None, seen),
        StepResult::Repeat => {
            let first = program.steps.iter().position(|step| matches!(step, Step::Remove(_)));
            run.go_to(first.unwrap_or_default(), seen.waited);
        }
        StepResult::Leave => return decide_again(program, run),
        StepResult::Do(effect) => return effect,
        StepResult::Await { pending, on, deadline } => {
            return keep_waiting(program, step, run, seen, pending, on, deadline);
        }
        StepResult::Idle { pending, until } => {
            if let Some(interruption) = seen.interruption {
                return Effect::End(program.cut_short(interruption.clone()));
            }
            let look_again_in = until - seen.waited;
            let wait = Wait { pending, on: seen.owner.cloned(), look_again_in, gives_up_in: None, needs_slot: false };
            return Effect::Wait(Box::new(wait));
        }
    }
    Effect::Proceed
}

fn run_step(program: &Program, step: &Step, run: &mut Run, report: Option<Report>, seen: &Seen) -> StepResult {
    if let Some(plan) = program.job()
        && let Some(result) = job::run_step(plan, step, run, report.as_ref(), seen)
    {
        return result;
    }
    if report.is_none()
        && let Some(result) = evictions::attend(program, step, run, seen)
    {
        return result;
    }
    if report.is_none()
        && let Some(result) = canary::failure_in_promotion(program, step, run, seen)
    {
        return result;
    }
    let view = seen.view;
    let until_own = |pending: Option<Pending>, deadline| until(pending, seen.owner.cloned(), deadline);
    match (step, report, seen.goal) {
        // Answers to the last effect.
        (
            Step::Shrink { .. }
            | Step::AwaitSurge
            | Step::AwaitRoom { .. }
            | Step::AwaitReady
            | Step::AwaitVacancy(_)
            | Step::AwaitCanaryGone,
            Some(Report::Done),
            _,
        ) => StepResult::Stay,
        (_, Some(Report::Done), _) => StepResult::Next,
        (_, Some(Report::Failed(outcome)), _) => StepResult::Do(fail(program, step, run, outcome)),
        (_, Some(Report::Warning(warning)), _) => {
            run.waiting.warning = warning;
            run.waiting.note_read(seen.waited);
            StepResult::Stay
        }
        (Step::AwaitStarts { .. }, Some(Report::Dependencies(starting)), _) => {
            run.waiting.note_read(seen.waited);
            if starting.is_empty() { StepResult::Next } else { StepResult::Stay }
        }
        (_, Some(Report::Dependencies(ids)), Some(goal)) => {
            let services = ids.iter().map(|id| Owner::new(&goal.release.identity.namespace, id)).collect();
            run.crashes = Some(Crashes::new(services, &goal.release, view, seen.view_of));
            StepResult::Stay
        }
        (_, Some(Report::Answers(answers)), _) => {
            run.comparison.take(answers, seen.waited);
            StepResult::Stay
        }
        (Step::Survey(clean_up), Some(Report::Survey(survey)), _) => {
            let selection = Selection::of_clean_up(clean_up, survey.own.clone());
            run.removal = Removal::new(selection, clean_up.deadline, view);
            run.removal.survey = survey;
            StepResult::Next
        }
        (Step::ConfirmRemoval, Some(Report::Objects(objects)), _) => {
            run.waiting.note_read(seen.waited);
            match run.removal.take_list(objects, seen.waited) {
                Leftovers::None => StepResult::Next,
                Leftovers::ToRemove => StepResult::Repeat,
                Leftovers::Leaving => StepResult::Stay,
            }
        }
        (Step::DeleteNamespaces, Some(Report::Occupied(occupied)), _) => {
            let (deletions, remarks) = run.removal.decide_on_namespaces(&occupied);
            run.remarks.extend(remarks);
            write(deletions)
        }
        (Step::AwaitNamespaces, Some(Report::Namespaces(uids)), _) => {
            run.waiting.note_read(seen.waited);
            run.removal.survey.created.retain(|(_, uid)| uids.contains(uid));
            StepResult::Stay
        }
        (_, Some(_), _) => StepResult::Do(Effect::End(Outcome::failed(Code::Internal, "a step got the wrong answer"))),

        // Steps that need no release.
        (Step::AwaitDependencies { services, deadline }, None, _) => {
            until_each(verdict::dependencies(services, seen.view_of), *deadline)
        }
        (Step::AwaitStarts { services, deadline }, None, _) => {
            until_each(verdict::starts(services, seen.view_of), *deadline)
        }
        (Step::Pause { seconds }, None, _) => routes::pause(*seconds, run, seen),
        (Step::TakeFromSiblings(takings), None, _) => write(routes::takeover(takings, run, seen)),
        (Step::Checkpoint, None, _) => StepResult::Do(Effect::Checkpoint(run.cursor + 1)),
        (Step::LetDependantsGo, None, _) => StepResult::Do(Effect::LetDependantsGo),
        (Step::NudgePods { round }, None, _) => write(plan::nudges(view, *round)),
        (Step::MarkStable, None, _) => {
            run.findings.is_stable = true;
            StepResult::Next
        }
        (Step::ReleaseDomains, None, goal) => {
            run.findings.domains = Some(plan::served_domains(goal, view));
            StepResult::Next
        }
        (Step::EditCredentials(edit), None, _) => write(vec![Action::EditCredentials(edit.clone())]),
        (Step::ApplyPolicy, None, _) => write(vec![Action::ApplyPolicy]),
        (Step::RemovePolicy, None, _) => write(vec![Action::RemovePolicy]),
        (Step::Admit(also), None, goal) => write(plan::admission(goal, also, seen.owner)),

        (Step::AwaitTarget(services), None, _) => poll(Polled::Endpoints, services.clone()),
        (Step::AwaitRecords, None, _) => job::await_records(run, seen),
        (Step::AwaitRunsEnded, None, _) => job::await_runs_ended(run, seen),
        (
            Step::AwaitEarlierJobs
            | Step::CreateJob { .. }
            | Step::RecordStart
            | Step::AwaitJob
            | Step::RecordEnd
            | Step::DeleteJob
            | Step::AwaitJobGone,
            None,
            _,
        ) => StepResult::Do(Effect::End(Outcome::failed(Code::Internal, "a step lacks its Job"))),

        // Removal.
        (Step::SelectUnwanted | Step::SelectAllThatRuns, None, goal) => {
            let deadline = goal.map_or(Selection::DEFAULT_DEADLINE, |goal| goal.release.removal_deadline());
            let unwanted = Selection::unwanted(seen.owner, goal);
            let selection = if *step == Step::SelectAllThatRuns { unwanted.with_jobs() } else { unwanted };
            run.removal = Removal::new(selection, deadline, view);
            StepResult::Next
        }
        (Step::Survey(clean_up), None, _) => StepResult::Do(Effect::Read(Read::Survey(clean_up.clone()))),
        (Step::Remove(tier), None, _) => write(run.removal.deletions(*tier)),
        (Step::AwaitCollector, None, _) => {
            until_each(run.removal.await_collector(run.waiting.began(), seen), run.removal.deadline)
        }
        (Step::Sweep, None, _) => write(run.removal.sweep()),
        (Step::AwaitGone(tier), None, _) => until_each(run.removal.await_gone(*tier, seen), run.removal.deadline),
        (Step::ConfirmRemoval, None, _) if run.waiting.has_read() => {
            until(Some(run.removal.await_listed()), None, run.removal.deadline)
        }
        (Step::ConfirmRemoval, None, _) => StepResult::Do(Effect::Read(Read::Objects(run.removal.selection.clone()))),
        (Step::DeleteNamespaces, None, _) => {
            let names = run.removal.survey.created.iter().map(|(name, _)| name.clone()).collect();
            StepResult::Do(Effect::Read(Read::Occupied(names)))
        }
        (Step::AwaitNamespaces, None, _) => until(run.removal.await_namespaces(), None, run.removal.deadline),
        (Step::ReleaseNames, None, _) => {
            run.findings.names_are_free = true;
            run.remarks.extend(run.removal.remark_on_copies());
            StepResult::Next
        }

        // Steps towards a release.
        (_, None, None) => StepResult::Do(Effect::End(program.cut_short(no_release()))),
        (Step::AwaitVacancy(parts), None, Some(goal)) => match verdict::vacancy(goal, parts, view) {
            Some(pending) => collector::await_with_sweep(parts, pending, goal.release.removal_deadline(), run, seen),
            None => StepResult::Next,
        },
        (Step::Apply(parts), None, Some(goal)) => write(plan::apply(goal, parts, view, run.writes())),
        (Step::Scale { from }, None, Some(goal)) => write(plan::scale(goal, *from, view, run.writes())),
        (Step::Empty, None, Some(goal)) => write(plan::empty(goal, view)),
        (Step::AwaitEmpty, None, Some(goal)) => {
            until_own(verdict::emptiness(goal, view), goal.release.removal_deadline())
        }
        (Step::Bridge(bridge), None, Some(goal)) => {
            let manifests = bridge::objects(&goal.release, bridge, seen.settings);
            write(plan::apply_these(goal, manifests.iter(), view, run.writes()))
        }
        (Step::AwaitEndpoints, None, Some(goal)) => poll(Polled::Endpoints, plan::services_with_endpoints(goal)),
        (Step::Surge, None, Some(goal)) => write(plan::surge(goal, view, run.writes())),
        (Step::Shrink { .. }, None, Some(goal)) => Look { program, goal, run, seen }.shrink(),
        (Step::AwaitSurge, None, Some(goal)) => Look { program, goal, run, seen }.await_surge(),
        (Step::AwaitReady, None, Some(goal)) => Look { program, goal, run, seen }.await_ready(),
        (Step::AwaitRoom { remedy }, None, Some(goal)) => room::await_room(*remedy, Look { program, goal, run, seen }),
        (Step::ReplaceInPlace, None, Some(goal)) => write(room::replacement_in_place(goal, run, view)),
        (Step::AwaitCapacity, None, Some(goal)) => growth::await_capacity(goal, run, seen),
        (Step::AwaitCount, None, Some(goal)) => Look { program, goal, run, seen }.await_count(),
        (Step::Settle, None, Some(goal)) => Look { program, goal, run, seen }.settle(),
        (Step::AwaitRoutes | Step::AwaitShift, None, Some(goal)) => routes::run_step(program, step, goal, run, seen),
        (Step::AwaitListeners, None, Some(goal)) => routes::await_listeners(program, goal, run, seen),
        (Step::AwaitIssuer, None, Some(goal)) => poll(Polled::Certificates, routes::secrets_to_issue(program, goal)),
        (Step::Shift { weight }, None, Some(goal)) => {
            let manifests = render::canary::network_at(*weight, &goal.release, seen.settings);
            write(plan::apply_these(goal, manifests.iter(), view, run.writes()))
        }
        (Step::Check { verdict }, None, Some(goal)) => match verdict {
            None => check::set_aside(program, run, seen),
            Some(verdict) if verdict.state.is_good() => check::pass(program, goal, run),
            Some(failure) => StepResult::Do(fail(program, step, run, failure.clone())),
        },
        (Step::AwaitAnswers, None, Some(goal)) => canary::await_answers(program, goal, run, seen),
        (Step::AwaitCanary, None, Some(goal)) => canary::await_up(program, goal, run, seen),
        (Step::Hold { seconds }, None, Some(goal)) => canary::hold(program, *seconds, goal, run, seen),
        (Step::DeleteCanaryService, None, Some(goal)) => write(canary::deletion_of_service(goal, run, view)),
        (Step::AwaitCanaryGone, None, Some(goal)) => canary::await_gone(goal, run, seen),
        (Step::Prune(parts), None, Some(goal)) => {
            let stale = plan::prunable(goal, parts, view).into_iter();
            write(stale.filter(|object| !run.deleted.contains(&object.uid)).map(Action::Delete).collect())
        }
    }
}

/// Whether any of these steps would write, or wait for pods, if they ran now.
pub fn has_work(steps: &[Step], goal: &Goal, view: &View, writes: &[Write]) -> bool {
    steps.iter().any(|step| match step {
        Step::Apply(parts) => !plan::apply(goal, parts, view, writes).is_empty(),
        Step::Prune(parts) => !plan::prunable(goal, parts, view).is_empty(),
        Step::Scale { .. } => !census::has_count(&goal.release, view),
        Step::AwaitReady => !verdict::is_ready(&goal.release, view, writes),
        Step::AwaitCount => !verdict::serves(verdict::count(&goal.release, view, None).as_ref()),
        Step::AwaitCanary => !canary::is_up(&goal.release, view, writes),
        Step::AwaitCanaryGone => !canary::surplus(&goal.release, view).is_empty(),
        Step::AwaitRoutes => routes::have_work(goal, view, writes),
        Step::AwaitListeners => routes::unserved_listener(goal, view).is_some(),
        Step::AwaitVacancy(_) | Step::AwaitCapacity | Step::AwaitIssuer | Step::MarkStable | Step::ReleaseDomains => {
            false
        }
        _ => true,
    })
}

fn write(actions: Vec<Action>) -> StepResult {
    if actions.is_empty() { StepResult::Next } else { StepResult::Do(Effect::Write(actions)) }
}

fn poll(condition: fn(Vec<Key>) -> Polled, keys: Vec<Key>) -> StepResult {
    if keys.is_empty() { StepResult::Next } else { StepResult::Do(Effect::Poll(condition(keys))) }
}

fn until(pending: Option<Pending>, on: Option<Owner>, deadline: Duration) -> StepResult {
    match pending {
        Some(pending) => StepResult::Await { pending, on, deadline },
        None => StepResult::Next,
    }
}

/// For a wait that goes through several services, and names the one that it has come to.
fn until_each(obstacle: Option<(Owner, Pending)>, deadline: Duration) -> StepResult {
    match obstacle {
        Some((owner, pending)) => StepResult::Await { pending, on: Some(owner), deadline },
        None => StepResult::Next,
    }
}

fn keep_waiting(
    program: &Program,
    step: &Step,
    run: &mut Run,
    seen: &Seen,
    pending: Pending,
    on: Option<Owner>,
    deadline: Duration,
) -> Effect {
    // What has befallen the stable pods says nothing of a Job's, or a canary's.
    let view = match step {
        Step::AwaitCanary | Step::AwaitAnswers | Step::Hold { .. } => &seen.view.canary_side(),
        _ if program.job().is_some() => &View::default(),
        _ => seen.view,
    };
    let pending = run.waiting.pod_history.review(pending, view);
    // A Job that has begun is ended and recorded first.
    let interruption = seen.interruption.filter(|_| !matches!(step, Step::AwaitJob | Step::AwaitJobGone));
    // A slow load balancer uses up none of the time that the pods have.
    let due = if routes::is_proxys_time(step) { deadline } else { deadline + run.waited_for_proxy };
    match (run.waiting.judge(&pending, seen.waited, due), interruption) {
        (Judgement::Hopeless, _) => {
            Effect::Fail { outcome: Outcome::failed(pending.code, pending.message), log: pending.log }
        }
        (Judgement::Overdue, _) => Effect::Fail { outcome: pending.timed_out(deadline), log: pending.log },
        (_, Some(interruption)) => Effect::End(program.cut_short(interruption.clone())),
        (Judgement::Read(read), None) => Effect::Read(read),
        (Judgement::GoOn { look_again_in, is_stalled }, None) => {
            let needs_slot = !is_stalled && !program.waits_for_others();
            let gives_up_in = Some(due.saturating_sub(seen.waited));
            let pending = if is_stalled { pending } else { pending.in_brief() };
            Effect::Wait(Box::new(Wait { pending, on, look_again_in, gives_up_in, needs_slot }))
        }
    }
}

fn fail(program: &Program, step: &Step, run: &Run, outcome: Outcome) -> Effect {
    // A check that can't run has not passed.
    if let Some(effect) = check::after_job(program, Some(outcome.clone()), run) {
        return effect;
    }
    let Some(way_back) = program.way_back_at(run.cursor) else { return Effect::End(program.cut_short(outcome)) };
    let outcome = outcome.and(program.ships.iter().map(|build| format!("the task shipped {build}")));
    let (findings, withheld) = run.findings.clone().split();
    let failure = Failure {
        setback: setback(step, &outcome),
        outcome,
        way_back: way_back.clone(),
        pins_services: program.pins_services(),
        opens_ports: program.steps.iter().any(|step| matches!(step, Step::Admit(_))),
        withheld,
    };
    let next = Next::WayBack(Box::new(failure));
    let Program { notes, facts, .. } = program.clone();
    let carryover = Carryover { next, notes, facts, stragglers: run.stragglers.clone() };
    Effect::DecideAgain(findings, Some(carryover))
}

fn setback(step: &Step, outcome: &Outcome) -> Setback {
    match step {
        Step::AwaitReady
        | Step::AwaitRoom { .. }
        | Step::AwaitCount
        | Step::AwaitSurge
        | Step::Settle
        | Step::Check { .. }
        | Step::AwaitAnswers
        | Step::AwaitCanary
        | Step::Hold { .. } => Setback::Unhealthy,
        Step::Shrink { .. } if outcome.code == Some(Code::StillTerminating) => Setback::Unhealthy,
        _ => Setback::Refused,
    }
}

fn decide_again(program: &Program, run: &Run) -> Effect {
    Effect::DecideAgain(run.findings.clone(), Carryover::after_success(program, run.stragglers.clone()))
}

fn conclude(program: &Program, run: &Run, view: &View) -> Effect {
    let outcome = match &program.course {
        Course::Preparing => return decide_again(program, run),
        Course::Job(plan) => {
            if let Some(effect) = check::after_job(program, plan.outcome.clone(), run) {
                return effect;
            }
            // The recorded outcome has the facts already.
            return match &plan.outcome {
                Some(outcome) if plan.cause == Cause::Run || !outcome.state.is_good() => {
                    Effect::End(outcome.clone().and(&run.remarks).noting(&program.notes))
                }
                _ => decide_again(program, run),
            };
        }
        Course::Forward { .. } if program.sequel.is_some() => return decide_again(program, run),
        Course::Forward { success, .. } => success.clone().and(&run.remarks),
        Course::Back { failure, to: Some(number) } => {
            let failure = Outcome { rolled_back_to: Some(*number), ..failure.clone() };
            failure.and([format!("rolled back to release {number}")]).naming(program.ships.clone()).and(&run.remarks)
        }
        Course::Back { failure, to: None } => {
            failure.clone().and(["what the task had created was removed, except volumes"])
        }
    };
    Effect::End(run.stragglers.qualify(outcome.and(&program.facts).noting(&program.notes), view))
}
