//! `doctor`. It does real work on keys of its own, and leaves only one tag's record behind.

use std::mem::take;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use herdgate::{Cache, Config, Options, Result};
use serde_json::json;

use crate::output::{Output, table};
use crate::screen::{Screen, wrapped};

const NAME: &str = "herdgate-doctor";
const OLDEST_VERSION: (u32, u32) = (6, 2);
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(5);
const BUS_DELAY: Duration = Duration::from_secs(3);
/// The most that the columns before DETAIL take.
const DETAIL_INDENT: usize = "connection  warning  ".len();

enum Finding {
    Ok(String),
    Warning(String),
    Failed(String),
}

pub fn examine(config: &Config) -> Result<Output> {
    let options = Options::new().name(NAME).origin(NAME).ttl(Duration::from_secs(30));
    let open = |config: Config| Cache::new(config)?.with(&options);
    let (cache, other) = (open(config.clone().fleet_max_fetches_for(NAME, 1))?, open(config.clone())?);
    let direct = cache.with(&Options::new().direct(true))?;
    let key = format!("{NAME}:{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
    let finding = |outcome: Result<Finding>| outcome.unwrap_or_else(|error| Finding::Failed(error.message().into()));
    let connection = direct.get(&key, None).wait().map(|_| Finding::Ok("logged in".into()));
    let is_connected = connection.is_ok();
    // The cache's health gives the cause without naming the read that met it.
    let cause = cache.health().error.filter(|_| !is_connected);
    let mut checks = vec![("connection", cause.map_or_else(|| finding(connection), Finding::Failed))];
    if is_connected {
        checks.extend([
            ("scripts", finding(try_scripts(&direct, &key))),
            ("pub/sub", finding(try_bus(&cache, &other, &key))),
            ("slots", finding(try_slots(&direct, &key))),
            ("latency", finding(time_reads(&direct, &key))),
        ]);
        let errors = cache.health().error.or(other.health().error);
        checks.push(("rights", errors.map_or(Finding::Ok("no command was refused".into()), Finding::Failed)));
        match cache.server_info().wait() {
            Ok(servers) => {
                checks.extend([("version", judge_version(&servers)), ("eviction", judge_eviction(&servers))])
            }
            Err(_) => {
                checks.push(("version", Finding::Warning("allow INFO to have the version and eviction checked".into())))
            }
        }
        let pauses = cache.health().pauses.len();
        checks.push(match pauses {
            0 => ("pauses", Finding::Ok("nothing is paused".into())),
            _ => ("pauses", Finding::Warning(format!("{pauses} in force; `herdgate resume` ends them"))),
        });
    }
    let rows: Vec<_> = checks.into_iter().map(row).collect();
    let json = rows.iter().map(|[check, result, detail]| json!({"check": check, "result": result, "detail": detail}));
    let (json, has_failed) = (json.collect(), rows.iter().any(|[_, result, _]| result == "failed"));
    Ok(Output { json, text: table(["CHECK", "RESULT", "DETAIL"], rows.into_iter().flat_map(lines)), has_failed })
}

/// Continues a long detail in its own column.
fn lines([mut check, mut result, detail]: [String; 3]) -> impl Iterator<Item = [String; 3]> {
    let width = Screen::of_output().map_or(usize::MAX, |screen| screen.columns.saturating_sub(DETAIL_INDENT));
    wrapped(&detail, width).into_iter().map(move |line| [take(&mut check), take(&mut result), line])
}

fn row((check, finding): (&str, Finding)) -> [String; 3] {
    match finding {
        Finding::Ok(detail) => [check.into(), "ok".into(), detail],
        Finding::Warning(detail) => [check.into(), "warning".into(), detail],
        Finding::Failed(detail) => [check.into(), "failed".into(), detail],
    }
}

fn try_scripts(direct: &Cache, key: &str) -> Result<Finding> {
    let tagged = direct.with(&Options::new().tags([NAME]))?;
    let is_counted = tagged.add(key, "1").wait()? && tagged.incr(key, 1).wait()? == 2 && tagged.touch(key).wait()?;
    tagged.invalidate_tags(&[NAME]).wait()?;
    let is_ended = tagged.get(key, None).wait()?.is_none();
    tagged.delete(key).wait()?;
    Ok(match is_counted && is_ended {
        true => Finding::Ok("writes, counters and tags work".into()),
        false => Finding::Failed("a read missed the write before it; point the URL at the primary".into()),
    })
}

/// Checks that one cache's `delete` takes an entry out of another's memory.
fn try_bus(cache: &Cache, other: &Cache, key: &str) -> Result<Finding> {
    cache.refresh(key, |_| Ok("value"))?;
    let is_shared = other.get(key, None).wait()?.is_some();
    cache.delete(key).wait()?;
    let began = Instant::now();
    while other.stats().entries > 0 && began.elapsed() < BUS_DELAY {
        sleep(Duration::from_millis(5));
    }
    Ok(match (is_shared, other.stats().entries == 0 && other.health().bus_alive) {
        (false, _) => Finding::Failed("a fetched value was not stored; see that Redis is not full".into()),
        (true, false) => {
            Finding::Failed("an invalidation did not arrive; allow SUBSCRIBE and PUBLISH on herdgate:*".into())
        }
        (true, true) => Finding::Ok("an invalidation reached another cache".into()),
    })
}

fn try_slots(direct: &Cache, key: &str) -> Result<Finding> {
    let keys: Vec<_> = (0..100).map(|number| format!("{key}:{number}")).collect();
    direct.set_many(keys.iter().map(|key| (key.clone(), "value".into())).collect()).wait()?;
    let found = direct.get_many(&keys, None).wait()?.iter().flatten().count();
    let deleted = direct.delete_many(&keys).wait()?.existed;
    Ok(match found == keys.len() && deleted == keys.len() {
        true => Finding::Ok("a batch across slots works".into()),
        false => Finding::Failed("a batch across slots lost keys; use the cluster's own URL, and no proxy".into()),
    })
}

fn time_reads(direct: &Cache, key: &str) -> Result<Finding> {
    let time = |_| {
        let began = Instant::now();
        direct.get(key, None).wait().map(|_| began.elapsed())
    };
    let mut times = (0..21).map(time).collect::<Result<Vec<_>>>()?;
    times.sort();
    let median = times[times.len() / 2];
    let text = format!("a read takes {:.2} ms from here", median.as_secs_f64() * 1000.0);
    Ok(match median < SLOW_ROUND_TRIP {
        true => Finding::Ok(text),
        false => Finding::Warning(format!("{text}; each miss waits for two, so keep Redis in the fleet's zone")),
    })
}

fn field<'a>(info: &'a str, name: &str) -> &'a str {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or("unknown")
}

fn judge_version(servers: &[String]) -> Finding {
    let numbers = |version: &&str| {
        let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    };
    let oldest = servers.iter().map(|info| field(info, "redis_version")).min_by_key(numbers).unwrap_or("unknown");
    match numbers(&oldest) >= OLDEST_VERSION {
        true => Finding::Ok(format!("Redis {oldest}; primaries: {}", servers.len())),
        false => Finding::Warning(format!("Redis {oldest} is untested; use 6.2 or later")),
    }
}

fn judge_eviction(servers: &[String]) -> Finding {
    for info in servers {
        let policy = field(info, "maxmemory_policy");
        if field(info, "maxmemory") == "0" {
            return Finding::Warning("Redis has no memory limit; set maxmemory, and the policy volatile-lru".into());
        } else if policy.starts_with("allkeys") {
            return Finding::Warning(format!(
                "{policy} can evict the ledger, which ends every entry; use volatile-lru"
            ));
        } else if !policy.starts_with("volatile") {
            return Finding::Warning(format!(
                "with the policy {policy}, a full Redis stores nothing; use volatile-lru"
            ));
        }
    }
    Finding::Ok("Redis can evict entries, and keeps the ledger".into())
}
