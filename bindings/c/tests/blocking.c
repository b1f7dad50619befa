// Blocking read-through calls, on the caller's threads.
#include "check.h"

typedef struct {
    pthread_t thread;
    const herdgate_cache *cache;
    const char *key;
    const herdgate_options *options;
    herdgate_fetcher fetcher;
    herdgate_entry entry;
    herdgate_error *error;
} Caller;

static void *call(void *data) {
    Caller *caller = data;
    herdgate_get_or_fetch(caller->cache, STR(caller->key), caller->options, caller->fetcher, &caller->entry,
                          &caller->error);
    return NULL;
}

static void start(Caller *caller) { CHECK(pthread_create(&caller->thread, NULL, call, caller) == 0); }

static herdgate_status join(Caller *caller) {
    pthread_join(caller->thread, NULL);
    herdgate_status status = herdgate_error_status(caller->error);
    herdgate_error_free(caller->error);
    return status;
}

CASE(threads_share_one_fetch_whose_permit_another_thread_completes) {
    herdgate_cache *cache = shared_cache();
    Origin origin = {0};
    Caller callers[10];
    for (int at = 0; at < 10; at++) {
        callers[at] = (Caller){.cache = cache, .key = "key", .fetcher = deferring(&origin)};
        start(&callers[at]);
    }
    EVENTUALLY(count(&origin.fetches) && stat_of(cache, "coalesced") >= 9);
    complete(&origin, "value");
    for (int at = 0; at < 10; at++) CHECK(join(&callers[at]) == HERDGATE_OK && holds(&callers[at].entry, "value"));
    CHECK(origin.fetches == 1 && origin.destroyed == 10 && origin.cancels == 0);
    herdgate_cache_free(cache);
}

CASE(a_refresh_replaces_a_fresh_value_and_destroys_its_fetcher_however_it_ends) {
    herdgate_cache *cache = shared_cache();
    Origin origin = {.value = "new"};
    herdgate_entry entry = {0};
    CHECK(reads(cache, "key", "old", "old"));
    REFUSED(herdgate_refresh(NULL, STR("key"), NULL, answering(&origin), &entry, &error), HERDGATE_NULL_ARGUMENT,
            "`cache`");
    REFUSED(herdgate_refresh(cache, STR("key"), NULL, (herdgate_fetcher){0}, &entry, &error), HERDGATE_NULL_ARGUMENT,
            "fetcher.fetch");
    CHECK(herdgate_refresh(cache, STR("key"), NULL, answering(&origin), &entry, NULL) == HERDGATE_OK);
    CHECK(holds(&entry, "new") && reads(cache, "key", "unused", "new"));
    CHECK(origin.fetches == 1 && origin.destroyed == 2);
    herdgate_cache_free(cache);
}

CASE(two_caches_share_each_origins_slots) {
    herdgate_config config = shared_config();
    config.fleet_max_fetches = 1;
    config.origin_limits = &(herdgate_origin_limit){"pricing", 1};
    config.origin_limit_count = 1;
    config.queue_timeout_ms = 200;
    herdgate_cache *cache = new_cache(&config), *other = new_cache(&config);
    herdgate_options pricing = no_options();
    pricing.origin = "pricing";
    Origin slow = {0}, unasked = {.value = "value"};
    Caller holder = {.cache = cache, .key = "rate", .options = &pricing, .fetcher = deferring(&slow)};
    start(&holder);
    EVENTUALLY(count(&slow.fetches));
    Caller second = {.cache = other, .key = "tax", .options = &pricing, .fetcher = answering(&unasked)};
    start(&second);
    CHECK(join(&second) == HERDGATE_OVERLOADED && unasked.fetches == 0 && reads(other, "row", "value", "value"));
    complete(&slow, "value");
    CHECK(join(&holder) == HERDGATE_OK && holds(&holder.entry, "value"));
    herdgate_cache_free(cache);
    herdgate_cache_free(other);
}

CASE(every_waiter_gets_the_cause_of_a_failure) {
    herdgate_cache *cache = new_cache(NULL);
    Origin origin = {0}, cause = {0};
    Caller callers[3];
    for (int at = 0; at < 3; at++) {
        callers[at] = (Caller){.cache = cache, .key = "key", .fetcher = deferring(&origin)};
        start(&callers[at]);
    }
    EVENTUALLY(count(&origin.fetches) && stat_of(cache, "coalesced") == 2);
    const herdgate_fetch *fetch = herdgate_permit_fetch(origin.permit);
    herdgate_fetch_fail(fetch, "no route to 100%s", (herdgate_cause){503, &cause, answering(&cause).destroy});
    herdgate_fetch_fail(fetch, "a later failure", (herdgate_cause){0, malloc(1), free});
    herdgate_permit_complete(origin.permit);
    for (int at = 0; at < 3; at++) {
        pthread_join(callers[at].thread, NULL);
        herdgate_error *error = callers[at].error;
        CHECK(herdgate_error_status(error) == HERDGATE_FETCHER && herdgate_error_cause_code(error) == 503);
        CHECK(strcmp(herdgate_error_message(error), "no route to 100%s") == 0);
        CHECK(herdgate_error_cause_data(error) == &cause && count(&cause.destroyed) == 0);
        herdgate_error_free(error);
    }
    CHECK(cause.destroyed == 1 && reads(cache, "key", "usable", "usable"));
    herdgate_cache_free(cache);
}

CASE(a_hung_fetcher_frees_its_key_and_its_late_result_is_not_stored) {
    herdgate_cache *cache = new_cache(NULL);
    sem_t gate;
    sem_init(&gate, 0, 0);
    Origin hung = {.value = "late", .gate = &gate};
    herdgate_options options = no_options();
    options.timeout_ms = 50;
    Caller leader = {.cache = cache, .key = "key", .options = &options, .fetcher = answering(&hung)};
    start(&leader);
    EVENTUALLY(count(&hung.fetches));
    CHECK(reads(cache, "key", "new", "new"));
    sem_post(&gate);
    join(&leader);
    herdgate_entry_free(&leader.entry);
    CHECK(reads(cache, "key", "newer", "new"));
    herdgate_cache_free(cache);
}

typedef struct {
    const herdgate_cache *cache;
    const char *needs;
    sem_t *started, *other_started;
    herdgate_status status;
} Nested;

static void ask_for_another(void *data, const herdgate_fetch *fetch) {
    Nested *nested = data;
    if (nested->started) {
        sem_post(nested->started);
        sem_wait(nested->other_started);
    }
    Origin origin = {.value = "inner"};
    herdgate_options options = no_options();
    options.wait_ms = 200;
    nested->status = herdgate_get_or_fetch(nested->cache, STR(nested->needs), &options, answering(&origin), NULL, NULL);
    herdgate_fetch_set_value(fetch, STR("outer"));
}

CASE(a_fetcher_that_asks_for_its_own_key_gets_an_error) {
    herdgate_cache *cache = new_cache(NULL);
    Nested nested = {.cache = cache, .needs = "key"};
    Caller caller = {.cache = cache, .key = "key", .fetcher = {ask_for_another, &nested, NULL}};
    call(&caller);
    CHECK(nested.status == HERDGATE_RECURSIVE_FETCH && holds(&caller.entry, "outer"));
    herdgate_cache_free(cache);
}

CASE(fetchers_that_need_each_other_both_end) {
    herdgate_cache *cache = new_cache(NULL);
    sem_t started[2];
    Nested nested[2] = {{cache, "b", &started[0], &started[1], 0}, {cache, "a", &started[1], &started[0], 0}};
    Caller callers[2];
    for (int at = 0; at < 2; at++) sem_init(&started[at], 0, 0);
    for (int at = 0; at < 2; at++) {
        callers[at] = (Caller){.cache = cache, .key = at ? "b" : "a", .fetcher = {ask_for_another, &nested[at], NULL}};
        start(&callers[at]);
    }
    for (int at = 0; at < 2; at++) CHECK(join(&callers[at]) == HERDGATE_OK && holds(&callers[at].entry, "outer"));
    CHECK(nested[0].status != HERDGATE_OK || nested[1].status != HERDGATE_OK);
    herdgate_cache_free(cache);
}

static void misbehave(void *data, const herdgate_fetch *fetch) {
    const char *how = data;
    if (strcmp(how, "silent") == 0) return;
    if (strcmp(how, "ttl") == 0) CHECK(herdgate_fetch_set_ttl(fetch, -1) == HERDGATE_INVALID_OPTION);
    if (strcmp(how, "stale") == 0) herdgate_fetch_set_stale(fetch, -1);
    if (strcmp(how, "stale_if_error") == 0) herdgate_fetch_set_stale_if_error(fetch, -1);
    if (strcmp(how, "tag") == 0) herdgate_fetch_add_tag(fetch, STR(NULL));
    herdgate_fetch_set_value(fetch, STR("unchecked"));
}

CASE(a_fetchers_mistake_fails_its_fetch_and_stores_nothing) {
    herdgate_cache *cache = new_cache(NULL);
#define MISTAKE(how, status, words)                                                                                    \
    REFUSED(herdgate_get_or_fetch(cache, STR("key"), NULL, (herdgate_fetcher){misbehave, how, NULL}, NULL, &error),    \
            status, words)
    MISTAKE("silent", HERDGATE_INVALID_VALUE, "herdgate_fetch_set_value");
    MISTAKE("ttl", HERDGATE_INVALID_OPTION, "`ttl`");
    MISTAKE("stale", HERDGATE_INVALID_OPTION, "`stale`");
    MISTAKE("stale_if_error", HERDGATE_INVALID_OPTION, "`stale_if_error`");
    MISTAKE("tag", HERDGATE_INVALID_VALUE, "`tag` is NULL");
    herdgate_request request = {STR("key"), NULL, 0};
    herdgate_entry entry;
    herdgate_fetcher keyless = {misbehave, "", NULL};
    REFUSED(herdgate_get_or_fetch_many(cache, &request, 1, NULL, keyless, &entry, &error), HERDGATE_INVALID_VALUE,
            "herdgate_fetch_set_value_for");
    CHECK(reads(cache, "key", "usable", "usable"));
    herdgate_cache_free(cache);
}

static void echo_keys(void *wanted, const herdgate_fetch *fetch) {
    CHECK(herdgate_fetch_key_count(fetch) == *(size_t *)wanted);
    for (size_t at = 0; at < herdgate_fetch_key_count(fetch); at++) {
        herdgate_slice key = herdgate_fetch_key(fetch, at);
        if (key.len == 1) herdgate_fetch_set_value_for(fetch, key, key);
    }
}

CASE(a_batch_keeps_its_order_its_repeats_and_each_keys_tags) {
    herdgate_cache *cache = shared_cache();
    herdgate_slice tag = STR("of-b");
    herdgate_request requests[] = {
        {STR("b"), NULL, 0}, {STR("a"), NULL, 0}, {STR("absent"), NULL, 0}, {STR("b"), &tag, 1}};
    const char *expected[] = {"b", "a", NULL, "b"};
    herdgate_entry entries[4];
    size_t wanted[] = {3, 1};
    for (int round = 0; round < 2; round++) {
        herdgate_fetcher fetcher = {echo_keys, &wanted[round], NULL};
        CHECK(herdgate_get_or_fetch_many(cache, requests, 4, NULL, fetcher, entries, NULL) == HERDGATE_OK);
        for (int at = 0; at < 4; at++) CHECK(holds(&entries[at], expected[at]));
        CHECK(herdgate_invalidate_tags(cache, &tag, 1, NULL, NULL) == HERDGATE_OK);
    }
    CHECK(stat_of(cache, "fetches") == 2);
    herdgate_cache_free(cache);
}

// Part of the address sanitizer, whose header GCC does not ship.
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t), void (*)(const volatile void *));

static _Thread_local size_t allocations;
static void on_malloc(const volatile void *memory, size_t size) { allocations += memory || size; }
static void on_free(const volatile void *memory) { (void)memory; }

CASE(a_hit_allocates_nothing) {
    herdgate_cache *cache = new_cache(NULL);
    __sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
    CHECK(reads(cache, "key", "value", "value") && allocations > 0);
    // A round may meet the renewal of its ticket.
    for (int round = 0; allocations > 0; round++) {
        CHECK(round < 10);
        allocations = 0;
        for (int hit = 0; hit < 100; hit++) CHECK(reads(cache, "key", "other", "value"));
    }
    CHECK(stat_of(cache, "memory_hits") >= 100);
    herdgate_cache_free(cache);
}
