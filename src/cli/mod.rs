//! The command line.

mod apps;
mod args;
mod cluster_settings;
mod clusters;
mod converge;
mod dead;
mod define;
mod doctor;
mod drift;
mod follow;
mod home;
mod input;
mod logs;
mod manifests;
mod misuse;
mod next_release;
mod output;
mod previews;
mod prune;
mod ready;
mod schemas;
mod seal;
mod send;
mod settings;
mod status;
mod submit;
mod tasks;
mod urls;
mod usage;
mod worker;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::{
    args::{Cli, Command, Subject},
    misuse::Misuse,
    output::Output,
    settings::Settings,
};
use crate::{
    model::task::{Lifecycle, Task},
    telemetry::{self, traces::Exporter},
};

/// What Linux gives the main thread. Pages and large tasks move to other threads, and need as much there.
const STACK_BYTES: usize = 8 * 1024 * 1024;

/// Whether a command that ran to its end found all well.
type Verdict = anyhow::Result<bool>;

/// What every command has at hand.
struct Session {
    settings: Settings,
    out: Output,
    /// Standard output is kept for what a job prints.
    leaves_stdout_to_a_job: bool,
    /// Who runs the command, for the tasks that it queues.
    user: Option<String>,
}

/// Runs the `towline` command with this process's arguments and environment.
pub fn main() -> ExitCode {
    match start(Cli::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            output::warn(format_args!("towline: {}", crate::model::text::causes(&*error)));
            ExitCode::from(if error.is::<Misuse>() { 2 } else { 1 })
        }
    }
}

fn install_cryptography() {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it needs no C++ toolchain, and kube defaults to it"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    // A burst of tasks opens a connection each, and ring's own first choice, P-384, takes many times as long.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    // It fails only where the program that calls us has installed its own.
    _ = provider.install_default();
}

fn start(Cli { command, json, settings }: Cli) -> Verdict {
    install_cryptography();
    let mut exporter = None;
    if let Command::Worker(worker) = &command {
        exporter = worker.traces_url().map(Exporter::new).transpose()?;
        telemetry::start_logging(worker.log_format, &worker.log, exporter.as_ref())
            .map_err(|error| Misuse(format!("TOWLINE_LOG: {error}")))?;
    }
    // One thread is plenty for work that mostly waits, and costs the least CPU and memory.
    let runtime = tokio::runtime::Builder::new_current_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    let leaves_stdout_to_a_job = matches!(command, Command::Run(_));
    let session = Session { settings, out: Output { json }, leaves_stdout_to_a_job, user: std::env::var("USER").ok() };
    let verdict = runtime.block_on(session.run(command));
    runtime.shutdown_background();
    if let Some(exporter) = exporter {
        exporter.close();
    }
    verdict
}

impl Session {
    async fn run(&self, command: Command) -> Verdict {
        match command {
            Command::Worker(worker) => worker::run(&self.settings, &worker).await.map(|()| true),
            Command::Migrate => self.migrate().await,
            Command::Define(file) => self.define(&file.file).await,
            Command::Deploy { file, prune } => self.deploy(&file.file, prune).await,
            Command::Delete { service, tenant, wait } => self.delete(service, tenant, wait).await,
            Command::Suspend(tenant) => self.for_tenant(Task::SuspendTenant, tenant).await,
            Command::Resume(tenant) => self.for_tenant(Task::ResumeTenant, tenant).await,
            Command::Start { whole, current } => {
                self.release(|body| Task::Start(Lifecycle { current, ..body }), whole).await
            }
            Command::Restart { whole, current } => {
                self.release(|body| Task::Restart(Lifecycle { current, ..body }), whole).await
            }
            Command::Upgrade(whole) => self.release(Task::RollingUpgrade, whole).await,
            Command::Stop(target) => self.stop(target).await,
            Command::Rollback { subject, wait, to, secrets } => {
                self.rollback(subject.required()?, to, secrets, wait).await
            }
            Command::Canary { target, weight, if_version } => self.canary(target, weight, if_version).await,
            Command::Promote(target) => self.promote(target).await,
            Command::Abort(target) => self.abort(target).await,
            Command::Converge(converge) => self.converge(converge).await,
            Command::Scale { target, replicas } => self.scale(target, replicas).await,
            Command::Run(run) => self.run_command(run).await,
            Command::Logs(logs) => self.logs(&logs).await,
            Command::Send { file, raw, wait } => self.send(&file, raw, wait).await,
            Command::Status { subject, cluster } => match subject.named() {
                None => self.statuses(subject.tenant, &cluster).await,
                Some(Subject::Service(service)) => self.status(&service).await,
                Some(Subject::App(app)) => self.app_status(&app).await,
            },
            Command::Drift { tenant, cluster } => self.drift(tenant, &cluster).await,
            Command::Usage(query) => self.usage(query).await,
            Command::Tasks(query) => self.tasks(query).await,
            Command::Task(task) => self.task(task).await,
            Command::Cancel(task) => self.cancel(task).await,
            Command::Retry(task) => self.retry(task).await,
            Command::History { subject, diff } => match subject.required()? {
                Subject::Service(service) => self.history(&service, diff).await,
                Subject::App(app) => self.app_history(&app, diff).await,
            },
            Command::Diff { service } => self.diff(&service).await,
            Command::Render { service } => self.render(&service).await,
            Command::Seal(seal) => self.seal(seal).await,
            Command::Dead(command) => self.dead(command).await,
            Command::Clusters { change } => self.clusters(change).await,
            Command::Doctor => self.doctor().await,
            Command::Ready { http_addr } => ready::ask_worker(http_addr, self.out).await,
            Command::Schema { name } => {
                output::print(format_args!("{:#}", name.document()));
                Ok(true)
            }
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "towline", &mut script);
                output::print(String::from_utf8_lossy(&script));
                Ok(true)
            }
        }
    }

    async fn migrate(&self) -> Verdict {
        let db = self.settings.db(1)?;
        let broker = self.settings.broker()?;
        let pool = &self.settings.pool;
        // A migration can't be undone, so a broker that is out of reach must fail the command before it.
        broker.open("migrate").await?.close().await;
        db.migrate(pool, |obstacles| output::warn(obstacles)).await?;
        broker.open_declared("migrate").await?.close().await;
        let schema = crate::db::schema::newest_migration();
        self.out.show(&serde_json::json!({"pool": pool, "schema": schema}), || {
            format!("pool {pool} has schema {schema}, and its queues")
        });
        Ok(true)
    }
}
