//! The commands that queue tasks, or call them off.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, bail, ensure};
use serde_json::{json, value::RawValue};

use super::{
    Session, Verdict,
    args::{self, OneService, OneTask, Wait, Whole},
    inspect::find_task,
    output::read_input,
    settings::Usage,
};
use crate::{
    broker::{Link, Queue, Route, json_properties},
    db::{inbox::Sender, intake::new_id},
    model::{
        definition::check_command,
        file,
        message::Message,
        quantity::Weight,
        report::TaskDetail,
        task::{Abort, Canary, Lifecycle, Rollback, Run, Target, Task},
    },
};

const MAX_FILE_BYTES: usize = 64 * 1024 * 1024;

impl Session {
    /// A link to publish tasks on. It is opened before a command changes anything in SQL.
    pub(super) async fn outlet(&self) -> anyhow::Result<Link> {
        let link = self.settings.broker()?.open("command line").await?;
        link.inspect(Queue::Tasks).await?;
        Ok(link)
    }

    pub(super) async fn submit(&self, outlet: Link, task: Task, wait: Wait) -> Verdict {
        self.submit_all(outlet, &[task], wait).await
    }

    pub(super) async fn submit_all(&self, outlet: Link, tasks: &[Task], wait: Wait) -> Verdict {
        let message = |task: &Task| json!({"type": task.kind().to_string(), "user": self.user, "body": task.body()});
        let messages = tasks.iter().map(|task| (new_id(), message(task).to_string().into_bytes()));
        self.publish(outlet, messages.collect(), wait).await
    }

    async fn publish(&self, outlet: Link, messages: Vec<(String, Vec<u8>)>, wait: Wait) -> Verdict {
        if wait.wait {
            // Intake would refuse such a task, and waiting would show the other one's outcome.
            let ids = Vec::from_iter(messages.iter().map(|(id, _)| &**id));
            let mut taken = self.settings.checked_db().await?.digests(&ids).await?;
            for (id, bytes) in &messages {
                let digest = Message::decode(bytes, None).digest();
                ensure!(
                    *taken.entry(id.clone()).or_insert(digest.clone()) == digest,
                    "nothing was sent: the id {id} belongs to a task with other content"
                );
            }
        }
        for batch in messages.chunks(1000) {
            let mut sent = Vec::new();
            for (id, bytes) in batch {
                sent.push(
                    outlet
                        .send(
                            Route::Queue(Queue::Tasks),
                            bytes,
                            json_properties([]).with_message_id(id.as_str().into()),
                        )
                        .await?,
                );
            }
            for message in sent {
                message.confirmed().await?;
            }
        }
        outlet.close().await;
        self.queued(&Vec::from_iter(messages.into_iter().map(|(id, _)| id)), wait).await
    }

    /// Prints the ids of queued tasks, or follows the tasks to their end.
    pub(super) async fn queued(&self, ids: &[String], Wait { wait }: Wait) -> Verdict {
        if !wait {
            let listed = Vec::from_iter(ids.iter().map(|id| json!({"id": id})));
            self.out.show(&if let [one] = &listed[..] { one.clone() } else { listed.into() }, || ids.join("\n"));
            return Ok(true);
        }
        let (db, mut all_well) = (self.settings.checked_db().await?, true);
        for id in ids {
            all_well &= self.follow(&db, id).await?.is_good();
        }
        Ok(all_well)
    }

    pub(super) fn sender(&self) -> Sender<'_> {
        Sender { user: self.user.as_deref(), ..Sender::default() }
    }

    pub(super) async fn release(&self, task: impl Fn(Lifecycle) -> Task, whole: Whole) -> Verdict {
        let Whole { target, configs, if_version } = whole;
        let body = Lifecycle { configs: configs.into_iter().collect(), if_version, ..Lifecycle::of(target.service) };
        self.submit(self.outlet().await?, task(body), target.wait).await
    }

    pub(super) async fn stop(&self, OneService { service, wait }: OneService) -> Verdict {
        self.submit(self.outlet().await?, Task::Stop(Lifecycle::of(service)), wait).await
    }

    pub(super) async fn rollback(&self, OneService { service, wait }: OneService, release: Option<i32>) -> Verdict {
        self.submit(
            self.outlet().await?,
            Task::Rollback(Rollback { service_id: service, tenant_id: None, release }),
            wait,
        )
        .await
    }

    pub(super) async fn canary(
        &self,
        OneService { service, wait }: OneService,
        weight: Weight,
        if_version: Option<String>,
    ) -> Verdict {
        let body = Canary { service_id: service, tenant_id: None, weight, if_version };
        self.submit(self.outlet().await?, Task::Canary(body), wait).await
    }

    pub(super) async fn promote(&self, OneService { service, wait }: OneService) -> Verdict {
        self.submit(self.outlet().await?, Task::Promote(Target { service_id: service, tenant_id: None }), wait).await
    }

    pub(super) async fn abort(&self, OneService { service, wait }: OneService) -> Verdict {
        let body = Abort { service_id: service, tenant_id: None, release: None, reason: None };
        self.submit(self.outlet().await?, Task::Abort(body), wait).await
    }

    pub(super) async fn run_command(&self, args::Run { target, timeout, command }: args::Run) -> Verdict {
        check_command("the command", &command).map_err(|mistake| Usage(mistake.to_string()))?;
        let body = Run { service_id: target.service, tenant_id: None, command, timeout_seconds: timeout };
        self.submit(self.outlet().await?, Task::Run(body), target.wait).await
    }

    pub(super) async fn send(&self, path: &Path, raw: bool, wait: Wait) -> Verdict {
        let bytes = read_input(path, MAX_FILE_BYTES)?;
        ensure!(bytes.len() <= MAX_FILE_BYTES, "{} is larger than the limit of 64 MiB", path.display());
        let messages = match raw {
            true => vec![(Message::decode(&bytes, None).envelope.id.unwrap_or_else(new_id), bytes)],
            false => messages(&bytes, self.user.as_deref())
                .with_context(|| format!("{}: nothing was sent", path.display()))?,
        };
        self.publish(self.outlet().await?, messages, wait).await
    }

    pub(super) async fn cancel(&self, OneTask { id, wait }: OneTask) -> Verdict {
        let db = self.settings.checked_db().await?;
        let id = match db.job_run(&id).await? {
            Some(run) => run.task_id.with_context(|| {
                format!("a scheduled run has no task to cancel: delete its Job {}, or stop the service", run.name)
            })?,
            None => id,
        };
        find_task(&db, &id).await?;
        let reached = db.cancel(&id).await?;
        let TaskDetail { task, is_in_inbox, .. } = find_task(&db, &id).await?;
        ensure!(reached > 0, "task {id} has already ended: it is {}", task.state);
        if wait.wait {
            return self.follow(&db, &id).await.map(|_| true);
        }
        self.out.show(&task, || {
            if task.state.is_final() {
                format!("{id} is cancelled")
            } else if is_in_inbox {
                format!("{id} is cancelled once a worker takes it from the inbox")
            } else {
                format!("{id} will end as soon as it would wait")
            }
        });
        Ok(true)
    }

    pub(super) async fn retry(&self, OneTask { id, wait }: OneTask) -> Verdict {
        let db = self.settings.checked_db().await?;
        let old = find_task(&db, &id).await?;
        ensure!(old.task.state.is_final(), "task {id} has not ended: it is {}", old.task.state);
        let task = match old.task.r#type.parse().ok().and_then(|kind| Task::from_body(kind, old.body).ok()) {
            Some(task) => task,
            None if old.task.state == crate::model::outcome::State::Rejected => {
                bail!("task {id} was a bad message; see `towline dead list`")
            }
            None => bail!("task {id} held a password, which was erased when it ended; send it again"),
        };
        let sender = Sender { retry_of: Some(&id), event_id: old.task.event_id.as_deref(), ..self.sender() };
        self.queued(&[db.enqueue(&task, sender).await?], wait).await
    }
}

/// The checked messages of a file, each with its id.
fn messages(bytes: &[u8], user: Option<&str>) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
    let text = file::decode(bytes)?;
    let mut texts: Vec<&RawValue> =
        serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>().context("it is not JSON")?;
    if let [only] = texts[..]
        && only.get().starts_with('[')
    {
        texts = serde_json::from_str(only.get())?;
    }
    ensure!(!texts.is_empty(), "it holds no task");
    let check = |(at, text): (usize, &RawValue)| {
        let bytes = signed(text, user).unwrap_or_else(|| text.get().into()).into_bytes();
        let Message { envelope, task } = Message::decode(&bytes, None);
        task.map_err(|reason| anyhow::anyhow!("task {}: {reason}", at + 1))?;
        Ok((envelope.id.unwrap_or_else(new_id), bytes))
    };
    texts.into_iter().enumerate().map(check).collect()
}

/// The message with this user, unless it names one. `None` if there is no user, or the message is no object.
fn signed(message: &RawValue, user: Option<&str>) -> Option<String> {
    let user = serde_json::value::to_raw_value(user?).ok()?;
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(message.get()).ok()?;
    fields.entry("user".into()).or_insert(&user);
    serde_json::to_string(&fields).ok()
}
