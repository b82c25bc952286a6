//! Runs the commands of one section of the manual, in their order.

use std::{collections::VecDeque, path::Path};

use super::*;

pub struct Manual<'a> {
    world: &'a World,
    steps: VecDeque<String>,
}

impl<'a> Manual<'a> {
    pub fn section(world: &'a World, page: &str, heading: &str) -> Self {
        let page = std::fs::read_to_string(repository_file(&format!("docs/{page}.md"))).unwrap();
        let section = page.split("\n## ").find(|section| section.starts_with(&format!("{heading}\n"))).unwrap();
        let script = |block: &str| {
            // A block within a list is indented, and its closing fence shows by how much.
            let text = block.split("```").next().unwrap();
            let indent = text.rsplit('\n').next().unwrap();
            Vec::from_iter(text.lines().map(|line| line.strip_prefix(indent).unwrap_or(line))).join("\n")
        };
        Self { world, steps: section.split("```sh\n").skip(1).map(script).collect() }
    }

    /// Runs the next block of commands, which must have `word` in it.
    pub async fn step(&mut self, word: &str) -> Printed {
        let mut shell = tokio::process::Command::from(self.next_command(word));
        tokio::time::timeout(PATIENCE, shell.kill_on_drop(true).output()).await.expect(word).unwrap().into()
    }

    /// The same for a block that is one command, which starts a worker.
    pub async fn worker(&mut self) -> Worker {
        self.world.worker_of(self.next_command("towline worker")).await
    }

    fn next_command(&mut self, word: &str) -> std::process::Command {
        let script = self.steps.pop_front().unwrap();
        assert_has(&script, word);
        let program_folder = Path::new(CURRENT_PROGRAM).parent().unwrap();
        let path = format!("{}:{}", program_folder.display(), stack_setting("PATH"));
        let mut shell = std::process::Command::new("bash");
        shell.args(["-euc", script.trim()]).envs(&self.world.env).env("PATH", path).current_dir(&self.world.folder);
        shell
    }

    pub fn finish(self) {
        assert!(self.steps.is_empty(), "these steps were not followed: {:?}", self.steps);
    }
}
