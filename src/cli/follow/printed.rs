//! The output of a task's jobs, for someone who waits for that task.

use std::collections::HashMap;

use crate::{
    db::Db,
    model::{outcome::Code, report::TaskDetail},
};

#[derive(Default)]
pub struct Printer {
    /// The last event that was taken of each task.
    seen: HashMap<String, i64>,
}

impl Printer {
    /// The lines that have come since the last call, those of a group's members behind their service. It takes them
    /// out of the outcomes, so that they show only once.
    pub async fn news(&mut self, db: &Db, detail: &mut TaskDetail) -> Vec<String> {
        if detail.runs.is_empty() && detail.members.is_empty() {
            return Vec::new();
        }
        // After an outage, the next call catches up.
        let Ok(printed) = db.printed(&detail.task.id, &self.seen).await else { return Vec::new() };
        let mut news = Vec::new();
        for message in printed {
            let member = detail.members.iter().find(|member| member.id == message.task_id);
            let prefix = member.map(|member| format!("{} | ", member.subject())).unwrap_or_default();
            news.extend(message.lines.split('\n').map(|line| format!("{prefix}{line}")));
            self.seen.insert(message.task_id, message.event);
        }

        let of_jobs =
            [Code::ReleaseCommandFailed, Code::CheckFailed, Code::JobFailed].map(|code| Some(code.to_string()));
        for task in detail.members.iter_mut().chain([&mut detail.task]) {
            if self.seen.contains_key(&task.id) && (task.state.is_good() || of_jobs.contains(&task.code)) {
                task.message = Some(task.headline().to_owned());
            }
        }
        // A group quotes the last lines of a member.
        if detail.members.iter().any(|member| self.seen.contains_key(&member.id) && of_jobs.contains(&member.code)) {
            detail.task.message = Some(detail.task.headline().to_owned());
        }
        news
    }
}
