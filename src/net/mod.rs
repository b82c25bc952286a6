//! What the clients of all servers share: which host to try, with which credentials, and how long to pause.

pub mod backoff;
pub mod hosts;
pub mod loops;
pub mod names;
pub mod renewable;
