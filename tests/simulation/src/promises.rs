//! The promises of docs/promises.md, checked over a history. Each exemption here is a limit stated there.

use std::time::Duration;

use herdgate::ErrorKind;

use crate::history::{Fault, History, Invalidation, Made, Making, Reach, Read};
use crate::plan::{JITTER, PARTS, Plan, QUEUE_TIMEOUT, TIMEOUT, reaches_parts};
use crate::world::LONGEST_FAULT;

const SILENT_BUS_BOUND: Duration = Duration::from_secs(3);
/// Time for a process to reconnect, and to replay what a failover lost.
const RECOVERY: Duration = Duration::from_millis(1500);

const SLOW_FAILURE: Duration = Duration::from_millis(250);

type Broken = Result<(), String>;

pub fn check(plan: &Plan, history: &History) -> Broken {
    let checker =
        Checker { plan, history, delay: plan.longest_delay + history.longest_queueing + Duration::from_millis(2) };
    for read in &history.reads {
        checker.nothing_hangs(read)?;
        checker.nobody_starves(read)?;
        if let Some(Ok(value)) = read.outcome {
            let value = &history.values[value];
            ensure(value.key == read.key, || format!("the right value: {read:?} got {value:?}"))?;
            checker.never_too_old(read, value)?;
            checker.invalidation_wins(read, value)?;
        }
    }
    history.values.iter().filter(|value| is_fetch(value)).try_for_each(|fetch| checker.one_fetch(fetch))?;
    history.values.iter().try_for_each(|fetch| checker.within_the_fleets_limit(fetch))?;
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
            ErrorKind::Fetcher | ErrorKind::FetchTimeout | ErrorKind::FetchFailed => true,
            kind => kind == ErrorKind::Overloaded && self.plan.has_limits(),
        };
        ensure(read.outcome.is_none_or(|outcome| outcome.err().is_none_or(is_expected)), || {
            format!("Redis is optional: {read:?}")
        })
    }

    /// A call that waits for other processes ends with the first fetch that began after it and succeeded,
    /// even if an invalidation overtook that, or else with the third slow failure.
    fn nobody_starves(&self, read: &Read) -> Broken {
        let (began, slack) = (read.began.0, 12 * self.delay);
        let ended = read.ended.map_or(Duration::MAX, |ended| ended.0);
        let is_in_batch = self.history.reads.iter().filter(|other| other.began == read.began).count() > 1;
        let is_calm = self.history.troubles.iter().all(|trouble| trouble.from > ended) && began > self.started();
        if !is_calm || is_in_batch || self.plan.has_limits() || !PARTS[read.key].is_empty() {
            return Ok(());
        }
        let fetches = || self.history.values.iter().filter(|value| is_fetch(value) && value.key == read.key);
        let is_fetching_itself = fetches().any(|own| {
            own.process == read.process && own.began.0 <= ended && own.ended.is_none_or(|end| end.0 + slack >= began)
        });
        let waited_through =
            |fetch: &&Making| fetch.began.0 > began + slack && fetch.ended.is_some_and(|end| end.0 + slack < ended);
        let is_slow = |fetch: &Making| fetch.ended.is_some_and(|end| end.0 - fetch.began.0 >= SLOW_FAILURE);
        // A short life can end before the waiter has read the entry.
        let lasts = self.plan.ttl.mul_f64(1.0 - JITTER) > slack;
        let is_readable = |fetch: &Making| lasts && !self.is_ended_before_waiters_read(fetch);
        let succeeded = fetches().filter(waited_through).find(|fetch| fetch.how == Made::Fetched && is_readable(fetch));
        let failures =
            fetches().filter(waited_through).filter(|fetch| fetch.how == Made::Failed && is_slow(fetch)).count();
        ensure(is_fetching_itself || (succeeded.is_none() && failures < 3), || {
            format!("nobody starves: {read:?} waited through {failures} slow failures and {succeeded:?}")
        })
    }

    /// Whether an invalidation may have landed too late for the fetch to hear of it, but before a waiter had its entry.
    fn is_ended_before_waiters_read(&self, fetch: &Making) -> bool {
        let Some(ended) = fetch.ended else { return false };
        self.history.invalidations.iter().any(|invalidation| {
            invalidation.reach.covers(fetch.key)
                && invalidation.began.0 <= ended.0 + 4 * self.delay
                && invalidation.returned.is_none_or(|returned| returned.0 + self.delay >= ended.0)
        })
    }

    /// While Redis answers, no more fetchers query the origin at once than `fleet_max_fetches` allows.
    fn within_the_fleets_limit(&self, fetch: &Making) -> Broken {
        let (Some(limit), Some(queried)) = (self.plan.fleet_max_fetches, fetch.queried) else { return Ok(()) };
        let is_alive =
            |making: &Making| !self.is_troubled(Fault::Crash, Some(making.process), Duration::ZERO, queried.0);
        if self.may_have_lost_leases(queried.0) || !is_alive(fetch) {
            return Ok(());
        }
        let is_querying = |other: &&Making| {
            other.queried.is_some_and(|at| at <= queried)
                && other.ended.is_none_or(|end| end > queried)
                && is_alive(other)
        };
        let querying = self.history.values.iter().filter(is_querying).count() as u64;
        ensure(querying <= limit, || format!("the fleet's limit: {querying} fetchers ran with {fetch:?}"))
    }

    /// Returns a time by which every process has connected.
    fn started(&self) -> Duration {
        8 * self.delay
    }

    fn may_have_lost_leases(&self, time: Duration) -> bool {
        let takes_leases_away = |fault| !matches!(fault, Fault::DeafBus | Fault::Crash);
        self.history
            .troubles
            .iter()
            .any(|trouble| takes_leases_away(trouble.fault) && trouble.from <= time + LONGEST_FAULT)
    }

    fn never_too_old(&self, read: &Read, value: &Making) -> Broken {
        let Some(made) = value.ended.map(|ended| ended.0) else { return Ok(()) };
        // A life counts from when Redis stores the value.
        let in_transit = if self.is_troubled(Fault::CutOff, Some(value.process), value.began.0, made + self.delay) {
            LONGEST_FAULT
        } else {
            Duration::ZERO
        };
        // Before that, its parts are marked, perhaps checked over the bus, and listed.
        let messages = if PARTS[value.key].is_empty() { 2 } else { 10 };
        let last =
            made + messages * self.delay + in_transit + self.plan.ttl + self.plan.stale.max(self.plan.stale_if_error);
        ensure(read.began.0 <= last, || format!("never too old: {read:?} got {value:?}"))
    }

    fn invalidation_wins(&self, read: &Read, value: &Making) -> Broken {
        let ends_value = |invalidation: &&Invalidation| {
            let is_earlier = |moment: Option<_>| moment.is_some_and(|moment| moment < invalidation.began);
            invalidation.reach.covers(value.key)
                && match value.how {
                    Made::Fetching | Made::Fetched | Made::Failed => is_earlier(Some(value.began)),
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
        // After three quick failures, a process that has waited for a second fetches without the lease.
        let has_failed = |other: &&Making| {
            let is_quick = other.ended.is_some_and(|end| end < fetch.began && end.0 - other.began.0 < SLOW_FAILURE);
            let was_awaited = other.ended.is_some_and(|end| start - end.0.min(start) <= 2 * TIMEOUT);
            other.key == fetch.key && matches!(other.how, Made::Failed | Made::Fetching) && is_quick && was_awaited
        };
        if self.may_have_lost_leases(start) || self.history.values.iter().filter(has_failed).count() >= 3 {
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
            // The lease passes on at the deadline, even while the result is on its way to Redis.
            let was_timely = other.ended.is_some_and(|ended| ended.0 + slack < other.began.0 + TIMEOUT);
            let is_young = other.how == Made::Fetched
                && was_timely
                && (levels == 1 || !(has_stale_windows || is_deaf))
                && other.ended.is_some_and(|ended| ended < fetch.began && start + slack < ended.0 + first_half);
            let since = self.first_awaited_fetch(other);
            let intervenes = |invalidation: &Invalidation| {
                // A batch's entries have each other's tags.
                let may_cover =
                    reaches_parts(invalidation.reach, fetch.key) || matches!(invalidation.reach, Reach::Tag(_));
                may_cover
                    && invalidation.began.0 <= start
                    && invalidation.returned.is_none_or(|returned| returned.0 + slack >= since)
            };
            let is_needless = (is_running || is_young) && !self.history.invalidations.iter().any(intervenes);
            ensure(!is_needless, || format!("one fetch: {fetch:?} began despite {other:?}"))?;
            running += usize::from(is_running);
        }
        ensure(running < 2, || format!("one fetch: {fetch:?} began while two others ran"))
    }

    /// Returns when the fetch began, or an earlier fetch of a part that it waited for. If an invalidation has
    /// overtaken that one, neither is stored.
    fn first_awaited_fetch(&self, fetch: &Making) -> Duration {
        let parts = fetch.built_from.iter().map(|part| &self.history.values[*part]);
        let awaited = parts.filter(|part| part.ended.is_none_or(|ended| ended.0 + 4 * self.delay >= fetch.began.0));
        awaited.map(|part| self.first_awaited_fetch(part)).fold(fetch.began.0, Duration::min)
    }

    fn is_troubled(&self, fault: Fault, process: Option<usize>, from: Duration, until: Duration) -> bool {
        self.history.troubles.iter().any(|trouble| {
            trouble.fault == fault && trouble.process == process && trouble.from <= until && from <= trouble.until
        })
    }
}

fn is_fetch(value: &Making) -> bool {
    matches!(value.how, Made::Fetching | Made::Fetched | Made::Failed)
}

fn ensure(holds: bool, describe: impl FnOnce() -> String) -> Broken {
    if holds { Ok(()) } else { Err(describe()) }
}
