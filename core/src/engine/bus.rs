//! Listening to the fleet, and proving with a heartbeat that we still hear it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use log::Level;
use tokio::time::{Instant, sleep};

use super::flight::{Phase, Sharing};
use super::{Engine, Notice};
use crate::fleet::{Ending, Fleet, HEARTBEAT_VALIDITY, Message};
use crate::store::StoreError;

const HEARTBEAT: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(25);
const LONGEST_RETRY: Duration = Duration::from_millis(400);

/// All of a cache's standing work with Redis, until it is closed.
pub(super) async fn run(engine: Arc<Engine>, fleet: Arc<Fleet>) {
    let _leaving = Leaving(&engine);
    let beat = async {
        loop {
            sleep(HEARTBEAT).await;
            let _ = fleet.sync(true).await;
        }
    };
    let work =
        async { tokio::join!(biased; listen(&engine, &fleet), beat, fleet.keep_delivering(), fleet.limit_start()) };
    let mut stopped = engine.stopped.subscribe();
    tokio::select! {
        biased;
        _ = stopped.wait_for(|stopped| *stopped) => {}
        _ = work => {}
    }
}

/// An injected runtime may stop before its cache is closed, and started tasks must not wait for ever then.
struct Leaving<'a>(&'a Engine);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        self.0.leave_fleet();
    }
}

async fn listen(engine: &Engine, fleet: &Arc<Fleet>) {
    let (mut pause, mut has_listened) = (FIRST_RETRY, false);
    loop {
        match fleet.subscribe().await {
            Ok(messages) => {
                // Whatever was published before the subscription began is a gap.
                let (generation, began) = (fleet.bus.note_gap(), engine.services.clock.now());
                if std::mem::replace(&mut has_listened, true) {
                    // Other caches know nothing of this bus's gaps.
                    engine.tiers.dependents.end_foreign(&engine.tiers.ledger);
                }
                if fleet.sync(false).await.is_ok() {
                    fleet.bus.note_heartbeat(generation, began);
                    fleet.mark_started();
                    tokio::select! {
                        biased;
                        () = fleet.bus.end_of(generation) => {}
                        () = receive(engine, fleet, messages, generation) => drop(fleet.bus.note_gap()),
                    }
                    pause = FIRST_RETRY;
                }
            }
            // Missing rights are not mended in a hurry.
            Err(StoreError::Refused(_)) => pause = 3 * HEARTBEAT,
            Err(_) => {}
        }
        fleet.mark_started();
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_RETRY);
    }
}

/// Ends when the connection does, or falls silent.
async fn receive(engine: &Engine, fleet: &Arc<Fleet>, mut messages: BoxStream<'static, Message>, generation: u64) {
    let mut silence = std::pin::pin!(sleep(HEARTBEAT_VALIDITY));
    loop {
        let message = tokio::select! {
            biased;
            message = messages.next() => message,
            () = &mut silence => {
                let message = "no heartbeat came round Redis's pub/sub; memory is checked against Redis until it does";
                return engine.services.logs.write(Level::Warn, message.to_owned());
            }
        };
        match message {
            Some(Message::Invalidated(key)) => engine.invalidate(&key),
            Some(Message::Ended { key, field, how }) => engine.wake_waiters(fleet, &key, field, how),
            Some(Message::Ledger(update)) if engine.tiers.ledger.apply(&update) => {}
            Some(Message::Ledger(_)) => drop(fleet.start_catching_up()),
            Some(Message::Beat(sent)) => {
                fleet.bus.note_heartbeat(generation, sent.min(engine.services.clock.now()));
                silence.as_mut().reset(Instant::now() + HEARTBEAT_VALIDITY);
            }
            Some(Message::Echo(token)) => fleet.echoes.receive(token),
            None => return,
        }
    }
}

impl Engine {
    fn wake_waiters(&self, fleet: &Fleet, key: &str, field: u64, how: Ending) {
        let mut shard = self.table.lock_key(key);
        let is_for = |sharing| matches!(sharing, Sharing::Stored(variant) if fleet.field(variant) == field);
        let found = shard
            .of_key(key)
            .find(|(_, flight)| is_for(flight.sharing) && matches!(flight.phase, Phase::Asking | Phase::Waiting));
        let Some(number) = found.map(|(number, _)| number) else { return };
        let Some(flight) = shard.flights.get_mut(&number) else { return };
        // A flight that is still asking may have come after the fetch that ended: it just asks again.
        match (how, matches!(flight.phase, Phase::Waiting)) {
            (Ending::Private, true) => {
                flight.tell_all(|_| Notice::Private);
                shard.remove(number);
            }
            (Ending::HandedOver { heir, after_failure }, true) => {
                if after_failure {
                    flight.report_failure();
                }
                if heir == flight.token {
                    flight.wakeup.notify_one();
                }
                if after_failure && flight.skip.is_some() {
                    shard.back_off(key, self.services.clock.now(), self.services.random.draw());
                }
            }
            (how, waiting) => {
                flight.leaseless |= waiting && how == Ending::Unstored;
                flight.wakeup.notify_one();
            }
        }
    }
}
