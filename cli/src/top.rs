//! `top`.

use herdgate::{Activity, Cache, KeyActivity, NameActivity, Result};
use serde_json::{Value, json};

use crate::output::{Output, printable, table};
use crate::screen::{Screen, shortened};
use crate::steer::list_pauses;

const NAMES_SHOWN: usize = 12;
const KEYS_SHOWN: usize = 5;
const NAME_FIGURES: [&str; 6] = ["READS/S", "HIT %", "FETCHES/S", "FETCH MS", "ERRORS/S", "STALE/S"];
const KEY_FIGURES: [&str; 2] = ["READS/S", "ORIGIN MS/S"];
/// The space between two columns.
const GAP: usize = 2;
/// Each of the three tables has an empty line and a head, and the cursor needs a line.
const ROWS_AROUND_TABLES: usize = 7;
const NARROWEST_TEXT: usize = 14;

pub fn watch(cache: &Cache, once: bool, as_json: bool) -> Result<Output> {
    let live_screen = || Screen::of_output().filter(|_| !once && !as_json);
    if let Some(screen) = live_screen() {
        screen.draw("Asking the fleet…");
    }
    // The first request only makes the processes begin to sample.
    cache.activity().wait()?;
    loop {
        let (activity, screen) = (cache.activity().wait()?, live_screen());
        let output = describe(&activity, list_pauses(cache), screen);
        if once || !screen.map_or_else(|| output.print(as_json), |screen| screen.draw(&output.text)) {
            return Ok(output);
        }
    }
}

/// How much of each table is shown.
struct Layout {
    names: usize,
    keys: usize,
    name_width: usize,
    /// What a key and its name share.
    key_and_name_width: usize,
}

impl Layout {
    const WITHOUT_SCREEN: Self =
        Self { names: NAMES_SHOWN, keys: KEYS_SHOWN, name_width: usize::MAX, key_and_name_width: usize::MAX };

    fn within(Screen { columns, rows }: Screen, status_rows: usize) -> Self {
        let beside = |figures: &[&str]| columns.saturating_sub(figures.iter().map(|head| head.len() + GAP).sum());
        let rows = rows.saturating_sub(status_rows + ROWS_AROUND_TABLES);
        let keys = (rows / 4).max(1);
        Self {
            names: rows.saturating_sub(2 * keys).max(2),
            keys,
            name_width: beside(&NAME_FIGURES).max(NARROWEST_TEXT),
            key_and_name_width: beside(&KEY_FIGURES).saturating_sub(GAP).max(2 * NARROWEST_TEXT),
        }
    }

    fn names_table(&self, names: &[(&String, &NameActivity)]) -> String {
        let shown = if names.len() > self.names { self.names - 1 } else { names.len() };
        let [reads, hits, fetches, time, errors, stale] = NAME_FIGURES;
        let rows = names[..shown].iter().map(|(name, rates)| {
            let [reads, hits, fetches, time, errors, stale] = flush_right(NAME_FIGURES, name_figures(rates));
            [shortened(&printable(name), self.name_width), reads, hits, fetches, time, errors, stale]
        });
        let text = table(["NAME", reads, hits, fetches, time, errors, stale], rows);
        match names.len() - shown {
            0 => text,
            hidden => format!("{text}and {hidden} more, which --json lists\n"),
        }
    }

    fn keys_table(&self, title: &str, keys: &[(&String, &KeyActivity)]) -> String {
        let keys = &keys[..keys.len().min(self.keys)];
        let longest_name = keys.iter().map(|(_, rates)| printable(&rates.name).chars().count()).max().unwrap_or(0);
        let name_width = longest_name.clamp("NAME".len(), self.key_and_name_width / 2);
        let rows = keys.iter().map(|(key, rates)| {
            let figures = [format!("{:.0}", rates.reads), format!("{:.1}", 1000.0 * rates.fetch_seconds)];
            let [reads, cost] = flush_right(KEY_FIGURES, figures);
            let key = shortened(&printable(key), self.key_and_name_width - name_width);
            [key, shortened(&printable(&rates.name), name_width), reads, cost]
        });
        table([title, "NAME", KEY_FIGURES[0], KEY_FIGURES[1]], rows)
    }
}

fn describe(activity: &Activity, pauses: Output, screen: Option<Screen>) -> Output {
    let mut names: Vec<_> = activity.names.iter().collect();
    names.sort_by(|(_, one), (_, other)| other.reads.total_cmp(&one.reads));
    let first_by = |rate: fn(&KeyActivity) -> f64| {
        let mut keys: Vec<_> = activity.keys.iter().filter(|(_, key)| rate(key) > 0.0).collect();
        keys.sort_by(|(_, one), (_, other)| rate(other).total_cmp(&rate(one)));
        keys
    };
    let (hottest, costliest) = (first_by(|key| key.reads), first_by(|key| key.fetch_seconds));
    let status = format!("Processes: {}\n{}\n", activity.processes, pauses.text.trim_end());
    let layout = screen.map_or(Layout::WITHOUT_SCREEN, |screen| Layout::within(screen, status.lines().count()));
    let text = match activity.processes {
        0 => format!("{status}\nNo process answered. Check the namespace and the URL.\n"),
        _ => [
            status,
            layout.names_table(&names),
            layout.keys_table("HOTTEST KEYS", &hottest),
            layout.keys_table("COSTLIEST KEYS", &costliest),
        ]
        .join("\n"),
    };
    let json = json!({
        "processes": activity.processes,
        "pauses": pauses.json,
        "names": names.iter().map(name_object).collect::<Value>(),
        "hottest": hottest.iter().map(key_object).collect::<Value>(),
        "costliest": costliest.iter().map(key_object).collect::<Value>(),
    });
    Output::new(json, text)
}

fn name_figures(rates: &NameActivity) -> [String; 6] {
    let ratio = |part: f64, whole: f64| Some(part / whole).filter(|ratio| ratio.is_finite());
    let decimal = |number: Option<f64>| number.map_or("-".into(), |number| format!("{number:.1}"));
    [
        format!("{:.0}", rates.reads),
        decimal(ratio(rates.misses, rates.reads).map(|missed| 100.0 * (1.0 - missed).max(0.0))),
        decimal(Some(rates.fetches)),
        decimal(ratio(1000.0 * rates.fetch_seconds, rates.fetches)),
        decimal(Some(rates.errors)),
        decimal(Some(rates.stale)),
    ]
}

/// Pads each figure to the width of its head, so that the digits line up.
fn flush_right<const COLUMNS: usize>(heads: [&str; COLUMNS], figures: [String; COLUMNS]) -> [String; COLUMNS] {
    std::array::from_fn(|column| format!("{:>1$}", figures[column], heads[column].len()))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(processes: usize, screen: Option<Screen>) -> String {
        let mut activity = Activity { processes, ..Activity::default() };
        for number in 0..30 {
            let (name, reads) = (format!("shop.catalogue.views.ProductListView.get{number}"), f64::from(number * 70));
            let key = format!("{}{number}", "page:/catalogue/".repeat(9));
            activity.keys.insert(key, KeyActivity { name: name.clone(), reads, fetch_seconds: 0.25 });
            activity.names.insert(name, NameActivity { reads, ..NameActivity::default() });
        }
        describe(&activity, Output::new(Value::Null, "Nothing is paused.".into()), screen).text
    }

    #[test]
    fn a_busy_fleet_fits_the_screen() {
        for (columns, rows) in [(80, 24), (72, 14), (200, 60)] {
            let text = frame(2, Some(Screen { columns, rows }));
            assert_eq!(text.lines().count(), rows - 1, "{text}");
            assert!(text.lines().all(|line| line.chars().count() <= columns), "{text}");
            assert!(text.contains("get29") && text.contains("COSTLIEST KEYS"), "{text}");
        }
        assert!(frame(2, Some(Screen { columns: 1, rows: 1 })).starts_with("Processes: 2"));
    }

    #[test]
    fn a_pipe_gets_whole_keys() {
        let text = frame(2, None);
        assert!(!text.contains('…') && text.contains("and 19 more"), "{text}");
    }

    #[test]
    fn a_fleet_that_does_not_answer_is_explained() {
        assert!(frame(0, None).contains("Check the namespace"));
    }
}
