//! The `herdgate` command. It is a library too, so that the Python and Node packages can hold it.

mod arguments;
mod doctor;
mod inspect;
mod output;
mod screen;
mod steer;
mod top;

use std::ffi::OsString;

use arguments::{Arguments, Command};
use clap::Parser;
use herdgate::{Cache, ErrorKind, Options, Result};
use output::Output;

/// Runs the command, whose first argument is the program's name, and returns its exit code.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    match execute(&arguments) {
        Ok(output) => {
            output.print(arguments.json);
            output.has_failed.into()
        }
        Err(error) => {
            eprintln!("herdgate: {}", output::printable(error.message()));
            if error.kind() == ErrorKind::Unconfirmed { 3 } else { 2 }
        }
    }
}

fn execute(arguments: &Arguments) -> Result<Output> {
    let config = arguments.config()?;
    // With `direct`, whatever Redis does not confirm is an error, and nothing is left queued.
    let cache = Cache::new(config.clone())?.with(&Options::new().direct(true))?;
    match &arguments.command {
        Command::Doctor => doctor::examine(&config),
        Command::Inspect { key } => inspect::describe(&cache, key),
        Command::Delete { keys } => steer::delete(&cache, keys),
        Command::InvalidateTags { tags } => steer::end_tags(tags, "Invalidated", cache.invalidate_tags(tags)),
        Command::ExpireTags { tags } => steer::end_tags(tags, "Expired", cache.expire_tags(tags)),
        Command::Pause { name, duration } => steer::list_pauses_after(&cache, cache.pause(name.as_deref(), *duration)),
        Command::Resume { name } => steer::list_pauses_after(&cache, cache.resume(name.as_deref())),
        Command::Top { once } => top::watch(&cache, *once, arguments.json),
    }
}
