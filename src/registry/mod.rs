//! Asks a registry which build a tag stands for.
//!
//! A tenant chooses the registry, and the registry chooses where tokens come from and where it redirects to. So every
//! request passes the rule in [`addresses`], and an error quotes nothing that a server has sent.

mod addresses;
mod logins;
mod session;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use reqwest::{Client, redirect::Policy};
use url::Url;

pub use self::{addresses::Listed, logins::Logins};
use self::{addresses::PublicResolver, session::Session};
use crate::model::{
    image::{Digest, Reference},
    name::Image,
    text,
};

/// For all of one tag's requests together.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub struct Registries {
    listed: Listed,
    /// A client reads the system's certificates as it is made, so neither is made before it is needed.
    for_listed: OnceLock<Result<Client, String>>,
    for_public: OnceLock<Result<Client, String>>,
}

impl Registries {
    pub fn new(listed: Listed) -> Self {
        Self { listed, for_listed: OnceLock::new(), for_public: OnceLock::new() }
    }

    /// The error says why not, as the rest of a sentence.
    pub async fn resolve(&self, image: &Image, logins: &Logins) -> Result<Digest, String> {
        let reference = Reference::parse(image).ok_or("its name is malformed")?;
        let session = Session::new(self, &reference)?;
        let answer = tokio::time::timeout(PATIENCE, session.digest(&logins.for_image(&reference))).await;
        answer.unwrap_or_else(|_| Err(format!("its registry did not answer in {} s", PATIENCE.as_secs())))
    }

    /// The client that may go there. That for public addresses uses no proxy, which would dial what nobody has checked.
    fn client_for(&self, url: &Url) -> Result<&Client, String> {
        let builder = || Client::builder().redirect(Policy::none()).user_agent("towline").pool_max_idle_per_host(2);
        let built = |client: reqwest::Result<Client>| client.map_err(|error| text::causes(&error));
        let client = if self.listed.has(url) {
            self.for_listed.get_or_init(|| built(builder().build()))
        } else {
            addresses::check_unlisted(url)?;
            self.for_public.get_or_init(|| built(builder().no_proxy().dns_resolver(Arc::new(PublicResolver)).build()))
        };
        client.as_ref().map_err(String::clone)
    }
}
