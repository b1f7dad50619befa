use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use herdgate::{Cache, Config};

/// A real Redis of one test's own, on a unix socket.
pub struct Server {
    process: Child,
    socket: std::path::PathBuf,
}

impl Server {
    pub fn start() -> Self {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let name = format!("herdgate-{}-{}.sock", std::process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
        let socket = std::env::temp_dir().join(name);
        let process = Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".into()))
            .args(["--port", "0", "--save", "", "--unixsocket"])
            .arg(&socket)
            .stdout(Stdio::null())
            .spawn()
            .expect("redis-server is on the PATH; `make test` installs it");
        let server = Self { process, socket };
        eventually("Redis listens", || server.connect().is_ok());
        server
    }

    pub fn config(&self) -> Config {
        Config::new().redis(&self.url()).namespace("shop").redis_timeout(Duration::from_secs(10))
    }

    /// Each cache has its own identity and connections, as if it were another process.
    pub fn cache(&self) -> Cache {
        Cache::new(self.config()).unwrap()
    }

    pub fn query<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connect().unwrap()).unwrap()
    }

    pub fn connect(&self) -> redis::RedisResult<redis::Connection> {
        redis::Client::open(self.url())?.get_connection()
    }

    pub fn url(&self) -> String {
        format!("unix://{}", self.socket.display())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait(), std::fs::remove_file(&self.socket));
    }
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(20), "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
