#include <herdgate.hpp>

#include "subject.h"

namespace {

std::optional<herdgate::Cache> cache;

std::string_view text(herdgate_slice slice) { return {slice.data, slice.len}; }

herdgate::Entry hit(herdgate_slice key) {
    return cache->get_or_fetch(text(key), []() -> std::string { throw std::logic_error("a hit fetched"); });
}

} // namespace

const char *open_cache(const char *redis) {
    herdgate::Config config;
    if (*redis) config.redis(redis).namespace_("bench");
    cache.emplace(config, herdgate::Options().ttl(std::chrono::hours(1)));
    return "`Cache::get_or_fetch`, on the shared library";
}

bool is_connected() {
    cache->get("a first call");
    return cache->health().ok;
}

void store(herdgate_slice key, herdgate_slice value, bool is_tagged) {
    herdgate::Options options;
    if (is_tagged) options.tags({std::string(text(key))});
    cache->with(options).set(text(key), text(value));
    auto entry = hit(key);
    require(entry.view() == text(value), "a wrong value");
}

void fill(herdgate_slice key, herdgate_slice value) {
    unsigned fetches = 0;
    auto entry = cache->get_or_fetch(text(key), [&] {
        fetches++;
        return std::string(text(value));
    });
    require(fetches == 1, "a fill did not fetch once");
    require(entry.view() == text(value), "a wrong value");
}

void hit_keys(const herdgate_slice *keys, size_t key_count, size_t first, size_t calls) {
    for (size_t call = 0, key = first; call < calls; call++) {
        hit(keys[key]);
        if (++key == key_count) key = 0;
    }
}
