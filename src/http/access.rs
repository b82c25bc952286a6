//! Who may see the API and the dashboard.

use std::net::{IpAddr, SocketAddr};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};

use super::Shared;
use crate::{
    model::{digest, secret::Secret},
    net::renewable::Renewable,
};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Access {
    on_loopback: bool,
    token: Renewable<Option<Secret>>,
}

impl Access {
    pub fn new(address: SocketAddr, token: Renewable<Option<Secret>>) -> Self {
        Self { on_loopback: address.ip().is_loopback(), token }
    }

    fn check(&self, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
        let text = |name| headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
        // Otherwise any web page could reach it, through a name of its own that points to loopback.
        if self.on_loopback && !text(header::HOST).is_some_and(is_local) {
            return Err((StatusCode::FORBIDDEN, "the Host header must be localhost or a loopback address\n"));
        }
        // A token that was replaced must stop working at once.
        self.token.renew();
        let Some(expected) = self.token.current() else {
            let off = "beyond loopback, the API and the dashboard are off until TOWLINE_HTTP_TOKEN is set\n";
            return if self.on_loopback { Ok(()) } else { Err((StatusCode::FORBIDDEN, off)) };
        };
        match text(header::AUTHORIZATION).and_then(token) {
            // They are compared as digests, so that the time which that takes says nothing about the token.
            Some(sent) if digest_of(&sent) == digest_of(expected.expose()) => Ok(()),
            _ => Err((StatusCode::UNAUTHORIZED, "send the token as a Bearer token, or as the password of any user\n")),
        }
    }
}

fn digest_of(token: &str) -> String {
    digest::hex(token, 64)
}

fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

fn token(authorization: &str) -> Option<String> {
    let (scheme, credentials) = authorization.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(credentials.to_owned()),
        "basic" => {
            let decoded = String::from_utf8(STANDARD.decode(credentials).ok()?).ok()?;
            let (_user, password) = decoded.split_once(':')?;
            Some(password.to_owned())
        }
        _ => None,
    }
}

pub async fn guard(State(site): Shared, request: Request, next: Next) -> Response {
    let response = match site.access.check(request.headers()) {
        Ok(()) => next.run(request).await,
        Err((status @ StatusCode::UNAUTHORIZED, reason)) => {
            (status, [(header::WWW_AUTHENTICATE, "Basic realm=\"Towline\"")], reason).into_response()
        }
        Err(refusal) => refusal.into_response(),
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, response).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(address: &str, token: Option<&str>, host: &str, authorization: &str) -> u16 {
        let headers = HeaderMap::from_iter([
            (header::HOST, host.parse().unwrap()),
            (header::AUTHORIZATION, authorization.parse().unwrap()),
        ]);
        let token = token.map(Secret::from);
        Access::new(address.parse().unwrap(), Renewable::new(move || Ok::<_, ()>(token.clone())).unwrap())
            .check(&headers)
            .map_or_else(|(status, _)| status.as_u16(), |()| 200)
    }

    #[test]
    fn loopback_needs_a_local_host_header() {
        for (host, expected) in
            [("localhost:1", 200), ("127.0.0.1", 200), ("[::1]:9410", 200), ("localhost.evil.test", 403), ("", 403)]
        {
            assert_eq!(status("127.0.0.1:1", None, host, ""), expected, "{host}");
        }
    }

    #[test]
    fn elsewhere_needs_the_token_and_is_off_without_one() {
        assert_eq!(status("0.0.0.0:1", None, "localhost", "Bearer "), 403);
        for (authorization, expected) in
            [("Bearer t0k", 200), ("Basic bWlhOnQwaw==", 200), ("Bearer t0", 401), ("", 401)]
        {
            assert_eq!(status("0.0.0.0:1", Some("t0k"), "a.test", authorization), expected, "{authorization}");
        }
    }
}
