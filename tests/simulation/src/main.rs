//! Runs fleets of real caches against the real scripts, in virtual time and under seeded faults, and
//! checks the promises over each history.
//!
//! `herdgate-simulation COUNT [FIRST_SEED]`. With a count of 1 it prints the whole history.

mod database;
mod dice;
mod history;
mod network;
mod plan;
mod process;
mod promises;
mod scripting;
mod world;

use std::process::ExitCode;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let (count, first) = match numbers.as_deref() {
        Ok(&[count]) => (count, 0),
        Ok(&[count, first]) => (count, first),
        _ => {
            eprintln!("usage: herdgate-simulation COUNT [FIRST_SEED]");
            return ExitCode::from(2);
        }
    };
    let (mut reads, mut faults) = (0, 0);
    for seed in first..first + count {
        let (plan, history) = world::run(seed);
        if count == 1 {
            println!("{plan:?}");
            history.print();
        }
        // A seed is worth printing only if it replays.
        let replays = || seed % 100 != 0 || format!("{:?}", world::run(seed).1) == format!("{history:?}");
        let verdict = promises::check(&plan, &history)
            .and_then(|()| replays().then_some(()).ok_or("the history did not replay".into()));
        if let Err(broken) = verdict {
            println!("broken promise: {broken}\nreplay it with: make simulate HISTORIES=1 SEED={seed}");
            return ExitCode::FAILURE;
        }
        (reads, faults) = (reads + history.reads.len(), faults + history.troubles.len());
        if (seed - first + 1) % 10_000 == 0 {
            println!("{} histories", seed - first + 1);
        }
    }
    println!("every promise held in {count} histories, with {reads} reads and {faults} faults");
    ExitCode::SUCCESS
}
