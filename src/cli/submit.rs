//! Publishes tasks, and has the commands that do no more than that.

use anyhow::ensure;
use serde_json::json;

use super::{
    Session, Verdict,
    args::{self, AppId, OneService, OneTenant, ReleaseOptions, Subject, Wait},
    misuse::Misuse,
};
use crate::{
    broker::{Link, Queue, Route, json_properties},
    db::{inbox::Sender, intake::new_id},
    model::{
        definition::check_command,
        message::Message,
        quantity::Weight,
        task::{Abort, Canary, GroupRollback, Lifecycle, Rollback, Run, Target, Task, TenantTarget},
    },
};

/// How many messages are sent before their confirms are awaited.
const BATCH: usize = 1000;

/// A message for the task queue.
pub(super) struct Outgoing {
    pub id: String,
    pub bytes: Vec<u8>,
}

impl Session {
    /// A link to publish tasks on. It is opened before a command changes anything in SQL.
    pub(super) async fn outlet(&self) -> anyhow::Result<Link> {
        let link = self.settings.broker()?.open("command line").await?;
        link.inspect(Queue::Tasks).await?;
        Ok(link)
    }

    pub(super) async fn submit(&self, task: Task, wait: Wait) -> Verdict {
        self.submit_all(self.outlet().await?, &[task], wait).await
    }

    pub(super) async fn submit_all(&self, outlet: Link, tasks: &[Task], wait: Wait) -> Verdict {
        let message = |task: &Task| json!({"type": task.kind().to_string(), "user": self.user, "body": task.body()});
        let outgoing = |task: &Task| Outgoing { id: new_id(), bytes: message(task).to_string().into_bytes() };
        self.publish(outlet, tasks.iter().map(outgoing).collect(), wait).await
    }

    pub(super) async fn publish(&self, outlet: Link, messages: Vec<Outgoing>, wait: Wait) -> Verdict {
        if wait.wait {
            self.refuse_taken_ids(&messages).await?;
        }
        for batch in messages.chunks(BATCH) {
            let mut sent = Vec::new();
            for Outgoing { id, bytes } in batch {
                let properties = json_properties([]).with_message_id(id.as_str().into());
                sent.push(outlet.send(Route::Queue(Queue::Tasks), bytes, properties).await?);
            }
            for message in sent {
                message.confirmed().await?;
            }
        }
        outlet.close().await;
        self.queued(&Vec::from_iter(messages.into_iter().map(|message| message.id)), wait).await
    }

    /// Intake would refuse a task whose id another one has, and waiting would show the other one's outcome.
    async fn refuse_taken_ids(&self, messages: &[Outgoing]) -> anyhow::Result<()> {
        let ids = Vec::from_iter(messages.iter().map(|message| &*message.id));
        let mut digests = self.settings.checked_db().await?.digests(&ids).await?;
        for Outgoing { id, bytes } in messages {
            let digest = Message::decode(bytes, None).digest();
            let first_digest = digests.entry(id.clone()).or_insert(digest.clone());
            ensure!(*first_digest == digest, "nothing was sent: the id {id} belongs to a task with other content");
        }
        Ok(())
    }

    /// Prints the ids of queued tasks, or follows the tasks to their end.
    pub(super) async fn queued(&self, ids: &[String], Wait { wait }: Wait) -> Verdict {
        if !wait {
            let listed = match ids {
                [id] => json!({"id": id}),
                _ => ids.iter().map(|id| json!({"id": id})).collect(),
            };
            self.out.show(&listed, || ids.join("\n"));
            return Ok(true);
        }
        let db = self.settings.checked_db().await?;
        let mut all_well = true;
        for id in ids {
            all_well &= self.follow(&db, id).await?.is_good();
        }
        Ok(all_well)
    }

    pub(super) fn sender(&self) -> Sender<'_> {
        Sender { user: self.user.as_deref(), ..Sender::default() }
    }

    pub(super) async fn release(&self, task: impl Fn(Lifecycle) -> Task, whole: ReleaseOptions) -> Verdict {
        let ReleaseOptions { target, configs, if_version } = whole;
        let body = Lifecycle { configs: configs.into_iter().collect(), if_version, ..Lifecycle::of(target.service) };
        self.submit(task(body), target.wait).await
    }

    pub(super) async fn for_tenant(&self, task: impl Fn(TenantTarget) -> Task, tenant: OneTenant) -> Verdict {
        self.submit(task(TenantTarget { tenant_id: tenant.id()? }), tenant.wait).await
    }

    pub(super) async fn stop(&self, OneService { service, wait }: OneService) -> Verdict {
        self.submit(Task::Stop(Lifecycle::of(service)), wait).await
    }

    pub(super) async fn rollback(&self, subject: Subject, release: Option<i32>, secrets: bool, wait: Wait) -> Verdict {
        let task = match subject {
            Subject::Service(service_id) => Task::Rollback(Rollback { service_id, tenant_id: None, release, secrets }),
            Subject::App(AppId { tenant, app }) => {
                Task::GroupRollback(GroupRollback { tenant_id: tenant, app, release, secrets })
            }
        };
        self.submit(task, wait).await
    }

    pub(super) async fn canary(
        &self,
        OneService { service, wait }: OneService,
        weight: Weight,
        if_version: Option<String>,
    ) -> Verdict {
        let body = Canary { service_id: service, tenant_id: None, weight, if_version };
        self.submit(Task::Canary(body), wait).await
    }

    pub(super) async fn promote(&self, OneService { service, wait }: OneService) -> Verdict {
        self.submit(Task::Promote(Target { service_id: service, tenant_id: None }), wait).await
    }

    pub(super) async fn abort(&self, OneService { service, wait }: OneService) -> Verdict {
        let body = Abort { service_id: service, tenant_id: None, release: None, reason: None };
        self.submit(Task::Abort(body), wait).await
    }

    pub(super) async fn run_command(&self, args::Run { target, timeout, replica, command }: args::Run) -> Verdict {
        check_command("the command", &command).map_err(|mistake| Misuse(mistake.to_string()))?;
        let body = Run { service_id: target.service, tenant_id: None, command, timeout_seconds: timeout, replica };
        self.submit(Task::Run(body), target.wait).await
    }
}
