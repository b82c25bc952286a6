//! `GET /api/v1/services/{id}/logs`.

use crate::support::{journal::Journal, *};

struct Stream {
    response: reqwest::Response,
    unread: Vec<u8>,
}

impl Stream {
    async fn open(worker: &Worker, path: &str) -> Self {
        let request = http_client().build().unwrap().get(format!("{}/api/v1/services/{path}", worker.url));
        Self { response: request.send().await.unwrap(), unread: Vec::new() }
    }

    /// `None` at its end.
    async fn entry(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return Some(serde_json::from_slice(&Vec::from_iter(self.unread.drain(..=end))).unwrap());
            }
            self.unread.extend(tokio::time::timeout(PATIENCE, self.response.chunk()).await.unwrap().unwrap()?);
        }
    }

    async fn line(&mut self) -> String {
        text(&self.entry().await.unwrap()["line"])
    }
}

async fn lines(worker: &Worker, path: &str) -> Vec<String> {
    let mut stream = Stream::open(worker, path).await;
    let mut lines = Vec::new();
    while let Some(entry) = stream.entry().await {
        lines.push(text(entry.get("line").or(entry.get("notice")).unwrap_or(&entry)));
    }
    lines
}

#[tokio::test]
async fn lines_come_masked_and_as_text_with_each_option() {
    let (world, journal) = (World::new().await, Journal::new().await);
    let worker = world.worker(&[]).await;
    let command = journal.command(r#"echo "<b>\"$PASSWORD"; echo second; hold first; echo later; hold crash; exit 3"#);
    let password = "env: [{name: PASSWORD, value: hunter2, secret: true}]";
    world
        .define(&format!("{{id: web, image: localhost/web:1, settle_seconds: 0, command: {command}, {password}}}"))
        .await;
    world.define_other_tenant().await;
    assert_eq!(lines(&worker, "web/logs").await, ["web has no container that runs"]);
    world.run("start", "web").await.is("succeeded");
    until_equal(async || lines(&worker, "web/logs").await, ["<b>\"[secret]", "second"]).await;

    let mut following = Stream::open(&worker, "web/logs?follow&tail=1").await;
    assert_eq!(following.response.headers()["content-type"], "application/jsonl; charset=utf-8");
    assert_eq!(following.line().await, "second");
    journal.open("first");
    let later = following.entry().await.unwrap();
    assert_eq!(later["pod"], name(&world.object("pods", "web").await));
    assert_eq!(lines(&worker, &format!("web/logs?since={}", text(&later["time"]))).await, ["later"]);

    let body = json!({"service_id": "web", "command": journal.command("echo of the run; hold run")});
    let run = world.send_with("run", body).await;
    assert_eq!(following.line().await, "of the run");
    let mut of_run = Stream::open(&worker, &format!("web/logs?follow=true&run={run}")).await;
    assert_eq!(of_run.line().await, "of the run");
    journal.open("run");
    assert_eq!(of_run.entry().await, None);
    assert_eq!(lines(&worker, &format!("web/logs?run={run}")).await, ["of the run"]);

    journal.open("crash");
    until_equal(async || lines(&worker, "web/logs?previous=true&tail=1").await, ["later"]).await;
    let refused = [
        ("nothing/logs".into(), 404),
        (format!("other/logs?run={run}"), 404),
        ("web/logs?tail=-1".into(), 400),
        ("web/logs?since=soon".into(), 400),
        ("web/logs?follow&previous".into(), 400),
    ];
    for (path, status) in refused {
        assert_eq!(Stream::open(&worker, &path).await.response.status(), status, "{path}");
    }
}

#[tokio::test]
async fn streams_are_bounded_and_a_reader_that_takes_nothing_holds_up_nobody() {
    let world = World::new().await;
    let worker = world.worker(&[]).await;
    // It prints 9 MB, which is more than all buffers between it and a reader hold.
    let flood = r#"[sh, -c, 'trap exit TERM; yes $(printf %03000d 0) | head -3000; echo done; sleep 999 & wait']"#;
    world
        .define(&format!(
            "{{id: web, image: localhost/web:1, settle_seconds: 0, command: {flood}}}, {{id: idle, {IDLE}}}"
        ))
        .await;
    world.define_other_tenant().await;
    world.run("start", "web").await.is("succeeded");
    until_equal(async || lines(&worker, "web/logs?tail=1").await, ["done"]).await;

    let mut stalled = Stream::open(&worker, "web/logs?follow").await;
    stalled.line().await;
    let mut open = Vec::new();
    let refusal = loop {
        let stream = Stream::open(&worker, "idle/logs?follow").await;
        if !stream.response.status().is_success() {
            break stream.response;
        }
        open.push(stream);
        assert!(open.len() < 100);
    };
    assert_eq!((open.len(), refusal.status().as_u16()), (30, 429));
    assert_has(&refusal.text().await.unwrap(), "32 of the tenant's logs");
    assert_eq!(Stream::open(&worker, "other/logs").await.response.status(), 200);
    world.run("start", "idle").await.is("succeeded");

    // The stalled reader's pod is let go by itself, and each of the others as it hangs up.
    until_equal(async || Stream::open(&worker, "idle/logs").await.response.status(), 200).await;
    let mut last = Value::Null;
    while let Some(entry) = stalled.entry().await {
        last = entry;
    }
    assert_has(&text(&last["notice"]), "nothing was read for 30 s");
    drop(open);
    until_equal(async || lines(&worker, "web/logs?tail=1").await, ["done"]).await;
}
