//! Lists of tasks in which a failure stands for all that has followed from it.

use std::collections::HashMap;

use maud::{Markup, html};

use super::parts::{href, task_row, task_rows};
use crate::model::{outcome::State, report::TaskSummary, text};

/// How many of one cause's consequences are named.
const NAMED: usize = 100;

pub struct Cause<'a> {
    pub task: &'a TaskSummary,
    consequences: Vec<&'a TaskSummary>,
}

/// The tasks in their order, less the members that have failed only because of another. Those go with the failure at
/// the far end of that. If it is not among these tasks, they come last, and go with each other.
pub fn fold(tasks: &[TaskSummary]) -> Vec<Cause<'_>> {
    let (consequences, others): (Vec<_>, Vec<_>) = tasks.iter().partition(|task| task.is_consequence());
    let mut causes = Vec::from_iter(others.into_iter().map(|task| Cause { task, consequences: Vec::new() }));
    let mut places = HashMap::<&str, usize>::from_iter(causes.iter().map(|cause| &*cause.task.id).zip(0..));
    let mut culprits =
        HashMap::from_iter(consequences.iter().filter_map(|it| Some((&*it.id, it.caused_by.as_deref()?))));
    for task in consequences {
        let root = far_end(&task.id, &mut culprits);
        match places.get(root).and_then(|place| causes.get_mut(*place)) {
            Some(cause) => cause.consequences.push(task),
            None => {
                places.insert(root, causes.len());
                causes.push(Cause { task, consequences: Vec::new() });
            }
        }
    }
    causes
}

/// Each id on the way then leads straight there, so that a chain of thousands is walked once.
fn far_end<'a>(mut id: &'a str, culprits: &mut HashMap<&'a str, &'a str>) -> &'a str {
    let mut passed = Vec::new();
    while let Some(culprit) = culprits.remove(id) {
        passed.push(std::mem::replace(&mut id, culprit));
    }
    culprits.extend(passed.into_iter().filter(|earlier| *earlier != id).map(|earlier| (earlier, id)));
    id
}

pub fn has_gone_wrong(task: &TaskSummary) -> bool {
    matches!(task.state, State::Failed | State::TimedOut | State::Rejected | State::Cancelled)
}

pub fn table(causes: &[Cause]) -> Markup {
    task_rows(causes.iter().map(|cause| task_row(cause.task, consequences(cause))))
}

fn consequences(Cause { task, consequences }: &Cause) -> Markup {
    let verb = if task.is_consequence() { "fared the same" } else { "failed with it" };
    html! {
        @if !consequences.is_empty() { details.consequences {
            summary { (text::count(consequences.len(), "other service")) " " (verb) }
            ul { @for task in consequences.iter().take(NAMED) {
                li { a href=(href("tasks", &task.id)) { (task.subject()) } ": " (text::clip(task.headline(), 160)) }
            } }
            @if let Some(group) = &task.group_id { a href=(href("tasks", group)) { "Open the group" } }
        } }
    }
}
