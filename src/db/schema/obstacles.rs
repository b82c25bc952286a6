//! Names the transactions that keep a migration from its locks.
//!
//! The schema may be of any earlier version, so this calls none of its functions. Most roles can't see how old others'
//! transactions are, so it looks twice.

use std::{collections::BTreeSet, fmt, time::Duration};

use super::{Db, Result};
use crate::model::text;

/// Lets the workers get on between two tries of a migration that can't have its locks.
const PAUSE: Duration = Duration::from_secs(2);

/// Their sessions, in words. There are none if the transactions have ended meanwhile.
#[derive(PartialEq)]
pub struct Obstacles(Vec<String>);

impl fmt::Display for Obstacles {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.0.is_empty() {
            return write!(formatter, "the migration has waited for a transaction that has ended, and tries again");
        }
        let sessions = text::list(&self.0);
        write!(formatter, "the migration waits for an open transaction that has used Towline's tables: {sessions}")
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Transaction {
    id: String,
    session: String,
}

impl Db {
    /// Waits until it is time for another try, and returns those that have lasted all that while.
    pub(super) async fn pause_for_obstacles(&self) -> Result<Obstacles> {
        let before = self.transactions_with_locks().await?;
        tokio::time::sleep(PAUSE).await;
        let after = self.transactions_with_locks().await?;
        Ok(Obstacles(before.intersection(&after).map(|transaction| transaction.session.clone()).collect()))
    }

    async fn transactions_with_locks(&self) -> Result<BTreeSet<Transaction>> {
        let read = sqlx::query_as!(
            Transaction,
            r#"select distinct virtualtransaction as "id!", case when pid is null then 'a prepared transaction' else
                      format('session %s (%s)', pid,
                             concat_ws(', ', 'user ' || usename, 'application ' || nullif(application_name, '')))
                      end as "session!"
               from pg_locks join pg_class on oid = relation left join pg_stat_activity using (pid)
               where granted and relnamespace = to_regnamespace('towline')
                 and database = (select oid from pg_database where datname = current_database())"#
        );
        Ok(self.run(async |db| read.fetch_all(db).await).await?.into_iter().collect())
    }
}
