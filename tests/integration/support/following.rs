//! A command whose output is read while it runs.

use std::{ffi::OsStr, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

use super::*;

pub struct Following {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Following {
    pub fn new(world: &World, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut command = Command::from(world.command(&[]));
        let mut child =
            command.args(args).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub async fn line(&mut self) -> String {
        let mut line = String::new();
        timeout(PATIENCE, self.stdout.read_line(&mut line)).await.expect("a line comes").unwrap();
        line.trim_end().to_owned()
    }

    /// The rest of its output, and its exit status.
    pub async fn end(mut self) -> (String, i32) {
        let mut rest = String::new();
        timeout(PATIENCE, self.stdout.read_to_string(&mut rest)).await.expect("the command ends").unwrap();
        (rest, self.child.wait().await.unwrap().code().unwrap())
    }
}
