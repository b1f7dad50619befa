// Non-blocking calls: one completion each, cancellation, and permits.
#include "check.h"

#include <poll.h>

static herdgate_cache *cache;
static herdgate_loop *loop;

static void set_up(herdgate_cache *made) {
    cache = made;
    loop = new_loop();
}

static void tear_down(void) {
    CHECK(herdgate_loop_run(loop, 0) == 0);
    herdgate_loop_free(loop);
    herdgate_cache_free(cache);
}

static herdgate_call ask(const herdgate_options *options, herdgate_fetcher fetcher, Ending *ending) {
    return herdgate_get_or_fetch_async(loop, cache, STR("key"), options, fetcher, recording(ending));
}

static bool ends_with(Ending *ending, const char *value) {
    run_until(loop, &ending->destroyed);
    return ending->status == HERDGATE_OK && holds(&ending->entry, value);
}

static bool fails_with(Ending *ending, herdgate_status status) {
    run_until(loop, &ending->destroyed);
    return ending->status == status;
}

static bool is_readable(int timeout_ms) {
    return poll(&(struct pollfd){herdgate_loop_fd(loop), POLLIN, 0}, 1, timeout_ms) == 1;
}

static void *complete_elsewhere(void *origin) {
    complete(origin, "value");
    return NULL;
}

CASE(the_descriptor_announces_a_permit_completed_on_another_thread) {
    set_up(new_cache(NULL));
    Origin origin = {0};
    Ending endings[100] = {0};
    CHECK(!is_readable(0));
    for (int at = 0; at < 100; at++) ask(NULL, deferring(&origin), &endings[at]);
    CHECK(origin.fetches == 0 && is_readable(0));
    CHECK(herdgate_loop_run(loop, 0) == 100 && origin.fetches == 1 && !is_readable(0));

    pthread_t worker;
    pthread_create(&worker, NULL, complete_elsewhere, &origin);
    CHECK(is_readable(-1));
    pthread_join(worker, NULL);
    CHECK(endings[0].completions == 0);
    for (int at = 0; at < 100; at++) CHECK(ends_with(&endings[at], "value"));
    CHECK(origin.fetches == 1 && origin.destroyed == 100 && origin.cancels == 0);
    tear_down();
}

CASE(a_hit_completes_from_the_loop_or_through_try_hit) {
    set_up(new_cache(NULL));
    herdgate_entry entry;
    CHECK(!herdgate_try_hit(cache, STR("key"), &entry));
    EVENTUALLY(reads(cache, "key", "value", "value") && herdgate_try_hit(cache, STR("key"), &entry));
    CHECK(holds(&entry, "value"));
    Origin origin = {0};
    Ending ending = {0};
    herdgate_call call = ask(NULL, deferring(&origin), &ending);
    CHECK(ending.completions == 0 && ends_with(&ending, "value") && origin.destroyed == 1);
    CHECK(!herdgate_loop_cancel(loop, call));
    herdgate_delete_async(loop, cache, STR("key"), (herdgate_completion){0});
    CHECK(!herdgate_try_hit(cache, STR("key"), &entry));
    tear_down();
}

CASE(bad_arguments_come_back_through_the_completion) {
    set_up(new_cache(NULL));
    Origin origin = {0};
    Ending no_loop = {0}, no_cache = {0}, bad_key = {0};
    CHECK(herdgate_get_or_fetch_async(NULL, cache, STR("key"), NULL, deferring(&origin), recording(&no_loop)) == 0);
    CHECK(no_loop.status == HERDGATE_NULL_ARGUMENT && no_loop.destroyed && origin.destroyed == 1);
    herdgate_clear_async(loop, NULL, recording(&no_cache));
    herdgate_get_async(loop, cache, STR("\xff"), NULL, recording(&bad_key));
    CHECK(no_cache.completions == 0);
    CHECK(fails_with(&no_cache, HERDGATE_NULL_ARGUMENT) && fails_with(&bad_key, HERDGATE_INVALID_KEY));
    tear_down();
}

CASE(the_newest_waiter_takes_over_once_a_cancelled_fetch_has_ended) {
    set_up(shared_cache());
    Origin origins[10] = {0};
    Ending endings[10] = {0};
    herdgate_call leader = ask(NULL, deferring(&origins[0]), &endings[0]);
    run_until(loop, &origins[0].fetches);
    for (int at = 1; at < 10; at++) ask(NULL, deferring(&origins[at]), &endings[at]);
    const herdgate_fetch *fetch = herdgate_permit_fetch(origins[0].permit);
    CHECK(!herdgate_fetch_is_cancelled(fetch) && herdgate_loop_cancel(loop, leader));
    CHECK(fails_with(&endings[0], HERDGATE_CANCELLED) && origins[0].cancels == 1);
    CHECK(herdgate_fetch_is_cancelled(fetch) && herdgate_loop_run(loop, 20) == 9 && stat_of(cache, "fetches") == 1);

    herdgate_fetch_fail(fetch, "the query was cancelled", (herdgate_cause){0});
    herdgate_permit_complete(origins[0].permit);
    run_until(loop, &origins[9].fetches);
    complete(&origins[9], "value");
    for (int at = 1; at < 10; at++) CHECK(ends_with(&endings[at], "value") && origins[at].destroyed == 1);
    CHECK(stat_of(cache, "fetches") == 2);
    tear_down();
}

CASE(a_background_fetch_outlives_a_leader_that_is_cancelled_at_once) {
    set_up(new_cache(NULL));
    herdgate_options options = no_options();
    options.background = true;
    Origin origin = {0};
    Ending leader = {0}, waiter = {0};
    herdgate_loop_cancel(loop, ask(&options, deferring(&origin), &leader));
    ask(&options, deferring(&origin), &waiter);
    CHECK(fails_with(&leader, HERDGATE_CANCELLED) && origin.fetches == 1);
    complete(&origin, "value");
    CHECK(ends_with(&waiter, "value"));
    EVENTUALLY(herdgate_loop_run(loop, 0) == 0);
    CHECK(origin.fetches == 1 && origin.cancels == 0 && origin.destroyed == 2);
    tear_down();
}

CASE(a_fetcher_never_starts_after_its_call_was_cancelled) {
    set_up(new_cache(NULL));
    Origin origin = {0};
    Ending ending = {0};
    herdgate_loop_cancel(loop, ask(NULL, deferring(&origin), &ending));
    CHECK(fails_with(&ending, HERDGATE_CANCELLED) && origin.destroyed == 1);
    CHECK(reads(cache, "key", "value", "value") && origin.fetches == 0);
    tear_down();
}

CASE(a_permit_that_is_not_completed_times_out) {
    set_up(new_cache(NULL));
    herdgate_options options = no_options();
    options.timeout_ms = 50;
    Origin origin = {0};
    Ending ending = {0};
    ask(&options, deferring(&origin), &ending);
    CHECK(fails_with(&ending, HERDGATE_FETCH_TIMEOUT) && origin.cancels == 1);
    complete(&origin, "late");
    CHECK(reads(cache, "key", "new", "new"));
    tear_down();
}

CASE(a_freed_permit_cancels_only_its_own_call) {
    set_up(new_cache(NULL));
    Origin first = {0}, second = {.value = "value"};
    Ending leader = {0}, waiter = {0};
    ask(NULL, deferring(&first), &leader);
    ask(NULL, answering(&second), &waiter);
    run_until(loop, &first.fetches);
    CHECK(!herdgate_fetch_defer(herdgate_permit_fetch(first.permit), (herdgate_canceller){0}));
    herdgate_permit_free(first.permit);
    CHECK(fails_with(&leader, HERDGATE_CANCELLED) && ends_with(&waiter, "value") && first.cancels == 0);
    tear_down();
}

CASE(a_deferred_fetch_is_the_parent_of_calls_that_name_it) {
    set_up(new_cache(NULL));
    Origin origin = {0};
    Ending outer = {0}, inner = {0};
    ask(NULL, deferring(&origin), &outer);
    run_until(loop, &origin.fetches);
    herdgate_options options = no_options();
    options.parent = herdgate_permit_fetch(origin.permit);
    ask(&options, deferring(&origin), &inner);
    CHECK(fails_with(&inner, HERDGATE_RECURSIVE_FETCH));
    complete(&origin, "value");
    CHECK(ends_with(&outer, "value"));
    tear_down();
}

CASE(a_blocking_call_does_not_wait_for_its_own_loop) {
    set_up(new_cache(NULL));
    Origin origin = {.value = "shared"};
    Ending ending = {0};
    ask(NULL, answering(&origin), &ending);
    CHECK(reads(cache, "key", "private", "private") && ends_with(&ending, "shared"));
    tear_down();
}

static void begin_again(void *ending, const herdgate_outcome *outcome) {
    CHECK(outcome->status == HERDGATE_CANCELLED);
    herdgate_clear_async(loop, cache, recording(ending));
}

CASE(freeing_a_loop_completes_its_calls_and_leaves_permits_usable) {
    set_up(shared_cache());
    Origin origin = {0};
    Ending leader = {0}, waiter = {0}, too_late = {0};
    ask(NULL, deferring(&origin), &leader);
    run_until(loop, &origin.fetches);
    ask(NULL, deferring(&origin), &waiter);
    herdgate_flush_async(loop, cache, (herdgate_completion){begin_again, &too_late, NULL});
    herdgate_loop_free(loop);
    CHECK(leader.status == HERDGATE_CANCELLED && waiter.status == HERDGATE_CANCELLED && leader.destroyed);
    CHECK(too_late.status == HERDGATE_CLOSED && origin.cancels == 1 && origin.destroyed == 2);
    herdgate_cache_free(cache);
    complete(&origin, "value");
}

CASE(calls_end_as_closed_when_their_cache_is_freed) {
    set_up(new_cache(NULL));
    Origin origin = {0};
    Ending leader = {0}, waiter = {0};
    ask(NULL, deferring(&origin), &leader);
    ask(NULL, deferring(&origin), &waiter);
    herdgate_cache_free(cache);
    cache = NULL;
    CHECK(fails_with(&leader, HERDGATE_CLOSED) && fails_with(&waiter, HERDGATE_CLOSED) && origin.fetches == 0);
    tear_down();
}

CASE(cancellation_racing_with_a_permit_completes_the_call_once) {
    set_up(new_cache(NULL));
    for (int round = 0; round < 300; round++) {
        Origin origin = {0};
        Ending ending = {0};
        herdgate_call call = ask(NULL, deferring(&origin), &ending);
        run_until(loop, &origin.fetches);
        pthread_t worker;
        pthread_create(&worker, NULL, complete_elsewhere, &origin);
        for (int turn = 0; turn < round; turn++) herdgate_loop_run(loop, 0);
        herdgate_loop_cancel(loop, call);
        run_until(loop, &ending.destroyed);
        pthread_join(worker, NULL);
        CHECK(ending.status == HERDGATE_CANCELLED || holds(&ending.entry, "value"));
        CHECK(origin.destroyed == 1 && origin.cancels <= 1 && reads(cache, "key", "other", "value"));
        herdgate_delete(cache, STR("key"), NULL, NULL);
    }
    tear_down();
}

CASE(driven_cancellation_with_the_lease_request_on_the_wire) {
    set_up(shared_cache());
    CHECK(reads(cache, "connect", "value", "value"));
    reach("connected");
    Origin origin = {0};
    Ending ending = {0};
    herdgate_call call = ask(NULL, deferring(&origin), &ending);
    herdgate_loop_run(loop, 0);
    reach("asked");
    herdgate_loop_cancel(loop, call);
    CHECK(fails_with(&ending, HERDGATE_CANCELLED));
    reach("cancelled");

    herdgate_cache *other = shared_cache();
    CHECK(reads(other, "key", "value", "value") && origin.fetches == 0);
    herdgate_cache_free(other);
    tear_down();
}
