//! Runs one history: processes that call, faults that strike, and a quiet end.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use crate::database::Data;
use crate::dice::Dice;
use crate::history::{Fault, History, Recorder, Trouble};
use crate::network::{Server, SharedServer, Wire};
use crate::plan::{BUSY, KEYS, Plan, REDIS_TIMEOUT, TIMEOUT};
use crate::process::Process;

/// How far behind its primary a replica may be.
pub const LONGEST_LAG: Duration = Duration::from_secs(1);
pub const LONGEST_FAULT: Duration = Duration::from_secs(3);
/// How long after a cut is mended the commands that it swallowed may arrive.
const LATEST_ARRIVAL: Duration = Duration::from_millis(300);

pub fn run(seed: u64) -> (Arc<Plan>, History) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let dice = Dice::new(seed);
    let plan = Arc::new(Plan::draw(&dice));
    runtime.block_on(async {
        let (server, recorder) = (Server::new(&dice, plan.longest_work), Recorder::new());
        let start =
            |number| Process::start(number, Wire::new(&server, &dice, plan.longest_delay), &plan, &dice, &recorder);
        let processes: Vec<_> = (0..plan.processes).map(start).collect();
        let call = |process: &Process| tokio::spawn(keep_calling(process.clone(), dice.clone())).abort_handle();
        let callers = processes.iter().map(call).collect();
        let mut world = World { server, processes, callers, crashed: Vec::new(), dice, recorder };
        world.cause_trouble(&plan.faults).await;
        (plan, world.wind_down().await)
    })
}

async fn keep_calling(process: Process, dice: Dice) {
    let (mut calls, began) = (JoinSet::new(), Instant::now());
    while began.elapsed() < BUSY {
        calls.spawn(process.clone().call_at_random());
        sleep(dice.up_to(Duration::from_millis(if dice.one_in(2) { 20 } else { 700 }))).await;
    }
    calls.join_all().await;
}

struct World {
    server: SharedServer,
    processes: Vec<Process>,
    callers: Vec<AbortHandle>,
    crashed: Vec<usize>,
    dice: Dice,
    recorder: Recorder,
}

impl World {
    /// One fault after another, though the effects of one may last into the next.
    async fn cause_trouble(&mut self, faults: &[Fault]) {
        loop {
            sleep(self.dice.up_to(Duration::from_secs(2))).await;
            let from = self.recorder.now().0;
            if from > BUSY {
                return;
            }
            let victim = self.dice.below(self.processes.len());
            if !faults.is_empty() && !self.crashed.contains(&victim) {
                let fault = faults[self.dice.below(faults.len())];
                self.strike(fault, victim).await;
                let process = matches!(fault, Fault::DeafBus | Fault::CutOff | Fault::Crash).then_some(victim);
                let until = if fault == Fault::Crash { Duration::MAX } else { self.recorder.now().0 };
                self.recorder.history().troubles.push(Trouble { fault, process, from, until });
            }
        }
    }

    async fn strike(&mut self, fault: Fault, victim: usize) {
        let (wire, dice) = (&self.processes[victim].wire, &self.dice);
        let duration = dice.up_to(LONGEST_FAULT - REDIS_TIMEOUT - LATEST_ARRIVAL);
        match fault {
            Fault::DeafBus if dice.one_in(3) => wire.drop_bus(),
            Fault::DeafBus => wire.silence_bus(),
            Fault::CutOff if dice.one_in(2) => {
                wire.hold(duration);
                sleep(duration).await;
            }
            Fault::CutOff => {
                wire.cut();
                sleep(REDIS_TIMEOUT).await;
                wire.open_breaker();
                sleep(duration).await;
                let swallowed = wire.mend();
                sleep(dice.up_to(LATEST_ARRIVAL)).await;
                wire.arrive_late(&swallowed[..dice.below(swallowed.len() + 1)]);
            }
            Fault::Crash => {
                wire.cut();
                self.callers[victim].abort();
                self.crashed.push(victim);
            }
            Fault::Failover => self.fail_over().await,
            Fault::Eviction => {
                let data = &mut self.server.lock().unwrap().data;
                data.hashes.retain(|_, _| dice.one_in(2));
                data.sorted_sets.retain(|_, _| !dice.one_in(3));
            }
            Fault::Full => {
                self.server.lock().unwrap().is_full = true;
                sleep(duration).await;
                self.server.lock().unwrap().is_full = false;
            }
        }
    }

    async fn fail_over(&self) {
        let replica = if self.dice.one_in(3) { Data::default() } else { self.server.lock().unwrap().data.clone() };
        sleep(self.dice.up_to(LONGEST_LAG)).await;
        for process in self.live() {
            process.wire.cut();
            process.wire.drop_bus();
            process.wire.open_breaker();
        }
        self.server.lock().unwrap().data = replica;
        sleep(self.dice.up_to(LONGEST_FAULT - LONGEST_LAG)).await;
        self.live().for_each(|process| drop(process.wire.mend()));
    }

    /// Lets all calls end, reads every key once more, and lets those calls end too.
    async fn wind_down(self) -> History {
        sleep(TIMEOUT).await;
        let last_reads = self.live().flat_map(|process| (0..KEYS).map(|key| process.read_through(key)));
        let _ = tokio::time::timeout(10 * TIMEOUT, join_all(last_reads)).await;
        let left_over = || {
            self.live()
                .map(|process| process.cache.stats())
                .map(|stats| stats.flights + stats.queued_invalidations)
                .sum::<u64>()
        };
        let began = Instant::now();
        while left_over() > 0 && began.elapsed() < 10 * TIMEOUT {
            sleep(Duration::from_millis(500)).await;
        }
        sleep(REDIS_TIMEOUT).await;
        self.server.lock().unwrap().shut_down();
        let left_over = left_over();
        let longest_queueing = self.server.lock().unwrap().longest_queueing;
        History { left_over, longest_queueing, ..self.recorder.history().clone() }
    }

    fn live(&self) -> impl Iterator<Item = &Process> {
        self.processes
            .iter()
            .enumerate()
            .filter(|(number, _)| !self.crashed.contains(number))
            .map(|(_, process)| process)
    }
}
