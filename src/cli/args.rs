//! The commands, as `--help` shows them.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, builder::NonEmptyStringValueParser};

use super::{misuse::Misuse, schemas::Schema, settings::Settings, worker::WorkerSettings};
use crate::model::{
    name::Id,
    outcome::StateFilter,
    quantity::{PositiveSeconds, Replicas, Weight},
    span::{duration, end, moment},
};

/// Carries out a platform's service tasks on Kubernetes, and reports their true outcome.
#[derive(Parser)]
#[command(name = "towline", version, after_help = "Exit status: 0 done or skipped, 1 failed, 2 wrong usage.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub settings: Settings,
}

macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:", $("\n  ", $line),+) };
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a worker. It migrates the database and declares the queues first
    #[command(after_help = examples!("towline worker", "towline worker --max-tasks 100 --log-format json"))]
    Worker(Box<WorkerSettings>),
    /// Migrate the database and declare the queues
    #[command(after_help = examples!("towline migrate"))]
    Migrate,
    /// Write a file's definitions to SQL, and nothing else
    #[command(after_help = examples!("towline define -f shop.yaml"))]
    Define(DefinitionFile),
    /// Define a file's services, upgrade them in dependency order, and wait
    #[command(after_help = examples!("towline deploy -f shop.yaml", "towline deploy -f shop.yaml --prune"))]
    Deploy {
        #[command(flatten)]
        file: DefinitionFile,
        /// Then stop the other services of the file's tenants. Their rows and volumes stay
        #[arg(long)]
        prune: bool,
    },
    /// Delete a service or a tenant: its rows, its objects and its volumes
    #[command(after_help = examples!("towline delete web --wait", "towline delete --tenant acme"))]
    Delete {
        /// The service's id
        #[arg(required_unless_present = "tenant", conflicts_with = "tenant")]
        service: Option<Id>,
        /// Delete this tenant, with all of its services
        #[arg(long, value_name = "ID")]
        tenant: Option<Id>,
        #[command(flatten)]
        wait: Wait,
    },
    /// End all of a tenant's pods, runs and schedules. Its data and domains stay
    #[command(after_help = examples!("towline suspend --tenant acme --wait"))]
    Suspend(OneTenant),
    /// Open what a suspension has closed, as it was released
    #[command(after_help = examples!("towline resume --tenant acme --wait"))]
    Resume(OneTenant),
    /// Start a service
    #[command(after_help = examples!("towline start web --wait", "towline start web --config startup_sequence=true"))]
    Start {
        #[command(flatten)]
        whole: ReleaseOptions,
        /// Start it as it was released, and take nothing from SQL
        #[arg(long, conflicts_with_all = ["configs", "if_version"])]
        current: bool,
    },
    /// Stop a service. Its volumes and cluster IPs stay
    #[command(after_help = examples!("towline stop web --wait"))]
    Stop(OneService),
    /// Upgrade a running service, and replace its pods even if nothing has changed
    #[command(after_help = examples!("towline restart web --wait", "towline restart web --current"))]
    Restart {
        #[command(flatten)]
        whole: ReleaseOptions,
        /// Only replace the pods, and take nothing from SQL
        #[arg(long, conflicts_with_all = ["configs", "if_version"])]
        current: bool,
    },
    /// Release a service's definition
    #[command(after_help = examples!("towline upgrade web --wait"))]
    Upgrade(ReleaseOptions),
    /// Bring back the pod and config of an earlier release
    #[command(after_help = examples!(
        "towline rollback web --wait",
        "towline rollback web --to 3",
        "towline rollback --tenant acme --app shop --wait"
    ))]
    Rollback {
        #[command(flatten)]
        subject: ServiceOrApp,
        #[command(flatten)]
        wait: Wait,
        /// By default, the newest good release whose pod differs
        #[arg(long, visible_alias = "release", value_name = "RELEASE")]
        to: Option<i32>,
        /// Bring back that release's secrets too. By default, the running ones stay
        #[arg(long)]
        secrets: bool,
    },
    /// Put the definition's pod beside the stable one, or change its share of the traffic
    #[command(after_help = examples!("towline canary web --weight 10 --wait"))]
    Canary {
        #[command(flatten)]
        target: OneService,
        /// From 0 to 100. At 0 it is reached only through its own Service
        #[arg(long, value_name = "PERCENT", value_parser = weight)]
        weight: Weight,
        /// Fail, and change nothing, unless SQL has this version
        #[arg(long, value_name = "VERSION", value_parser = NonEmptyStringValueParser::new())]
        if_version: Option<String>,
    },
    /// Make the canary's pod the stable one
    #[command(after_help = examples!("towline promote web --wait"))]
    Promote(OneService),
    /// Take the canary out of traffic, and remove it
    #[command(after_help = examples!("towline abort web --wait"))]
    Abort(OneService),
    /// Put services back as they were released, in dependency order. Stopped ones stay stopped
    #[command(after_help = examples!(
        "towline converge web --wait",
        "towline converge --tenant acme --dry-run",
        "towline converge --cluster eu --wait",
        "towline converge --all --wait"
    ))]
    Converge(Converge),
    /// Set a service's replicas in SQL, and scale it
    #[command(after_help = examples!("towline scale web 5 --wait"))]
    Scale {
        #[command(flatten)]
        target: OneService,
        #[arg(value_parser = clap::value_parser!(i32).range(0..=10000))]
        replicas: i32,
    },
    /// Run a command beside a service, with its stable release
    #[command(after_help = examples!("towline run web --wait -- rake db:seed", "towline run nightly-report --wait"))]
    Run(Run),
    /// Print the logs of all of a service's pods, or of one run
    #[command(after_help = examples!("towline logs web -f", "towline logs web --previous", "towline logs RUN_ID"))]
    Logs(Logs),
    /// Publish the tasks of a JSON file: one, an array, or one a line
    #[command(after_help = examples!(
        "towline send task.json --wait",
        r#"echo '{"type": "refreshhpa", "body": {"service_id": "web"}}' | towline send -"#
    ))]
    Send {
        /// `-` for standard input
        file: PathBuf,
        /// Publish the file as one message, as it is, without checking it
        #[arg(long, conflicts_with = "wait")]
        raw: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Show the status of all services or a tenant's, or one service or app in full
    #[command(after_help = examples!(
        "towline status",
        "towline status --tenant acme",
        "towline status web",
        "towline status --tenant acme --app shop"
    ))]
    #[command(group(ArgGroup::new("what").args(["service", "app", "cluster"])))]
    Status {
        #[command(flatten)]
        subject: ServiceOrApp,
        #[command(flatten)]
        cluster: OneCluster,
    },
    /// List the services that differ from their release, and exit 1 if there are any
    #[command(after_help = examples!("towline drift", "towline drift --tenant acme"))]
    Drift {
        /// Only this tenant's
        #[arg(long, value_name = "ID")]
        tenant: Option<Id>,
        #[command(flatten)]
        cluster: OneCluster,
    },
    /// Show what each service has used: this month, or between two times
    #[command(after_help = examples!("towline usage", "towline usage --tenant acme --since 2026-11-01"))]
    Usage(UsageQuery),
    /// List tasks, newest first
    #[command(after_help = examples!("towline tasks --service web", "towline tasks --state went_wrong --since 2h"))]
    Tasks(TaskQuery),
    /// Show a task: its outcome and timeline, or what it waits for
    #[command(after_help = examples!("towline task 7f3a", "towline task 7f3a --wait"))]
    Task(OneTask),
    /// Cancel a task. What it has changed stays, except that an app's release goes back
    #[command(after_help = examples!("towline cancel 7f3a"))]
    Cancel(OneTask),
    /// Queue a finished task again, as a new one
    #[command(after_help = examples!("towline retry 7f3a --wait"))]
    Retry(OneTask),
    /// List the releases of a service or an app
    #[command(after_help = examples!(
        "towline history web",
        "towline history web --diff",
        "towline history --tenant acme --app shop"
    ))]
    History {
        #[command(flatten)]
        subject: ServiceOrApp,
        /// Show how each differs from the one before
        #[arg(long)]
        diff: bool,
    },
    /// Show what an upgrade would change, checked by a server-side dry run
    #[command(after_help = examples!("towline diff web"))]
    Diff { service: Id },
    /// Print the objects of a service's definition, with secrets masked
    #[command(after_help = examples!("towline render web"))]
    Render { service: Id },
    /// Make a key; or seal standard input for a tenant, or every secret that the database holds
    #[command(after_help = examples!(
        "towline seal --new-key towline.key",
        "towline seal --tenant acme < password.txt",
        "towline seal --all",
        "towline seal --public-key"
    ))]
    Seal(Seal),
    /// Look at, replay or drop messages that could not be tasks
    #[command(subcommand, after_help = examples!(
        "towline dead list",
        "towline dead replay --id 7f3a",
        "towline dead purge"
    ))]
    Dead(Dead),
    /// List the pool's clusters, or rename or remove one
    #[command(after_help = examples!(
        "towline clusters",
        "towline clusters rename towline eu",
        "towline clusters remove us"
    ))]
    Clusters {
        #[command(subcommand)]
        change: Option<ClusterChange>,
    },
    /// Check the broker, database, cluster and workers, and say how to mend what is wrong
    #[command(after_help = examples!("towline doctor"))]
    Doctor,
    /// Ask the worker on this host whether it is ready, as a container's health check
    #[command(after_help = examples!("towline ready"))]
    Ready {
        /// Where the worker listens
        #[arg(long, env = "TOWLINE_HTTP_ADDR", default_value = "127.0.0.1:9410", value_name = "IP:PORT")]
        http_addr: std::net::SocketAddr,
    },
    /// Print a JSON Schema, or the AsyncAPI or OpenAPI document
    #[command(after_help = examples!("towline schema task"))]
    Schema { name: Schema },
    /// Print shell completions
    #[command(after_help = examples!("source <(towline completions bash)"))]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct DefinitionFile {
    /// YAML or JSON; `-` for standard input
    #[arg(short, long)]
    pub file: PathBuf,
}

#[derive(Args, Clone, Copy)]
pub struct Wait {
    /// Show progress until the outcome, and exit 1 if that is a failure
    #[arg(long)]
    pub wait: bool,
}

#[derive(Args)]
pub struct OneCluster {
    /// Only this cluster's
    #[arg(long, value_name = "ID")]
    pub cluster: Option<Id>,
}

#[derive(Subcommand)]
pub enum ClusterChange {
    /// Give a cluster another id. Its workers are unready until they have that as TOWLINE_CLUSTER_ID
    #[command(after_help = examples!("towline clusters rename towline eu"))]
    Rename { old: Id, new: Id },
    /// Forget a cluster that has no tenant and no worker. Nothing in it is changed
    #[command(after_help = examples!("towline clusters remove us"))]
    Remove { id: Id },
}

#[derive(Args)]
pub struct OneService {
    pub service: Id,
    #[command(flatten)]
    pub wait: Wait,
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["id", "tenant"])))]
pub struct OneTenant {
    /// The tenant's id
    #[arg(value_name = "TENANT")]
    id: Option<Id>,
    /// The same, as other commands take it
    #[arg(long, value_name = "ID")]
    tenant: Option<Id>,
    #[command(flatten)]
    pub wait: Wait,
}

impl OneTenant {
    pub fn id(&self) -> Result<Id, Misuse> {
        self.id.clone().or(self.tenant.clone()).ok_or_else(|| Misuse("name a tenant".into()))
    }
}

#[derive(Args)]
pub struct ServiceOrApp {
    /// The service's id
    #[arg(conflicts_with_all = ["tenant", "app"])]
    service: Option<Id>,
    /// The tenant. An app's is by default `default`, as in a file
    #[arg(long, value_name = "ID")]
    pub tenant: Option<Id>,
    /// In place of a service, this app with all of its members
    #[arg(long, value_name = "ID")]
    app: Option<Id>,
}

pub enum Subject {
    Service(Id),
    App(AppId),
}

pub struct AppId {
    pub tenant: Id,
    pub app: Id,
}

impl ServiceOrApp {
    pub fn named(&self) -> Option<Subject> {
        let tenant = self.tenant.clone().unwrap_or_else(Id::default_tenant);
        self.service.clone().map(Subject::Service).or(self.app.clone().map(|app| Subject::App(AppId { tenant, app })))
    }

    pub fn required(self) -> Result<Subject, Misuse> {
        self.named().ok_or_else(|| Misuse("name a service, or an app by --tenant and --app".into()))
    }
}

#[derive(Args)]
pub struct ReleaseOptions {
    #[command(flatten)]
    pub target: OneService,
    /// A key of the task's `configs`; an empty value removes it
    #[arg(long = "config", value_name = "KEY=VALUE", value_parser = super::settings::pair)]
    pub configs: Vec<(String, String)>,
    /// Fail, and change nothing, unless SQL has this version
    #[arg(long, value_name = "VERSION", value_parser = NonEmptyStringValueParser::new())]
    pub if_version: Option<String>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub target: OneService,
    /// End it after this long, such as 90s or 2h. By default an hour, or a job's own timeout
    #[arg(long, value_name = "SPAN", value_parser = timeout)]
    pub timeout: Option<PositiveSeconds>,
    /// Mount the volumes of this member of a stateful service, and not those of member 0
    #[arg(long, value_name = "NUMBER", value_parser = replica)]
    pub replica: Option<Replicas>,
    /// The program and its arguments. Without it, a job runs its own
    #[arg(last = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct Logs {
    /// The id of a service, of a run, or of the task that has run it
    #[arg(value_name = "SERVICE|RUN")]
    pub target: String,
    /// Go on with new lines and new pods. For a run, until it ends
    #[arg(short, long)]
    pub follow: bool,
    /// Print what the containers wrote before their last restart
    #[arg(long, conflicts_with = "follow")]
    pub previous: bool,
    /// Print this plugin's log, and not the main container's
    #[arg(long, value_name = "ID")]
    pub plugin: Option<Id>,
    /// Only lines since then: an age such as 30m, a date (UTC), or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub since: Option<jiff::Timestamp>,
    /// Begin with at most this many lines of each pod
    #[arg(long, value_name = "LINES")]
    pub tail: Option<u32>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["service", "tenant", "all", "cluster"])))]
pub struct Converge {
    /// The service's id
    pub service: Option<Id>,
    /// All of this tenant's services
    #[arg(long, value_name = "ID")]
    pub tenant: Option<Id>,
    /// All services of the pool
    #[arg(long)]
    pub all: bool,
    /// All services of this cluster
    #[arg(long, value_name = "ID")]
    pub cluster: Option<Id>,
    /// Show what would change, checked by a server-side dry run, and queue nothing
    #[arg(long, conflicts_with = "wait")]
    pub dry_run: bool,
    #[command(flatten)]
    pub wait: Wait,
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).args(["tenant", "all", "public_key", "new_key", "forget_key"])))]
pub struct Seal {
    /// Print standard input as a value that opens only for this tenant
    #[arg(long, value_name = "ID")]
    pub tenant: Option<Id>,
    /// Seal all of the database's secrets under the first key, those of old releases too
    #[arg(long)]
    pub all: bool,
    /// Print the public key, which is all that it takes to seal
    #[arg(long)]
    pub public_key: bool,
    /// Make a key for the workers' TOWLINE_SECRET_KEY_FILE. A key that the file has already is kept
    #[arg(long, value_name = "FILE")]
    pub new_key: Option<PathBuf>,
    /// Give up on a key that is lost, so that the workers can take another
    #[arg(long)]
    pub forget_key: bool,
}

#[derive(Args)]
pub struct OneTask {
    pub id: String,
    #[command(flatten)]
    pub wait: Wait,
}

#[derive(Args)]
pub struct TaskQuery {
    /// Only this service's
    #[arg(long)]
    pub service: Option<Id>,
    /// Only this tenant's
    #[arg(long, value_name = "ID")]
    pub tenant: Option<Id>,
    #[command(flatten)]
    pub cluster: OneCluster,
    /// Only those in this state. went_wrong stands for failed, timed_out and rejected
    #[arg(long, value_parser = state())]
    pub state: Option<StateFilter>,
    /// Received since then: an age such as 30m or 2d, a date (UTC), or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub since: Option<jiff::Timestamp>,
    /// Received before then. A date includes its whole day
    #[arg(long, value_name = "WHEN", value_parser = end)]
    pub until: Option<jiff::Timestamp>,
    /// At most this many
    #[arg(long, default_value_t = 50)]
    pub limit: u32,
}

#[derive(Args)]
pub struct UsageQuery {
    /// Only this tenant's
    #[arg(long, value_name = "ID")]
    pub tenant: Option<Id>,
    /// Only this cluster's, which may have been removed since
    #[arg(long, value_name = "ID")]
    pub cluster: Option<Id>,
    /// An age such as 30d, a date (UTC), or an RFC 3339 time. By default, the start of the month
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub since: Option<jiff::Timestamp>,
    /// Likewise. A date includes its whole day
    #[arg(long, value_name = "WHEN", value_parser = end)]
    pub until: Option<jiff::Timestamp>,
}

#[derive(Subcommand)]
pub enum Dead {
    /// List the dead letters, oldest first
    #[command(after_help = examples!("towline dead list --limit 10"))]
    List {
        /// At most this many
        #[arg(long, default_value_t = 100)]
        limit: u32,
    },
    /// Send dead letters to the task queue again. One that is still bad comes back
    #[command(after_help = examples!("towline dead replay", "towline dead replay --id 7f3a"))]
    Replay {
        /// Only those with this task id
        #[arg(long)]
        id: Option<String>,
    },
    /// Drop all dead letters
    #[command(after_help = examples!("towline dead purge"))]
    Purge,
}

fn state() -> impl clap::builder::TypedValueParser<Value = StateFilter> {
    use clap::builder::{PossibleValuesParser, TypedValueParser};
    PossibleValuesParser::new(StateFilter::names()).try_map(|name| name.parse())
}

fn weight(text: &str) -> Result<Weight, String> {
    let percent: i64 = text.trim_end_matches('%').parse().map_err(|_| "expected a whole number")?;
    percent.try_into()
}

fn replica(text: &str) -> Result<Replicas, String> {
    text.parse::<i64>().map_err(|_| "expected a whole number")?.try_into()
}

fn timeout(text: &str) -> Result<PositiveSeconds, String> {
    let seconds = duration(text)?.as_secs();
    serde_json::from_value(seconds.into()).map_err(|_| "write a span from 1s to 24h".into())
}
