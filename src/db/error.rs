//! What went wrong with a statement, and whose fault it is.

use crate::model::text;

pub type Result<T> = std::result::Result<T, Error>;

pub const REMEDY_FOR_A_LOCK: &str = "have that session commit or roll back, or end it with pg_terminate_backend()";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't use the database at DATABASE_URL: {0}")]
    Unavailable(String),
    /// The statement gave up on a lock, and changed nothing. It has the holder, if that was seen.
    #[error("waiting for a lock in the database, which {} holds", .0.as_deref().unwrap_or("another session"))]
    Locked(Option<String>),
    /// The server ended the statement, and it changed nothing.
    #[error("a database statement took too long: {0}")]
    TooSlow(String),
    /// A constraint or trigger said no.
    #[error("{message}")]
    Refused { sqlstate: String, constraint: Option<String>, message: String },
    #[error("the database has no tables of this version of Towline: run `towline migrate`")]
    NotMigrated,
    #[error(
        "an older version of Towline serves the database: start a worker of this version, which migrates it, \
         or logs what it waits for"
    )]
    Outdated,
    /// No retry helps until a person acts.
    #[error("{0}")]
    Incompatible(String),
    #[error("a database statement failed: {0}")]
    Failed(String),
}

impl Error {
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::NotMigrated | Self::Outdated | Self::Incompatible(_))
    }

    /// Whether this version may take the database over.
    pub(super) fn calls_for_migration(&self) -> bool {
        matches!(self, Self::NotMigrated | Self::Outdated)
    }

    /// Its text, without the words that every outage begins with.
    pub(super) fn into_cause(self) -> String {
        match self {
            Self::Unavailable(cause) => cause,
            other => other.to_string(),
        }
    }

    pub fn is_domain_taken(&self) -> bool {
        // This is an exclusion violation, which the schema raises for a domain of another tenant.
        matches!(self, Self::Refused { sqlstate, .. } if sqlstate == "23P01")
    }

    pub fn is_namespace_taken(&self) -> bool {
        matches!(self, Self::Refused { constraint: Some(name), .. } if name == "namespace_is_the_tenants")
    }

    pub fn is_tenant_elsewhere(&self) -> bool {
        matches!(self, Self::Refused { constraint: Some(name), .. } if name == "tenant_is_in_the_cluster")
    }

    /// Only the message is passed on: the detail can quote a whole row, secrets and all.
    fn from_server(cause: &dyn sqlx::error::DatabaseError) -> Self {
        let sqlstate = cause.code().unwrap_or_default().into_owned();
        let message = cause.message().to_owned();
        match (&*sqlstate, sqlstate.get(..2)) {
            // These are a lock timeout and a deadlock.
            ("55P03" | "40P01", _) => Self::Locked(None),
            ("57014", _) => Self::TooSlow(message),
            // A schema, a table or a function is missing.
            ("3F000" | "42P01" | "42883", _) => Self::NotMigrated,
            // These concern the connection, the transaction's state, the login, or the server and its resources.
            (_, Some("08" | "25" | "28" | "3D" | "53" | "57" | "58")) => Self::Unavailable(message),
            // These are bad data, a constraint, a limit on size, and an exception that a trigger raised.
            (_, Some("22" | "23" | "54" | "P0")) => {
                Self::Refused { sqlstate, constraint: cause.constraint().map(str::to_owned), message }
            }
            _ => Self::Failed(message),
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::*;
        match &error {
            Database(cause) => Self::from_server(&**cause),
            PoolTimedOut | Io(_) | Tls(_) | Protocol(_) | PoolClosed | Configuration(_) | WorkerCrashed => {
                Self::Unavailable(text::causes(&error))
            }
            _ => Self::Failed(text::causes(&error)),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(format!("stored JSON can't be read ({:?})", error.classify()))
    }
}

impl From<age::EncryptError> for Error {
    fn from(error: age::EncryptError) -> Self {
        Self::Failed(format!("a secret can't be sealed: {error}"))
    }
}
