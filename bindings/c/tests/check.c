#define _POSIX_C_SOURCE 200809L
#include "check.h"

#include <stdio.h>
#include <time.h>

static struct {
    const char *name;
    void (*run)(void);
} cases[128];
static size_t case_count;
static const char *running;

// A connection's write buffer that has been sent to its last byte is held by a pointer just past its
// end, which the leak sanitizer does not recognise.
const char *__lsan_default_suppressions(void) { return "leak:bytes::bytes_mut::BytesMut"; }
const char *__lsan_default_options(void) { return "print_suppressions=0"; }

int main(int argc, char **argv) {
    for (size_t at = 0; argc == 2 && at < case_count; at++) {
        if (strcmp(cases[at].name, argv[1]) != 0) continue;
        running = cases[at].name;
        cases[at].run();
        return 0;
    }
    fail(__FILE__, __LINE__, "no such case");
}

void register_case(const char *name, void (*run)(void)) {
    cases[case_count].name = name;
    cases[case_count++].run = run;
}

void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: %s\n", file, line, what);
    _exit(1);
}

void pause_briefly(void) { nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); }

void reach(const char *point) {
    puts(point);
    fflush(stdout);
    CHECK(getchar() == '\n');
}

herdgate_options no_options(void) {
    herdgate_options options;
    CHECK(herdgate_options_init(&options, sizeof options) == HERDGATE_OK);
    return options;
}

herdgate_config shared_config(void) {
    herdgate_config config;
    CHECK(herdgate_config_init(&config, sizeof config) == HERDGATE_OK);
    config.redis = getenv("REDIS_URL");
    config.namespace_ = running;
    // A loaded machine must not look like an outage.
    config.redis_timeout_ms = 20000;
    return config;
}

herdgate_cache *new_cache(const herdgate_config *config) {
    herdgate_cache *cache = NULL;
    herdgate_error *error = NULL;
    if (herdgate_cache_new(config, NULL, &cache, &error)) fail(__FILE__, __LINE__, herdgate_error_message(error));
    return cache;
}

herdgate_cache *shared_cache(void) {
    herdgate_config config = shared_config();
    return new_cache(&config);
}

herdgate_loop *new_loop(void) {
    herdgate_loop *loop = NULL;
    CHECK(herdgate_loop_new(&loop, NULL) == HERDGATE_OK);
    return loop;
}

uint64_t stat_of(const herdgate_cache *cache, const char *name) {
    herdgate_stat stats[64];
    size_t total = herdgate_cache_stats(cache, stats, 64);
    for (herdgate_stat *at = stats; at < stats + total; at++) {
        if (at->name.len == strlen(name) && memcmp(at->name.data, name, at->name.len) == 0) return at->value;
    }
    fail(__FILE__, __LINE__, name);
    return 0;
}

bool holds(herdgate_entry *entry, const char *text) {
    bool same =
        text ? entry->found && entry->len == strlen(text) && !memcmp(entry->data, text, entry->len) : !entry->found;
    herdgate_entry_free(entry);
    return same;
}

bool reads(const herdgate_cache *cache, const char *key, const char *current, const char *expected) {
    Origin origin = {.value = current};
    herdgate_entry entry;
    herdgate_error *error = NULL;
    if (herdgate_get_or_fetch(cache, STR(key), NULL, answering(&origin), &entry, &error)) {
        fail(__FILE__, __LINE__, herdgate_error_message(error));
    }
    CHECK(origin.destroyed == 1);
    return holds(&entry, expected);
}

int count(const int *counter) { return __atomic_load_n(counter, __ATOMIC_SEQ_CST); }

static void bump(int *counter) { __atomic_add_fetch(counter, 1, __ATOMIC_SEQ_CST); }
static void origin_destroyed(void *origin) { bump(&((Origin *)origin)->destroyed); }
static void origin_cancelled(void *origin) { bump(&((Origin *)origin)->cancels); }

static void answer(void *data, const herdgate_fetch *fetch) {
    Origin *origin = data;
    bump(&origin->fetches);
    if (origin->gate) sem_wait(origin->gate);
    herdgate_fetch_set_value(fetch, origin->value ? STR(origin->value) : herdgate_not_found());
}

static void defer(void *data, const herdgate_fetch *fetch) {
    Origin *origin = data;
    origin->permit = herdgate_fetch_defer(fetch, (herdgate_canceller){origin_cancelled, origin, NULL});
    bump(&origin->fetches);
}

herdgate_fetcher answering(Origin *origin) { return (herdgate_fetcher){answer, origin, origin_destroyed}; }
herdgate_fetcher deferring(Origin *origin) { return (herdgate_fetcher){defer, origin, origin_destroyed}; }

void complete(Origin *origin, const char *value) {
    herdgate_fetch_set_value(herdgate_permit_fetch(origin->permit), STR(value));
    herdgate_permit_complete(origin->permit);
}

static void record(void *data, const herdgate_outcome *outcome) {
    Ending *ending = data;
    CHECK(ending->completions++ == 0 && ending->destroyed == 0);
    CHECK(herdgate_error_status(outcome->error) == outcome->status);
    ending->status = outcome->status;
    ending->entry = herdgate_entry_clone(outcome->entries);
}

static void ending_destroyed(void *data) {
    Ending *ending = data;
    CHECK(ending->completions == 1 && ending->destroyed++ == 0);
}

herdgate_completion recording(Ending *ending) { return (herdgate_completion){record, ending, ending_destroyed}; }

void run_until(const herdgate_loop *loop, const int *counter) {
    while (!count(counter)) CHECK(herdgate_loop_run(loop, -1) > 0 || count(counter));
}
