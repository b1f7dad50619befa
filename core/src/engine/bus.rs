//! Listens to the fleet, and proves with a heartbeat that this process still hears it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use log::Level;
use tokio::time::{Instant, sleep};

use super::Engine;
use crate::fleet::{Fleet, HEARTBEAT_VALIDITY, Message};
use crate::store::StoreError;

const HEARTBEAT: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(25);
const LONGEST_RETRY: Duration = Duration::from_millis(400);

/// Runs the subscription, the heartbeat and the delivery of queued invalidations, until the cache closes.
pub(super) async fn run(engine: Arc<Engine>, fleet: Arc<Fleet>) {
    let _leaving = Leaving(&engine);
    let work = async {
        tokio::join!(biased; listen(&engine, &fleet), beat(&engine, &fleet), fleet.keep_delivering(), fleet.limit_start())
    };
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

/// Sends a heartbeat each second, and does the upkeep that goes with it.
async fn beat(engine: &Engine, fleet: &Arc<Fleet>) {
    let (ledger, mut last_count) = (&engine.tiers.ledger, 0);
    fleet.prepare().await;
    loop {
        if engine.limits.has_fleet_limits() {
            fleet.count_members().await;
        }
        sleep(HEARTBEAT).await;
        fleet.outbox.forget_old();
        engine.services.sampler.stop_if_unwatched();
        let Ok((epoch, count)) = fleet.send_heartbeat().await else { continue };
        // The bus has had a second to bring the records that the last heartbeat saw.
        let mirrored = ledger.stamp();
        if mirrored.epoch != epoch || mirrored.count < std::mem::replace(&mut last_count, count) {
            fleet.catch_up().await;
        }
        if fleet.restart().is_none() {
            ledger.forget_lost();
        }
        fleet.maintain_last_clear().await;
        fleet.load_pauses_if_missing().await;
    }
}

async fn listen(engine: &Engine, fleet: &Arc<Fleet>) {
    let (mut pause, mut has_listened) = (FIRST_RETRY, false);
    loop {
        match fleet.subscribe().await {
            Ok(messages) => {
                // Whatever was published before the subscription began is a gap.
                let (generation, began) = (fleet.bus.note_gap(), engine.services.clock.now());
                engine.tiers.ledger.note_lag(None);
                if std::mem::replace(&mut has_listened, true) {
                    // Other caches know nothing of this bus's gaps.
                    engine.tiers.dependents.end_foreign(&engine.tiers.ledger);
                }
                if tokio::join!(biased; fleet.sync(), fleet.load_pauses()).0.is_ok() {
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
            // An operator takes a while to grant missing rights, so retry slowly.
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
            Some(Message::Refreshed(key)) => engine.drop_refreshed(&key),
            Some(Message::Lease { key, field, news }) => engine.handle_lease_news(fleet, &key, field, news),
            Some(Message::Ledger(update)) if engine.tiers.ledger.apply(&update) => {}
            Some(Message::Ledger(_)) => drop(fleet.start_catching_up()),
            Some(Message::Beat(sent)) => {
                fleet.bus.note_heartbeat(generation, sent.min(engine.services.clock.now()));
                silence.as_mut().reset(Instant::now() + HEARTBEAT_VALIDITY);
            }
            Some(Message::Echo(token)) => fleet.echoes.receive(token),
            Some(Message::PausesChanged) => {
                let fleet = fleet.clone();
                engine.services.runtime.spawn(async move { fleet.load_pauses().await });
            }
            Some(Message::Watched(watcher)) => {
                let report = engine.services.sampler.report_and_restart(&engine.services.by_name.read());
                engine.tiers.memory.revisions.bump_global();
                fleet.send_report(watcher, &report);
            }
            Some(Message::Report(report)) => fleet.receive_report(&report),
            None => return,
        }
    }
}
