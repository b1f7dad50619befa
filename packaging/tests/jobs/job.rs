use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use herdgate::{Cache, Config};

static FETCHES: AtomicUsize = AtomicUsize::new(0);

fn main() -> herdgate::Result<()> {
    let mut config = Config::new().namespace("shop").redis_timeout(Duration::from_secs(30));
    if let Ok(url) = std::env::var("REDIS_URL") {
        config = config.redis(&url);
    }
    let cache = Cache::new(config)?;

    let read = || {
        cache.get_or_fetch("catalog", |_| {
            FETCHES.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(50));
            Ok("Lamp")
        })
    };
    let values = thread::scope(|scope| [(); 8].map(|()| scope.spawn(read)).map(|caller| caller.join().unwrap()));
    let served = values.iter().flatten().filter(|value| value.bytes() == b"Lamp").count();
    println!("served {served}, fetched {}", FETCHES.load(Ordering::Relaxed));
    Ok(())
}
