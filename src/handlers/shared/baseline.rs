//! Asks the old pods what the new ones will be asked, before the first write.

use super::{
    facts::{Need, Result},
    input::Input,
};
use crate::{
    controller::{Commit, Decision},
    model::{
        answers::{self, Question},
        cohort::Milestone,
        release::Release,
    },
    rollout::{Course, Step},
};

/// Enough to notice an app that fails now and then.
const MOST_PODS: usize = 3;

/// Gives a program that watches new pods the questions that they must not answer with a 5xx. A rollback gets none.
pub fn add(mut decision: Decision, input: &Input) -> Result {
    let Decision::Run(program, Commit::State(Some(goal), record)) = &mut decision else { return Ok(decision) };
    if record.restores.is_some()
        || !matches!(program.course, Course::Forward { .. })
        || input.is_before(Milestone::Replacing)
    {
        return Ok(decision);
    }
    let judges_canary = program.steps.iter().any(|step| matches!(step, Step::AwaitAnswers | Step::Hold { .. }));
    let canary = goal.release.canary_side().filter(|_| judges_canary);
    let judged = canary.as_ref().or(program.steps.contains(&Step::Settle).then_some(&goal.release));
    let Some(judged) = judged else { return Ok(decision) };

    let mut questions = Question::all_for(judged);
    // The pods of an unproven candidate are no measure, and the stable ones may be gone by now.
    record.sound_paths = if input.situation().has_unproven_pods() {
        input.service.state().sound_paths.clone()
    } else {
        ask_old_pods(input, &questions, judged)?
    };
    questions.retain(|question| record.sound_paths.contains(&question.path));
    program.questions = questions;
    Ok(decision)
}

fn ask_old_pods(input: &Input, questions: &[Question], judged: &Release) -> Result<Vec<String>> {
    let Some(old) = input.base().filter(|old| old.revision() != judged.revision()) else { return Ok(Vec::new()) };
    let serving = input.view.pods().filter(|(object, pod)| pod.ready && !object.terminating);
    let mut asked = Vec::new();
    for (object, _) in serving.filter(|(_, pod)| Some(&*pod.revision) == old.revision()).take(MOST_PODS) {
        let for_old = questions.iter().filter_map(|question| question.for_predecessor(old));
        asked.extend(for_old.map(|question| (object.key.clone(), question)));
    }
    if asked.is_empty() {
        return Ok(Vec::new());
    }
    Ok(answers::sound_paths(Need::Answers(asked).met_by(&input.facts.answers)?))
}
