//! A few reusable connections, all with the same settings.
//!
//! They are kept by deadpool, because sqlx's own pool pings a connection after every use, and takes
//! them in turn. This makes no extra round trip, and takes the connection used last, whose server
//! process is still in the CPU's cache.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};
use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use sqlx::{PgConnection, postgres::PgConnectOptions};
use tokio::sync::Semaphore;

use super::{
    Error, Result,
    deadlines::{CONNECT_DEADLINE, within},
    session::{Session, Settings, Way},
};
use crate::{
    model::secret::Secret,
    net::{hosts::Hosts, renewable::Renewable},
};

/// Shorter than the time after which a firewall may forget a quiet connection.
const LONGEST_IDLE: Duration = Duration::from_secs(60);

/// For each such span in a round trip, a pool that allows for distance has its connections once more.
const DISTANCE_STEP: Duration = Duration::from_millis(30);
const MOST_TIMES_WIDER: usize = 3;

/// What all of a process's pools share.
pub struct Server {
    hosts: Hosts<PgConnectOptions>,
    /// It takes the place of each host's own.
    password: Renewable<Option<Secret>>,
    /// That of the last connection that was made.
    way: Mutex<Option<Way>>,
    /// Connections that have been idle since before this are probably dead.
    last_outage: Mutex<Option<Instant>>,
}

impl Server {
    pub fn new(hosts: Hosts<PgConnectOptions>, password: Renewable<Option<Secret>>) -> Self {
        Self { hosts, password, way: Mutex::default(), last_outage: Mutex::default() }
    }

    /// Of several hosts it takes the writable one. One alone may be a standby, on which commands can still read.
    async fn connect(&self, settings: Settings) -> Result<Session> {
        let open = |options: PgConnectOptions| async move {
            let session = Session::open(&options, settings, self.hosts.are_several());
            within(CONNECT_DEADLINE, session).await.map_err(Error::into_cause)
        };
        let open_any = |password| self.hosts.connect(move |host| open(with_password(host, &password)));
        let session = self.password.connect(open_any).await.map_err(Error::Unavailable)?;
        *self.way.lock() = Some(session.way);
        Ok(session)
    }

    /// `None` unless the last connection has reached the server itself, and no pooler.
    pub fn direct_host(&self) -> Option<PgConnectOptions> {
        let way = *self.way.lock();
        (way == Some(Way::Direct)).then(|| with_password(self.hosts.current(), &self.password.current()))
    }

    fn is_stale(&self, session: &Session) -> bool {
        let predates_outage = self.last_outage.lock().is_some_and(|outage| session.last_used < outage);
        predates_outage || session.last_used.elapsed() >= LONGEST_IDLE
    }
}

fn with_password(host: &PgConnectOptions, password: &Option<Secret>) -> PgConnectOptions {
    match password {
        Some(password) => host.clone().password(password.expose()),
        None => host.clone(),
    }
}

struct Connector {
    server: Arc<Server>,
    settings: Settings,
}

impl managed::Manager for Connector {
    type Type = Session;
    type Error = Error;

    async fn create(&self) -> Result<Session> {
        // This future is large and seldom needed. Unboxed, every statement's future would hold room for it.
        Box::pin(self.server.connect(self.settings)).await
    }

    /// There may have been an outage while the caller waited for its turn.
    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<Error> {
        if self.server.is_stale(session) { Err(RecycleError::message("it is stale")) } else { Ok(()) }
    }
}

pub struct Pool {
    sessions: managed::Pool<Connector>,
    /// These limit the connections, because deadpool's own limit can't be lowered while they are unused.
    turns: Semaphore,
    /// How many turns there are, and how many are enough near the server.
    width: Mutex<usize>,
    near_width: usize,
}

impl Pool {
    pub fn new(server: Arc<Server>, connections: usize, settings: Settings) -> Self {
        let builder = managed::Pool::builder(Connector { server, settings });
        let built = builder.max_size(connections * MOST_TIMES_WIDER).queue_mode(QueueMode::Lifo).build();
        Self {
            sessions: built.expect("only a pool with timeouts can fail to be built"),
            turns: Semaphore::new(connections),
            width: Mutex::new(connections),
            near_width: connections,
        }
    }

    pub fn server(&self) -> &Arc<Server> {
        &self.sessions.manager().server
    }

    /// It waits for its turn without a limit, because each one before it has one. A connection
    /// whose work is dropped or fails is closed, which also ends its transaction.
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&mut PgConnection, i32) -> Result<T>) -> Result<T> {
        let _turn = self.turns.acquire().await;
        self.close_stale();
        let session = self.sessions.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => Error::Unavailable(other.to_string()),
        })?;
        // Left to itself, deadpool would take a dropped session back in the middle of its work.
        let mut session = scopeguard::guard(session, |session| drop(Object::take(session)));
        let result = within(self.sessions.manager().settings.statement, session.run(work)).await;
        match &result {
            // Without its guard, a dropped session goes back to the pool.
            Ok(_) | Err(Error::Locked(_)) => drop(ScopeGuard::into_inner(session)),
            Err(Error::Unavailable(_)) => *self.server().last_outage.lock() = Some(Instant::now()),
            Err(_) => {}
        }
        result
    }

    /// A connection carries one statement in each round trip, so far from the server the same rate takes more of them.
    pub fn allow_for_distance(&self, round_trip: Duration) {
        let steps = round_trip.div_duration_f64(DISTANCE_STEP) as usize;
        let wanted = self.near_width * (steps + 1).min(MOST_TIMES_WIDER);
        let mut width = self.width.lock();
        if wanted > *width {
            self.turns.add_permits(wanted - *width);
            *width = wanted;
        } else {
            // Those that are in use go at a later call.
            *width -= self.turns.forget_permits(*width - wanted);
        }
    }

    /// Whether [`Pool::run`] would have its turn at once.
    pub fn has_free_connection(&self) -> bool {
        self.turns.available_permits() > 0
    }

    /// deadpool looks only at the connection used last, so it would keep the others for ever.
    fn close_stale(&self) {
        let stale = self.sessions.retain(|session, _| !self.server().is_stale(session)).removed;
        for session in stale {
            tokio::spawn(tokio::time::timeout(CONNECT_DEADLINE, session.close()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::QUICK;

    #[test]
    fn a_pool_is_wider_only_while_the_server_is_far() {
        let hosts = Hosts::new(vec![PgConnectOptions::new()]).unwrap();
        let server = Server::new(hosts, Renewable::new(|| Ok::<_, ()>(None)).unwrap());
        let pool = Pool::new(Arc::new(server), 6, QUICK);
        let width_at = |milliseconds| {
            pool.allow_for_distance(Duration::from_millis(milliseconds));
            pool.turns.available_permits()
        };
        assert_eq!([1, 75, 50, 2000, 29].map(width_at), [6, 18, 12, 18, 6]);
    }
}
