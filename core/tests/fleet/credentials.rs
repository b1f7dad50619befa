//! Logins that a function gives.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use herdgate::{Cache, Config, Environment, Login, RedisState};

use crate::server::{Server, eventually};

fn add_user(server: &Server, name: &str) {
    server.query::<()>(&["ACL", "SETUSER", name, "on", ">token", "allkeys", "allchannels", "+@all"]);
}

fn login(name: &str) -> Login {
    Login { username: name.into(), password: "token".into() }
}

fn connections_of(server: &Server, user: &str) -> usize {
    server.query::<String>(&["CLIENT", "LIST"]).matches(&format!("user={user}")).count()
}

#[test]
fn a_failure_or_a_refused_login_is_named_and_the_function_is_asked_again() {
    let (server, answer) = (Server::start(), Arc::new(Mutex::new(Err("no token yet"))));
    add_user(&server, "app");
    let given = answer.clone();
    let cache = Cache::new(server.config().credentials(move || given.lock().unwrap().map(login))).unwrap();
    let is_refused_for = |cause| {
        let health = cache.health();
        health.redis == RedisState::Refused && health.error.is_some_and(|error| error.contains(cause))
    };
    eventually("the failure is named", || is_refused_for("no token yet"));
    *answer.lock().unwrap() = Ok("nobody");
    eventually("the refusal is named", || is_refused_for("password from `credentials`"));
    *answer.lock().unwrap() = Ok("app");
    eventually("the cache connects", || cache.health().is_ok());
    assert_eq!(connections_of(&server, "app"), 2);
}

#[test]
fn a_call_does_not_wait_for_a_function_that_hangs() {
    let (server, unanswered) = (Server::start(), Mutex::new(Vec::new()));
    let config = server.config().credentials_on_request(move |request| unanswered.lock().unwrap().push(request));
    let cache = Cache::new(config.redis_timeout(Duration::from_millis(50))).unwrap();
    assert_eq!(cache.get_or_fetch("k", |_| Ok("value")).unwrap().bytes(), b"value");
    eventually("the cause is named", || cache.health().error.is_some_and(|why| why.contains("`credentials` did not")));
}

#[test]
fn connections_share_one_login_which_is_renewed_within_a_minute() {
    let (server, asked) = (Server::start(), Arc::new(AtomicU32::new(0)));
    ["user0", "user1"].into_iter().for_each(|name| add_user(&server, name));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let count = asked.clone();
    let config = server.config().credentials_on_request(move |request| {
        request.answer(Ok(login(&format!("user{}", count.fetch_add(1, SeqCst)))))
    });
    let environment = Environment { runtime: Some(runtime.handle().clone()), ..Environment::default() };
    let cache = Cache::with_environment(config, environment).unwrap();
    let run_until_logged_in_as = |user| {
        eventually("both connections have logged in", || {
            runtime.block_on(async { tokio::time::sleep(Duration::from_millis(5)).await });
            cache.health().is_ok() && connections_of(&server, user) == 2
        });
    };
    run_until_logged_in_as("user0");
    runtime.block_on(async {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(60)).await;
        tokio::time::resume();
    });
    run_until_logged_in_as("user1");
    assert_eq!(asked.load(SeqCst), 2);
}

#[test]
fn two_sources_of_a_password_are_refused() {
    let config = |url| Config::new().redis(url).namespace("shop").password_file("/run/password");
    let both = config("redis://host").credentials(|| Ok::<_, String>(login("app")));
    assert!(Cache::new(both).unwrap_err().message().contains("not both"));
    assert!(Cache::new(config("redis://:password@host")).unwrap_err().message().contains("keep one"));
}
