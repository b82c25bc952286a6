//! Works out a container's variables, and expands them into text.
//!
//! `${NAME}` stands for the value that `NAME` has in the container. A name that is unknown, or
//! that leads back to itself, stays as it is written.

use std::collections::BTreeMap;

use super::expand::{Piece, pieces};
use crate::model::{
    definition::{EnvScope, EnvVar, MAX_CONFIG_BYTES, Mistake, Service, ServiceKind},
    digest,
    release::{Text, object_name},
};

const MAX_DEPTH: usize = 32;

pub type Values = BTreeMap<String, Text>;

#[derive(Clone)]
pub struct Variables<'a> {
    known: Values,
    pending: BTreeMap<&'a str, &'a EnvVar>,
    expand: bool,
    /// Bytes that expansion may still add. It bounds definitions that double at every step.
    allowance: usize,
}

impl<'a> Variables<'a> {
    pub fn new(known: Values, expand: bool) -> Self {
        Self { known, pending: BTreeMap::new(), expand, allowance: 2 * MAX_CONFIG_BYTES }
    }

    /// Adds variables, which may refer to each other, and to earlier ones that they replace.
    pub fn with(mut self, variables: impl IntoIterator<Item = &'a EnvVar>) -> Result<Self, Mistake> {
        self.pending = variables.into_iter().map(|variable| (&*variable.name, variable)).collect();
        while let Some(&name) = self.pending.keys().next() {
            self.look_up(name, 0)?;
        }
        Ok(self)
    }

    pub fn values(&self) -> &Values {
        &self.known
    }

    /// Expands text. The result is secret if a secret went into it.
    pub fn text(&mut self, text: &str, secret: bool) -> Result<Text, Mistake> {
        self.text_at(text, secret, 0)
    }

    /// Expands an argument into Kubernetes' syntax, which fetches secrets from the environment.
    pub fn argument(&mut self, text: &str) -> Result<String, Mistake> {
        let mut argument = String::new();
        self.walk(text, 0, &mut |text, secret_name| match secret_name {
            Some(name) => argument += &format!("$({name})"),
            None => argument += &escape(text),
        })?;
        Ok(argument)
    }

    fn text_at(&mut self, text: &str, mut secret: bool, depth: usize) -> Result<Text, Mistake> {
        let mut expanded = String::new();
        self.walk(text, depth, &mut |text, secret_name| {
            secret |= secret_name.is_some();
            expanded += text;
        })?;
        Ok(Text::new(expanded, secret))
    }

    /// Calls `emit` with each stretch of the result, and the variable's name if it is a secret.
    fn walk(&mut self, text: &str, depth: usize, emit: &mut dyn FnMut(&str, Option<&str>)) -> Result<(), Mistake> {
        if !self.expand {
            emit(text, None);
            return Ok(());
        }
        if depth > MAX_DEPTH {
            return Err(Mistake::new("env", format!("variables refer to each other more than {MAX_DEPTH} deep")));
        }
        for piece in pieces(text) {
            match piece {
                Piece::Text(text) => emit(text, None),
                Piece::Variable { name, fallback, written } => match (self.look_up(name, depth + 1)?, fallback) {
                    (Some(value), _) => {
                        let too_much = || Mistake::new("env", "expanded, the variables are too large");
                        self.allowance = self.allowance.checked_sub(value.expose().len()).ok_or_else(too_much)?;
                        emit(value.expose(), value.is_secret().then_some(name));
                    }
                    (None, Some(fallback)) => self.walk(fallback, depth + 1, emit)?,
                    (None, None) => emit(written, None),
                },
            }
        }
        Ok(())
    }

    fn look_up(&mut self, name: &str, depth: usize) -> Result<Option<Text>, Mistake> {
        if let Some(variable) = self.pending.remove(name) {
            let value = self.text_at(variable.value.expose(), variable.secret, depth)?;
            self.known.insert(name.to_owned(), value);
        }
        Ok(self.known.get(name).cloned())
    }
}

/// Kubernetes expands `$(NAME)` and halves `$$`; this makes it hand the text over unchanged.
pub fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

/// What a service gives its dependants: its aliases' addresses, and its outer variables,
/// expanded from its own.
pub fn exports(service: &Service) -> Result<Values, Mistake> {
    let host = object_name(service.name(), service.kind);
    // An ExternalName Service is only a DNS alias, so clients must use the far end's port.
    let domain = service
        .endpoints
        .first()
        .filter(|endpoint| service.kind == ServiceKind::ThirdParty && endpoint.address.ip().is_none());
    let mut addresses = Values::new();
    for port in service.ports.iter().filter(|port| port.inner) {
        let Some(alias) = &port.alias else { continue };
        let port = domain.map_or(port.port, |endpoint| endpoint.port_for(port.port, &service.ports));
        addresses.insert(format!("{alias}_HOST"), Text::Plain(host.clone()));
        addresses.insert(format!("{alias}_PORT"), Text::Plain(port.to_string()));
    }
    let own = Variables::new(addresses.clone(), service.expand).with(&service.env)?;
    let mut exports = addresses;
    for variable in service.env.iter().filter(|variable| variable.scope != EnvScope::Inner) {
        if let Some(value) = own.known.get(&*variable.name) {
            exports.insert(variable.name.to_string(), value.clone());
        }
    }
    Ok(exports)
}

pub fn exports_digest(exports: &Values, salt: &str) -> String {
    digest::of_json(&(salt, exports), 16)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn env(pairs: &[(&str, &str)]) -> Vec<EnvVar> {
        pairs
            .iter()
            .map(|(name, value)| from_value(json!({"name": name, "value": value, "secret": *name == "PW"})).unwrap())
            .collect()
    }

    #[test]
    fn only_our_two_forms_expand() {
        let env = env(&[("A", "${B}!"), ("B", "b"), ("EMPTY", ""), ("PATH", "${PATH}:/x")]);
        let mut variables = Variables::new(Values::new(), true).with(&env).unwrap();
        let mut expand = |text| variables.text(text, false).unwrap().expose().to_owned();
        assert_eq!(expand("${A} ${B:x} [${EMPTY:x}] ${PATH}"), "b! b [] ${PATH}:/x");
        assert_eq!(expand("${URL:http://a:80/{x}} ${X:${B}} [${X:}]"), "http://a:80/{x} b []");
        for untouched in
            ["$(B)", "$$", "$${B}", "$B", "${B:-y}", "${B:=y}", "${B%x}", "${POD_IP}", "${B", "${}", "${1:a}"]
        {
            assert_eq!(expand(untouched), untouched);
        }
    }

    #[test]
    fn a_secret_taints_text_and_stays_out_of_arguments() {
        let env = env(&[("PW", "hunter2"), ("URL", "u:${PW}@db")]);
        let mut variables = Variables::new(Values::new(), true).with(&env).unwrap();
        assert_eq!(variables.values()["URL"], Text::new("u:hunter2@db", true));
        assert_eq!(variables.argument("--url=${URL} $(X) $$").unwrap(), "--url=$(URL) $$(X) $$$$");
    }

    #[test]
    fn variables_that_keep_doubling_are_refused() {
        let doubling: Vec<_> = (0..30).map(|n| (format!("V{n}"), format!("${{V{0}}}${{V{0}}}", n + 1))).collect();
        let env = env(&doubling.iter().map(|(name, value)| (&**name, &**value)).collect::<Vec<_>>());
        assert!(Variables::new(Values::new(), true).with(&env).err().unwrap().reason.contains("too large"));
    }
}
