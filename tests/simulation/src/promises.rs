//! The promises of docs/promises.md, checked over a history. Each exemption here is a limit stated there.

use std::time::Duration;

use herdgate::ErrorKind;

use crate::history::{Fault, History, Invalidation, Made, Making, Reach, Read};
use crate::plan::{JITTER, PARTS, Plan, QUEUE_TIMEOUT, TIMEOUT, reaches_parts};
use crate::world::LONGEST_FAULT;

const SILENT_BUS_BOUND: Duration = Duration::from_secs(3);
/// Time for a process to reconnect, and to replay what a failover lost.
const RECOVERY: Duration = Duration::from_millis(1500);

type Broken = Result<(), String>;

pub fn check(plan: &Plan, history: &History) -> Broken {
    let checker = Checker { plan, history, delay: plan.longest_delay + Duration::from_millis(2) };
    for read in &history.reads {
        checker.nothing_hangs(read)?;
        if let Some(Ok(value)) = read.outcome {
            let value = &history.values[value];
            ensure(value.key == read.key, || format!("the right value: {read:?} got {value:?}"))?;
            checker.never_too_old(read, value)?;
            checker.invalidation_wins(read, value)?;
        }
    }
    history.values.iter().filter(|value| is_fetch(value)).try_for_each(|fetch| checker.one_fetch(fetch))?;
    ensure(history.left_over == 0, || {
        format!("nothing hangs: {} flights or invalidations were left", history.left_over)
    })
}

struct Checker<'a> {
    plan: &'a Plan,
    history: &'a History,
    /// The longest that one message takes.
    delay: Duration,
}

impl Checker<'_> {
    fn nothing_hangs(&self, read: &Read) -> Broken {
        // A batch may wait, fetch, wait again and fetch again.
        let bound = 4 * (TIMEOUT + QUEUE_TIMEOUT) + 2 * LONGEST_FAULT;
        let is_timely = read.ended.is_some_and(|ended| ended.0 - read.began.0 <= bound);
        ensure(is_timely, || format!("nothing hangs: {read:?}"))?;
        let is_expected = |kind| match kind {
            ErrorKind::Fetcher | ErrorKind::FetchTimeout => true,
            kind => kind == ErrorKind::Overloaded && self.plan.max_fetches.is_some(),
        };
        ensure(read.outcome.is_none_or(|outcome| outcome.err().is_none_or(is_expected)), || {
            format!("Redis is optional: {read:?}")
        })
    }

    fn never_too_old(&self, read: &Read, value: &Making) -> Broken {
        let Some(made) = value.ended.map(|ended| ended.0) else { return Ok(()) };
        // A life counts from when Redis stores the value.
        let in_transit = if self.is_troubled(Fault::CutOff, Some(value.process), value.began.0, made + self.delay) {
            LONGEST_FAULT
        } else {
            Duration::ZERO
        };
        let last = made + 2 * self.delay + in_transit + self.plan.ttl + self.plan.stale.max(self.plan.stale_if_error);
        ensure(read.began.0 <= last, || format!("never too old: {read:?} got {value:?}"))
    }

    fn invalidation_wins(&self, read: &Read, value: &Making) -> Broken {
        let ends_value = |invalidation: &&Invalidation| {
            let is_earlier = |moment: Option<_>| moment.is_some_and(|moment| moment < invalidation.began);
            invalidation.reach.covers(value.key)
                && match value.how {
                    Made::Fetching | Made::Fetched => is_earlier(Some(value.began)),
                    Made::Set => is_earlier(value.ended),
                    Made::SetUnconfirmed => is_earlier(value.ended) && value.process == invalidation.process,
                }
        };
        let binds = |invalidation: &&Invalidation| match invalidation.process == read.process {
            true => invalidation.returned.is_some_and(|returned| returned < read.began),
            false => self.has_reached(invalidation, read),
        };
        let broken = self.history.invalidations.iter().filter(ends_value).find(binds);
        ensure(broken.is_none(), || format!("invalidation wins: {read:?} got {value:?} after {broken:?}"))?;
        value.built_from.iter().try_for_each(|part| self.invalidation_wins(read, &self.history.values[*part]))
    }

    /// Whether another process's invalidation must hold for the read.
    fn has_reached(&self, invalidation: &Invalidation, read: &Read) -> bool {
        let (Some(confirmed), Some(ended)) = (invalidation.confirmed, read.ended) else { return false };
        let (mut effective, writer, reader) = (confirmed.0, Some(invalidation.process), Some(read.process));
        for failover in self.history.troubles.iter().filter(|trouble| trouble.fault == Fault::Failover) {
            if failover.from <= effective && invalidation.began.0 <= failover.until {
                // It may have been lost. Then only its writer's replay brings it back.
                effective = effective.max(failover.until + RECOVERY);
                if [Fault::Crash, Fault::CutOff]
                    .iter()
                    .any(|fault| self.is_troubled(*fault, writer, failover.from, effective))
                {
                    return false;
                }
            }
        }
        let is_cut_off = |from| {
            self.is_troubled(Fault::CutOff, reader, from, ended.0)
                || self.is_troubled(Fault::Failover, None, from, ended.0)
        };
        let recently = invalidation.began.0.saturating_sub(SILENT_BUS_BOUND);
        let bus_is_sound = !self.is_troubled(Fault::DeafBus, reader, recently, ended.0) && !is_cut_off(recently);
        let bound = if bus_is_sound { self.delay } else { SILENT_BUS_BOUND };
        read.began.0 > effective + bound && !is_cut_off(read.began.0.saturating_sub(RECOVERY))
    }

    /// While Redis and the wires to it work, a second fetch needs an invalidation or an ageing entry.
    fn one_fetch(&self, fetch: &Making) -> Broken {
        let start = fetch.began.0;
        let takes_leases_away = |fault| !matches!(fault, Fault::DeafBus | Fault::Crash);
        if self
            .history
            .troubles
            .iter()
            .any(|trouble| takes_leases_away(trouble.fault) && trouble.from <= start + LONGEST_FAULT)
        {
            return Ok(());
        }
        let is_deaf = self.history.troubles.iter().any(|trouble| trouble.fault == Fault::DeafBus);
        let slack = 8 * self.delay + if is_deaf { SILENT_BUS_BOUND } else { Duration::ZERO };
        let earlier = self
            .history
            .values
            .iter()
            .filter(|other| is_fetch(other) && other.key == fetch.key && other.began < fetch.began);
        let mut running = 0;
        for other in earlier.filter(|other| !self.is_troubled(Fault::Crash, Some(other.process), Duration::ZERO, start))
        {
            // The deadline counts from the lease, which a batch may get a little before it fetches.
            let is_running = other.ended.is_none_or(|ended| ended > fetch.began)
                && start + slack + QUEUE_TIMEOUT < other.began.0 + TIMEOUT;
            // Each level of parts shortens the life by its own jitter.
            let levels = if PARTS[fetch.key].is_empty() { 1 } else { 3 };
            let first_half = self.plan.ttl.mul_f64((1.0 - JITTER).powi(levels) / 2.0);
            // An entry with a stale part lives a second, and one whose parts the bus cannot vouch for is not stored.
            let has_stale_windows = !(self.plan.stale + self.plan.stale_if_error).is_zero();
            let is_young = other.how == Made::Fetched
                && (levels == 1 || !(has_stale_windows || is_deaf))
                && other.ended.is_some_and(|ended| ended < fetch.began && start + slack < ended.0 + first_half);
            let intervenes = |invalidation: &Invalidation| {
                // A batch's entries have each other's tags.
                let may_cover =
                    reaches_parts(invalidation.reach, fetch.key) || matches!(invalidation.reach, Reach::Tag(_));
                may_cover
                    && invalidation.began.0 <= start
                    && invalidation.returned.is_none_or(|returned| returned.0 + slack >= other.began.0)
            };
            let is_needless = (is_running || is_young) && !self.history.invalidations.iter().any(intervenes);
            ensure(!is_needless, || format!("one fetch: {fetch:?} began despite {other:?}"))?;
            running += usize::from(is_running);
        }
        ensure(running < 2, || format!("one fetch: {fetch:?} began while two others ran"))
    }

    fn is_troubled(&self, fault: Fault, process: Option<usize>, from: Duration, until: Duration) -> bool {
        self.history.troubles.iter().any(|trouble| {
            trouble.fault == fault && trouble.process == process && trouble.from <= until && from <= trouble.until
        })
    }
}

fn is_fetch(value: &Making) -> bool {
    matches!(value.how, Made::Fetching | Made::Fetched)
}

fn ensure(holds: bool, describe: impl FnOnce() -> String) -> Broken {
    if holds { Ok(()) } else { Err(describe()) }
}
