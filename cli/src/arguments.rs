//! The command line.

use std::time::Duration;

use clap::{Parser, Subcommand};
use herdgate::{Config, Error, ErrorKind, Result};

const EXIT_CODES: &str =
    "Exit codes: 0 done; 1 the key has no entry, or a check failed; 2 wrong arguments; 3 Redis did not confirm.";

/// Inspects and steers the cache of a fleet.
#[derive(Parser)]
#[command(name = "herdgate", bin_name = "herdgate", version, after_help = EXIT_CODES)]
pub struct Arguments {
    /// The application's Redis URL [default: $REDIS_URL]
    #[arg(long, global = true, value_name = "URL", env = "HERDGATE_REDIS", hide_env_values = true)]
    redis: Option<String>,
    /// The application's namespace
    #[arg(long, global = true, env = "HERDGATE_NAMESPACE")]
    namespace: Option<String>,
    /// A file that holds the password for Redis
    #[arg(long, global = true, value_name = "FILE", env = "HERDGATE_PASSWORD_FILE")]
    password_file: Option<String>,
    /// Print JSON, on one line
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Try everything that herdgate needs of the server, and say what to change
    Doctor,
    /// Show a key's entries: their names, states, ages, sizes and tags
    Inspect { key: String },
    /// End keys in every process, or the cached responses for pages' URLs
    Delete {
        #[arg(required = true, value_name = "KEY_OR_URL")]
        keys: Vec<String>,
    },
    /// End every entry that has one of the tags
    InvalidateTags {
        #[arg(required = true)]
        tags: Vec<String>,
    },
    /// Make every entry that has one of the tags stale
    ExpireTags {
        #[arg(required = true)]
        tags: Vec<String>,
    },
    /// Show what the fleet is doing, each second
    Top {
        /// Print one second's figures, and exit
        #[arg(long)]
        once: bool,
    },
    /// Send read-through calls to the origin for a time
    Pause {
        /// Pause only the calls with this name
        name: Option<String>,
        /// How long, such as 90s or 15m
        #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// End a pause
    Resume {
        /// End only this name's pause
        name: Option<String>,
    },
}

impl Arguments {
    pub fn config(&self) -> Result<Config> {
        let missing = |message| Error::new(ErrorKind::InvalidOption, message);
        let url = self.redis.clone().or_else(|| std::env::var("REDIS_URL").ok());
        // Any other cache would be this process's own, so a command would seem to work and do nothing.
        let url = url.filter(|url| url.contains("://") && !url.contains("memory://"));
        let url =
            url.ok_or_else(|| missing("give a URL such as redis://host:6379 with --redis, or in HERDGATE_REDIS"))?;
        let namespace = self.namespace.as_deref();
        let namespace = namespace.ok_or_else(|| missing("give --namespace, or set HERDGATE_NAMESPACE"))?;
        // An operator's machine is often further from Redis than the fleet is.
        let config = Config::new().redis(&url).namespace(namespace).redis_timeout(Duration::from_secs(3));
        Ok(match &self.password_file {
            Some(file) => config.password_file(file),
            None => config,
        })
    }
}
