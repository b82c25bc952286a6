//! What went wrong with a call to the API server, and whether to try again.

use kube::client::AuthError;

use crate::model::text;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the API server can't be reached: {0}")]
    Unreachable(String),
    #[error("{message}")]
    Status { code: u16, message: String },
}

impl Error {
    fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            Self::Unreachable(_) => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_unauthorized(&self) -> bool {
        self.code() == Some(401)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// A precondition failed. A wrong uid is reported as an invalid field rather than a conflict.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409) || (self.code() == Some(422) && self.to_string().contains("metadata.uid"))
    }

    /// The watch's history is gone, and it must list again.
    pub fn is_expired(&self) -> bool {
        self.code() == Some(410) || self.to_string().contains("Too large resource version")
    }

    /// No request of ours would succeed now, so the task isn't to blame.
    pub fn is_outage(&self) -> bool {
        matches!(self.code(), None | Some(401 | 429))
    }

    /// The same request would be refused again.
    pub fn is_refusal(&self) -> bool {
        let message = self.to_string();
        let malformed = self.code() == Some(500)
            && ["too large", "larger than max", "failed to create typed patch"].iter().any(|it| message.contains(it));
        let passing = self.is_conflict() || message.contains("because it is being terminated");
        malformed || (matches!(self.code(), Some(400 | 403 | 405 | 413 | 415 | 422)) && !passing)
    }

    pub(super) fn label(&self) -> String {
        self.code().map_or("unreachable".into(), |code| code.to_string())
    }
}

/// kube's own messages quote the proxy's URL with its password, and whatever a plugin has printed.
pub(super) fn without_secrets(error: &kube::Error) -> String {
    let plugins_error = match error {
        kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. } => {
            return "the proxy in HTTPS_PROXY, or the kubeconfig's proxy-url, must begin with http:// or https://"
                .into();
        }
        kube::Error::Auth(cause) => Some(cause),
        // A token that expires is renewed in the middle of a request.
        kube::Error::Service(cause) => cause.downcast_ref(),
        _ => None,
    };
    match plugins_error {
        Some(AuthError::AuthExecRun { cmd, out }) => {
            format!("the credential plugin {cmd} has failed, with {}", out.status)
        }
        Some(AuthError::AuthExecParse(_)) => "the credential plugin has printed no ExecCredential".into(),
        _ => text::causes(error),
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status { code: status.code, message: text::clip(&status.message, 2000) },
            other => Self::Unreachable(without_secrets(&other)),
        }
    }
}

impl From<kube::core::request::Error> for Error {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Status { code: 500, message: format!("the API server's answer can't be read: {:?}", error.classify()) }
    }
}
