//! Records what pods and claims hold, and for how long, from what the mirror's leader sees anyway.
//!
//! Wherever a time is in doubt, the one is taken that counts less.

mod life;
mod meter;

use std::time::Duration;

use jiff::Timestamp;

pub use self::meter::Meter;
use self::meter::Reading;
use crate::{
    db::{self, Db},
    health::{Health, Missing},
};

const RECORD_INTERVAL: Duration = Duration::from_secs(1);
const ROLL_UP_INTERVAL: Duration = Duration::from_secs(60);
const BATCH: usize = 1000;

pub struct Recorder<'a> {
    pub db: &'a Db,
    pub health: &'a Health,
    pub meter: &'a Meter,
    pub retention: Duration,
    pub term: i64,
}

impl Recorder<'_> {
    pub async fn run(&self) {
        tokio::join!(self.keep_recording(), self.keep_rolling_up());
    }

    async fn keep_recording(&self) {
        loop {
            self.health.until(Missing::store_is_ready).await;
            // A watch that hears nothing can't tell a quiet cluster from one that is cut off. Only a ping can.
            let contact = self.health.last_contact_with_cluster();
            if let Some(reading) = self.meter.read(Timestamp::now(), contact)
                && self.record(&reading).await.is_ok()
            {
                self.meter.acknowledge(reading);
            }
            tokio::time::sleep(RECORD_INTERVAL).await;
        }
    }

    async fn record(&self, Reading { changes, present, seen_at, .. }: &Reading) -> db::Result<()> {
        for lives in changes.chunks(BATCH) {
            self.db.record_lives(self.term, lives).await?;
        }
        self.db.record_sight(self.term, *seen_at, present.as_deref()).await
    }

    async fn keep_rolling_up(&self) {
        loop {
            while self.db.roll_up_usage(self.term, self.retention).await.unwrap_or(false) {}
            tokio::time::sleep(ROLL_UP_INTERVAL).await;
        }
    }
}
