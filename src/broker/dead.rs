//! The dead queue, which keeps whole every message that could not be a task.

use lapin::{
    BasicProperties,
    message::Delivery,
    options::BasicGetOptions,
    types::{AMQPValue, FieldTable, ShortString},
};

use super::{Link, Queue, Result, Route, Sent, bounded, header, with_headers};

pub const REASON: &str = "x-towline-reason";
/// Ties a letter to its row in `towline.dead_letters`.
pub const LETTER_ID: &str = "x-towline-letter";
/// Marks a letter that is given another chance.
pub const REPLAY: &str = "x-towline-replay";

/// The broker's own headers.
const DELIVERY_COUNT: &str = "x-delivery-count";
const DEATH_REASON: &str = "x-first-death-reason";

/// All properties must fit in one frame, together with the headers that are added.
const MAX_HEADER_BYTES: usize = 32 * 1024;

/// The publisher's properties, less those that the broker would act on again: an expiry, a user
/// that isn't ours, and further recipients.
fn kept_properties(original: &BasicProperties) -> BasicProperties {
    let mut headers = original.headers().as_ref().map(|headers| headers.inner().clone()).unwrap_or_default();
    headers.retain(|name, _| !matches!(name.as_str(), "CC" | "BCC" | DELIVERY_COUNT | REASON | LETTER_ID | REPLAY));
    if format!("{headers:?}").len() > MAX_HEADER_BYTES {
        headers.clear();
    }
    type Setter = fn(BasicProperties, ShortString) -> BasicProperties;
    let fields: [(_, Setter); 6] = [
        (original.message_id(), BasicProperties::with_message_id),
        (original.reply_to(), BasicProperties::with_reply_to),
        (original.correlation_id(), BasicProperties::with_correlation_id),
        (original.content_type(), BasicProperties::with_content_type),
        (original.content_encoding(), BasicProperties::with_content_encoding),
        (original.app_id(), BasicProperties::with_app_id),
    ];
    let mut properties = BasicProperties::default().with_headers(FieldTable::from(headers));
    for (value, set) in fields {
        if let Some(value) = value {
            properties = set(properties, value.clone());
        }
    }
    properties
}

/// Why a letter is dead, in Towline's words or the broker's.
pub fn reason(letter: &Delivery) -> Option<String> {
    let given_up = || Some(format!("the broker gave up on it: {}", header(&letter.properties, DEATH_REASON)?));
    header(&letter.properties, REASON).or_else(given_up)
}

/// Whether it has been read and put back before. That counts against a delivery limit, which a policy may have set.
pub fn is_worn(letter: &Delivery) -> bool {
    let count = letter.properties.headers().as_ref().and_then(|headers| headers.inner().get(DELIVERY_COUNT));
    count.and_then(AMQPValue::as_long_long_int).is_some_and(|count| count > 0)
}

impl Link {
    pub async fn send_dead_letter(&self, message: &Delivery, letter_id: &str, reason: &str) -> Result<Sent> {
        let properties = with_headers(kept_properties(&message.properties), [(REASON, reason), (LETTER_ID, letter_id)]);
        self.send(Route::Queue(Queue::Dead), &message.data, properties).await
    }

    /// The next letter. Unless it is acknowledged, it goes back when the link closes.
    pub async fn next_letter(&self) -> Result<Option<Delivery>> {
        let letter = bounded(self.channel.basic_get(self.name(Queue::Dead), BasicGetOptions::default())).await?;
        Ok(letter.map(|letter| letter.delivery))
    }

    /// Sends a letter to the task queue again, and only then removes it.
    pub async fn replay(&self, letter: &Delivery) -> Result<()> {
        // One that the broker gave up on has had no outcome, and keeps its id.
        let has_outcome = [REASON, REPLAY].iter().any(|name| header(&letter.properties, name).is_some());
        let properties = with_headers(kept_properties(&letter.properties), has_outcome.then_some((REPLAY, "true")));
        self.move_letter(letter, Queue::Tasks, properties).await
    }

    /// Swaps a letter for a copy at the end of the dead queue, which has had no deliveries.
    pub async fn renew(&self, letter: &Delivery) -> Result<()> {
        let mut properties = kept_properties(&letter.properties);
        for name in [REASON, LETTER_ID, REPLAY] {
            if let Some(value) = header(&letter.properties, name) {
                properties = with_headers(properties, [(name, value.as_str())]);
            }
        }
        self.move_letter(letter, Queue::Dead, properties).await
    }

    async fn move_letter(&self, letter: &Delivery, queue: Queue<'_>, properties: BasicProperties) -> Result<()> {
        self.send(Route::Queue(queue), &letter.data, properties).await?.confirmed().await?;
        bounded(letter.ack(Default::default())).await.map(drop)
    }

    pub async fn purge_letters(&self) -> Result<u32> {
        bounded(self.channel.queue_purge(self.name(Queue::Dead), Default::default())).await
    }
}
