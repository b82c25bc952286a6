//! Numbers with a range, and amounts of CPU, memory and storage as people write them.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use super::name::{is_not, validated};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "Whole")]
pub struct Bounded<const MIN: u32, const MAX: u32>(u32);

/// A whole number, which people and templates also put in quotes.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number")]
enum Whole {
    Bare(i64),
    Quoted(String),
}

impl<const MIN: u32, const MAX: u32> TryFrom<Whole> for Bounded<MIN, MAX> {
    type Error = String;
    fn try_from(whole: Whole) -> Result<Self, String> {
        match whole {
            Whole::Bare(number) => number.try_into(),
            Whole::Quoted(text) => text.parse::<i64>().map_err(|_| "expected a whole number")?.try_into(),
        }
    }
}

pub type PortNumber = Bounded<1, 65535>;
pub type Seconds = Bounded<0, 86400>;
pub type PositiveSeconds = Bounded<1, 86400>;
pub type Replicas = Bounded<0, 10000>;
pub type Count = Bounded<1, 10000>;
pub type Weight = Bounded<0, 100>;
pub type Retries = Bounded<0, 100>;
pub type UnixId = Bounded<0, { i32::MAX as u32 }>;

impl<const MIN: u32, const MAX: u32> Bounded<MIN, MAX> {
    pub const fn of<const N: u32>() -> Self {
        const { assert!(MIN <= N && N <= MAX) };
        Self(N)
    }

    pub fn get(self) -> u32 {
        self.0
    }
}

impl<const MIN: u32, const MAX: u32> TryFrom<i64> for Bounded<MIN, MAX> {
    type Error = String;
    fn try_from(number: i64) -> Result<Self, String> {
        let within = u32::try_from(number).ok().filter(|number| (MIN..=MAX).contains(number));
        within.map(Self).ok_or_else(|| format!("{number} is not between {MIN} and {MAX}"))
    }
}

impl<const MIN: u32, const MAX: u32> fmt::Display for Bounded<MIN, MAX> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<const MIN: u32, const MAX: u32> JsonSchema for Bounded<MIN, MAX> {
    fn inline_schema() -> bool {
        true
    }
    fn schema_name() -> Cow<'static, str> {
        format!("From{MIN}To{MAX}").into()
    }
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "minimum": MIN, "maximum": MAX})
    }
}

/// A number, or a Kubernetes quantity such as `100m` or `64Mi`.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number, or a quantity such as 100m or 64Mi")]
enum Amount {
    Whole(i64),
    Fraction(f64),
    Text(String),
}

impl Amount {
    /// A whole number is taken as it is; anything else is a quantity, counted in `unit`s.
    fn count<T: TryFrom<i64, Error = String>>(self, unit: f64) -> Result<T, String> {
        // A float can be a hair above what was written, which must not round up to the next unit.
        let units = |quantity: f64| (quantity / unit - 1e-9).ceil() as i64;
        T::try_from(match self {
            Self::Whole(number) => number,
            Self::Fraction(number) => units(number),
            Self::Text(text) => match (text.parse(), parse(&text)) {
                (Ok(number), _) => number,
                (_, Some(quantity)) => units(quantity),
                _ => return Err(format!("{text:?} is not a quantity, such as 100m, 64Mi or 2Gi")),
            },
        })
    }
}

/// The value of a Kubernetes quantity.
pub fn parse(quantity: &str) -> Option<f64> {
    let (number, suffix) = quantity.split_at(quantity.find(char::is_alphabetic).unwrap_or(quantity.len()));
    let factor = match suffix {
        "" => 1.0,
        "m" => 1e-3,
        _ => {
            let (prefix, base) = match suffix.strip_suffix('i') {
                Some(prefix) => (prefix, 1024_f64),
                None => (suffix, 1000_f64),
            };
            let prefix = if prefix == "k" { "K" } else { prefix };
            let power = ["K", "M", "G", "T", "P", "E"].iter().position(|&known| known == prefix)?;
            base.powi(power as i32 + 1)
        }
    };
    Some(number.trim().parse::<f64>().ok()? * factor)
}

/// Millicores. A fraction, such as `0.5`, is in cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Cpu(#[schemars(with = "Amount")] pub Bounded<1, 1_000_000>);

impl<'de> Deserialize<'de> for Cpu {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Amount::deserialize(input)?.count(1e-3).map(Self).map_err(D::Error::custom)
    }
}

/// MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Memory(#[schemars(with = "Amount")] pub Bounded<1, 16_777_216>);

impl<'de> Deserialize<'de> for Memory {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        const MIB: f64 = 1024.0 * 1024.0;
        let amount = Amount::deserialize(input)?;
        // To Kubernetes `512m` is half a byte, which nobody means.
        let bytes = match &amount {
            Amount::Whole(_) => None,
            Amount::Fraction(bytes) => Some(*bytes),
            Amount::Text(text) if text.parse::<i64>().is_ok() => None,
            Amount::Text(text) => parse(text),
        };
        if bytes.is_some_and(|bytes| bytes < MIB) {
            return Err(D::Error::custom(
                "that is less than 1Mi: write whole MiB, or a quantity such as 512Mi or 1.5Gi",
            ));
        }
        amount.count(MIB).map(Self).map_err(D::Error::custom)
    }
}

/// An amount of any other resource, as Kubernetes writes it: a number, perhaps with a unit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Quantity(#[schemars(with = "Amount")] String);

impl Quantity {
    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn value(&self) -> f64 {
        parse(&self.0).unwrap_or_default()
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = match Amount::deserialize(input)? {
            Amount::Whole(number) => number.to_string(),
            Amount::Fraction(number) => number.to_string(),
            // Kubernetes knows the thousand only in lower case.
            Amount::Text(text) => text.strip_suffix('K').map_or(text.clone(), |number| format!("{number}k")),
        };
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '.') && !text.ends_with("ki");
        if is_plain && parse(&text).is_some_and(|value| (1.0..1e18).contains(&value)) {
            Ok(Self(text))
        } else {
            Err(D::Error::custom("expected a quantity of at least 1, such as 2 or 10Gi"))
        }
    }
}

validated!(
    /// An amount of storage, with its unit, such as `512Mi` or `10Gi`.
    Size,
    |size| canonical_size(&size).ok_or_else(|| is_not(&size, "a size with a unit, such as 512Mi or 10Gi"))
);

/// Writes a size in the largest unit that is exact. If none is, it is rounded up in the finest that takes at most
/// six digits.
fn canonical_size(size: &str) -> Option<String> {
    let bytes = parse(size).filter(|bytes| size.ends_with(char::is_alphabetic) && *bytes >= 1024.0)?;
    let mut spelling = None;
    for (power, unit) in [(4, "Ti"), (3, "Gi"), (2, "Mi"), (1, "Ki")] {
        let number = bytes / 1024_f64.powi(power);
        if number > 999_999.0 {
            break;
        }
        spelling = Some(format!("{}{unit}", number.ceil()));
        if number.fract() == 0.0 {
            break;
        }
    }
    spelling
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn cpu_is_in_millicores() {
        for (written, millicores) in [(json!(100), 100), (json!("100m"), 100), (json!(0.5), 500), (json!("1.1"), 1100)]
        {
            assert_eq!(from_value::<Cpu>(written).unwrap().0.get(), millicores);
        }
        assert!(from_value::<Cpu>(json!("1Gi")).is_err());
    }

    #[test]
    fn memory_is_in_mebibytes() {
        for (written, mib) in [(json!(64), 64), (json!("64"), 64), (json!("1.5Gi"), 1536), (json!("512M"), 489)] {
            assert_eq!(from_value::<Memory>(written).unwrap().0.get(), mib);
        }
        for bad in [json!("512m"), json!("64MB"), json!(0), json!(1.5)] {
            assert!(from_value::<Memory>(bad).is_err());
        }
    }

    #[test]
    fn sizes_have_one_spelling() {
        for (written, size) in [("1024Mi", "1Gi"), ("1.5Gi", "1536Mi"), ("10G", "9537Mi")] {
            assert_eq!(&*written.parse::<Size>().unwrap(), size);
        }
        assert!("10".parse::<Size>().is_err());
    }
}
