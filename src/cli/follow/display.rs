//! Shows the progress of a task, or of a group's members.

use std::{
    collections::{HashMap, HashSet},
    io::IsTerminal,
};

use console::{Color, style};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::{
    cli::output,
    model::{
        app::{self, report::AppProgress},
        outcome::State,
        report::{TaskDetail, TaskSummary},
        run::GAP,
        text,
    },
};

/// With more members than this, a terminal shows only those that are running.
const MOST_LINES: usize = 24;
/// Stands in for a task's id, for the line that is about all of them.
const FOOTER: &str = "";

pub enum Display {
    Live(Live),
    Plain(Plain),
}

impl Display {
    pub fn new(json: bool, leaves_stdout_to_a_job: bool) -> Self {
        let is_terminal = std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
        if !json && is_terminal && !MultiProgress::new().is_hidden() {
            Self::Live(Live { screen: MultiProgress::new(), lines: HashMap::new(), said_phases: HashSet::new() })
        } else {
            Self::Plain(Plain { said: HashMap::new(), uses_stderr: json || leaves_stdout_to_a_job })
        }
    }

    /// Prints what a job has printed.
    pub fn print(&self, lines: &[String]) {
        let print = || {
            for line in lines {
                // Standard output may go to a file, where nobody would see that it is incomplete.
                if line == GAP { output::warn(line) } else { output::print(text::inert_output(line)) }
            }
        };
        match self {
            Self::Live(live) if !lines.is_empty() => live.screen.suspend(print),
            _ => print(),
        }
    }

    /// `reason` says why nothing moves.
    pub fn update(&mut self, detail: Option<&TaskDetail>, reason: Option<&str>) {
        let tasks: &[TaskSummary] = match detail {
            None => &[],
            Some(detail) if detail.members.is_empty() => std::slice::from_ref(&detail.task),
            Some(detail) => &detail.members,
        };
        let apps = detail.map(|detail| &detail.apps[..]).unwrap_or_default();
        match self {
            Self::Live(live) => live.update(apps, tasks, reason),
            Self::Plain(plain) => plain.update(apps, tasks, reason),
        }
    }

    pub fn finish(self, detail: &TaskDetail) {
        match self {
            Self::Live(live) => live.finish(detail),
            Self::Plain(plain) => plain.finish(detail),
        }
    }
}

/// A line for each change, for a pipe.
pub struct Plain {
    /// The last line about each task, by its id.
    said: HashMap<String, String>,
    uses_stderr: bool,
}

impl Plain {
    fn update(&mut self, apps: &[AppProgress], tasks: &[TaskSummary], reason: Option<&str>) {
        for line in phases(apps) {
            self.say_if_new(&line, line.clone());
        }
        for task in tasks {
            if task.state.is_final() {
                self.say_if_new(&task.id, format!("{}: {}", label(task), outcome(task)));
            } else if task.message.is_some() {
                self.say_if_new(&task.id, format!("{}: {}", label(task), task.headline()));
            }
        }
        if let Some(reason) = reason {
            self.say_if_new(FOOTER, reason.to_owned());
        }
    }

    fn say_if_new(&mut self, id: &str, line: String) {
        if self.said.get(id) == Some(&line) {
            return;
        }
        if self.uses_stderr {
            output::warn(&line);
        } else {
            output::say(&line);
        }
        self.said.insert(id.to_owned(), line);
    }

    fn finish(self, TaskDetail { task, members, .. }: &TaskDetail) {
        if self.uses_stderr {
            return;
        }
        // Of a group, only the members' outcomes have been said so far.
        if !members.is_empty() {
            output::say(format_args!("{}: {}", label(task), outcome(task)));
        }
        output::say(format_args!("task {} took {}", task.id, task.took()));
    }
}

/// Lines that change in place, for a terminal.
pub struct Live {
    screen: MultiProgress,
    /// The line of each task, by its id.
    lines: HashMap<String, ProgressBar>,
    /// These stay on the screen.
    said_phases: HashSet<String>,
}

struct Line<'a> {
    id: &'a str,
    spins: bool,
    text: String,
}

impl Live {
    fn update(&mut self, apps: &[AppProgress], tasks: &[TaskSummary], reason: Option<&str>) {
        for line in phases(apps) {
            if self.said_phases.insert(line.clone()) {
                self.screen.suspend(|| output::print(format_args!("{} {line}", style("›").blue())));
            }
        }
        let wanted = live_lines(tasks, reason);
        self.lines.retain(|id, _| wanted.iter().any(|line| line.id == id));
        for Line { id, spins, text } in wanted {
            let bar = self.lines.entry(id.to_owned()).or_insert_with(|| self.screen.add(ProgressBar::new_spinner()));
            let template = if spins { "{spinner:.blue} {wide_msg}" } else { "{wide_msg}" };
            let look = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
            bar.set_style(look.tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "));
            bar.set_message(text);
            bar.tick();
        }
    }

    fn finish(self, TaskDetail { task, members, .. }: &TaskDetail) {
        drop(self.lines);
        _ = self.screen.clear();
        let width = label_width(members).max(label(task).len());
        for task in members.iter().chain([task]) {
            let label = style(label(task)).bold();
            output::print(format_args!("{} {label:width$}  {}", mark(task.state), outcome(task)));
        }
        output::print(style(format_args!("  task {} took {}", text::inert(&task.id), task.took())).dim());
    }
}

/// A line for each phase that an app has entered.
fn phases(apps: &[AppProgress]) -> impl Iterator<Item = String> {
    let names = app::names(&Vec::from_iter(apps.iter().map(|it| (&*it.tenant_id, &*it.app))));
    apps.iter().zip(names).flat_map(|(app, name)| app.phases.iter().map(move |phase| format!("{name}: {phase}")))
}

fn live_lines<'a>(tasks: &'a [TaskSummary], reason: Option<&str>) -> Vec<Line<'a>> {
    let width = label_width(tasks);
    let all_fit = tasks.len() <= MOST_LINES;
    let shown = tasks.iter().filter(|task| all_fit || task.state == State::Running).take(MOST_LINES);
    let mut lines = Vec::from_iter(shown.map(|task| live_line(task, width)));

    let ended = tasks.iter().filter(|task| task.state.is_final()).count();
    let footer = match reason {
        Some(reason) => text::inert(reason),
        None if all_fit => return lines,
        None => format!("{ended} of {} ended", tasks.len()),
    };
    lines.push(Line { id: FOOTER, spins: false, text: format!("{} {footer}", style("!").yellow()) });
    lines
}

/// A running task's line has the spinner in place of a mark.
fn live_line(task: &TaskSummary, width: usize) -> Line<'_> {
    let message = if task.message.is_some() {
        text::inert(task.headline())
    } else {
        style("waiting for its turn").dim().to_string()
    };
    let spins = task.state == State::Running;
    let mark = if spins { String::new() } else { format!("{} ", mark(task.state)) };
    Line { id: &task.id, spins, text: format!("{mark}{:width$}  {message}", style(label(task)).bold()) }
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

fn label(task: &TaskSummary) -> &str {
    task.service_id.as_deref().unwrap_or(&task.r#type)
}

fn label_width(tasks: &[TaskSummary]) -> usize {
    tasks.iter().map(|task| label(task).len()).max().unwrap_or(0)
}

/// The whole outcome, with any log lines indented below it.
fn outcome(task: &TaskSummary) -> String {
    let state = task.state.to_string();
    let mut message = output::indent_log(&text::inert(task.message.as_deref().unwrap_or_default()));
    for note in &task.notes {
        message += &format!("\n  note: {}", text::inert(note));
    }
    match &task.code {
        Some(code) if *code != state => format!("{state} ({code}): {message}"),
        _ => format!("{state}: {message}"),
    }
}
