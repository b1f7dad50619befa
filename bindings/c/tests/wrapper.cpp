// The C++ wrapper: lambdas, ownership and exceptions.
#include <atomic>
#include <herdgate.hpp>
#include <thread>

#include "check.h"

using namespace herdgate;
using namespace std::chrono_literals;

namespace {

struct NotAnException {
    int code;
};

template <class Exception, class F> Exception thrown_by(F attempt) {
    try {
        attempt();
    } catch (const Exception &exception) {
        return exception;
    }
    fail(__FILE__, __LINE__, "nothing was thrown");
    std::abort();
}

Config on_redis() {
    return Config().redis(getenv("REDIS_URL")).namespace_(shared_config().namespace_).redis_timeout(20s);
}

void drain(Loop &loop) {
    while (loop.run(-1) > 0) continue;
}

} // namespace

CASE(fetchers_of_every_shape_give_their_value) {
    Cache cache;
    CHECK(cache.get_or_fetch("literal", [] { return "a"; }).str() == "a");
    CHECK(cache.get_or_fetch("string", [] { return std::string(100, '\0'); }).str() == std::string(100, '\0'));
    CHECK(cache.get_or_fetch("key", [](Fetch &fetch) { return fetch.key(); }).str() == "key");
    CHECK(cache.get_or_fetch("set", [](Fetch &fetch) { fetch.set_value("b"); }).str() == "b");
    CHECK(cache.get_or_fetch("owns", [owned = std::make_unique<std::string>("c")] { return *owned; }).str() == "c");
    CHECK(cache.get_or_fetch("entry", [&] { return cache.get("literal"); }).str() == "a");
    CHECK(cache.get_or_fetch("some", [] { return std::optional<std::string>("d"); }).str() == "d");
    CHECK(cache.get_or_fetch("function", +[] { return "e"; }).str() == "e");
    CHECK(!cache.get_or_fetch("none", [] { return std::nullopt; }));
    CHECK(!cache.get_or_fetch("none", [] { return "stored as not found"; }) && cache.get("none").present());

    auto entries = cache.get_or_fetch_many({"literal", {"tagged", {"tag"}}, "absent"}, [](Fetch &fetch) {
        CHECK(fetch.keys().size() == 2);
        return std::map<std::string, std::string>{{"tagged", "f"}};
    });
    CHECK(entries[0].view() == "a" && entries[1].view() == "f" && !entries[2]);
    CHECK(cache.invalidate_tags({"tag"}) && !cache.get("tagged"));
}

CASE(each_origin_has_its_own_slots) {
    auto config = on_redis().fleet_max_fetches(1).fleet_max_fetches("pricing", 1).queue_timeout(200ms);
    Cache cache(config), other(config);
    auto pricing = other.with(Options().origin("pricing"));
    auto row = cache.get_or_fetch("row", [&] {
        auto refused = thrown_by<Error>([&] { other.get_or_fetch("second row", [] { return ""; }); });
        CHECK(refused.status() == HERDGATE_OVERLOADED);
        return pricing.get_or_fetch("rate", [] { return "1.08"; });
    });
    CHECK(row.view() == "1.08");
}

CASE(no_stale_value_hides_a_final_exception) {
    Cache cache(Config().logger([](auto, auto) {}), Options().ttl(1min).stale_if_error(1h));
    auto failing = [](bool is_final) {
        return [is_final](Fetch &fetch) {
            if (is_final) fetch.make_failure_final();
            throw NotAnException{403};
        };
    };
    cache.get_or_fetch("key", [] { return "old"; });
    cache.advance_clock(2min);
    CHECK(cache.get_or_fetch("key", failing(false)).str() == "old");
    cache.advance_clock(1s);
    CHECK(thrown_by<NotAnException>([&] { cache.get_or_fetch("key", failing(true)); }).code == 403);
}

CASE(plain_operations_block_and_return_their_results) {
    Cache cache(on_redis().secret("current").secret("earlier").max_memory(1 << 20), Options().ttl(5min).codec("json"));
    CHECK(cache.set("a", "1") && cache.set_many({{"b", "2"}, {"c", std::nullopt}}));
    CHECK(!cache.add("a", "3") && cache.add("d", "4") && cache.touch("d") && !cache.touch("missing"));
    auto entries = cache.get_many({"a", "b", "c", "missing"});
    Entry copy;
    copy = entries[1];
    CHECK(entries[0].view() == "1" && entries[2].present() && !entries[2] && !entries[3].present());
    entries.clear();
    CHECK(copy.view() == "2" && !cache.with(Options().version("2")).get("a"));
    CHECK(cache.erase("a") && cache.erase_many({"b", "c"}) && !cache.get("b") && cache.clear() && !cache.get("d"));
    CHECK(Cache().incr("count", 5) == 5 && cache.stats().count("memory_hits") && !cache.health().closed);
    cache.flush();
    cache.close();
    CHECK(thrown_by<Error>([&] { cache.get("a"); }).status() == HERDGATE_CLOSED);
}

CASE(a_fetcher_shapes_its_entry) {
    Cache cache(Config(), Options().jitter(0).beta(0));
    auto renew = [](Fetch &fetch) {
        CHECK(fetch.remaining() <= 25s && !fetch.is_cancelled());
        fetch.set_ttl(100s);
        fetch.set_stale(100s);
        fetch.add_tag("tag");
        return fetch.previous().str() + "x";
    };
    CHECK(cache.get_or_fetch("key", renew).str() == "x");
    cache.advance_clock(101s);
    CHECK(cache.get_or_fetch("key", renew).str() == "xx");
    cache.invalidate_tags({"tag"});
    CHECK(cache.get_or_fetch("key", renew).str() == "x");
    auto secretive = [](Fetch &fetch) {
        fetch.make_private();
        return "mine";
    };
    CHECK(cache.get_or_fetch("private", secretive).str() == "mine" && !cache.get("private").present());
}

CASE(a_fetchers_exception_reaches_every_caller_as_itself) {
    Cache cache;
    auto throwing = [&]() -> std::string {
        EVENTUALLY(cache.stats()["coalesced"] == 4);
        throw std::out_of_range("no such row");
    };
    std::vector<std::thread> callers;
    for (int at = 0; at < 5; at++) {
        callers.emplace_back([&] {
            auto exception = thrown_by<std::out_of_range>([&] { cache.get_or_fetch("key", throwing); });
            CHECK(exception.what() == std::string("no such row"));
        });
    }
    for (auto &caller : callers) caller.join();
    CHECK(cache.stats()["fetches"] == 1);
    CHECK(thrown_by<NotAnException>([&] { cache.get_or_fetch("key", [] { throw NotAnException{7}; }); }).code == 7);
    CHECK(cache.get_or_fetch("key", [] { return "usable"; }).str() == "usable");
}

CASE(herdgates_own_errors_are_thrown_with_status_and_message) {
    auto missing = thrown_by<Error>([] { Cache(Config().redis(getenv("NO_SUCH_VARIABLE"))); });
    CHECK(missing.status() == HERDGATE_INVALID_OPTION && strstr(missing.what(), "environment variable"));
    Cache cache;
    CHECK(strstr(thrown_by<Error>([&] { cache.with(Options().set("stael", "5m")); }).what(), "`stale`"));
    CHECK(strstr(thrown_by<Error>([] { Options().version(std::string("a\0b", 3)); }).what(), "NUL"));
    auto recursive = [&] { return cache.get_or_fetch("key", [] { return "inner"; }); };
    CHECK(thrown_by<Error>([&] { cache.get_or_fetch("key", recursive); }).status() == HERDGATE_RECURSIVE_FETCH);
    Cache moved = std::move(cache);
    CHECK(thrown_by<Error>([&] { cache.clear(); }).status() == HERDGATE_NULL_ARGUMENT);
}

CASE(a_loop_runs_every_operation_in_order) {
    Cache cache;
    Loop loop;
    std::string seen;
    auto flag = [&](const Outcome<bool> &outcome) { seen += outcome.get() ? "+" : "-"; };
    auto entry = [&](const Outcome<Entry> &outcome) { seen += outcome.get().str(); };
    auto entries = [&](const auto &outcome) {
        for (const Entry &each : outcome.get()) seen += each ? each.view() : "_";
    };
    auto ended = [&](const Outcome<void> &outcome) { outcome.get(), seen += "."; };
    loop.set(cache, "a", "A", flag);
    loop.set_many(cache, {{"b", "B"}, {"c", "C"}}, flag);
    loop.add(cache, "a", "X", flag);
    loop.touch(cache, "a", flag);
    loop.incr(cache, "n", 7, [&](const auto &outcome) { seen += std::to_string(outcome.get()); });
    loop.get(cache, "a", entry);
    loop.erase(cache, "a", flag);
    loop.erase_many(cache, {"b"}, flag);
    loop.get_many(cache, {"a", "b", "c"}, entries);
    loop.invalidate_tags(cache, {"tag"}, flag);
    loop.clear(cache, flag);
    loop.flush(cache, ended);
    drain(loop);
    loop.get_or_fetch_many(cache, {"c", "d"}, [](Fetch &fetch) { fetch.set_value("d", "D"); }, entries);
    drain(loop);
    loop.close(cache, ended);
    drain(loop);
    CHECK(seen == "++-+7A++__C++._D.");
}

CASE(refresh_and_soft_expiry_keep_the_old_value_through_a_failure) {
    Cache cache(Config().logger([](auto, auto) {}), Options().stale(1h).tags({"tag"}));
    Loop loop;
    auto down = []() -> std::string { throw NotAnException{7}; };
    auto is_stale = [&](const char *old) { return !cache.get("key") && cache.get_or_fetch("key", down).str() == old; };
    CHECK(cache.refresh("key", [] { return "a"; }).str() == "a");
    CHECK(cache.expire("key") && is_stale("a"));
    CHECK(cache.refresh("key", [] { return "b"; }).str() == "b");
    CHECK(thrown_by<NotAnException>([&] { cache.refresh("key", down); }).code == 7 && cache.get("key").str() == "b");
    CHECK(cache.expire_tags({"tag"}) && is_stale("b"));

    auto confirmed = [](const Outcome<bool> &outcome) { CHECK(outcome.get()); };
    for (const char *value : {"by key", "by tag"}) {
        loop.refresh(cache, "key", [=] { return value; }, [=](auto &outcome) { CHECK(outcome.get().str() == value); });
        drain(loop);
        value == std::string("by key") ? loop.expire(cache, "key", confirmed)
                                       : loop.expire_tags(cache, {"tag"}, confirmed);
        drain(loop);
        CHECK(is_stale(value));
    }
}

CASE(an_entry_fetched_within_the_replica_lag_ends_with_it) {
    Cache cache(Config().replica_lag(1min), Options().ttl(1h));
    cache.erase("key");
    CHECK(cache.get_or_fetch("key", [] { return "lagging"; }).str() == "lagging");
    cache.advance_clock(61s);
    CHECK(!cache.get("key"));
}

CASE(a_permit_carries_a_value_or_an_exception_from_another_thread) {
    Cache cache(on_redis());
    Loop loop;
    std::vector<std::thread> workers;
    auto deferring = [&](Fetch &fetch) {
        workers.emplace_back([permit = fetch.defer()]() mutable {
            std::string key(permit.fetch().key());
            if (key == "value") permit.complete("worked");
            if (key == "exception") permit.fail(std::make_exception_ptr(NotAnException{7}));
        });
    };
    int ended = 0;
    loop.get_or_fetch(cache, "value", deferring, [&](auto &outcome) { ended += outcome.get().str() == "worked"; });
    loop.get_or_fetch(cache, "dropped", deferring,
                      [&](auto &outcome) { ended += outcome.status() == HERDGATE_CANCELLED; });
    loop.get_or_fetch(cache, "exception", deferring, [](auto &outcome) { outcome.get(); });
    CHECK(thrown_by<NotAnException>([&] { drain(loop); }).code == 7);
    drain(loop);
    for (auto &worker : workers) worker.join();
    CHECK(ended == 2);
}

CASE(credentials_that_throw_are_logged_and_asked_again) {
    std::atomic<int> asked{0}, logged{0};
    auto get = [&] { return asked++ ? Login{"default", "token"} : throw std::runtime_error("no token yet"); };
    auto log = [&](auto, std::string_view line) { logged += line.find("no token yet") != line.npos; };
    Cache cache(on_redis().credentials(get).logger(log));
    EVENTUALLY(cache.set("key", "value") && logged > 0);
}

CASE(destroying_a_loop_cancels_its_calls_and_frees_their_lambdas) {
    Cache cache;
    std::optional<Permit> permit;
    auto told = std::make_shared<int>();
    {
        Loop loop;
        auto deferring = [&permit, told](Fetch &fetch) { permit = fetch.defer([told] { throw ++*told; }); };
        loop.get_or_fetch(cache, "key", deferring, [told](auto &outcome) { ++*told, outcome.get(); });
        CHECK(loop.run() == 1 && loop.fd() >= 0);
    }
    CHECK(*told == 2 && told.use_count() == 1 && permit->fetch().is_cancelled());
}

CASE(a_static_cache_is_destroyed_at_exit_with_a_fetcher_running) {
    // Made before the cache, so destroyed after it.
    static struct Witness {
        std::shared_ptr<std::atomic<int>> fetcher = std::make_shared<std::atomic<int>>();
        ~Witness() { CHECK(*fetcher == 2 && fetcher.use_count() == 1); }
    } witness;
    static Cache cache(on_redis().logger([held = witness.fetcher](auto, auto) { throw 1; }));
    static Loop loop;
    auto slow = [state = witness.fetcher](Fetch &fetch) {
        *state = 1;
        EVENTUALLY(fetch.is_cancelled());
        *state = 2;
        return "late";
    };
    auto impatient = cache.with(Options().background().wait(1ms).timeout(1min));
    CHECK(thrown_by<Error>([&] { impatient.get_or_fetch("key", slow); }).status() == HERDGATE_FETCH_TIMEOUT);
    EVENTUALLY(*witness.fetcher == 1);
    loop.get_or_fetch(
        cache, "key", [] { return ""; }, [](auto &outcome) { CHECK(outcome.status() == HERDGATE_CANCELLED); });
}

CASE(an_operator_inspects_counts_and_pauses) {
    Cache cache(on_redis());
    auto prices = cache.with(Options().name("prices").ttl(10min).tags({"products"}));
    auto read = [&](const char *current) { return prices.get_or_fetch("price", [=] { return current; }).str(); };
    CHECK(read("old") == "old" && cache.inspect("absent").empty());
    auto variant = cache.inspect("price").at(0);
    CHECK(variant.name == "prices" && variant.state == "fresh" && variant.reason.empty() && variant.size == 3);
    CHECK(variant.age < 5min && variant.ttl > 5min && variant.tags == std::vector<std::string>{"products"});
    CHECK(variant.in_memory && variant.in_redis && !variant.leased);

    cache.pause("prices", 5min);
    auto paused = cache.pauses().at(0);
    CHECK(paused.name == "prices" && paused.remaining <= 5min && read("new") == "new");
    cache.pause();
    cache.resume("prices");
    CHECK(cache.health().pause_count == 1 && !cache.pauses().at(0).name);
    cache.resume();
    CHECK(cache.pauses().empty() && read("new") == "old");
    CHECK(thrown_by<Error>([&] { cache.pause("prices", 0s); }).status() == HERDGATE_INVALID_OPTION);

    auto figures = cache.stats_by_name().at("prices");
    CHECK(figures.stats.at("paused_bypasses") == 1 && figures.fetch_times.count == 2 && figures.wait_times.count == 0);
    CHECK(figures.fetch_times.buckets.back().first == 30s && figures.fetch_times.buckets.back().second == 2);
}

CASE(an_operator_inspects_and_pauses_on_a_loop) {
    Cache cache(on_redis());
    Loop loop;
    cache.set("key", "value");
    std::vector<Variant> variants;
    loop.inspect(cache, "key", [&](auto &outcome) { variants = outcome.get(); });
    loop.pause(cache, "prices", 5min, [](auto &outcome) { outcome.get(); });
    drain(loop);
    CHECK(variants.at(0).size == 5 && cache.pauses().at(0).name == "prices");
    loop.resume(cache, "prices", [](auto &outcome) { outcome.get(); });
    drain(loop);
    CHECK(cache.pauses().empty());
}
