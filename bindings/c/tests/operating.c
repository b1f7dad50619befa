// What an operator uses: names, inspections, figures and pauses.
#include "check.h"

#include <math.h>

static bool is(herdgate_slice slice, const char *text) {
    return slice.len == strlen(text) && memcmp(slice.data, text, slice.len) == 0;
}

static herdgate_cache *view_of(const herdgate_cache *cache, const herdgate_options *options) {
    herdgate_cache *view;
    CHECK(herdgate_cache_with(cache, options, &view, NULL) == HERDGATE_OK);
    return view;
}

static herdgate_cache *named(const herdgate_cache *cache, const char *name) {
    herdgate_options options = no_options();
    options.name = name;
    return view_of(cache, &options);
}

static herdgate_inspection *inspect(const herdgate_cache *cache, const char *key) {
    herdgate_inspection *inspection;
    CHECK(herdgate_inspect(cache, STR(key), &inspection, NULL) == HERDGATE_OK);
    return inspection;
}

static const herdgate_name_stats *figures_of(const herdgate_figures *figures, const char *name) {
    for (size_t index = 0;; index++) {
        const herdgate_name_stats *found = herdgate_figures_get(figures, index);
        CHECK(found);
        if (is(found->name, name)) return found;
    }
}

static uint64_t figure(const herdgate_name_stats *figures, const char *name) {
    for (size_t index = 0;; index++) {
        CHECK(index < figures->stat_count);
        if (is(figures->stats[index].name, name)) return figures->stats[index].value;
    }
}

static size_t pause_count(const herdgate_cache *cache) {
    herdgate_health health;
    CHECK(herdgate_cache_health(cache, &health, sizeof health) == HERDGATE_OK);
    return health.pause_count;
}

CASE(an_inspection_describes_what_another_process_stored) {
    herdgate_cache *writer = shared_cache(), *reader = shared_cache();
    herdgate_slice tags[] = {STR("product:42"), STR("products")};
    herdgate_options options = no_options();
    options.name = "prices";
    options.ttl_ms = 600000;
    options.tags = tags;
    options.tag_count = 2;
    CHECK(herdgate_set(writer, STR("price"), STR("9.99"), &options, NULL, NULL) == HERDGATE_OK);

    herdgate_inspection *fresh = inspect(reader, "price"), *absent = inspect(reader, "absent");
    CHECK(herdgate_invalidate_tags(reader, &tags[1], 1, NULL, NULL) == HERDGATE_OK);
    herdgate_inspection *ended = inspect(reader, "price");
    herdgate_cache_free(writer);
    herdgate_cache_free(reader);

    const herdgate_variant *variant = herdgate_inspection_get(fresh, 0);
    CHECK(is(variant->name, "prices") && is(variant->state, "fresh") && is(variant->reason, "") && variant->size == 4);
    CHECK(variant->age_ms >= 0 && variant->ttl_ms > 300000 && variant->ttl_ms <= 600000);
    CHECK(variant->tag_count == 2 && is(variant->tags[0], "product:42") && is(variant->tags[1], "products"));
    CHECK(variant->in_redis && !variant->in_memory && !variant->leased);
    CHECK(!herdgate_inspection_get(fresh, 1) && !herdgate_inspection_get(absent, 0));
    variant = herdgate_inspection_get(ended, 0);
    CHECK(is(variant->state, "invalid") && is(variant->reason, "the tag products was invalidated"));
    herdgate_inspection_free(fresh);
    herdgate_inspection_free(absent);
    herdgate_inspection_free(ended);
}

CASE(an_inspection_shows_a_fetch_and_then_its_endless_entry) {
    herdgate_cache *cache = new_cache(NULL);
    herdgate_loop *loop = new_loop();
    herdgate_options options = no_options();
    options.ttl_ms = INFINITY;
    Origin origin = {0};
    Ending ending = {0};
    herdgate_get_or_fetch_async(loop, cache, STR("key"), &options, deferring(&origin), recording(&ending));
    run_until(loop, &origin.fetches);
    herdgate_inspection *during = inspect(cache, "key");
    complete(&origin, "value");
    run_until(loop, &ending.destroyed);
    CHECK(holds(&ending.entry, "value"));
    herdgate_cache_advance_clock(cache, 60000);
    herdgate_inspection *after = inspect(cache, "key");

    const herdgate_variant *variant = herdgate_inspection_get(during, 0);
    CHECK(is(variant->state, "fetching") && variant->leased && !variant->in_memory);
    variant = herdgate_inspection_get(after, 0);
    CHECK(is(variant->name, "") && isinf(variant->ttl_ms) && variant->age_ms >= 60000 && variant->tag_count == 0);
    CHECK(variant->in_memory && !variant->in_redis && !variant->leased);
    herdgate_inspection_free(during);
    herdgate_inspection_free(after);
    herdgate_loop_free(loop);
    herdgate_cache_free(cache);
}

CASE(each_name_has_its_own_figures) {
    herdgate_cache *cache = new_cache(NULL), *prices = named(cache, "prices");
    for (int call = 0; call < 5; call++) CHECK(reads(prices, "price", "1", "1"));
    CHECK(reads(cache, "price", "2", "1"));
    herdgate_figures *figures = herdgate_cache_stats_by_name(cache);
    herdgate_cache_free(prices);
    herdgate_cache_free(cache);

    const herdgate_name_stats *own = figures_of(figures, "prices"), *other = figures_of(figures, "other");
    CHECK(figure(own, "memory_hits") == 4 && figure(own, "misses") == 1 && figure(own, "fetches") == 1);
    CHECK(figure(other, "memory_hits") == 1 && figure(other, "fetches") == 0 && !herdgate_figures_get(figures, 2));
    size_t last = own->fetch_times.bucket_count - 1;
    CHECK(own->fetch_times.count == 1 && own->fetch_times.buckets[last] == 1 && own->wait_times.count == 0);
    CHECK(own->fetch_times.bounds_seconds[last] == 30);
    herdgate_figures_free(figures);
}

CASE(a_pause_sends_one_name_to_the_origin_in_another_process) {
    herdgate_cache *console = shared_cache(), *cache = shared_cache(), *prices = named(cache, "prices");
    CHECK(reads(prices, "price", "old", "old") && reads(prices, "price", "new", "old"));
    CHECK(herdgate_pause(console, "prices", 600000, NULL) == HERDGATE_OK);
    EVENTUALLY(reads(prices, "price", "new", "new"));
    CHECK(reads(cache, "price", "new", "old") && pause_count(cache) == 1 && stat_of(cache, "paused_bypasses") == 1);

    herdgate_pauses *pauses = herdgate_cache_pauses(cache);
    const herdgate_pause_info *first = herdgate_pauses_get(pauses, 0);
    CHECK(is(first->name, "prices") && first->remaining_ms > 300000 && first->remaining_ms <= 600000);
    CHECK(!first->all && !herdgate_pauses_get(pauses, 1));
    herdgate_pauses_free(pauses);

    CHECK(herdgate_resume(console, "prices", NULL) == HERDGATE_OK);
    EVENTUALLY(pause_count(cache) == 0);
    CHECK(reads(prices, "price", "new", "old"));
    herdgate_cache_free(prices);
    herdgate_cache_free(cache);
    herdgate_cache_free(console);
}

CASE(a_pause_of_all_calls_ends_by_itself) {
    herdgate_cache *cache = new_cache(NULL);
    CHECK(reads(cache, "key", "old", "old") && herdgate_pause(cache, NULL, 30000, NULL) == HERDGATE_OK);
    herdgate_entry entry;
    CHECK(!herdgate_try_hit(cache, STR("key"), &entry) && reads(cache, "key", "new", "new"));
    herdgate_pauses *pauses = herdgate_cache_pauses(cache);
    CHECK(herdgate_pauses_get(pauses, 0)->all && is(herdgate_pauses_get(pauses, 0)->name, ""));
    herdgate_pauses_free(pauses);
    herdgate_cache_advance_clock(cache, 30000);
    CHECK(pause_count(cache) == 0 && reads(cache, "key", "new", "old"));
    herdgate_cache_free(cache);
}

CASE(an_operators_mistakes_are_refused) {
    herdgate_cache *cache = new_cache(NULL);
    double durations[] = {0, -1, NAN, INFINITY, 8 * 86400000.0};
    for (size_t at = 0; at < sizeof durations / sizeof *durations; at++) {
        REFUSED(herdgate_pause(cache, NULL, durations[at], &error), HERDGATE_INVALID_OPTION, "`duration`");
    }
    REFUSED(herdgate_pause(cache, "\xff", 1000, &error), HERDGATE_INVALID_OPTION, "UTF-8");
    REFUSED(herdgate_pause(NULL, NULL, 1000, &error), HERDGATE_NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_resume(NULL, NULL, &error), HERDGATE_NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_inspect(NULL, STR("key"), NULL, &error), HERDGATE_NULL_ARGUMENT, "`cache`");
    REFUSED(herdgate_inspect(cache, STR(NULL), NULL, &error), HERDGATE_NULL_ARGUMENT, "`key`");
    CHECK(pause_count(cache) == 0 && herdgate_inspect(cache, STR("key"), NULL, NULL) == HERDGATE_OK);
    CHECK(!herdgate_cache_pauses(NULL) && !herdgate_cache_stats_by_name(NULL));
    CHECK(!herdgate_pauses_get(NULL, 0) && !herdgate_figures_get(NULL, 0) && !herdgate_inspection_get(NULL, 0));
    herdgate_pauses_free(NULL);
    herdgate_figures_free(NULL);
    herdgate_inspection_free(NULL);
    herdgate_cache_free(cache);
}

CASE(structs_from_before_names_and_pauses_work) {
    size_t options_size = offsetof(herdgate_options, name), health_size = offsetof(herdgate_health, pause_count);
    void *options = malloc(options_size), *health = malloc(health_size);
    herdgate_cache *cache;
    CHECK(herdgate_options_init(options, options_size) == HERDGATE_OK);
    CHECK(herdgate_cache_new(NULL, options, &cache, NULL) == HERDGATE_OK && reads(cache, "key", "value", "value"));
    CHECK(herdgate_cache_health(cache, health, health_size) == HERDGATE_OK && *(bool *)health);
    herdgate_cache_free(cache);
    free(options);
    free(health);
}
