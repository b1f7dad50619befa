#include <herdgate.h>
#include <stdio.h>

static void load(void *text, const herdgate_fetch *fetch) { herdgate_fetch_set_value(fetch, herdgate_str(text)); }

int main(void) {
    herdgate_cache *cache;
    herdgate_entry entry;
    herdgate_fetcher fetcher = {load, "fetched", NULL};
    if (herdgate_cache_new(NULL, NULL, &cache, NULL)) return 1;
    if (herdgate_get_or_fetch(cache, herdgate_str("key"), NULL, fetcher, &entry, NULL)) return 1;
    printf("%.*s %s\n", (int)entry.len, entry.data, herdgate_version());
    herdgate_entry_free(&entry);
    herdgate_cache_free(cache);
    return 0;
}
