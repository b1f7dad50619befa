// The C process of fleet.py. Its callers are threads.

#define _POSIX_C_SOURCE 200809L

#include <herdgate.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_CALLERS = 1000 };

static herdgate_cache *cache;
static char key[64];
static int query_ms;

static void fail(herdgate_error *error) {
    fprintf(stderr, "%s\n", herdgate_error_message(error));
    exit(1);
}

static void query(void *database, const herdgate_fetch *fetch) {
    (void)database;
    puts("fetching");
    poll(NULL, 0, query_ms);
    herdgate_fetch_set_value(fetch, herdgate_str("{\"fetched_by\":\"C\"}"));
}

static void *ask(void *unused) {
    herdgate_entry entry;
    herdgate_error *error = NULL;
    herdgate_fetcher fetcher = {query, NULL, NULL};
    if (herdgate_get_or_fetch(cache, herdgate_str(key), NULL, fetcher, &entry, &error)) fail(error);
    printf("answer %.*s\n", (int)entry.len, entry.data);
    herdgate_entry_free(&entry);
    return unused;
}

int main(int argc, char **argv) {
    herdgate_config config;
    herdgate_config_init(&config, sizeof config);
    config.redis = argv[argc - 1];
    config.namespace_ = "demo";

    herdgate_options defaults;
    herdgate_options_init(&defaults, sizeof defaults);
    defaults.codec = "json";

    herdgate_error *error = NULL;
    if (herdgate_cache_new(&config, &defaults, &cache, &error)) fail(error);

    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (int callers; scanf("%63s %d %d", key, &callers, &query_ms) == 3 && callers <= MAX_CALLERS;) {
        pthread_t threads[MAX_CALLERS];
        for (int n = 0; n < callers; n++) {
            if (pthread_create(&threads[n], NULL, ask, NULL)) return 1;
        }
        puts("asking");
        for (int n = 0; n < callers; n++) pthread_join(threads[n], NULL);
    }
    herdgate_cache_free(cache);
    return 0;
}
