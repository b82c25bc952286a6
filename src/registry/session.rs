//! The requests that resolve one tag.

use base64::{Engine, engine::general_purpose::STANDARD};
use http_auth::ChallengeRef;
use reqwest::{
    Method, Response, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE},
};
use serde::Deserialize;
use url::Url;

use super::{Registries, logins::Login};
use crate::model::{
    digest,
    image::{Digest, Reference},
    secret::Secret,
};

/// With the indexes among them, the digest suits every platform.
const MANIFEST_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
const MOST_REDIRECTS: usize = 5;
const MOST_MANIFEST_BYTES: usize = 4 << 20;
const MOST_TOKEN_BYTES: usize = 64 << 10;

pub(super) struct Session<'a> {
    registries: &'a Registries,
    repository: &'a str,
    manifest: Url,
}

/// How a registry wants to be asked.
enum Challenge {
    Password,
    /// With a token from there.
    Token(Url),
}

#[derive(Deserialize)]
struct Grant {
    token: Option<Secret>,
    access_token: Option<Secret>,
}

impl<'a> Session<'a> {
    pub fn new(registries: &'a Registries, image: &'a Reference) -> Result<Self, String> {
        let mut manifest = registries.listed.url_of(&image.registry).ok_or("its name is malformed")?;
        manifest.set_path(&format!("/v2/{}/manifests/{}", image.repository, image.tag));
        Ok(Self { registries, repository: &image.repository, manifest })
    }

    pub async fn digest(&self, logins: &[&Login]) -> Result<Digest, String> {
        // Docker Hub doesn't count a HEAD as a pull.
        let mut response = self.send(Method::HEAD, &self.manifest, None).await?;
        let mut authorization = None;
        if let Some(challenge) = self.challenge(&response) {
            let passwords = Vec::from_iter(logins.iter().map(|login| Some(basic(login))));
            for password in if passwords.is_empty() { vec![None] } else { passwords } {
                authorization = match &challenge {
                    Challenge::Password => password,
                    Challenge::Token(realm) => self.token(realm, password.as_ref()).await?,
                };
                if authorization.is_some() {
                    response = self.send(Method::HEAD, &self.manifest, authorization.as_ref()).await?;
                }
                if response.status().is_success() {
                    break;
                }
            }
        }
        require_success("its registry", &response)?;
        match header(&response, "docker-content-digest").map(str::parse) {
            Some(digest) => digest.map_err(|_| "its registry answered with a malformed digest".into()),
            None => self.digest_of_content(authorization.as_ref()).await,
        }
    }

    /// Only the registry itself may ask for the tenant's password, and no host that it has redirected to.
    fn challenge(&self, response: &Response) -> Option<Challenge> {
        if response.status() != StatusCode::UNAUTHORIZED || response.url().origin() != self.manifest.origin() {
            return None;
        }
        let headers = response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let offered = Vec::from_iter(headers.filter_map(|value| http_auth::parse_challenges(value).ok()).flatten());
        let find = |scheme| offered.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case(scheme));
        match find("bearer") {
            Some(bearer) => self.realm(bearer).map(Challenge::Token),
            None => find("basic").map(|_| Challenge::Password),
        }
    }

    fn realm(&self, bearer: &ChallengeRef) -> Option<Url> {
        let parameter = |wanted| {
            let (_, value) = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            Some(value.to_unescaped())
        };
        let mut realm = Url::parse(&parameter("realm")?).ok()?;
        let scope = format!("repository:{}:pull", self.repository);
        let service = parameter("service").map(|service| ("service", service));
        realm.query_pairs_mut().extend_pairs(service).append_pair("scope", &scope);
        Some(realm)
    }

    /// The header that has the token. `None` if the password is refused.
    async fn token(&self, realm: &Url, password: Option<&Secret>) -> Result<Option<Secret>, String> {
        let response = self.send(Method::GET, realm, password).await?;
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Ok(None);
        }
        require_success("its registry's token service", &response)?;
        let grant = serde_json::from_slice::<Grant>(&body(response, MOST_TOKEN_BYTES).await?).ok();
        let token = grant.and_then(|grant| grant.token.or(grant.access_token));
        let token = token.ok_or("its registry's token service answered with no token")?;
        Ok(Some(format!("Bearer {}", token.expose()).into()))
    }

    /// For a registry that is older than the header with the digest.
    async fn digest_of_content(&self, authorization: Option<&Secret>) -> Result<Digest, String> {
        let response = self.send(Method::GET, &self.manifest, authorization).await?;
        require_success("its registry", &response)?;
        let content_type = header(&response, CONTENT_TYPE.as_str()).unwrap_or_default();
        if !MANIFEST_TYPES.iter().any(|known| content_type.starts_with(known)) {
            return Err("its registry answered with no manifest".into());
        }
        format!("sha256:{}", digest::hex(body(response, MOST_MANIFEST_BYTES).await?, 64)).parse()
    }

    /// Follows redirects. The authorization goes to the first origin alone.
    async fn send(&self, method: Method, first: &Url, authorization: Option<&Secret>) -> Result<Response, String> {
        let mut url = first.clone();
        for _ in 0..=MOST_REDIRECTS {
            let mut request = self.registries.client_for(&url)?.request(method.clone(), url.clone());
            if let Some(authorization) = authorization.filter(|_| url.origin() == first.origin()) {
                request = request.header(AUTHORIZATION, authorization.expose());
            }
            let response = request.header(ACCEPT, MANIFEST_TYPES.join(", ") + ", application/json").send().await;
            let response = response.map_err(unreachable)?;
            match header(&response, LOCATION.as_str()).filter(|_| response.status().is_redirection()) {
                Some(location) => url = url.join(location).map_err(|_| "its registry redirected to no URL")?,
                None => return Ok(response),
            }
        }
        Err(format!("its registry redirected more than {MOST_REDIRECTS} times"))
    }
}

fn basic(Login { username, password }: &Login) -> Secret {
    format!("Basic {}", STANDARD.encode(format!("{username}:{}", password.expose()))).into()
}

fn header<'r>(response: &'r Response, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

fn require_success(who: &str, response: &Response) -> Result<(), String> {
    if response.status().is_success() { Ok(()) } else { Err(format!("{who} answered {}", response.status())) }
}

async fn body(mut response: Response, most_bytes: usize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        bytes.extend(chunk);
        if bytes.len() > most_bytes {
            return Err(format!("its registry answered with over {most_bytes} bytes"));
        }
    }
    Ok(bytes)
}

/// Only the innermost cause says anything, and it has no URL, which may hold a token.
fn unreachable(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    format!("its registry can't be reached: {}", causes.last().unwrap_or(&error))
}
