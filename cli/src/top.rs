//! `top`.

use std::io::IsTerminal;

use herdgate::{Cache, KeyActivity, NameActivity, Result};
use serde_json::{Value, json};

use crate::output::{Output, table};
use crate::steer::list_pauses;

const NAMES_SHOWN: usize = 12;
const KEYS_SHOWN: usize = 5;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub fn watch(cache: &Cache, once: bool, as_json: bool) -> Result<Output> {
    // The first request only makes the processes begin to sample.
    cache.activity().wait()?;
    loop {
        let output = next_second(cache)?;
        if once {
            return Ok(output);
        }
        if std::io::stdout().is_terminal() && !as_json {
            print!("{CLEAR_SCREEN}");
        }
        if !output.print(as_json) {
            return Ok(output);
        }
    }
}

fn next_second(cache: &Cache) -> Result<Output> {
    let (activity, pauses) = (cache.activity().wait()?, list_pauses(cache));
    let mut names: Vec<_> = activity.names.iter().collect();
    names.sort_by(|(_, one), (_, other)| other.reads.total_cmp(&one.reads));
    let first_by = |rate: fn(&KeyActivity) -> f64| {
        let mut keys: Vec<_> = activity.keys.iter().filter(|(_, key)| rate(key) > 0.0).collect();
        keys.sort_by(|(_, one), (_, other)| rate(other).total_cmp(&rate(one)));
        keys
    };
    let (hottest, costliest) = (first_by(|key| key.reads), first_by(|key| key.fetch_seconds));
    let keys_table =
        |title, keys: &[_]| table([title, "NAME", "READS/S", "ORIGIN MS/S"], keys.iter().take(KEYS_SHOWN).map(key_row));
    let head = ["NAME", "READS/S", "HIT %", "FETCHES/S", "FETCH MS", "ERRORS/S", "STALE/S"];
    let text = [
        format!("Processes: {}\n{}\n", activity.processes, pauses.text.trim_end()),
        table(head, names.iter().take(NAMES_SHOWN).map(name_row)),
        keys_table("HOTTEST KEYS", &hottest),
        keys_table("COSTLIEST KEYS", &costliest),
    ];
    let json = json!({
        "processes": activity.processes,
        "pauses": pauses.json,
        "names": names.iter().map(name_object).collect::<Value>(),
        "hottest": hottest.iter().map(key_object).collect::<Value>(),
        "costliest": costliest.iter().map(key_object).collect::<Value>(),
    });
    Ok(Output::new(json, text.join("\n")))
}

fn name_row((name, rates): &(&String, &NameActivity)) -> [String; 7] {
    let ratio = |part: f64, whole: f64| Some(part / whole).filter(|ratio| ratio.is_finite());
    let decimal = |number: Option<f64>| number.map_or("-".into(), |number| format!("{number:.1}"));
    [
        name.to_string(),
        format!("{:.0}", rates.reads),
        decimal(ratio(rates.misses, rates.reads).map(|missed| 100.0 * (1.0 - missed).max(0.0))),
        decimal(Some(rates.fetches)),
        decimal(ratio(1000.0 * rates.fetch_seconds, rates.fetches)),
        decimal(Some(rates.errors)),
        decimal(Some(rates.stale)),
    ]
}

fn key_row((key, rates): &(&String, &KeyActivity)) -> [String; 4] {
    [key.to_string(), rates.name.clone(), format!("{:.0}", rates.reads), format!("{:.1}", 1000.0 * rates.fetch_seconds)]
}

fn name_object((name, rates): &(&String, &NameActivity)) -> Value {
    let NameActivity { reads, misses, fetches, fetch_seconds, errors, stale } = rates;
    json!({
        "name": name, "reads": reads, "misses": misses, "fetches": fetches,
        "fetch_seconds": fetch_seconds, "errors": errors, "stale": stale,
    })
}

fn key_object((key, KeyActivity { name, reads, fetch_seconds }): &(&String, &KeyActivity)) -> Value {
    json!({"key": key, "name": name, "reads": reads, "fetch_seconds": fetch_seconds})
}
