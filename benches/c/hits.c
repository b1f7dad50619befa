#include <string.h>

#include "subject.h"

static herdgate_cache *cache;

static void never_fetch(void *user_data, const herdgate_fetch *fetch) {
    (void)user_data, (void)fetch;
    require(false, "a hit fetched");
}

static void hit(herdgate_slice key, herdgate_entry *entry) {
    static const herdgate_fetcher fetcher = {never_fetch, NULL, NULL};
    require(!herdgate_get_or_fetch(cache, key, NULL, fetcher, entry, NULL), "a hit failed");
}

const char *open_cache(void) {
    herdgate_options defaults;
    herdgate_options_init(&defaults, sizeof defaults);
    defaults.ttl_ms = 3600000;
    require(!herdgate_cache_new(NULL, &defaults, &cache, NULL), "no cache");
    return "`herdgate_get_or_fetch` and `herdgate_entry_free`, in the shared library";
}

void store(herdgate_slice key, herdgate_slice value) {
    require(!herdgate_set(cache, key, value, NULL, NULL, NULL), "a set failed");
    herdgate_entry entry;
    hit(key, &entry);
    require(entry.len == value.len && !memcmp(entry.data, value.data, entry.len), "a wrong value");
    herdgate_entry_free(&entry);
}

void hit_keys(const herdgate_slice *keys, size_t key_count, size_t first, size_t calls) {
    for (size_t call = 0, key = first; call < calls; call++) {
        herdgate_entry entry;
        hit(keys[key], &entry);
        herdgate_entry_free(&entry);
        if (++key == key_count) key = 0;
    }
}
