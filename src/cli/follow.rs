//! Follows a task to its end: live lines on a terminal, and plain ones in a pipe.

use std::{
    collections::HashMap,
    io::IsTerminal,
    time::{Duration, Instant},
};

use console::{Color, style};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{Session, output, printed::Printer};
use crate::{
    db::Db,
    model::{
        outcome::State,
        report::{TaskDetail, TaskSummary, lack_of_workers},
        run::GAP,
        text,
    },
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long things may stand still before the reason is looked up and shown.
const EXPLAIN_INTERVAL: Duration = Duration::from_secs(1);
/// With more members than this, a terminal shows only those that are running.
const MOST_LINES: usize = 24;

impl Session {
    pub(super) async fn follow(&self, db: &Db, id: &str) -> anyhow::Result<State> {
        let mut display = Display::new(self.out.json, self.is_running_a_command);
        let mut printer = Printer::default();
        let (mut explained, mut reason) = (Instant::now(), None);
        let detail = loop {
            let found = match db.task(id).await {
                Err(error) if error.is_outage() => Err(error),
                found => Ok(found?),
            };
            if explained.elapsed() >= EXPLAIN_INTERVAL {
                reason = match &found {
                    Ok(detail) => explain(db, detail.as_ref()).await,
                    Err(error) => Some(error.to_string()),
                };
                explained = Instant::now();
            }
            let mut detail = found.ok().flatten();
            if let Some(detail) = detail.as_mut().filter(|_| !self.out.json) {
                // The last lines come before the outcome, so they are never missed.
                display.print(&printer.news(db, detail).await);
            }
            display.update(detail.as_ref(), reason.as_deref());
            let members = detail.as_ref().map_or(0, |detail| detail.members.len() as u32);
            match detail {
                Some(detail) if detail.task.state.is_final() => break detail,
                _ => tokio::time::sleep(POLL_INTERVAL * (1 + members / 100)).await,
            }
        };
        display.finish(&detail);
        if self.out.json {
            self.out.show(&detail, String::new);
        }
        Ok(detail.task.state)
    }
}

/// Why nothing moves, if nothing does.
async fn explain(db: &Db, detail: Option<&TaskDetail>) -> Option<String> {
    let workers = db.workers().await.ok()?;
    let own_reason = detail
        .filter(|detail| detail.members.is_empty() && detail.due_at.is_none())
        .and_then(|detail| detail.waiting_for(&workers));
    lack_of_workers(&workers).or(own_reason)
}

fn label(task: &TaskSummary) -> &str {
    task.service_id.as_deref().unwrap_or(&task.r#type)
}

/// The whole outcome, with any log lines indented below it.
fn outcome(task: &TaskSummary) -> String {
    let code = task
        .code
        .as_ref()
        .filter(|code| **code != task.state.to_string())
        .map(|code| format!(" ({code})"))
        .unwrap_or_default();
    format!(
        "{}{code}: {}",
        task.state,
        text::inert(task.message.as_deref().unwrap_or_default()).replace('\n', "\n    | ")
    )
}

enum Display {
    Live {
        screen: MultiProgress,
        lines: HashMap<String, ProgressBar>,
    },
    /// Remembers what it last said about each task. It may have to speak on standard error.
    Plain {
        said: HashMap<String, String>,
        aside: bool,
    },
}

impl Display {
    fn new(json: bool, leaves_stdout_to_a_job: bool) -> Self {
        match !json
            && std::io::stdout().is_terminal()
            && std::io::stderr().is_terminal()
            && !MultiProgress::new().is_hidden()
        {
            true => Self::Live { screen: MultiProgress::new(), lines: HashMap::new() },
            false => Self::Plain { said: HashMap::new(), aside: json || leaves_stdout_to_a_job },
        }
    }

    fn print(&self, lines: &[String]) {
        let print = || {
            for line in lines {
                // Standard output may go to a file, where nobody would see that it is incomplete.
                if line == GAP { output::warn(line) } else { output::print(text::inert_output(line)) }
            }
        };
        match self {
            Self::Live { screen, .. } if !lines.is_empty() => screen.suspend(print),
            _ => print(),
        }
    }

    fn update(&mut self, detail: Option<&TaskDetail>, reason: Option<&str>) {
        let tasks = detail
            .map_or(&[][..], |it| if it.members.is_empty() { std::slice::from_ref(&it.task) } else { &it.members });
        match self {
            Self::Plain { said, aside } => {
                let progress = |task: &TaskSummary| match task.state.is_final() {
                    true => Some(format!("{}: {}", label(task), outcome(task))),
                    false => task.message.as_ref().map(|_| format!("{}: {}", label(task), task.headline())),
                };
                let news = tasks
                    .iter()
                    .filter_map(|task| Some((task.id.clone(), progress(task)?)))
                    .chain(reason.map(|it| (String::new(), it.to_owned())));
                for (_, line) in news.filter(|(id, line)| said.insert(id.clone(), line.clone()).as_ref() != Some(line))
                {
                    if *aside { output::warn(line) } else { output::say(line) }
                }
            }
            Self::Live { screen, lines } => {
                let width = tasks.iter().map(|task| label(task).len()).max().unwrap_or(0);
                let shown = tasks
                    .iter()
                    .filter(|task| tasks.len() <= MOST_LINES || task.state == State::Running)
                    .take(MOST_LINES);
                let mut wanted =
                    Vec::from_iter(shown.map(|task| (&*task.id, task.state == State::Running, live_line(task, width))));
                let ended = tasks.iter().filter(|task| task.state.is_final()).count();
                let footer = reason
                    .map(text::inert)
                    .or_else(|| (tasks.len() > MOST_LINES).then(|| format!("{ended} of {} ended", tasks.len())));
                wanted.extend(footer.map(|footer| ("", false, format!("{} {}", style("!").yellow(), footer))));

                lines.retain(|id, _| wanted.iter().any(|(wanted, ..)| wanted == id));
                for (id, spins, message) in wanted {
                    let line = lines.entry(id.to_owned()).or_insert_with(|| screen.add(ProgressBar::new_spinner()));
                    let template = if spins { "{spinner:.blue} {wide_msg}" } else { "{wide_msg}" };
                    line.set_style(
                        ProgressStyle::with_template(template)
                            .unwrap_or_else(|_| ProgressStyle::default_spinner())
                            .tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "),
                    );
                    line.set_message(message);
                    line.tick();
                }
            }
        }
    }

    fn finish(self, TaskDetail { task, members, .. }: &TaskDetail) {
        match self {
            Self::Plain { aside: true, .. } => {}
            Self::Plain { .. } => {
                members.first().inspect(|_| output::say(format_args!("{}: {}", label(task), outcome(task))));
                output::say(format_args!("task {} took {}", task.id, task.took()));
            }
            Self::Live { screen, lines } => {
                drop(lines);
                _ = screen.clear();
                let width = members.iter().chain([task]).map(|task| label(task).len()).max().unwrap_or(0);
                for task in members.iter().chain([task]) {
                    output::print(format_args!(
                        "{} {:width$}  {}",
                        mark(task.state),
                        style(label(task)).bold(),
                        outcome(task)
                    ));
                }
                output::print(style(format_args!("  task {} took {}", text::inert(&task.id), task.took())).dim());
            }
        }
    }
}

fn mark(state: State) -> impl std::fmt::Display {
    let (mark, colour) = match state {
        State::Queued | State::Running => ("·", Color::White),
        State::Succeeded | State::Skipped => ("✓", Color::Green),
        State::Superseded | State::Cancelled => ("-", Color::Yellow),
        State::Failed | State::TimedOut | State::Rejected => ("✗", Color::Red),
    };
    style(mark).fg(colour)
}

/// A running task's line has the spinner in place of a mark.
fn live_line(task: &TaskSummary, width: usize) -> String {
    let message = if task.message.is_some() {
        text::inert(task.headline())
    } else {
        style("waiting for its turn").dim().to_string()
    };
    let mark = if task.state == State::Running { String::new() } else { format!("{} ", mark(task.state)) };
    format!("{mark}{:width$}  {message}", style(label(task)).bold())
}
