use super::*;

fn parsed(url: &str) -> Location {
    Location::parse(url).unwrap().unwrap()
}

fn tcp(host: &str, port: u16) -> Address {
    Address::Tcp(host.into(), port)
}

#[test]
fn a_url_works_as_people_paste_it() {
    for url in [
        "redis://app:p%40ss@cache:6380/2",
        "  \"redis://app:p@ss@cache:6380/2\"\n",
        "REDIS://app:p%40ss@cache:6380/2/",
        "valkey://cache:6380?db=2&username=app&password=p%40ss",
        "redis://cache:6380/2?password=p@ss&username=app&family=0",
    ] {
        let Location { seeds, login, tls, .. } = parsed(url);
        assert_eq!(seeds, [tcp("cache", 6380)], "{url}");
        assert_eq!((login.username(), login.password(), login.db()), (Some("app"), Some("p@ss"), 2), "{url}");
        assert!(tls.is_none());
    }
}

#[test]
fn each_topology_has_its_form() {
    assert!(Location::parse("memory://").unwrap().is_none());
    assert_eq!(parsed("redis://[::1]").seeds, [tcp("::1", 6379)]);
    assert_eq!(parsed("redis://:pw@host").login.username(), None);
    assert!(parsed("rediss://host?ssl_cert_reqs=CERT_NONE").tls.is_some());

    let unix = parsed("unix://:pw@/run/my%20redis.sock?db=3");
    assert_eq!(unix.seeds, [Address::Unix("/run/my redis.sock".into())]);
    assert_eq!((unix.login.password(), unix.login.db()), (Some("pw"), 3));

    let cluster = parsed("redis+cluster://a:7000, b,[::1]:7002");
    assert_eq!(cluster.topology, Topology::Cluster);
    assert_eq!(cluster.seeds, [tcp("a", 7000), tcp("b", 6379), tcp("::1", 7002)]);

    let sentinel = parsed("redis+sentinel://:pw@a,b:26380/main/4?sentinel_password=other");
    assert_eq!(sentinel.topology, Topology::Sentinel { service: "main".into() });
    assert_eq!(sentinel.seeds, [tcp("a", 26379), tcp("b", 26380)]);
    assert_eq!((sentinel.login.db(), sentinel.sentinel_login.password()), (4, Some("other")));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_and_without_the_password() {
    for (url, cause) in [
        ("localhost:6379", "no scheme"),
        ("http://:hunter2@host", "scheme"),
        ("redis://", "host"),
        ("redis://:hunter2@host:port", "port"),
        ("redis://:hunter2@host/main", "database"),
        ("redis://:hunter2@a,b", "redis+cluster://"),
        ("redis://user:12/hunter2@host", "%2F"),
        ("redis://user:12?hunter2@host", "%3F"),
        ("redis://user:12?hunter2=x@host", "%3F"),
        ("redis://:hunter2#x@host", "%23"),
        ("redis://host?password=a&hunter2", "%26"),
        ("redis://:hunter2@host?socket_timeout=5", "redis_timeout"),
        ("redis://:hunter2@host?decode_responses=True", "decode_responses"),
        ("redis://:hunter2@host?ssl_cert_reqs=none", "rediss://"),
        ("rediss://:hunter2@host?ssl_ca_certs=/missing.pem", "/missing.pem"),
        ("redis+cluster://:hunter2@host/1", "database 0"),
        ("redis+sentinel://:hunter2@host", "service"),
        ("unix://redis.sock", "absolute"),
    ] {
        let message = Location::parse(url).err().unwrap_or_else(|| panic!("{url} was accepted")).to_string();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
    }
}
