//! One connection to the database, with settings that depend on none of the server's defaults.

use std::time::{Duration, Instant};

use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, Row, postgres::PgConnectOptions};

use super::{Error, Result};

/// The server ends a statement this long before the worker would stop waiting for it.
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// A pooler passes the parameters of a new connection on with `set`, so their source gives it away.
const PROBE: &str = "select pg_catalog.pg_backend_pid() as pid,
                            pg_catalog.current_setting('transaction_read_only') = 'off' as is_writable,
                            pg_catalog.bool_or(source <> 'client') as is_pooled
                     from pg_catalog.pg_settings where name in ('application_name', 'TimeZone')";

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub statement: Duration,
    /// `None` lets a statement wait for a lock as long as it may run.
    pub lock: Option<Duration>,
    /// How long a transaction may keep its locks between two statements, as when the worker has frozen.
    pub pause: Duration,
    /// A plan that was cached while a table was empty must still be right when it holds a million rows. So sessions
    /// that keep repeating their statements use an index wherever there is one.
    pub may_scan_tables: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Direct,
    /// Each transaction may get another of the server's sessions, which others use before and after it.
    Pooled,
}

pub struct Session {
    connection: PgConnection,
    pub way: Way,
    /// The server's process, by which other sessions know this one. Behind a pooler it keeps changing.
    pid: i32,
    settings: Settings,
    pub last_used: Instant,
}

impl Session {
    pub async fn open(options: &PgConnectOptions, settings: Settings, must_write: bool) -> Result<Self> {
        let mut connection = options.connect().await?;
        // Nothing may be prepared before it is known whose session this is.
        let found = sqlx::raw_sql(PROBE).fetch_one(&mut connection).await?;
        if must_write && !found.try_get::<bool, _>("is_writable")? {
            connection.close().await?;
            return Err(Error::Unavailable("it is a standby, or read-only".into()));
        }
        let way = if found.try_get("is_pooled")? { Way::Pooled } else { Way::Direct };
        match way {
            Way::Direct => {
                _ = sqlx::raw_sql(AssertSqlSafe(set_up_statement(settings, way))).execute(&mut connection).await?
            }
            Way::Pooled => {
                connection.close().await?;
                // Without a cache, no prepared statement has a name, or outlasts its transaction.
                connection = options.clone().statement_cache_capacity(0).connect().await?;
            }
        }
        Ok(Self { connection, way, pid: found.try_get("pid")?, settings, last_used: Instant::now() })
    }

    /// Runs the work, which is also told the server's process. Behind a pooler it is one transaction, which holds
    /// the settings, and a transaction of the work's own is a savepoint in it.
    pub async fn run<T>(&mut self, work: impl AsyncFnOnce(&mut PgConnection, i32) -> Result<T>) -> Result<T> {
        let result = match self.way {
            Way::Direct => work(&mut self.connection, self.pid).await,
            Way::Pooled => self.run_as_transaction(work).await,
        };
        // The pool keeps such a connection, and sqlx would send a rollback only with its next use.
        if matches!(result, Err(Error::Locked(_))) {
            self.connection.ping().await?;
        }
        // Or each connection would keep the memory of the largest row that it has seen.
        self.connection.shrink_buffers();
        self.last_used = Instant::now();
        result
    }

    async fn run_as_transaction<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut PgConnection, i32) -> Result<T>,
    ) -> Result<T> {
        let mut transaction = self.connection.begin_with("begin isolation level read committed").await?;
        let set_up = sqlx::raw_sql(AssertSqlSafe(set_up_statement(self.settings, self.way)));
        let pid = set_up.fetch_one(&mut *transaction).await?.try_get("pid")?;
        let value = work(&mut transaction, pid).await?;
        transaction.commit().await?;
        Ok(value)
    }

    pub async fn close(self) {
        _ = self.connection.close().await;
    }
}

/// The server enforces the limits, or a statement that was given up would run on and keep its
/// connection. Where it can, it also ends a statement whose client has gone.
///
/// The database may be a platform's own, so nothing is left to its defaults. Only its search path stays, behind
/// the catalog, because the platform's triggers on Towline's tables may need it.
fn set_up_statement(settings: Settings, way: Way) -> String {
    let statement = (settings.statement - ANSWER_TIME).as_millis();
    let lock = settings.lock.unwrap_or_default().as_millis();
    let pause = settings.pause.as_millis();
    let scans = settings.may_scan_tables;
    let is_local = way == Way::Pooled;
    format!(
        "select pg_backend_pid() as pid, count(set_config(name, value, {is_local})) from (values
             ('statement_timeout', '{statement}'), ('lock_timeout', '{lock}'),
             ('idle_in_transaction_session_timeout', '{pause}'),
             ('idle_session_timeout', '0'), ('transaction_timeout', '0'),
             ('client_connection_check_interval', case when version() like '%linux%' then '1s' else '0' end),
             ('default_transaction_isolation', 'read committed'),
             ('synchronous_commit', regexp_replace(current_setting('synchronous_commit'), '^(off|local)$', 'on')),
             ('search_path', concat_ws(', ', 'pg_catalog', nullif(current_setting('search_path'), ''))),
             ('enable_seqscan', '{scans}'), ('jit', 'off'),
             ('standard_conforming_strings', 'on'), ('array_nulls', 'on')) settings (name, value)
         where current_setting(name, true) is not null"
    )
}
