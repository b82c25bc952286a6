//! Reads the API server's refusal of something that exceeds a quota. That ends in
//! `requested: cpu=2,pods=1, used: cpu=1,pods=1, limited: cpu=1,pods=1`.

pub mod room;

use std::collections::BTreeMap;

use super::{quantity, text};

/// Whether one object asks for more than the whole quota.
pub fn never_fits(reason: &str) -> bool {
    let limits = amounts(reason, "limited: ");
    amounts(reason, "requested: ").iter().any(|(name, wanted)| limits.get(name).is_some_and(|limit| wanted > limit))
}

/// How much the quota lacks for that many such objects, such as `150m of limits.cpu`.
pub fn shortfall(reason: &str, objects: usize) -> Option<String> {
    let used = amounts(reason, "used: ");
    let limits = amounts(reason, "limited: ");
    let mut lacks = Vec::new();
    for (name, wanted) in amounts(reason, "requested: ") {
        let lack = wanted * objects as f64 + used.get(name)? - limits.get(name)?;
        lacks.push(in_words(name, lack));
    }
    (!lacks.is_empty()).then(|| text::list(lacks))
}

/// An amount of a quota's resource, rounded up to the units of a definition.
pub fn in_words(name: &str, amount: f64) -> String {
    // Amounts are read as floats, which can be a hair above what was written.
    let in_units = |unit: f64| (amount / unit - 1e-6).ceil();
    match name.rsplit(['.', '-']).next() {
        Some("cpu") => format!("{}m of {name}", in_units(1e-3)),
        Some("memory" | "storage") => format!("{}Mi of {name}", in_units(1024.0 * 1024.0)),
        _ => format!("{} of {name}", in_units(1.0)),
    }
}

fn amounts<'a>(reason: &'a str, heading: &str) -> BTreeMap<&'a str, f64> {
    let list = reason.split_once(heading).and_then(|(_, rest)| rest.split(' ').next()).unwrap_or_default();
    let mut amounts = BTreeMap::new();
    for entry in list.split(',') {
        if let Some((name, amount)) = entry.split_once('=')
            && let Some(amount) = quantity::parse(amount)
        {
            amounts.insert(name, amount);
        }
    }
    amounts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortfall_is_in_the_units_of_a_definition() {
        let reason = "pods \"a\" is forbidden: exceeded quota: q, requested: limits.cpu=400m,limits.memory=1Gi,pods=1, \
                      used: limits.cpu=800m,limits.memory=1536Mi,pods=2, \
                      limited: limits.cpu=1,limits.memory=2Gi,pods=2";
        assert_eq!(shortfall(reason, 1).unwrap(), "200m of limits.cpu, 512Mi of limits.memory, 1 of pods");
        assert_eq!(shortfall(reason, 2).unwrap(), "600m of limits.cpu, 1536Mi of limits.memory, 2 of pods");
        assert_eq!(shortfall("it is forbidden", 1), None);
    }
}
