//! A publisher and an event listener, as a platform would have them.

use std::sync::atomic::Ordering::Relaxed;

use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties,
    message::Delivery,
    options::{BasicGetOptions, BasicPublishOptions, QueueDeclareOptions},
};

use super::*;

async fn connect(url: &str) -> lapin::Result<(Connection, Channel)> {
    let connection = Connection::connect(url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    Ok((connection, channel))
}

pub(super) async fn delete_queues(pool: &str) {
    let Ok((connection, channel)) = connect(&stack_setting("AMQP_URL")).await else { return };
    for queue in ["tasks", "work", "work.us", "dead", "listener"] {
        _ = channel.queue_delete(format!("{pool}.{queue}").into(), Default::default()).await;
    }
    _ = connection.close(200, "".into()).await;
}

pub async fn rabbitmqctl(args: &[&str]) -> String {
    let home = format!("HOME={}", stack_file("rabbitmq").display());
    run("env", &[&[&*home, "RABBITMQ_NODENAME=rabbit@localhost", "rabbitmqctl"], args].concat()).await
}

pub fn header(delivery: &Delivery, name: &str) -> String {
    delivery.properties.headers().as_ref().unwrap().inner()[name].as_long_string().unwrap().to_string()
}

pub fn body(delivery: &Delivery) -> Value {
    serde_json::from_slice(&delivery.data).unwrap()
}

impl World {
    /// It connects again after the broker has been down.
    pub async fn channel(&self) -> Channel {
        let mut link = self.broker.lock().await;
        if link.as_ref().is_none_or(|(_, channel)| !channel.status().connected()) {
            *link = Some(until("the broker answers", async || connect(&self.broker_url).await.ok()).await);
        }
        link.as_ref().unwrap().1.clone()
    }

    /// Publishes messages in order, and again from the first if any isn't confirmed.
    pub async fn publish_all(&self, messages: &[(Vec<u8>, BasicProperties)]) {
        let attempt = async || {
            let (channel, mut confirms) = (self.channel().await, Vec::new());
            for (bytes, properties) in messages {
                let (queue, mandatory) =
                    (format!("{}.tasks", self.name), BasicPublishOptions { mandatory: true, immediate: false });
                confirms.push(
                    channel
                        .basic_publish(
                            "".into(),
                            queue.into(),
                            mandatory,
                            bytes,
                            properties.clone().with_delivery_mode(2),
                        )
                        .await
                        .ok()?,
                );
            }
            let confirms = futures::future::join_all(confirms).await;
            confirms.iter().all(|confirm| matches!(confirm, Ok(Confirmation::Ack(None)))).then_some(())
        };
        until("the broker confirms", attempt).await;
    }

    pub async fn publish(&self, message: impl ToString, properties: BasicProperties) {
        self.publish_all(&[(message.to_string().into_bytes(), properties)]).await;
    }

    /// Publishes tasks, given as type and body, and returns their ids.
    pub async fn send_all(&self, tasks: impl IntoIterator<Item = (&str, Value)>) -> Vec<String> {
        let message = |(kind, body): (&str, Value)| {
            let id = format!("{kind}-{}", self.counter.fetch_add(1, Relaxed));
            ((json!({"id": id, "type": kind, "body": body}).to_string().into_bytes(), BasicProperties::default()), id)
        };
        let (messages, ids): (Vec<_>, _) = tasks.into_iter().map(message).unzip();
        self.publish_all(&messages).await;
        ids
    }

    pub async fn send_with(&self, kind: &str, body: Value) -> String {
        self.send_all([(kind, body)]).await.remove(0)
    }

    pub async fn send(&self, kind: &str, service: &str) -> String {
        self.send_with(kind, json!({"service_id": service})).await
    }

    /// Declares the queue `<pool>.listener`, and binds it to the events with that key, if any.
    pub async fn listen(&self, key: Option<&str>) -> String {
        let (channel, queue) = (self.channel().await, format!("{}.listener", self.name));
        let mut arguments = lapin::types::FieldTable::default();
        arguments.insert("x-queue-type".into(), lapin::types::AMQPValue::LongString("quorum".into()));
        channel.queue_declare(queue.clone().into(), QueueDeclareOptions::durable(), arguments).await.unwrap();
        if let Some(key) = key {
            channel
                .queue_bind(
                    queue.clone().into(),
                    format!("{}.events", self.name).into(),
                    key.into(),
                    Default::default(),
                    Default::default(),
                )
                .await
                .unwrap();
        }
        queue
    }

    pub async fn try_take(&self, queue: &str) -> Option<Delivery> {
        let message = self
            .channel()
            .await
            .basic_get(format!("{}.{queue}", self.name).into(), BasicGetOptions { no_ack: true })
            .await;
        Some(message.ok()??.delivery)
    }

    pub async fn take(&self, queue: &str) -> Delivery {
        until(&format!("a message is in {queue}"), async || self.try_take(queue).await).await
    }

    /// Skips events until one has that routing key.
    pub async fn event(&self, key: &str) -> Delivery {
        loop {
            let event = self.take("listener").await;
            if event.routing_key.as_str() == key {
                return event;
            }
        }
    }

    /// How many messages wait in a queue, and how many consumers it has.
    pub async fn queue(&self, queue: &str) -> Option<(u32, u32)> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let queue = self
            .channel()
            .await
            .queue_declare(format!("{}.{queue}", self.name).into(), passive, Default::default())
            .await
            .ok()?;
        Some((queue.message_count(), queue.consumer_count()))
    }
}
