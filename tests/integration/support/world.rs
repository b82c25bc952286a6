//! One test's pool, database and tenant.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Mutex, atomic::AtomicUsize},
};

use serde::Deserialize;
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool, postgres::PgPoolOptions};
use tokio::{io::AsyncWriteExt, process::Command};

use super::*;

/// A service that answers `v1` on port 8080.
pub const WEB: &str = "image: localhost/web:1, ports: [{port: 8080, outer: true}]";
/// A service without pods, for tests that are about tasks.
pub const IDLE: &str = "image: localhost/web:1, replicas: 0";
/// A service whose pod runs and never becomes ready.
pub const STUCK: &str = "image: localhost/pause:1, probes: {readiness: {tcp: true, port: 1}}";
/// A service whose pod becomes ready once it has the file `/tmp/go`. A probe by command would cost the node far more.
pub const GATED: &str = "image: localhost/pause:1, command: [sh, -c, 'trap exit TERM; httpd -f -p 81 -h /tmp & wait'], \
                         probes: {readiness: {http: /go, port: 81, period: 1}}";

pub const CURRENT_PROGRAM: &str = env!("CARGO_BIN_EXE_towline");

pub struct World {
    /// Of the pool, the database, the tenant and the namespace.
    pub name: String,
    pub db: PgPool,
    pub folder: PathBuf,
    pub env: BTreeMap<String, String>,
    /// The `towline` that commands and new workers run.
    pub program: PathBuf,
    /// Where the test itself publishes and listens.
    pub broker_url: String,
    /// Where its objects may be.
    pub(super) clusters: Vec<StackCluster>,
    pub(super) broker: tokio::sync::Mutex<Option<(lapin::Connection, lapin::Channel)>>,
    pub(super) counter: AtomicUsize,
    pub(super) workers: Mutex<Vec<std::process::Child>>,
}

#[derive(Debug)]
pub struct Printed {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Printed {
    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), stdout, stderr }
    }
}

impl Printed {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.stdout
    }

    /// All that it printed, after checking the exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> String {
        assert_eq!(self.code, code, "{self:#?}");
        self.stdout + &self.stderr
    }
}

/// A row of `towline.tasks`.
#[derive(Clone, Debug, Deserialize)]
pub struct Task {
    pub id: String,
    pub state: String,
    pub code: Option<String>,
    pub message: Option<String>,
    /// The released versions have no such column.
    #[serde(default)]
    pub notes: Vec<String>,
    pub release: Option<i32>,
    pub rolled_back_to: Option<i32>,
    pub errors: i32,
    pub lapses: Vec<i32>,
    pub lease: i32,
}

impl Task {
    /// Checks the state, written as `failed/crash_loop` where there is a code.
    #[track_caller]
    pub fn is(self, expected: &str) -> Self {
        let code =
            self.code.iter().filter(|code| **code != self.state).map(|code| format!("/{code}")).collect::<String>();
        assert_eq!(format!("{}{code}", self.state), expected, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert_has(self.message.as_deref().unwrap_or_default(), part);
        self
    }

    #[track_caller]
    pub fn notes(self, part: &str) -> Self {
        assert_has(&self.notes.join("\n"), part);
        self
    }

    #[track_caller]
    pub fn cost_no_attempt(self) -> Self {
        assert!(self.errors == 0 && self.lapses.is_empty(), "{self:#?}");
        self
    }
}

pub struct OpenTransaction {
    connection: PgConnection,
    pub pid: i32,
}

impl OpenTransaction {
    pub async fn commit(mut self) {
        sqlx::raw_sql("commit").execute(&mut self.connection).await.unwrap();
    }

    pub async fn roll_back(mut self) {
        sqlx::raw_sql("rollback").execute(&mut self.connection).await.unwrap();
    }
}

pub fn superuser_url(database: &str) -> String {
    format!("postgres://postgres@127.0.0.1:5432/{database}")
}

pub fn connections(url: &str) -> PgPool {
    PgPoolOptions::new().max_connections(4).acquire_timeout(PATIENCE).connect_lazy(url).unwrap()
}

impl World {
    /// Migrated, with no worker yet.
    pub async fn new() -> Self {
        // The copy has the schema, so this only declares the queues.
        Self::without_queues(Path::new(CURRENT_PROGRAM)).await.migrated().await
    }

    /// Its database is as that program migrates one, and the program is its own.
    pub(super) async fn without_queues(program: &Path) -> Self {
        let mut world = Self::set_up(Some(program)).await;
        world.program = program.into();
        world.sql("update towline.pool set name = 'NAME'").await;
        world
    }

    pub async fn unmigrated() -> Self {
        Self::set_up(None).await
    }

    /// With one worker, and the given services defined.
    pub async fn with(services: &str) -> Self {
        let world = Self::without_queues(Path::new(CURRENT_PROGRAM)).await;
        world.define(services).await;
        world.worker(&[]).await;
        world
    }

    async fn set_up(migrated_by: Option<&Path>) -> Self {
        let name = format!("t{:08x}", fastrand::u32(..));
        databases::create_database(&name, migrated_by).await;
        let url = format!("postgres://{}@127.0.0.1:5432/{name}", database_owner());
        let folder = std::env::temp_dir().join(format!("towline-{name}"));
        std::fs::create_dir(&folder).unwrap();
        let db = connections(&format!("{}?sslmode=disable", superuser_url(&name)));
        let env = [
            ("DATABASE_URL", &*url),
            // A handshake for each connection adds up. The tests of TLS ask for it in their URLs.
            ("PGSSLMODE", "disable"),
            ("TOWLINE_POOL", &name),
            ("TOWLINE_HTTP_ADDR", "127.0.0.1:0"),
            ("TOWLINE_LOG_FORMAT", "json"),
            // Most tests read what is stored. Those of secrets take this away.
            (PLAIN_SECRETS, "true"),
        ];
        let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        Self {
            name,
            db,
            folder,
            env,
            program: CURRENT_PROGRAM.into(),
            broker_url: stack_setting("AMQP_URL"),
            clusters: vec![StackCluster::First],
            broker: Default::default(),
            counter: 0.into(),
            workers: Mutex::default(),
        }
    }

    pub(super) async fn migrated(self) -> Self {
        self.cli("migrate").await.ok();
        self
    }

    /// A `DATABASE_URL` that leads through something on that port.
    pub fn database_at(&self, port: u16) -> String {
        format!("postgres://{}@127.0.0.1:{port}/{}", database_owner(), self.name)
    }

    pub fn command(&self, env: &[(&str, &str)]) -> std::process::Command {
        let mut command = std::process::Command::new(&self.program);
        command.envs(&self.env).envs(env.iter().copied()).current_dir(&self.folder);
        command
    }

    pub async fn cli(&self, args: &str) -> Printed {
        self.cli_with(args, &[], b"").await
    }

    pub async fn cli_with(&self, args: &str, env: &[(&str, &str)], input: &[u8]) -> Printed {
        let mut command = Command::from(self.command(env));
        let mut child = command
            .args(args.split(' '))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        _ = child.stdin.take().unwrap().write_all(input).await;
        tokio::time::timeout(PATIENCE, child.wait_with_output()).await.expect(args).unwrap().into()
    }

    pub async fn cli_json(&self, args: &str) -> Value {
        serde_json::from_str(&self.cli(&format!("{args} --json")).await.ok()).unwrap()
    }

    /// A file for this world's tenant. In `services`, `NAME` stands for the world's name.
    pub fn file(&self, services: &str) -> String {
        format!("tenant: {{id: NAME}}\nservices: [{}]\n", services.replace('\n', "\n ")).replace("NAME", &self.name)
    }

    /// The same, with these fields for the tenant.
    pub fn file_of(&self, tenant: &str, services: &str) -> String {
        self.file(services).replacen('}', &format!(", {tenant}}}"), 1)
    }

    pub async fn deploy(&self, file: &str) -> Printed {
        self.cli_with("deploy -f -", &[], file.as_bytes()).await
    }

    /// Returns the path of a new file in its folder.
    pub fn write_file(&self, name: &str, content: &str) -> String {
        let path = self.folder.join(name);
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    pub async fn define(&self, services: &str) {
        self.define_file(&self.file(services)).await.ok();
    }

    pub async fn define_file(&self, file: &str) -> Printed {
        self.cli_with("define -f -", &[], file.as_bytes()).await
    }

    pub async fn sql(&self, statements: &str) {
        self.try_sql(statements).await.unwrap();
    }

    pub async fn try_sql(&self, statements: &str) -> Result<(), String> {
        let statements = statements.replace("NAME", &self.name);
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&self.db).await.map(drop).map_err(|error| error.to_string())
    }

    /// Runs statements in a transaction that stays open, as a platform's might.
    pub async fn begin(&self, statements: &str) -> OpenTransaction {
        let mut connection = PgConnection::connect(&self.database_at(5432)).await.unwrap();
        let pid = sqlx::query_scalar("select pg_backend_pid()").fetch_one(&mut connection).await.unwrap();
        let statements = format!("begin; {}", statements.replace("NAME", &self.name));
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut connection).await.unwrap();
        OpenTransaction { connection, pid }
    }

    /// Defines `<prefix>1` and up, without pods. It is much faster than a file.
    pub async fn define_many(&self, prefix: &str, count: usize) {
        self.sql(&format!(
            "insert into towline.tenants (id) values ('NAME') on conflict do nothing;
             insert into towline.services (id, tenant_id, image, replicas)
             select '{prefix}' || n, 'NAME', 'localhost/a:1', 0 from generate_series(1, {count}) n"
        ))
        .await;
    }

    /// Defines that many `upper` services, which depend on `hub`, which depends on as many `lower`
    /// ones. Returns the body of a group of all but the hub.
    pub async fn define_hourglass(&self, width: usize) -> Value {
        self.define_many("upper", width).await;
        self.define_many("lower", width).await;
        self.sql(&format!(
            "insert into towline.services (id, tenant_id, image, replicas) values ('hub', 'NAME', 'localhost/a:1', 0);
             insert into towline.dependencies select 'upper' || n, 'hub' from generate_series(1, {width}) n
             union all select 'hub', 'lower' || n from generate_series(1, {width}) n"
        ))
        .await;
        let ids = (1..=width).flat_map(|number| [format!("upper{number}"), format!("lower{number}")]);
        json!({"services": Vec::from_iter(ids.map(|id| json!({"service_id": id})))})
    }

    /// Defines the service `other`, which has no pods, for a second tenant.
    pub async fn define_other_tenant(&self) {
        let file = format!("tenant: {{id: {}-other}}\nservices: [{{id: other, {IDLE}}}]", self.name);
        self.define_file(&file).await.ok();
    }

    /// The files of two tenants whose namespace and service spell the same, when they are joined by a hyphen.
    /// `one.NAME.test` is to answer `v1`, and `two.NAME.test` `v2`.
    pub fn colliding_tenants(&self) -> [String; 2] {
        [("NAME", "prod-web", "one", 1), ("NAME-prod", "web", "two", 2)].map(|(tenant, service, host, version)| {
            let file = format!(
                "tenant: {{id: {tenant}}}
services: [{{id: {service}, image: localhost/web:{version}, ports: [{{port: 8080, outer: true}}],
            http_rules: [{{domain: {host}.NAME.test}}]}}]"
            );
            file.replace("NAME", &self.name)
        })
    }

    /// The rows of a query with one column, as JSON.
    pub async fn column(&self, query: &str) -> Vec<Value> {
        self.try_column(query).await.unwrap()
    }

    pub async fn try_column(&self, query: &str) -> sqlx::Result<Vec<Value>> {
        let query = format!("select coalesce(to_jsonb(value), 'null') from ({query}) rows (value)");
        sqlx::query_scalar(AssertSqlSafe(query)).fetch_all(&self.db).await
    }

    pub async fn value(&self, query: &str) -> Value {
        self.column(query).await.pop().unwrap_or_default()
    }

    pub async fn task(&self, id: &str) -> Option<Task> {
        let row = sqlx::query_scalar::<_, Value>("select to_jsonb(t) from towline.tasks t where id = $1")
            .bind(id)
            .fetch_optional(&self.db)
            .await;
        row.unwrap().map(|row| serde_json::from_value(row).unwrap())
    }

    pub async fn outcome(&self, id: &str) -> Task {
        until(&format!("task {id} ends"), async || {
            self.task(id).await.filter(|task| !matches!(&*task.state, "queued" | "running"))
        })
        .await
    }

    /// Waits until a task's progress says something.
    pub async fn progress(&self, id: &str, part: &str) -> Task {
        until(&format!("task {id} says {part:?}"), async || {
            self.task(id).await.filter(|task| task.message.as_ref().is_some_and(|it| it.contains(part)))
        })
        .await
    }

    /// Publishes a task for a service, and waits for its outcome.
    pub async fn run(&self, kind: &str, service: &str) -> Task {
        self.run_with(kind, json!({"service_id": service})).await
    }

    pub async fn run_with(&self, kind: &str, body: Value) -> Task {
        self.outcome(&self.send_with(kind, body).await).await
    }

    /// Queues a task by `towline.enqueue()`, and returns its id.
    pub async fn enqueue(&self, kind: &str, body: Value) -> String {
        let enqueue = sqlx::query_scalar("select towline.enqueue($1, $2)").bind(kind).bind(body);
        enqueue.fetch_one(&self.db).await.unwrap()
    }

    pub async fn until_all_ended(&self) {
        let left =
            "select (select count(*) from towline.inbox) + count(*) from towline.tasks where finished_at is null";
        until_equal(async || self.value(left).await, 0).await;
    }

    pub async fn status(&self, service: &str) -> String {
        text(&self.value(&format!("select status from towline.service_status where service_id = '{service}'")).await)
    }

    /// The output of all its workers.
    pub fn logs(&self) -> String {
        self.each_log().collect()
    }

    fn each_log(&self) -> impl Iterator<Item = String> {
        let files = std::fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path());
        files
            .filter(|path| path.extension().is_some_and(|it| it == "log"))
            .map(|path| std::fs::read_to_string(path).unwrap())
    }
}

impl Drop for World {
    fn drop(&mut self) {
        for worker in self.workers.get_mut().unwrap() {
            if let (true, Ok(Some(status))) = (std::thread::panicking(), worker.try_wait()) {
                eprintln!("worker {} had ended, with {status}", worker.id());
            }
            _ = worker.kill();
            _ = worker.wait();
        }
        if std::thread::panicking() {
            let pods =
                std::process::Command::new("kubectl").args(["get", "pods,events", "-n", &self.name]).output().unwrap();
            eprintln!("{}", String::from_utf8_lossy(&pods.stdout));
            for log in self.each_log() {
                let lines = Vec::from_iter(log.lines());
                eprintln!("{}\n", lines[lines.len().saturating_sub(40)..].join("\n"));
            }
        }
        let (name, clusters) = (self.name.clone(), self.clusters.clone());
        let clean_up = async move {
            for cluster in clusters {
                purge::purge_namespaces(cluster, &name).await;
            }
            delete_queues(&name).await;
            _ = databases::drop_database(&name).await;
        };
        _ = std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(clean_up)).join();
        _ = std::fs::remove_dir_all(&self.folder);
    }
}
