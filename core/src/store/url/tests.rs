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
        let Location { seeds, login, database, tls, .. } = parsed(url);
        assert_eq!(seeds, [tcp("cache", 6380)], "{url}");
        assert_eq!((&*login.username, &*login.password, database), ("app", "p@ss", 2), "{url}");
        assert!(tls.is_none());
    }
}

#[test]
fn each_topology_has_its_form() {
    assert!(Location::parse("memory://").unwrap().is_none());
    assert_eq!(parsed("redis://[::1]").seeds, [tcp("::1", 6379)]);
    assert_eq!(parsed("redis://:pw@host").login.username, "");
    assert!(parsed("rediss://host?ssl_cert_reqs=CERT_NONE").tls.is_some());

    let unix = parsed("unix://:pw@/run/my%20redis.sock?db=3");
    assert_eq!(unix.seeds, [Address::Unix("/run/my redis.sock".into())]);
    assert_eq!((&*unix.login.password, unix.database), ("pw", 3));

    let cluster = parsed("redis+cluster://a:7000, b,[::1]:7002");
    assert_eq!(cluster.topology, Topology::Cluster);
    assert_eq!(cluster.seeds, [tcp("a", 7000), tcp("b", 6379), tcp("::1", 7002)]);

    let sentinel = parsed("redis+sentinel://:pw@a,b:26380/main/4?sentinel_password=other");
    assert_eq!(sentinel.topology, Topology::Sentinel { service: "main".into() });
    assert_eq!(sentinel.seeds, [tcp("a", 26379), tcp("b", 26380)]);
    assert_eq!((sentinel.database, &*sentinel.sentinel_login.password), (4, "other"));
}

#[test]
fn other_clients_tuning_is_ignored() {
    let query = "socket_timeout=3&socket_connect_timeout=3&health_check_interval=30&socket_keepalive=true\
        &retry_on_timeout=true&max_connections=20&decode_responses=True&protocol=3&client_name=web&encoding=utf-8\
        &connectTimeout=100&maxRetriesPerRequest=0&enableReadyCheck=false&lazyConnect=true&connectionName=web\
        &pool_size=10&dial_timeout=3s&min_idle_conns=2&visibility_timeout=3600&clientName=web&database=5";
    assert_eq!(parsed(&format!("redis://host?{query}")).database, 5);
}

#[test]
fn a_plus_in_a_password_stays_a_plus() {
    for url in ["redis://:a+b=@host", "redis://host?password=a+b=", "redis://host?password=a%2Bb%3D"] {
        assert_eq!(parsed(url).login.password, "a+b=", "{url}");
    }
    assert_eq!(parsed("redis+sentinel://host/main?sentinel_password=a+b").sentinel_login.password, "a+b");
}

#[test]
fn an_unknown_node_is_not_the_same_host() {
    assert_eq!(tcp("a", 1).neighbour("", 2), Some(tcp("a", 2)));
    assert_eq!(tcp("a", 1).neighbour("?", 2), None);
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
        ("redis://:hunter2@host?colour=red", "colour"),
        ("redis://host?pasword=hunter2", "pasword"),
        ("rediss://:hunter2@host?ssl_ciphers=HIGH", "ssl_ciphers"),
        ("rediss://:hunter2@host?ssl_validate_ocsp=true", "ssl_validate_ocsp"),
        ("rediss://:hunter2@host?ssl_protocol=TLSv1", "ssl_protocol"),
        ("redis://:hunter2@host?connection_class=SSLConnection", "connection_class"),
        ("redis://:hunter2@host?skip_verify=true", "rediss://"),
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
