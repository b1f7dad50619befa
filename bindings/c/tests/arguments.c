// NULLs, struct sizes, options and the messages of errors.
#include "check.h"

#include <math.h>

static const herdgate_status NULL_ARGUMENT = HERDGATE_NULL_ARGUMENT, INVALID_OPTION = HERDGATE_INVALID_OPTION;

CASE(a_null_cache_is_refused_by_every_call) {
    herdgate_slice key = STR("key");
    herdgate_entry entry;
    herdgate_cache *view;
    herdgate_health health;
    Origin origin = {0};
    REFUSED(herdgate_get_or_fetch(NULL, key, NULL, answering(&origin), &entry, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_get_or_fetch_many(NULL, NULL, 0, NULL, answering(&origin), NULL, &error), NULL_ARGUMENT,
            "`cache`");
    CHECK(origin.fetches == 0 && origin.destroyed == 2);
    REFUSED(herdgate_get(NULL, key, NULL, &entry, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_get_many(NULL, &key, 1, NULL, &entry, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_set(NULL, key, key, NULL, NULL, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_set_many(NULL, NULL, 0, NULL, NULL, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_add(NULL, key, key, NULL, NULL, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_incr(NULL, key, 1, NULL, NULL, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_touch(NULL, key, NULL, NULL, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_delete(NULL, key, NULL, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_delete_many(NULL, &key, 1, NULL, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_invalidate_tags(NULL, &key, 1, NULL, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_expire(NULL, key, NULL, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_expire_tags(NULL, &key, 1, NULL, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_clear(NULL, NULL, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_flush(NULL, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_close(NULL, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_cache_with(NULL, NULL, &view, &error), NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_cache_new(NULL, NULL, NULL, &error), NULL_ARGUMENT, "address of your variable");
    CHECK(herdgate_cache_health(NULL, &health, sizeof health) == NULL_ARGUMENT);
    CHECK(herdgate_cache_stats(NULL, NULL, 0) == 0 && !herdgate_try_hit(NULL, key, &entry));
}

CASE(other_null_handles_are_harmless) {
    herdgate_cache_free(NULL);
    herdgate_loop_free(NULL);
    herdgate_entry_free(NULL);
    herdgate_error_free(NULL);
    herdgate_permit_free(NULL);
    herdgate_permit_complete(NULL);
    herdgate_fetch_make_private(NULL);
    herdgate_fetch_fail(NULL, NULL, (herdgate_cause){0, malloc(1), free});
    CHECK(!herdgate_fetch_defer(NULL, (herdgate_canceller){NULL, malloc(1), free}));
    CHECK(!herdgate_permit_fetch(NULL) && !herdgate_error_clone(NULL) && !herdgate_error_cause_data(NULL));
    CHECK(!herdgate_entry_clone(NULL).present && !herdgate_fetch_previous(NULL).present);
    CHECK(herdgate_fetch_key_count(NULL) == 0 && herdgate_fetch_key(NULL, 0).len == 0);
    CHECK(herdgate_fetch_set_value(NULL, STR("")) == NULL_ARGUMENT && herdgate_fetch_is_cancelled(NULL));
    CHECK(herdgate_loop_fd(NULL) == -1 && herdgate_loop_run(NULL, -1) == 0 && !herdgate_loop_cancel(NULL, 1));
    CHECK(herdgate_loop_new(NULL, NULL) == NULL_ARGUMENT && herdgate_options_init(NULL, 200) == NULL_ARGUMENT);
    CHECK(strcmp(herdgate_error_message(NULL), "") == 0);
}

CASE(bad_arguments_are_named_and_leave_outputs_alone) {
    herdgate_cache *cache = new_cache(NULL);
    herdgate_slice key = STR("key");
    herdgate_entry entry = {.len = 7};
    REFUSED(herdgate_get(cache, STR(NULL), NULL, &entry, &error), NULL_ARGUMENT, "`key` is NULL");
    REFUSED(herdgate_get(cache, STR("\xff"), NULL, &entry, &error), HERDGATE_INVALID_KEY, "not UTF-8");
    REFUSED(herdgate_get(cache, (herdgate_slice){"k", SIZE_MAX}, NULL, &entry, &error), HERDGATE_LIMIT_EXCEEDED,
            "negative");
    REFUSED(herdgate_get_or_fetch(cache, key, NULL, (herdgate_fetcher){0}, &entry, &error), NULL_ARGUMENT, "fetcher");
    REFUSED(herdgate_get_many(cache, NULL, 1, NULL, &entry, &error), NULL_ARGUMENT, "`keys`");
    REFUSED(herdgate_get_many(cache, &key, 1, NULL, NULL, &error), NULL_ARGUMENT, "`entries`");
    REFUSED(herdgate_set(cache, key, STR(NULL), NULL, NULL, &error), NULL_ARGUMENT, "herdgate_not_found()");
    CHECK(entry.len == 7);
    CHECK(reads(cache, "k\xc3\xa9y", "usable", "usable"));
    herdgate_cache_free(cache);
}

CASE(a_plain_read_leaves_a_ticket_that_ends_with_its_entry) {
    herdgate_cache *cache = new_cache(NULL);
    herdgate_slice key = STR("k\xc3\xa9y");
    herdgate_entry entry;
    CHECK(herdgate_set(cache, key, STR("old"), NULL, NULL, NULL) == HERDGATE_OK);
    EVENTUALLY(herdgate_get(cache, key, NULL, NULL, NULL) == HERDGATE_OK && herdgate_try_hit(cache, key, NULL));
    REFUSED(herdgate_get_or_fetch(cache, key, NULL, (herdgate_fetcher){0}, NULL, &error), NULL_ARGUMENT, "fetcher");
    CHECK(herdgate_set(cache, key, STR("new"), NULL, NULL, NULL) == HERDGATE_OK);
    CHECK(herdgate_get(cache, key, NULL, &entry, NULL) == HERDGATE_OK && holds(&entry, "new"));
    herdgate_cache_advance_clock(cache, 61 * 1000);
    CHECK(herdgate_get(cache, key, NULL, &entry, NULL) == HERDGATE_OK && !entry.present);
    herdgate_cache_free(cache);
}

CASE(values_are_any_bytes_and_outlive_their_cache) {
    herdgate_cache *cache = shared_cache();
    herdgate_item items[] = {
        {STR("binary"), {"a\0\xff", 3}}, {STR("empty"), {NULL, 0}}, {STR("none"), herdgate_not_found()}};
    herdgate_slice keys[] = {STR("binary"), STR("empty"), STR("none"), STR("missing")};
    herdgate_entry got[4];
    bool confirmed = false;
    CHECK(herdgate_set_many(cache, items, 3, NULL, &confirmed, NULL) == HERDGATE_OK && confirmed);
    CHECK(herdgate_get_many(cache, keys, 4, NULL, got, NULL) == HERDGATE_OK);
    CHECK(herdgate_get(cache, keys[0], NULL, NULL, NULL) == HERDGATE_OK);
    herdgate_cache_free(cache);

    herdgate_entry copy = herdgate_entry_clone(&got[0]);
    herdgate_entry_free(&got[0]);
    herdgate_entry_free(&got[0]);
    CHECK(copy.len == 3 && memcmp(copy.data, "a\0\xff", 3) == 0);
    herdgate_entry_free(&copy);
    CHECK(got[1].data && holds(&got[1], ""));
    CHECK(got[2].present && holds(&got[2], NULL));
    CHECK(!got[3].present && holds(&got[3], NULL));
}

CASE(a_struct_that_its_init_function_did_not_fill_is_refused) {
    herdgate_cache *cache;
    herdgate_options options = {0};
    herdgate_config config = {0};
    REFUSED(herdgate_cache_new(NULL, &options, &cache, &error), INVALID_OPTION, "herdgate_options_init");
    REFUSED(herdgate_cache_new(&config, NULL, &cache, &error), INVALID_OPTION, "herdgate_config_init");
    options = (herdgate_options){.size = sizeof options, .ttl_ms = 5000};
    config.size = sizeof config;
    REFUSED(herdgate_cache_new(NULL, &options, &cache, &error), INVALID_OPTION, "herdgate_options_init");
    REFUSED(herdgate_cache_new(&config, NULL, &cache, &error), INVALID_OPTION, "herdgate_config_init");
    options = no_options();
    options.size = SIZE_MAX;
    REFUSED(herdgate_cache_new(NULL, &options, &cache, &error), INVALID_OPTION, "herdgate_options_init");
    CHECK(herdgate_options_init(&options, sizeof &options) == INVALID_OPTION);
}

CASE(a_config_from_the_first_header_works) {
    size_t size = offsetof(herdgate_config, credentials);
    void *older = malloc(size);
    CHECK(herdgate_config_init(older, size) == HERDGATE_OK);
    herdgate_cache_free(new_cache(older));
    free(older);
}

CASE(options_from_the_first_header_work) {
    size_t size = offsetof(herdgate_options, origin);
    void *older = malloc(size);
    herdgate_cache *cache;
    CHECK(herdgate_options_init(older, size) == HERDGATE_OK);
    CHECK(herdgate_cache_new(NULL, older, &cache, NULL) == HERDGATE_OK && reads(cache, "key", "value", "value"));
    herdgate_cache_free(cache);
    free(older);
}

CASE(a_fleets_limits_are_checked) {
    herdgate_cache *cache;
    herdgate_config config = shared_config();
    config.fleet_max_fetches = 0;
    REFUSED(herdgate_cache_new(&config, NULL, &cache, &error), HERDGATE_INVALID_OPTION, "at least 1");
    config.fleet_max_fetches = 1;
    config.origin_limit_count = 1;
    REFUSED(herdgate_cache_new(&config, NULL, &cache, &error), HERDGATE_NULL_ARGUMENT, "origin_limits");
    herdgate_origin_limit limit = {NULL, 1};
    config.origin_limits = &limit;
    REFUSED(herdgate_cache_new(&config, NULL, &cache, &error), HERDGATE_NULL_ARGUMENT, "origin");
    limit.origin = "pricing";
    herdgate_options options = no_options();
    options.origin = "pricnig";
    REFUSED(herdgate_cache_new(&config, &options, &cache, &error), HERDGATE_INVALID_OPTION, "pricing");
}

CASE(a_struct_from_a_newer_header_works_until_a_new_field_is_set) {
    struct {
        herdgate_options known;
        double added;
    } newer = {.added = 1};
    struct {
        herdgate_health known;
        size_t added;
    } health = {.added = 1};
    herdgate_cache *cache, *view;
    CHECK(herdgate_options_init(&newer.known, sizeof newer) == HERDGATE_OK);
    CHECK(herdgate_cache_new(NULL, &newer.known, &cache, NULL) == HERDGATE_OK);
    newer.added = 1;
    REFUSED(herdgate_cache_with(cache, &newer.known, &view, &error), INVALID_OPTION, "upgrade");
    CHECK(herdgate_cache_health(cache, &health.known, sizeof health) == HERDGATE_OK);
    CHECK(health.known.ok && strcmp(health.known.redis, "none") == 0 && health.added == 0);
    CHECK(herdgate_cache_health(cache, &health.known, 8) == INVALID_OPTION);
    herdgate_cache_free(cache);
}

CASE(each_field_reaches_the_option_of_its_name) {
    herdgate_cache *cache;
#define SENSELESS(given, field, value, name)                                                                           \
    do {                                                                                                               \
        herdgate_options options = no_options();                                                                       \
        herdgate_config config = shared_config();                                                                      \
        given.field = value;                                                                                           \
        REFUSED(herdgate_cache_new(&config, &options, &cache, &error), INVALID_OPTION, "`" name "`");                  \
    } while (0)
    SENSELESS(options, ttl_ms, -1, "ttl");
    SENSELESS(options, ttl_ms, NAN, "ttl");
    SENSELESS(options, jitter, 2, "jitter");
    SENSELESS(options, beta, -1, "beta");
    SENSELESS(options, stale_ms, -1, "stale");
    SENSELESS(options, stale_if_error_ms, -1, "stale_if_error");
    SENSELESS(options, negative_ttl_ms, -1, "negative_ttl");
    SENSELESS(options, timeout_ms, 0, "timeout");
    SENSELESS(options, wait_ms, INFINITY, "wait");
    SENSELESS(options, codec, "\xff", "codec");
    SENSELESS(options, version, "\xff", "version");
    SENSELESS(config, redis, getenv("NO_SUCH_VARIABLE"), "redis");
    SENSELESS(config, namespace_, "", "namespace");
    SENSELESS(config, secret, NULL, "secret");
    SENSELESS(config, max_memory, -1, "max_memory");
    SENSELESS(config, memory_ttl_ms, -1, "memory_ttl");
    SENSELESS(config, max_fetches, 0, "max_fetches");
    SENSELESS(config, queue_timeout_ms, -1, "queue_timeout");
    SENSELESS(config, redis_timeout_ms, 0, "redis_timeout");
    SENSELESS(config, replica_lag_ms, -1, "replica_lag");
}

CASE(options_by_name_are_parsed_and_win_over_fields) {
    herdgate_cache *cache = new_cache(NULL), *view;
    herdgate_setting setting = {"tll", "5m"};
    herdgate_options options = no_options();
    options.ttl_ms = 0;
    options.settings = &setting;
    options.setting_count = 1;
    REFUSED(herdgate_cache_with(cache, &options, &view, &error), INVALID_OPTION, "unknown option");
    setting = (herdgate_setting){"ttl", "300"};
    REFUSED(herdgate_cache_with(cache, &options, &view, &error), INVALID_OPTION, "unit");
    setting = (herdgate_setting){NULL, "5m"};
    REFUSED(herdgate_cache_with(cache, &options, &view, &error), NULL_ARGUMENT, "`name`");
    setting = (herdgate_setting){"ttl", "5m"};
    CHECK(herdgate_cache_with(cache, &options, &view, NULL) == HERDGATE_OK);
    herdgate_cache_free(cache);

    CHECK(reads(view, "key", "first", "first"));
    herdgate_cache_advance_clock(view, 100 * 1000);
    CHECK(reads(view, "key", "second", "first"));
    herdgate_cache_advance_clock(view, 200 * 1000);
    CHECK(reads(view, "key", "third", "third"));
    herdgate_cache_free(view);
}

CASE(a_logger_is_destroyed_when_the_cache_cannot_be_made) {
    herdgate_cache *cache;
    Origin origin = {0};
    herdgate_config config = shared_config();
    config.redis = "http://user:hunter2@127.0.0.1";
    config.logger = (herdgate_logger){NULL, &origin, answering(&origin).destroy};
    herdgate_error *error = NULL;
    CHECK(herdgate_cache_new(&config, NULL, &cache, &error) == INVALID_OPTION);
    CHECK(!strstr(herdgate_error_message(error), "hunter2") && origin.destroyed == 1);
    herdgate_error_free(error);
}

CASE(statuses_have_fixed_numbers_and_names) {
#define NAMED(status, number, name) CHECK(status == number && strcmp(herdgate_status_name(status), name) == 0)
    NAMED(HERDGATE_OK, 0, "Ok");
    NAMED(HERDGATE_INVALID_OPTION, 1, "InvalidOption");
    NAMED(HERDGATE_FETCH_TIMEOUT, 5, "FetchTimeout");
    NAMED(HERDGATE_FETCHER, 11, "Fetcher");
    NAMED(HERDGATE_PANIC, 14, "Panic");
    NAMED(HERDGATE_FETCH_FAILED, 15, "FetchFailed");
    CHECK(strcmp(herdgate_status_name(-1), "Unknown") == 0 && strcmp(herdgate_status_name(16), "Unknown") == 0);
}
