//! The command, run against a real Redis beside an application's cache.

#[allow(dead_code)]
#[path = "../../core/tests/fleet/server.rs"]
mod server;

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use herdgate::http::page_tag;
use herdgate::{Cache, Options};
use serde_json::{Value, json};
use server::{Server, eventually};

/// Returns the exit code, and all that was printed.
fn run_at(url: &str, arguments: &[&str]) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_herdgate"));
    let output = command.env_clear().env("REDIS_URL", url).env("HERDGATE_NAMESPACE", "shop").args(arguments).output();
    let output = output.unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn json_of(server: &Server, arguments: &[&str]) -> Value {
    let (code, text) = run_at(&server.url(), &[arguments, &["--json"]].concat());
    assert_eq!(code, 0, "{text}");
    serde_json::from_str(&text).unwrap()
}

fn application(server: &Server, tag: &str) -> Cache {
    server.cache().with(&Options::new().name("shop.price").tags([tag])).unwrap()
}

fn fetch(cache: &Cache, current: &'static str) -> String {
    String::from_utf8(cache.get_or_fetch("price:42", move |_| Ok(current)).unwrap().bytes().into()).unwrap()
}

#[test]
fn inspect_shows_no_value_and_nothing_that_a_terminal_would_act_on() {
    let server = Server::start();
    fetch(&application(&server, "é\x1b[2J\tx"), "confidential");
    let (code, text) = run_at(&server.url(), &["inspect", "price:42"]);
    assert_eq!(code, 0);
    assert!(text.contains("shop.price  fresh") && text.contains(r"é\u{1b}[2J\tx") && !text.contains("confidential"));
    let variant = &json_of(&server, &["inspect", "price:42"])[0];
    assert_eq!((&variant["size"], &variant["tags"]), (&json!(12), &json!(["é\x1b[2J\tx"])));
    assert_eq!(run_at(&server.url(), &["inspect", "absent"]), (1, "Redis has no entry for absent.\n".into()));
}

#[test]
fn each_invalidation_reaches_the_applications_memory() {
    let (server, page) = (Server::start(), page_tag("/caf%C3%A9/"));
    let commands: [&[&str]; 4] = [
        &["delete", "price:42"],
        &["delete", "https://shop.example/café/?page=2"],
        &["invalidate-tags", "unrelated", &page],
        &["expire-tags", &page],
    ];
    for command in commands {
        let cache = application(&server, &page);
        cache.delete("price:42").wait().unwrap();
        assert_eq!([fetch(&cache, "old"), fetch(&cache, "new")], ["old"; 2]);
        json_of(&server, command);
        eventually("the old value is gone", || fetch(&cache, "new") == "new");
    }
    let deleted = json_of(&server, &["delete", "price:42", "absent"]);
    assert_eq!([&deleted[0]["existed"], &deleted[1]["existed"]], [true, false]);
}

#[test]
fn pause_and_resume_list_what_is_paused() {
    let server = Server::start();
    let cache = application(&server, "products");
    fetch(&cache, "old");
    let pauses = json_of(&server, &["pause", "shop.price", "--duration", "5m"]);
    assert_eq!(
        (&pauses[0]["name"], &pauses[0]["remaining"].as_f64().unwrap().le(&300.0)),
        (&json!("shop.price"), &true)
    );
    eventually("the calls go to the origin", || fetch(&cache, "new") == "new");
    assert_eq!(run_at(&server.url(), &["resume"]), (0, "Nothing is paused.\n".into()));
    eventually("the calls use the cache", || fetch(&cache, "new") == "old");
}

#[test]
fn top_shows_the_fleets_names_and_keys() {
    let (server, is_done) = (Server::start(), AtomicBool::new(false));
    let cache = application(&server, "products");
    fetch(&cache, "value");
    let (_, text) = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                fetch(&cache, "value");
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        });
        let outcome = run_at(&server.url(), &["top", "--once", "--json"]);
        is_done.store(true, SeqCst);
        outcome
    });
    let top: Value = serde_json::from_str(&text).unwrap();
    assert_eq!([&top["names"][0]["name"], &top["hottest"][0]["key"]], ["shop.price", "price:42"]);
    assert_eq!(top["processes"], 1);
}

#[test]
fn doctor_passes_the_manuals_rights_and_names_a_missing_one() {
    let server = Server::start();
    let manual = include_str!("../../docs/redis.md");
    let rights = manual.lines().find(|line| line.starts_with("ACL SETUSER app")).unwrap();
    server.query::<()>(&rights.split(' ').collect::<Vec<_>>());
    let url = server.url().replace("://", "://app:password@");
    for command in [&["doctor"][..], &["pause"], &["resume"], &["top", "--once"], &["delete", "key"]] {
        let (code, text) = run_at(&url, command);
        assert_eq!(code, 0, "{text}");
    }
    server.query::<()>(&["ACL", "SETUSER", "app", "-subscribe"]);
    let (code, text) = run_at(&url, &["doctor"]);
    assert!(code == 1 && text.contains("SUBSCRIBE"), "{text}");
}

#[test]
fn doctor_advises_on_eviction() {
    let server = Server::start();
    let eviction = |policy| {
        server.query::<()>(&["CONFIG", "SET", "maxmemory", "100mb"]);
        server.query::<()>(&["CONFIG", "SET", "maxmemory-policy", policy]);
        let checks = json_of(&server, &["doctor"]);
        checks.as_array().unwrap().iter().find(|check| check["check"] == "eviction").unwrap()["result"].clone()
    };
    assert_eq!(["volatile-lru", "allkeys-lru", "noeviction"].map(eviction), ["ok", "warning", "warning"]);
}

#[test]
fn failures_have_their_own_codes_and_show_no_password() {
    let server = Server::start();
    let refused = server.url().replace("://", "://nobody:hunter2@");
    let cases: [(&str, &[&str], i32); 6] = [
        (&refused, &["delete", "key"], 3),
        (&refused, &["pause"], 3),
        (&refused, &["doctor"], 1),
        (&refused, &["--help"], 0),
        (&refused, &["pause", "--duration", "soon"], 2),
        ("memory://", &["delete", "key"], 2),
    ];
    for (url, arguments, expected) in cases {
        let (code, text) = run_at(url, arguments);
        assert!(code == expected && !text.contains("hunter2"), "{arguments:?} gave {code}: {text}");
    }
}

#[test]
fn the_manuals_commands_run() {
    let server = Server::start();
    application(&server, "product:1").set("product:1", "value").wait().unwrap();
    let manual = include_str!("../../docs/operating.md");
    let commands: Vec<_> = manual.lines().filter_map(|line| line.strip_prefix("herdgate ")).collect();
    assert!(commands.len() >= 10);
    for command in commands {
        let (code, text) = run_at(&server.url(), &command.split(' ').collect::<Vec<_>>());
        assert_eq!(code, 0, "{command}: {text}");
    }
}
