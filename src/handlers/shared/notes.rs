//! What an outcome says of the parts of a task's body that have no effect.

use std::fmt::Display;

use crate::model::{task::Lifecycle, text};

/// A note for a value in a task's body that SQL overrules.
pub fn overruled<T: PartialEq + Display>(what: &str, in_body: Option<T>, in_sql: Option<T>) -> Option<String> {
    let in_body = in_body.filter(|value| Some(value) != in_sql.as_ref())?;
    let in_sql = in_sql.map_or("none".into(), |value| value.to_string());
    Some(format!("the task said {what} {}, but SQL has {in_sql}, which wins", text::clip(&in_body.to_string(), 80)))
}

/// A note for a task that releases nothing.
pub fn ignored_configs(body: &Lifecycle) -> Option<String> {
    if body.configs.is_empty() {
        return None;
    }
    Some(format!("ignored configs: {}", text::list(body.configs.keys())))
}
