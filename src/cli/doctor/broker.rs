//! The doctor's checks of the broker, its queues and its user.

use super::Checks;
use crate::{
    broker::{self, Link, Queue},
    cli::settings::Settings,
    model::text,
};

pub(super) async fn check(settings: &Settings, checks: &mut Checks) {
    let remedy = "check AMQP_URL, and that RabbitMQ runs and lets this user in";
    let Some(link) = checks.add_connection("broker", remedy, connect(settings).await) else { return };

    let remedy =
        "check TOWLINE_POOL and run `towline migrate`; first delete a queue that a publisher declared otherwise";
    checks.add("queues", remedy, queues(settings, &link).await);
    checks.add("broker user", "give it the permissions of docs/installing.md#rabbitmq", rights(&link).await);
    link.close().await;
}

async fn connect(settings: &Settings) -> anyhow::Result<(Link, String)> {
    let link = settings.broker()?.open("doctor").await?;
    Ok((link, "it answers".into()))
}

async fn queues(settings: &Settings, link: &Link) -> anyhow::Result<String> {
    let mut findings = Vec::new();
    for queue in Queue::ALL {
        let (messages, _) = match link.inspect(queue).await {
            Err(broker::Error::Unroutable) => anyhow::bail!("there is no queue {}", link.name(queue)),
            found => found?,
        };
        findings.push(format!("{} has {}", link.name(queue), text::count(messages, "message")));
    }
    // Declaring them again changes nothing, and fails if they are of another type.
    settings.broker()?.open_declared("doctor").await?.close().await;
    if !link.declare_with_dead_lettering().await? {
        let advice = "keep delivery limits and expiry off it, or see docs/installing.md#rabbitmq";
        findings.push(format!("and the task queue has no dead-lettering: {advice}"));
    }
    Ok(findings.join(", "))
}

async fn rights(link: &Link) -> anyhow::Result<&'static str> {
    link.check_rights().await?;
    Ok("its user may read and write all that a worker needs")
}
