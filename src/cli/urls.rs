//! Reads the URLs of servers. No message quotes one, or any part that might be its password.

use url::Url;

use super::misuse::Misuse;
use crate::net::hosts::Hosts;

pub fn url(setting: &str, text: Option<&str>, schemes: &[&str]) -> Result<Url, Misuse> {
    let text = text.map(str::trim).filter(|text| !text.is_empty()).ok_or_else(|| unset(setting))?;
    let hint = "characters such as / ? # @ in a password must be percent-encoded";
    let url = Url::parse(text).map_err(|error| Misuse(format!("{setting} is not a URL ({error}); {hint}")))?;
    if !schemes.contains(&url.scheme()) {
        return Err(Misuse(format!("{setting} must begin with {}://", schemes[0])));
    }
    // The password was cut short there, and its rest would show up in errors as a name.
    if url.path().contains('@') || url.fragment().is_some() || url.query_pairs().any(|(name, _)| name.contains('@')) {
        return Err(Misuse(format!("{setting} is not a URL; {hint}")));
    }
    // An error about that option would quote the next URL, with its password.
    if url.query_pairs().any(|(name, value)| name != "password" && value.contains("://")) {
        return Err(Misuse(format!("{setting} is not a URL; put commas between several")));
    }
    Ok(url)
}

/// Reads a setting that may name several hosts, and has `read` make something of the URL of each.
pub fn hosts<T>(
    setting: &str,
    text: Option<&str>,
    schemes: &[&str],
    read: impl Fn(&Url) -> Result<T, Misuse>,
) -> Result<Hosts<T>, Misuse> {
    let mut hosts = Vec::new();
    for text in whole_urls(text.unwrap_or_default(), schemes).into_iter().flat_map(url_of_each_host) {
        hosts.push(read(&url(setting, Some(&text), schemes)?)?);
    }
    Hosts::new(hosts).ok_or_else(|| unset(setting))
}

fn unset(setting: &str) -> Misuse {
    Misuse(format!("{setting} is not set"))
}

/// Splits at each comma that another URL follows. Any other belongs to a password, or to a list of hosts.
fn whole_urls<'a>(mut text: &'a str, schemes: &[&str]) -> Vec<&'a str> {
    let begins_url = |rest: &str| rest.trim_start().split_once("://").is_some_and(|(word, _)| schemes.contains(&word));
    let mut urls = Vec::new();
    while let Some((comma, _)) = text.match_indices(',').find(|(comma, _)| begins_url(&text[comma + 1..])) {
        urls.push(&text[..comma]);
        text = &text[comma + 1..];
    }
    urls.push(text);
    urls
}

/// Reads `scheme://user@one:1,two:2/rest`, as libpq does.
fn url_of_each_host(url: &str) -> Vec<String> {
    let Some((scheme, rest)) = url.split_once("://") else { return vec![url.to_owned()] };
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    hosts.split(',').map(|host| format!("{scheme}://{user}{}{tail}", host.trim())).collect()
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    fn read(text: &str) -> Result<Vec<String>, String> {
        let urls = RefCell::new(Vec::new());
        let note = |url: &Url| {
            urls.borrow_mut().push(url.to_string());
            Ok(())
        };
        hosts("URL", Some(text), &["amqp", "amqps"], note).map_err(|error| error.to_string())?;
        Ok(urls.into_inner())
    }

    #[test]
    fn hosts_are_listed_in_one_url_or_as_several() {
        assert_eq!(read(" amqp://u:a,b@one/v,w ").unwrap(), ["amqp://u:a,b@one/v,w"]);
        assert_eq!(
            read("amqp://u:a,b@one:1, [::1]:2/v?heartbeat=9").unwrap(),
            ["amqp://u:a,b@one:1/v?heartbeat=9", "amqp://u:a,b@[::1]:2/v?heartbeat=9"]
        );
        assert_eq!(read("amqp://u:p@one/v, amqps://two").unwrap(), ["amqp://u:p@one/v", "amqps://two"]);
    }

    #[test]
    fn a_mistake_is_named_without_the_password() {
        for text in [
            "amqp://u:hunter,2/x@one,two/v",
            "amqp://u:hunter2@one,two:x/v",
            "amqp://u:hunter2@one,/v",
            "amqp://one?a=b amqp://u:hunter2@two",
        ] {
            let error = read(text).unwrap_err();
            assert!(error.starts_with("URL is not a URL") && !error.contains("hunter"), "{error}");
        }
        assert_eq!(read(" ").unwrap_err(), "URL is not set");
    }
}
