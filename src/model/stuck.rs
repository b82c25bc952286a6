//! Why a task gets no further, and what someone can do about it.

use super::{
    outcome::State,
    report::{TaskDetail, TaskSummary, Time, Worker, lack_of_workers},
    text,
};

#[derive(Debug, PartialEq)]
pub struct Remedy {
    /// What holds up the task at the far end of the wait, if that is another.
    pub root_cause: Option<String>,
    pub gives_up: Option<String>,
    pub command: String,
    /// What the command does, as the rest of a sentence.
    pub effect: &'static str,
}

impl TaskDetail {
    /// Why a queued task isn't running, or a running one gets no further.
    pub fn waiting_for(&self, workers: &[Worker]) -> Option<String> {
        if let Some(cause) = stall_of(&self.task, workers) {
            return Some(format!("stalled: it {cause}"));
        }
        if self.task.state != State::Queued {
            return None;
        }
        Some(match (&self.behind, self.due_at) {
            (Some(other), _) => format!("behind {}", describe(other)),
            (_, Some(due)) => format!("paused until {due}"),
            _ if !has_able_worker(workers) => lack_of_workers(workers).unwrap_or_default(),
            _ if self.is_in_inbox => "waiting for a worker to take it from the inbox".into(),
            _ => "waiting for a free slot".into(),
        })
    }

    /// `None` for a task that has ended.
    pub fn remedy(&self, workers: &[Worker], now: Time) -> Option<Remedy> {
        if self.task.state.is_final() {
            return None;
        }
        let root = self.root.as_ref().unwrap_or(&self.task);
        let stall = stall_of(root, workers);
        let lacks_a_slot = root.state == State::Queued && root.message.is_none();
        let (command, effect) = if stall.is_some() || self.is_in_inbox || !has_able_worker(workers) {
            ("towline doctor".into(), "says what is wrong with the pool, and how to mend it")
        } else if lacks_a_slot {
            ("towline tasks --state running".into(), "lists the tasks that hold the slots")
        } else if root.app.is_some() {
            (cancel_command(&root.id), "cancels the release of that task's app, and all of its members go back")
        } else {
            (cancel_command(&root.id), "ends the wait. What that task has changed stays")
        };
        let root_cause = self.root.as_ref().map(|root| match stall {
            Some(cause) => format!("{} {} ({}), which {cause}", root.r#type, root.subject(), root.id),
            None if lacks_a_slot => format!("{}, and waits for a free slot", describe(root)),
            None => describe(root),
        });
        let gives_up = self.gives_up_at.map(|at| format!("in {}, at {at}", text::duration(now.seconds_until(at))));
        Some(Remedy { root_cause, gives_up, command, effect })
    }
}

/// A worker can run tasks without the broker.
fn has_able_worker(workers: &[Worker]) -> bool {
    workers.iter().any(|worker| worker.missing.iter().all(|need| need.starts_with("broker")))
}

fn stall_of<'a>(task: &TaskSummary, workers: &'a [Worker]) -> Option<&'a str> {
    let subject = format!(": task {} ", task.id);
    let mut stalls = workers.iter().flat_map(|worker| &worker.stalls);
    let (_, cause) = stalls.find_map(|line| line.split_once(&subject))?;
    (!task.state.is_final()).then_some(cause)
}

fn describe(task: &TaskSummary) -> String {
    let words =
        format!("{} {} ({}), which is {}: {}", task.r#type, task.subject(), task.id, task.state, task.headline());
    words.trim_end_matches([':', ' ']).into()
}

/// A publisher chooses the id, and an operator will paste this into a shell.
fn cancel_command(id: &str) -> String {
    let end_of_flags = if id.starts_with('-') { "-- " } else { "" };
    format!("towline cancel {end_of_flags}{}", shlex::try_quote(id).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_one_word_in_a_shell() {
        assert_eq!(cancel_command("7f3a-1"), "towline cancel 7f3a-1");
        assert_eq!(cancel_command("-a; $(b)"), "towline cancel -- '-a; $(b)'");
    }
}
