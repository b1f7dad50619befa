// A forked child works on its own, and its parent is undisturbed.
#define _POSIX_C_SOURCE 200809L
#include "check.h"

#include <sys/wait.h>

static void expect_success(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

CASE(children_share_one_fetch_with_a_parent_that_forked_after_use) {
    herdgate_cache *cache = shared_cache();
    CHECK(reads(cache, "key", "parent", "parent"));
    for (int round = 0; round < 10; round++) {
        pid_t child = fork();
        if (child == 0) {
            CHECK(reads(cache, "key", "child", "parent") && reads(cache, "other", "child", "child"));
            herdgate_cache_free(cache);
            exit(0);
        }
        expect_success(child);
    }
    CHECK(reads(cache, "other", "parent", "child"));
    herdgate_cache_free(cache);
}

CASE(a_loop_made_before_a_fork_is_not_shared) {
    herdgate_loop *loop = new_loop();
    herdgate_cache *cache = shared_cache();
    Origin origin = {0};
    Ending parents = {0};
    herdgate_get_or_fetch_async(loop, cache, STR("key"), NULL, deferring(&origin), recording(&parents));
    run_until(loop, &origin.fetches);
    int parents_descriptor = herdgate_loop_fd(loop);

    pid_t child = fork();
    if (child == 0) {
        CHECK(herdgate_loop_fd(loop) != parents_descriptor && herdgate_loop_run(loop, -1) == 0);
        complete(&origin, "not the child's to give");
        Origin own = {.value = "child"};
        Ending ending = {0};
        herdgate_get_or_fetch_async(loop, cache, STR("other"), NULL, answering(&own), recording(&ending));
        run_until(loop, &ending.destroyed);
        herdgate_loop_free(loop);
        herdgate_cache_free(cache);
        CHECK(holds(&ending.entry, "child") && parents.completions == 0);
        exit(0);
    }
    expect_success(child);
    complete(&origin, "parent");
    run_until(loop, &parents.destroyed);
    CHECK(holds(&parents.entry, "parent"));
    herdgate_cache *other = shared_cache();
    CHECK(reads(other, "key", "other", "parent"));
}

CASE(a_child_frees_a_cache_whose_fetcher_runs_in_the_parent) {
    herdgate_cache *cache = new_cache(NULL);
    sem_t gate;
    sem_init(&gate, 0, 0);
    Origin origin = {.value = "parent", .gate = &gate}, own = {.value = "child"};
    herdgate_options options = no_options();
    options.background = true;
    options.timeout_ms = 600000;
    options.wait_ms = 1;
    herdgate_get_or_fetch(cache, STR("key"), &options, answering(&origin), NULL, NULL);
    EVENTUALLY(count(&origin.fetches));

    pid_t child = fork();
    if (child == 0) {
        herdgate_entry entry;
        options.wait_ms = 20000;
        CHECK(herdgate_get_or_fetch(cache, STR("key"), &options, answering(&own), &entry, NULL) == HERDGATE_OK);
        herdgate_cache_free(cache);
        CHECK(holds(&entry, "child") && own.destroyed == 1 && origin.destroyed == 0);
        exit(0);
    }
    expect_success(child);
    sem_post(&gate);
    CHECK(reads(cache, "key", "other", "parent"));
    herdgate_cache_free(cache);
}

// The default user takes any password.
static void give_login(void *data, herdgate_login *login) {
    __atomic_add_fetch(&((Origin *)data)->fetches, 1, __ATOMIC_SEQ_CST);
    herdgate_login_set(login, "default", "token");
}

static void count_destruction(void *data) { ((Origin *)data)->destroyed++; }

CASE(each_process_asks_for_its_own_login) {
    Origin asked = {0};
    herdgate_config config = shared_config();
    config.credentials = (herdgate_credentials){give_login, &asked, count_destruction};
    herdgate_cache *cache = new_cache(&config);
    CHECK(reads(cache, "key", "parent", "parent") && count(&asked.fetches) == 1);
    pid_t child = fork();
    if (child == 0) {
        CHECK(reads(cache, "key", "child", "parent") && count(&asked.fetches) == 2);
        herdgate_cache_free(cache);
        exit(0);
    }
    expect_success(child);
    herdgate_cache_free(cache);
    CHECK(asked.destroyed == 1);
}
