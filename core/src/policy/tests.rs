use super::*;
use crate::entry::Windows;
use crate::host::Random;
use crate::options::Options;
use crate::time::FOREVER;
use crate::validity::Stamp;
use crate::validity::Tags;

const SECOND: Duration = Duration::from_secs(1);
const READS_PER_FETCH: f64 = 100.0;
const TRIALS: usize = 4000;

fn at(seconds: f64) -> Time {
    Time(0) + Duration::from_secs_f64(seconds)
}

fn entry(life: Duration, fetch_time: Duration) -> Record {
    Record {
        id: 1,
        value: "value".into(),
        born: Time(0),
        expires: Time(0) + life,
        windows: Windows::default(),
        fetch_time,
        tags: Tags::None,
        stamp: Stamp::default(),
        parts: None,
        pinned: false,
        direct: false,
        ..Record::bare("".into())
    }
}

fn rules(defaults: Options) -> Rules {
    Rules::for_cache(&defaults).unwrap()
}

/// Plain XFetch under Poisson reads, with `delta` = 1 s: how early the first read fires, and how
/// many fire before its fetch ends.
fn race_to_expiry(beta: f64, random: &Random) -> (f64, u32) {
    let (mut remaining, mut first, mut stampede) = (16.0 * beta, None, 0);
    while first.is_none_or(|first| first - remaining < 1.0) {
        if fires(scaled(SECOND, beta), Duration::from_secs_f64(f64::max(remaining, 0.0)), random.draw()) {
            first.get_or_insert(remaining);
            stampede += 1;
        }
        remaining += random.draw().ln() / READS_PER_FETCH;
    }
    (first.unwrap(), stampede)
}

#[test]
fn a_read_fires_with_the_chance_that_xfetch_predicts() {
    let random = Random::new(Some(1));
    for (beta, remaining) in [(1.0, 0.5), (1.0, 2.0), (0.5, 1.0), (2.0, 5.0)] {
        let fired = (0..50_000).filter(|_| fires(scaled(SECOND, beta), scaled(SECOND, remaining), random.draw()));
        let (chance, predicted) = (fired.count() as f64 / 50_000.0, f64::exp(-remaining / beta));
        assert!((chance - predicted).abs() < 0.01, "beta {beta}, {remaining} s left: {chance}, not {predicted}");
    }
}

#[test]
fn stampedes_and_head_starts_match_the_theory_of_xfetch() {
    let random = Random::new(Some(2));
    for (beta, predicted_stampede) in [(0.5, 7.47), (1.0, 2.64), (1.5, 1.92), (2.0, 1.63)] {
        let races: Vec<_> = (0..TRIALS).map(|_| race_to_expiry(beta, &random)).collect();
        let head_start = races.iter().map(|race| race.0).sum::<f64>() / TRIALS as f64;
        let stampede = races.iter().map(|race| f64::from(race.1)).sum::<f64>() / TRIALS as f64;
        let predicted_head_start = beta * ((READS_PER_FETCH * beta).ln() + 0.577);
        println!("beta {beta}: stampede {stampede:.2}, head start {head_start:.2} ({predicted_head_start:.2})");
        assert!((stampede / predicted_stampede - 1.0).abs() < 0.06, "beta {beta}: a stampede of {stampede}");
        assert!((head_start / predicted_head_start - 1.0).abs() < 0.02, "beta {beta}: {head_start} s early");
    }
}

#[test]
fn one_draw_for_many_hits_fires_as_often_as_a_draw_for_each() {
    let random = Random::new(Some(3));
    let fired = (0..50_000).filter(|_| fires(SECOND, 5 * SECOND, smallest_of(99, random.draw()))).count();
    let predicted = 1.0 - (1.0 - f64::exp(-5.0)).powi(100);
    assert!((fired as f64 / 50_000.0 - predicted).abs() < 0.01);
}

#[test]
fn xfetch_never_fires_in_the_first_half_of_a_life() {
    let (slow, rules) = (entry(10 * SECOND, 60 * SECOND), rules(Options::new()));
    assert_eq!(judge(&slow, &rules, at(4.999), u32::MAX, || f64::MIN_POSITIVE), Verdict::Serve);
    assert_eq!(judge(&slow, &rules, at(5.0), 0, || 0.5), Verdict::Refresh);
}

#[test]
fn an_instant_fetcher_counts_as_a_hundredth_of_the_life() {
    let (quick, rules) = (entry(100 * SECOND, Duration::ZERO), rules(Options::new()));
    let one_delta = || f64::exp(-1.0);
    assert_eq!(judge(&quick, &rules, at(98.9), 0, one_delta), Verdict::Serve);
    assert_eq!(judge(&quick, &rules, at(99.1), 0, one_delta), Verdict::Refresh);
}

#[test]
fn some_entries_are_never_refreshed_early() {
    let eager = |entry: &Record, rules: &Rules| judge(entry, rules, at(9.999), 0, || f64::MIN_POSITIVE);
    let (plain, defaults) = (entry(10 * SECOND, SECOND), rules(Options::new()));
    assert_eq!(eager(&plain, &defaults), Verdict::Refresh);
    assert_eq!(eager(&plain, &rules(Options::new().beta(0.0))), Verdict::Serve);
    assert_eq!(eager(&Record { pinned: true, ..plain }, &defaults), Verdict::Serve);
    assert_eq!(eager(&entry(FOREVER, SECOND), &defaults), Verdict::Serve);
}

#[test]
fn a_stale_window_needs_both_the_reader_and_the_entry() {
    let windows = Windows { stale: 5 * SECOND, stale_if_error: 20 * SECOND };
    let kept = Record { windows, ..entry(10 * SECOND, SECOND) };
    let patient = rules(Options::new().stale(60 * SECOND).stale_if_error(60 * SECOND));
    assert_eq!(judge(&kept, &rules(Options::new()), at(10.0), 0, || 1.0), Verdict::Miss);
    assert_eq!(judge(&kept, &patient, at(14.9), 0, || 1.0), Verdict::Refresh);
    assert_eq!(judge(&kept, &patient, at(15.0), 0, || 1.0), Verdict::Miss);
    assert!(is_fallback(&kept, &patient, at(29.9)) && !is_fallback(&kept, &patient, at(30.0)));
    assert!(!is_fallback(&kept, &rules(Options::new()), at(10.0)));
}

#[test]
fn only_a_ttl_given_per_call_limits_the_age_accepted() {
    let (long_lived, short) = (entry(3600 * SECOND, SECOND), Options::new().ttl(5 * SECOND));
    let by_default = rules(short.clone());
    assert_eq!(judge(&long_lived, &by_default, at(6.0), 0, || 1.0), Verdict::Serve);
    assert_eq!(judge(&long_lived, &by_default.for_call(&short).unwrap(), at(6.0), 0, || 1.0), Verdict::Miss);
}

#[test]
fn a_ticket_lasts_a_minute_at_most_and_never_past_a_decision() {
    let (entry, rules) = (entry(10 * SECOND, Duration::from_millis(800)), rules(Options::new()));
    for (now, deadline, is_drawing) in [(0.0, 5.0, false), (4.5, 5.0, false), (6.0, 6.1, true), (9.95, 10.0, true)] {
        assert_eq!(ticket_terms(&entry, &rules, at(now)), Terms { deadline: at(deadline), is_drawing });
    }
    assert_eq!(ticket_terms(&self::entry(1000 * SECOND, SECOND), &rules, at(1.0)).deadline, at(61.0));
}

#[test]
fn jitter_only_shortens() {
    assert_eq!(jittered(100 * SECOND, 0.1, 1.0), 100 * SECOND);
    assert_eq!(jittered(100 * SECOND, 0.1, 0.5), 95 * SECOND);
    assert_eq!(jittered(100 * SECOND, 0.1, f64::MIN_POSITIVE), 90 * SECOND);
    assert_eq!(jittered(FOREVER, 0.1, 0.5), FOREVER);
}

#[test]
fn backoff_doubles_up_to_a_limit() {
    let longest: Vec<_> = [1, 2, 3, 7, u32::MAX].map(|failures| backoff(failures, 1.0).as_millis()).into();
    assert_eq!(longest, [200, 400, 800, 10_000, 10_000]);
    assert_eq!(backoff(1, f64::MIN_POSITIVE).as_millis(), 100);
}
