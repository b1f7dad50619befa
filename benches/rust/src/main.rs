//! Times memory hits, as runner/timing.py asks.
//!
//! Usage: `herdgate-bench herdgate|moka THREADS KEYS VALUE tagged|untagged REDIS`, where `REDIS` may be empty.

use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use herdgate::{Cache, Config, Options};

const TTL: Duration = Duration::from_secs(3600);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [subject, threads, keys, value, tags, redis] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: herdgate-bench herdgate|moka THREADS KEYS VALUE tagged|untagged REDIS".into());
    };
    let keys: Vec<String> = (0..keys.parse()?).map(|number: u32| format!("product:{number}")).collect();
    let value_of = |key: &str| format!("{key}{value}").into_bytes();

    if subject == "moka" {
        let builder = moka::sync::Cache::builder().max_capacity(2 * keys.len() as u64).time_to_live(TTL);
        let cache = builder.build_with_hasher(foldhash::fast::RandomState::default());
        for key in &keys {
            cache.insert(key.clone(), Arc::<[u8]>::from(value_of(key)));
            assert_eq!(cache.get(key).as_deref(), Some(&value_of(key)[..]));
        }
        cache.run_pending_tasks();
        let hit = |key: &str| cache.get(key).expect("every key is filled").len();
        serve("`sync::Cache::get`, with a capacity, a life and foldhash", threads.parse()?, &keys, hit)
    } else {
        let config = if redis.is_empty() { Config::new() } else { Config::new().redis(redis).namespace("bench") };
        let cache = Cache::new(config.defaults(Options::new().ttl(TTL)))?;
        cache.get("a first call, which connects", None).wait()?;
        while !cache.health().is_ok() {
            thread::sleep(Duration::from_millis(10));
        }
        let hit = |key: &str| {
            cache.get_or_fetch(key, |_| Err::<Vec<u8>, _>("a hit fetched".into())).expect("every key is filled")
        };
        for key in &keys {
            let options = Options::new().tags((tags == "tagged").then_some(key));
            cache.with(&options)?.set(key, value_of(key)).wait()?;
            assert_eq!(hit(key).bytes(), value_of(key));
        }
        serve("`get_or_fetch`; defaults, but for `ttl`", threads.parse()?, &keys, |key| hit(key).bytes().len())
    }
}

/// For each number read, every thread makes that many hits. Writes the slowest thread's nanoseconds.
fn serve(
    settings: &str,
    threads: usize,
    keys: &[String],
    hit: impl Fn(&str) -> usize + Sync,
) -> Result<(), Box<dyn std::error::Error>> {
    println!(r#"{{"settings": "{settings}", "copies": false}}"#);
    for line in io::stdin().lines() {
        let (calls, start) = (line?.parse()?, Barrier::new(threads));
        let run = |thread: usize| {
            start.wait();
            let began = Instant::now();
            for key in keys.iter().cycle().skip(thread * keys.len() / threads).take(calls) {
                black_box(hit(key));
            }
            began.elapsed()
        };
        let slowest = thread::scope(|scope| {
            let others: Vec<_> = (1..threads).map(|thread| scope.spawn(move || run(thread))).collect();
            let own = run(0);
            others.into_iter().map(|other| other.join().expect("a hit failed")).fold(own, Duration::max)
        });
        println!("{}", slowest.as_nanos());
    }
    Ok(())
}
