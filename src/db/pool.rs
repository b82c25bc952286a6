//! A few reusable connections, all with the same time limits.
//!
//! sqlx's own pool pings a connection after every use, and takes them in turn. This one makes no
//! extra round trip, and takes the one used last, whose server process is still in the CPU's cache.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use sqlx::{ConnectOptions, Connection, PgConnection, postgres::PgConnectOptions};
use tokio::sync::Semaphore;

use super::{CONNECT_DEADLINE, Error, Result, within};

/// Shorter than the time after which a firewall may forget a quiet connection.
const LONGEST_IDLE: Duration = Duration::from_secs(60);
/// The server ends a statement this long before the worker would stop waiting for it.
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// What all of a process's pools share.
pub struct Server {
    pub options: PgConnectOptions,
    /// Connections that have been idle since before this are probably dead.
    last_outage: Mutex<Option<Instant>>,
}

impl Server {
    pub fn new(options: PgConnectOptions) -> Self {
        Self { options, last_outage: Mutex::default() }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TimeLimits {
    pub statement: Duration,
    /// `None` lets a statement wait for a lock as long as it may run.
    pub lock: Option<Duration>,
}

pub struct Session {
    pub connection: PgConnection,
    /// The server's process, by which other sessions know this one.
    pub pid: i32,
}

pub struct Pool {
    pub server: Arc<Server>,
    pub limits: TimeLimits,
    turns: Semaphore,
    idle: Mutex<Vec<(Session, Instant)>>,
}

impl Pool {
    pub fn new(server: Arc<Server>, connections: usize, limits: TimeLimits) -> Self {
        Self { server, limits, turns: Semaphore::new(connections), idle: Mutex::default() }
    }

    /// The server enforces the limits, or a statement that was given up would run on and keep its
    /// connection. Where it can, it also ends a statement whose client has gone.
    pub async fn connect(&self, limits: TimeLimits) -> Result<Session> {
        let set_limits = sqlx::query!(
            r#"select pg_backend_pid() as "pid!",
                      set_config('statement_timeout', $1, false) as statement,
                      set_config('lock_timeout', $2, false) as lock,
                      case when current_setting('server_version_num')::integer >= 140000 and version() like '%linux%'
                           then set_config('client_connection_check_interval', '1s', false) end as client"#,
            (limits.statement - ANSWER_TIME).as_millis().to_string(),
            limits.lock.unwrap_or_default().as_millis().to_string()
        );
        let connect = async {
            let mut connection = self.server.options.connect().await?;
            let pid = set_limits.fetch_one(&mut connection).await?.pid;
            Ok(Session { connection, pid })
        };
        within(CONNECT_DEADLINE, connect).await
    }

    /// It waits for its turn without a limit, because each one before it has one. A connection
    /// whose work is dropped is closed, which also ends its transaction.
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let _turn = self.turns.acquire().await;
        let mut session = match self.take_idle() {
            Some(session) => session,
            None => self.connect(self.limits).await?,
        };
        let result = within(self.limits.statement, work(&mut session)).await;
        match &result {
            Ok(_) | Err(Error::Locked(_)) => {
                // Or each connection would keep the memory of the largest row that it has seen.
                session.connection.shrink_buffers();
                lock(&self.idle).push((session, Instant::now()));
            }
            Err(Error::Unavailable(_)) => *lock(&self.server.last_outage) = Some(Instant::now()),
            Err(_) => {}
        }
        result
    }

    pub fn has_free_connection(&self) -> bool {
        self.turns.available_permits() > 0
    }

    fn take_idle(&self) -> Option<Session> {
        let last_outage = *lock(&self.server.last_outage);
        let is_stale = |since: Instant| since.elapsed() >= LONGEST_IDLE || Some(since) < last_outage;
        let mut idle = lock(&self.idle);
        for (stale, _) in idle.extract_if(.., |(_, since)| is_stale(*since)) {
            tokio::spawn(tokio::time::timeout(CONNECT_DEADLINE, stale.connection.close()));
        }
        idle.pop().map(|(session, _)| session)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
