//! The Rust agent of the shared scenarios; see `tests/agents/README.md`.

mod call;
mod fetcher;
mod line;

use std::collections::HashMap;
use std::sync::Arc;
use std::{future, io, thread};

use herdgate::{Cache, Config, Dialect, Environment, Error, ErrorKind, Result};
use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;

use call::{Call, answer};
use line::Line;

fn main() -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_time().build()?;
    let mut agent = Agent {
        blocking: std::env::args().nth(1).as_deref() == Some("blocking"),
        runtime: runtime.handle().clone(),
        cache: None,
        cancellations: HashMap::new(),
    };
    thread::spawn(move || runtime.block_on(future::pending::<()>()));
    for text in io::stdin().lines() {
        agent.obey(Line::parse(&text?));
    }
    // Exit as a program does that keeps its cache in a static.
    std::process::exit(0)
}

struct Agent {
    blocking: bool,
    runtime: Handle,
    cache: Option<Cache>,
    /// By command id; only for `async` mode.
    cancellations: HashMap<String, watch::Sender<bool>>,
}

impl Agent {
    fn obey(&mut self, command: Line) {
        if let Some(fetcher) = command.optional("inside").or(command.optional("fetch")) {
            return fetcher::deliver(fetcher, command);
        }
        match command.verb.as_str() {
            "open" => answer(&command.required::<String>("id"), self.open(&command)),
            "cancel" => {
                self.cancellations[&command.required::<String>("call")].send_replace(true);
            }
            _ => self.start_callers(command),
        }
    }

    fn open(&mut self, command: &Line) -> Result<Line> {
        let mut config = Config::new();
        for (name, setting) in command.settings() {
            config.set(name, setting, Dialect::Rust)?;
        }
        let environment = Environment { on_log: Some(Arc::new(|| ())), ..Environment::default() };
        self.cache = Some(Cache::with_environment(config, environment)?);
        self.cancellations.clear();
        Ok(Line::new("done"))
    }

    fn start_callers(&mut self, command: Line) {
        let callers = command.optional("callers").unwrap_or(1);
        let cache = self.cache.clone().expect("`open` comes first");
        let call = Call { cache, command: Arc::new(command), blocking: self.blocking };
        for caller in 0..callers {
            let (id, calls) = (call.id(), call.clone().run(caller));
            if self.blocking {
                thread::spawn(|| pollster::block_on(calls));
                continue;
            }
            let mut cancelled = self.cancellations.entry(id.clone()).or_default().subscribe();
            self.runtime.spawn(async move {
                let was_cancelled = tokio::select! {
                    () = calls => false,
                    Ok(_) = cancelled.wait_for(|&cancelled| cancelled) => true,
                };
                if was_cancelled {
                    answer(&id, Err(Error::new(ErrorKind::Cancelled, "cancelled by the test")));
                }
            });
        }
    }
}
