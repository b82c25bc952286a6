//! Headless Chromium, driven over WebDriver.

use std::{os::unix::process::CommandExt, process::Stdio};

use super::*;

pub struct Browser {
    session: String,
    driver: std::process::Child,
}

async fn post(url: &str, body: Value) -> Option<Value> {
    Some(
        http_client().build().unwrap().post(url).json(&body).send().await.ok()?.json::<Value>().await.ok()?["value"]
            .take(),
    )
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";

    pub async fn new(world: &World) -> Self {
        let port = free_port();
        let mut driver = std::process::Command::new("chromedriver");
        let driver = driver
            .arg(format!("--port={port}"))
            .env("TMPDIR", &world.folder)
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        let mut browser = Self { session: format!("http://127.0.0.1:{port}/session"), driver };
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-first-run",
        ];
        if run("id", &["-u"]).await.trim() == "0" {
            args.push("--no-sandbox");
        }
        let capabilities = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}});
        let created = until("the browser starts", async || post(&browser.session, capabilities.clone()).await).await;
        browser.session += &format!("/{}", created["sessionId"].as_str().unwrap_or_else(|| panic!("{created}")));
        browser
    }

    async fn command(&self, path: &str, body: Value) -> Value {
        post(&format!("{}/{path}", self.session), body).await.unwrap()
    }

    pub async fn open(&self, url: &str) {
        self.command("url", json!({"url": url})).await;
    }

    pub async fn resize(&self, width: u32) {
        let screen = json!({"width": width, "height": 844, "deviceScaleFactor": 1, "mobile": false});
        self.command("goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen})).await;
    }

    pub async fn script(&self, script: &str) -> Value {
        self.command("execute/sync", json!({"script": script, "args": []})).await
    }

    pub async fn press(&self, keys: &str) {
        let strokes = Vec::from_iter(
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}))),
        );
        self.command("actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]})).await;
    }

    pub async fn until_showing(&self, parts: &[&str]) {
        let missing = async || {
            let shown = text(&self.script("return document.querySelector('main').innerText").await);
            if parts.iter().all(|part| shown.contains(part)) {
                return None;
            }
            // These tell a page that is stale or paused from one whose script never ran.
            let liveness = "return ['#live', '#outage'].map(it => document.querySelector(it)?.textContent)";
            Some(format!("{} {shown}", self.script(liveness).await))
        };
        until_equal(missing, None::<String>).await;
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = std::process::Command::new("kill").args(["-KILL", "--", &format!("-{}", self.driver.id())]).status();
        _ = self.driver.wait();
    }
}
