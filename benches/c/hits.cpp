#include <herdgate.hpp>

#include "subject.h"

namespace {

std::optional<herdgate::Cache> cache;

std::string_view text(herdgate_slice slice) { return {slice.data, slice.len}; }

herdgate::Entry hit(herdgate_slice key) {
    return cache->get_or_fetch(text(key), []() -> std::string { throw std::logic_error("a hit fetched"); });
}

} // namespace

const char *open_cache() {
    cache.emplace(herdgate::Config(), herdgate::Options().ttl(std::chrono::hours(1)));
    return "`Cache::get_or_fetch`, on the shared library";
}

void store(herdgate_slice key, herdgate_slice value) {
    cache->set(text(key), text(value));
    auto entry = hit(key);
    require(entry.view() == text(value), "a wrong value");
}

void hit_keys(const herdgate_slice *keys, size_t key_count, size_t first, size_t calls) {
    for (size_t call = 0, key = first; call < calls; call++) {
        hit(keys[key]);
        if (++key == key_count) key = 0;
    }
}
