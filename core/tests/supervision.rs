//! The deadlines of fetches that others wait for, on virtual time.

use std::time::Duration;

use herdgate::{Cache, Caller, Config, Environment, Options, Pending, Permit, Request, Step};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

fn cache() -> Cache {
    let environment = Environment { runtime: Some(Handle::current()), ..Environment::default() };
    Cache::with_environment(Config::new().defaults(Options::new().wait(Duration::from_secs(60))), environment).unwrap()
}

fn leader_and_waiter(cache: &Cache, key: &str) -> (Permit, Pending<Step>) {
    let look = || cache.lookup(Request::new(key), Caller::default());
    let (Ok(Step::Lead(permit)), Ok(Step::Wait(wait))) = (look(), look()) else { panic!("{key} has a value") };
    (permit, wait)
}

#[tokio::test(start_paused = true)]
async fn no_task_outlives_the_fetch_that_it_supervises() {
    let (cache, tasks) = (cache(), || Handle::current().metrics().num_alive_tasks());
    let fetches: Vec<_> = (0..100).map(|key| leader_and_waiter(&cache, &key.to_string())).collect();
    assert!(tasks() > 0);
    fetches.into_iter().for_each(|(permit, _)| drop(permit.complete("value")));
    sleep(Duration::from_millis(1)).await;
    assert_eq!(tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn each_hung_fetch_is_taken_over_at_its_own_deadline() {
    let (cache, mut takeovers) = (cache(), Vec::new());
    for millis in [5000, 10, 400, 330, 2000, 340] {
        let view = cache.with(&Options::new().timeout(Duration::from_millis(millis))).unwrap();
        let (began, (hung, wait)) = (Instant::now(), leader_and_waiter(&view, &millis.to_string()));
        takeovers.push(tokio::spawn(async move {
            assert!(matches!(wait.await, Ok(Step::Lead(_))));
            assert_eq!(began.elapsed(), Duration::from_millis(millis));
            drop(hung);
        }));
        sleep(Duration::from_millis(200)).await;
    }
    futures_util::future::try_join_all(takeovers).await.unwrap();
}
