//! Tickets and the flight table under many seeded thread schedules. A deadlock fails a test too.

#[cfg(unix)]
mod lending;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use herdgate::{Cache, Caller, Clock, Config, Entry, Environment, Options, Request, Step};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Runner, thread};

const SCHEDULES: usize = 400;

/// A database with one row, which counts its queries.
#[derive(Default)]
struct Origin {
    version: AtomicU32,
    queries: AtomicU32,
    /// The latest version whose invalidation has returned.
    announced: AtomicU32,
}

/// So that no ticket lapses, however slow the machine is.
struct StoppedClock;

impl Clock for StoppedClock {
    fn now(&self) -> Duration {
        Duration::ZERO
    }
}

#[derive(Clone)]
struct Service {
    cache: Cache,
    origin: Arc<Origin>,
    /// Whether the fetcher of "k" reads the origin through the key "part".
    is_nested: bool,
}

impl Service {
    /// What a binding does: the ticket, or else the steps.
    fn read(&self) -> u32 {
        let look_up = || self.follow("k", self.cache.lookup_after_ticket_miss("k", Caller::default()).unwrap());
        version_of(&self.cache.ticket_hit("k").unwrap_or_else(look_up))
    }

    /// A caller that may come at any point of an invalidation.
    fn read_late(&self) {
        thread::sleep(Duration::ZERO);
        let announced = self.origin.announced.load(SeqCst);
        assert!(self.read() >= announced);
    }

    fn follow(&self, key: &str, mut step: Step) -> Entry {
        loop {
            step = match step {
                Step::Hit(entry) => {
                    self.cache.keep_ticket(key, &entry);
                    return entry;
                }
                Step::Lead(permit) if self.is_nested && key == "k" => {
                    let caller = Caller { parent: Some(permit.fetch().clone()), ..Caller::default() };
                    let part = self.follow("part", self.cache.lookup(Request::new("part"), caller).unwrap());
                    permit.complete(part.bytes().to_vec()).unwrap()
                }
                Step::Lead(permit) => {
                    self.origin.queries.fetch_add(1, SeqCst);
                    permit.complete(self.origin.version.load(SeqCst).to_string()).unwrap()
                }
                Step::Wait(next) => shuttle::future::block_on(next).unwrap(),
                Step::Hits(_) | Step::Background(..) => unreachable!(),
            };
        }
    }

    fn beside(&self, work: impl FnOnce(&Self) + Send + 'static) -> thread::JoinHandle<()> {
        let service = self.clone();
        thread::spawn(move || work(&service))
    }
}

fn version_of(entry: &Entry) -> u32 {
    std::str::from_utf8(entry.bytes()).unwrap().parse().unwrap()
}

fn explore(scenario: fn(&Service) -> Vec<thread::JoinHandle<()>>, queries: std::ops::RangeInclusive<u32>) {
    let run = move || {
        // Never driven, so no deadline can hide a lost wake-up.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let environment = Environment {
            runtime: Some(runtime.handle().clone()),
            clock: Some(Arc::new(StoppedClock)),
            ..Environment::default()
        };
        let cache = Cache::with_environment(Config::new().defaults(Options::new().tags(["t"])), environment).unwrap();
        assert!(cache.health().is_ok());
        let service = Service { cache, origin: Arc::default(), is_nested: false };
        scenario(&service).into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(service.read(), service.origin.version.load(SeqCst));
        assert!(queries.contains(&service.origin.queries.load(SeqCst)));
        assert_eq!(service.cache.stats().flights, 0);
    };
    let mut config = shuttle::Config::new();
    (config.stack_size, config.silence_warnings) = (1 << 20, true);
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone()).run(run.clone());
    Runner::new(PctScheduler::new_from_seed(2, 3, SCHEDULES), config).run(run);
}

fn readers(service: &Service, count: usize) -> Vec<thread::JoinHandle<()>> {
    (0..count).map(|_| service.beside(|service| assert!(service.read() <= service.read()))).collect()
}

/// The origin changes and is invalidated while others read, fetch and take tickets.
fn invalidating(service: &Service, invalidate: fn(&Cache)) -> Vec<thread::JoinHandle<()>> {
    let threads = readers(service, 2);
    let writer = service.beside(move |service| {
        // A step at which the scheduler may let the readers go first.
        thread::sleep(Duration::ZERO);
        service.origin.version.store(1, SeqCst);
        invalidate(&service.cache);
        service.origin.announced.store(1, SeqCst);
        assert_eq!(service.read(), 1);
    });
    threads.into_iter().chain([writer, service.beside(Service::read_late)]).collect()
}

#[test]
fn concurrent_callers_share_one_fetch() {
    explore(|service| readers(service, 3), 1..=1);
}

#[test]
fn a_cancelled_caller_leaves_the_key_to_the_others() {
    fn cancel(service: &Service) {
        drop(service.cache.lookup(Request::new("k"), Caller::default()));
    }
    explore(
        |service| [service.beside(cancel), service.beside(cancel)].into_iter().chain(readers(service, 2)).collect(),
        1..=1,
    );
}

#[test]
fn no_ticket_or_flight_outlives_a_delete() {
    explore(|service| invalidating(service, |cache| assert!(cache.delete("k").wait().unwrap().confirmed)), 1..=2);
}

#[test]
fn no_ticket_or_flight_outlives_a_set() {
    explore(|service| invalidating(service, |cache| assert!(cache.set("k", "1").wait().unwrap())), 0..=2);
}

#[test]
fn no_ticket_or_flight_outlives_a_tags_invalidation() {
    explore(|service| invalidating(service, |cache| assert!(cache.invalidate_tags(&["t"]).wait().unwrap())), 1..=2);
}

#[test]
fn no_ticket_or_flight_outlives_the_delete_of_a_part() {
    fn delete(cache: &Cache) {
        assert!(cache.delete("part").wait().unwrap().confirmed);
    }
    explore(|service| invalidating(&Service { is_nested: true, ..service.clone() }, delete), 1..=3);
}
