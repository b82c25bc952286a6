//! `towline send`: publishes the tasks of a JSON file.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, bail, ensure};
use serde_json::value::RawValue;

use super::{Session, Verdict, args::Wait, input::read_input, submit::Outgoing};
use crate::{
    db::intake::new_id,
    model::{file, message::Message},
};

const MAX_FILE_BYTES: usize = 64 * 1024 * 1024;

impl Session {
    pub(super) async fn send(&self, path: &Path, raw: bool, wait: Wait) -> Verdict {
        let bytes = read_input(path, MAX_FILE_BYTES)?;
        ensure!(bytes.len() <= MAX_FILE_BYTES, "{} is larger than the limit of 64 MiB", path.display());
        let messages = if raw {
            let id = Message::decode(&bytes, None).envelope.id.unwrap_or_else(new_id);
            vec![Outgoing { id, bytes }]
        } else {
            messages(&bytes, self.user.as_deref()).with_context(|| format!("{}: nothing was sent", path.display()))?
        };
        self.publish(self.outlet().await?, messages, wait).await
    }
}

/// The checked messages of a file, each with its id.
fn messages(bytes: &[u8], user: Option<&str>) -> anyhow::Result<Vec<Outgoing>> {
    let text = file::decode(bytes)?;
    let mut texts: Vec<&RawValue> =
        serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>().context("it is not JSON")?;
    if let [only] = texts[..]
        && only.get().starts_with('[')
    {
        texts = serde_json::from_str(only.get())?;
    }
    ensure!(!texts.is_empty(), "it holds no task");
    let mut messages = Vec::new();
    for (at, text) in texts.into_iter().enumerate() {
        let bytes = signed(text, user).unwrap_or_else(|| text.get().into()).into_bytes();
        let Message { envelope, task } = Message::decode(&bytes, None);
        if let Err(reason) = task {
            bail!("task {}: {reason}", at + 1);
        }
        messages.push(Outgoing { id: envelope.id.unwrap_or_else(new_id), bytes });
    }
    Ok(messages)
}

/// The message with this user, unless it names one. `None` if there is no user, or the message is no object.
fn signed(message: &RawValue, user: Option<&str>) -> Option<String> {
    let user = serde_json::value::to_raw_value(user?).ok()?;
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(message.get()).ok()?;
    fields.entry("user".into()).or_insert(&user);
    serde_json::to_string(&fields).ok()
}
