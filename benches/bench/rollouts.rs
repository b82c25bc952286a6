//! Upgrades of real pods under traffic, by Towline, Helm and Argo CD.

use std::time::Duration;

use crate::{
    argocd::ArgoCd,
    manifests::write_chart,
    measure::*,
    standard::{objects_for, render},
    support::*,
};

/// After this long each tool gives a rollout up. Helm's default is 300, and a Deployment's 600.
const DEADLINE_SECONDS: u32 = 60;
const GOOD: &str = "image: localhost/web:1";
/// Each of these replaces a good release.
const UPGRADES: [(&str, &str); 3] = [
    ("a good release", "image: localhost/web:2"),
    ("a release that crashes at once", "image: localhost/crash:1"),
    (
        "a release that crashes after 6 s",
        "image: localhost/web:2, command: [sh, -c, 'echo v2 >/www/index.html; httpd -p 8080 -h /www; sleep 6; exit 3']",
    ),
];

enum Tool {
    Towline,
    Helm,
    ArgoCd(ArgoCd),
}

/// What a tool says of an upgrade.
struct Verdict {
    is_success: bool,
    words: String,
    /// When it first said so, which may be before it has gone back.
    at: f64,
}

pub async fn run() {
    for (upgrade, fields) in UPGRADES {
        for name in ["Towline", "Helm", "Argo CD"] {
            let world = World::new().await;
            world.create_namespace(json!({})).await;
            let tool = match name {
                "Towline" => Tool::Towline,
                "Helm" => Tool::Helm,
                _ => Tool::ArgoCd(ArgoCd::start(&world).await),
            };
            report(&format!("{name}, {upgrade}"), measure(&world, &tool, fields).await);
            if let Tool::ArgoCd(argo) = tool {
                argo.stop().await;
            }
            clear(world).await;
        }
    }
}

async fn measure(world: &World, tool: &Tool, fields: &str) -> String {
    if let Tool::Towline = tool {
        world.worker(&[]).await;
    }
    let good = define(world, GOOD).await;
    assert!(tool.deploy(world, &good).await.is_success);
    let host = format!("{}.test", world.name);
    until_page(INGRESS, Some(&host), "v1").await;

    let next = define(world, fields).await;
    let began = now();
    let mut result = String::new();
    let upgrade = async {
        let Verdict { is_success, words, at } = tool.deploy(world, &next).await;
        if is_success {
            result = format!("success after {:.1} s", at - began);
        } else {
            if let Tool::ArgoCd(_) = tool {
                // It doesn't go back by itself, so this is a person who reverts at once.
                assert!(tool.deploy(world, &good).await.is_success);
            }
            result = format!("failure after {:.1} s, recovered after {:.1} s: {words:?}", at - began, now() - began);
        }
        // Requests may also be lost after the verdict, while old pods end or new ones crash.
        tokio::time::sleep(Duration::from_secs(20)).await;
    };
    let answers = under_traffic(INGRESS, Some(&host), upgrade).await;
    let lost = answers.iter().filter(|(status, _)| *status != 200).count();
    format!("{lost} of {} requests lost; {result}", answers.len())
}

/// Returns the objects for the peers: those that Towline would make, with the deadline that it keeps for itself.
async fn define(world: &World, fields: &str) -> Vec<Value> {
    let service = format!(
        "{{id: web, {fields}, replicas: 2, ports: [{{port: 8080, outer: true}}], http_rules: [{{domain: NAME.test}}],
           probes: {{readiness: {{http: /, period: 1}}}}, timeout_seconds: {DEADLINE_SECONDS}}}"
    );
    world.define(&service).await;
    let mut objects = objects_for(world, &render(world, "web").await);
    for deployment in objects.iter_mut().filter(|object| object["kind"] == "Deployment") {
        deployment["spec"]["progressDeadlineSeconds"] = DEADLINE_SECONDS.into();
    }
    objects
}

impl Tool {
    /// Releases the definition as it is now, or its objects, and returns when the tool is done with it.
    async fn deploy(&self, world: &World, objects: &[Value]) -> Verdict {
        match self {
            Self::Towline => by_towline(world).await,
            Self::Helm => by_helm(world, objects).await,
            Self::ArgoCd(argo) => by_argo_cd(argo, objects).await,
        }
    }
}

async fn by_towline(world: &World) -> Verdict {
    let task = world.run("rolling_upgrade", "web").await;
    let told_at = format!(
        "select extract(epoch from min(time)) from towline.task_events
         where task_id = '{}' and (state <> 'running' or message like 'going back%')",
        task.id
    );
    let at = world.value(&told_at).await.as_f64().unwrap();
    Verdict { is_success: task.state == "succeeded", words: task.message.unwrap(), at }
}

async fn by_helm(world: &World, objects: &[Value]) -> Verdict {
    let chart = write_chart(&world.folder.join("chart"), objects);
    let options = format!("--install --wait --rollback-on-failure --timeout {DEADLINE_SECONDS}s -n {}", world.name);
    let mut helm = tokio::process::Command::new("helm");
    let output = helm.args(["upgrade", "web", &chart]).args(options.split(' ')).output().await.unwrap();
    Verdict { is_success: output.status.success(), words: String::from_utf8(output.stderr).unwrap(), at: now() }
}

async fn by_argo_cd(argo: &ArgoCd, objects: &[Value]) -> Verdict {
    argo.write("web", objects);
    let commit = argo.commit().await;
    argo.track("web", &commit).await;
    argo.sync("web", &commit).await;
    let began = now();
    let mut was_progressing = false;
    loop {
        let status = argo.status("web").await;
        let is_synced = status["sync"]["revision"] == commit && status["sync"]["status"] == "Synced";
        let health = text(&status["health"]["status"]);
        // Until then, a bad health is still that of the release before.
        was_progressing |= health == "Progressing";
        if is_synced && (health == "Healthy" || health == "Degraded" && was_progressing) {
            let resources = status["resources"].as_array().unwrap();
            let message = String::from_iter(resources.iter().map(|resource| text(&resource["health"]["message"])));
            return Verdict { is_success: health == "Healthy", words: format!("{health} {message}"), at: now() };
        }
        assert!(now() - began < 5.0 * f64::from(DEADLINE_SECONDS), "{status}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
