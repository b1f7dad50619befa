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

const char *open_cache(const char *redis) {
    herdgate_config config;
    herdgate_config_init(&config, sizeof config);
    if (*redis) config.redis = redis, config.namespace_ = "bench";
    herdgate_options defaults;
    herdgate_options_init(&defaults, sizeof defaults);
    defaults.ttl_ms = 3600000;
    require(!herdgate_cache_new(&config, &defaults, &cache, NULL), "no cache");
    return "`herdgate_get_or_fetch` and `herdgate_entry_free`, in the shared library";
}

bool is_connected(void) {
    herdgate_entry entry;
    require(!herdgate_get(cache, herdgate_str("a first call"), NULL, &entry, NULL), "a read failed");
    herdgate_entry_free(&entry);
    herdgate_health health;
    return !herdgate_cache_health(cache, &health, sizeof health) && health.ok;
}

static void check_and_free(herdgate_entry *entry, herdgate_slice value) {
    require(entry->len == value.len && !memcmp(entry->data, value.data, entry->len), "a wrong value");
    herdgate_entry_free(entry);
}

void store(herdgate_slice key, herdgate_slice value, bool is_tagged) {
    herdgate_options options;
    herdgate_options_init(&options, sizeof options);
    if (is_tagged) options.tags = &key, options.tag_count = 1;
    require(!herdgate_set(cache, key, value, &options, NULL, NULL), "a set failed");
    herdgate_entry entry;
    hit(key, &entry);
    check_and_free(&entry, value);
}

typedef struct {
    herdgate_slice value;
    unsigned fetches;
} origin;

static void answer(void *user_data, const herdgate_fetch *fetch) {
    origin *self = user_data;
    self->fetches++;
    herdgate_fetch_set_value(fetch, self->value);
}

void fill(herdgate_slice key, herdgate_slice value) {
    origin source = {value, 0};
    herdgate_fetcher fetcher = {answer, &source, NULL};
    herdgate_entry entry;
    require(!herdgate_get_or_fetch(cache, key, NULL, fetcher, &entry, NULL), "a fill failed");
    require(source.fetches == 1, "a fill did not fetch once");
    check_and_free(&entry, value);
}

void hit_keys(const herdgate_slice *keys, size_t key_count, size_t first, size_t calls) {
    for (size_t call = 0, key = first; call < calls; call++) {
        herdgate_entry entry;
        hit(keys[key], &entry);
        herdgate_entry_free(&entry);
        if (++key == key_count) key = 0;
    }
}
