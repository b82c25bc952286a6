//! Finds out what the broker's user may do, by requests that change nothing.

use lapin::{
    BasicProperties, Channel,
    types::{AMQPValue, FieldTable},
};

use super::{EVENTS, Error, Link, Queue, Result, bounded};

impl Link {
    /// Fails unless the user may read and write all that a worker needs.
    pub async fn check_rights(&self) -> Result<()> {
        self.check_reading().await?;
        self.check_writing().await
    }

    /// The broker closes the channel of a message that it doesn't allow, and all others on it are lost too.
    pub async fn check_writing(&self) -> Result<()> {
        let to_no_queue = async |channel: &Channel| {
            bounded(channel.confirm_select(Default::default())).await?;
            let key = self.name("nowhere");
            let publish = channel.basic_publish("".into(), key, Default::default(), b"", BasicProperties::default());
            let confirm = bounded(publish).await?;
            bounded(confirm).await.map(drop)
        };
        // An event would reach subscribers. Removing a binding that isn't there needs the same right.
        let unbind = async |channel: &Channel| {
            let events = self.name(EVENTS);
            let key = self.name("nowhere");
            bounded(channel.exchange_unbind(events.clone(), events, key, Default::default(), FieldTable::default()))
                .await
        };
        allowed(self.on_own_channel(unbind).await, "write", self.name(EVENTS).as_str())?;
        allowed(self.on_own_channel(to_no_queue).await, "write", "amq.default")
    }

    pub async fn check_reading(&self) -> Result<()> {
        for queue in Queue::ALL {
            // A consumer would take messages. The broker checks the right first, and then refuses this priority.
            let mut arguments = FieldTable::default();
            arguments.insert("x-priority".into(), AMQPValue::LongString("none".into()));
            let consume = async |channel: &Channel| {
                bounded(channel.basic_consume(self.name(queue), "".into(), Default::default(), arguments))
                    .await
                    .map(drop)
            };
            allowed(self.on_own_channel(consume).await, "read", self.name(queue).as_str())?;
        }
        Ok(())
    }
}

/// Fails only if the broker has refused that very right. Any other failure says nothing about it.
fn allowed(answer: Result<()>, right: &'static str, resource: &str) -> Result<()> {
    match answer {
        Err(Error::Unavailable(cause)) if cause.contains(&format!("ACCESS_REFUSED - {right} access")) => {
            Err(Error::Forbidden { right, resource: resource.to_owned() })
        }
        _ => Ok(()),
    }
}
