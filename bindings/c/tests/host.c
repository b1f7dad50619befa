// Being a guest in a C program: freeing, exit, signals and threads.
#define _POSIX_C_SOURCE 200809L
#include "check.h"

#include <dirent.h>
#include <signal.h>

static herdgate_cache *cache;
static sem_t gate;
static Origin origin = {.value = "value", .gate = &gate};

// Leaves `fetcher` running on one of herdgate's threads.
static void start_in_background(herdgate_fetcher fetcher, double timeout_ms) {
    herdgate_options options = no_options();
    options.background = true;
    options.wait_ms = 1;
    options.timeout_ms = timeout_ms;
    CHECK(herdgate_get_or_fetch(cache, STR("key"), &options, fetcher, NULL, NULL) == HERDGATE_FETCH_TIMEOUT);
}

static void run_until_cancelled(void *data, const herdgate_fetch *fetch) {
    sem_post(&gate);
    EVENTUALLY(herdgate_fetch_is_cancelled(fetch));
    ((Origin *)data)->fetches++;
}

static void free_at_exit(void) {
    CHECK(reads(cache, "at exit", "value", "value"));
    herdgate_cache_free(cache);
    CHECK(count(&origin.fetches) == 1 && count(&origin.destroyed) == 1);
}

CASE(a_cache_is_used_and_freed_at_exit_with_a_fetcher_running) {
    atexit(free_at_exit);
    cache = shared_cache();
    CHECK(reads(cache, "before", "value", "value"));
    sem_init(&gate, 0, 0);
    herdgate_fetcher fetcher = answering(&origin);
    fetcher.fetch = run_until_cancelled;
    start_in_background(fetcher, 60000);
    sem_wait(&gate);
}

static void change_at_exit(void) {
    CHECK(herdgate_delete(cache, STR("deleted"), NULL, NULL) == HERDGATE_OK && reads(cache, "deleted", "new", "new"));
    herdgate_cache_free(cache);
}

CASE(entries_with_tickets_are_deleted_and_freed_at_exit) {
    atexit(change_at_exit);
    cache = new_cache(NULL);
    CHECK(reads(cache, "deleted", "old", "old") && reads(cache, "kept", "value", "value"));
}

static void first_use_at_exit(void) {
    cache = shared_cache();
    CHECK(reads(cache, "key", "value", "value"));
    herdgate_cache_free(cache);
}

CASE(a_cache_is_first_made_at_exit) { atexit(first_use_at_exit); }

CASE(a_program_exits_without_freeing_while_a_fetcher_runs) {
    cache = shared_cache();
    sem_init(&gate, 0, 0);
    start_in_background(answering(&origin), 60000);
    EVENTUALLY(count(&origin.fetches));
}

static size_t entries_of(const char *folder) {
    size_t found = 0;
    DIR *listing = opendir(folder);
    for (struct dirent *entry; (entry = readdir(listing));) found += entry->d_name[0] != '.';
    closedir(listing);
    return found;
}

static size_t threads(void) { return entries_of("/proc/self/task"); }

// The abandoned fetcher's data is leaked on purpose.
int __lsan_is_turned_off(void);
static int leak_expected;
int __lsan_is_turned_off(void) { return leak_expected; }

CASE(free_gives_up_on_a_fetcher_past_its_deadline_and_calls_nothing_later) {
    leak_expected = 1;
    cache = new_cache(NULL);
    sem_init(&gate, 0, 0);
    start_in_background(answering(&origin), 200);
    EVENTUALLY(count(&origin.fetches));
    size_t with_fetcher = threads();
    herdgate_cache_free(cache);
    sem_post(&gate);
    EVENTUALLY(threads() < with_fetcher);
    CHECK(count(&origin.destroyed) == 0);
}

static void free_view(void *view) {
    herdgate_cache_free(view);
    answering(&origin).destroy(&origin);
}

static void wait_at_gate(void *view, const herdgate_fetch *fetch) {
    sem_wait(&gate);
    CHECK(reads(view, "part", "value", "value"));
    herdgate_fetch_set_value(fetch, STR("value"));
}

CASE(a_background_fetcher_may_own_the_last_handle) {
    cache = new_cache(NULL);
    herdgate_cache *view;
    CHECK(herdgate_cache_with(cache, NULL, &view, NULL) == HERDGATE_OK);
    sem_init(&gate, 0, 0);
    start_in_background((herdgate_fetcher){wait_at_gate, view, free_view}, 600000);
    herdgate_cache_free(cache);
    sem_post(&gate);
    EVENTUALLY(count(&origin.destroyed));
}

static void fail_at_gate(void *unused, const herdgate_fetch *fetch) {
    (void)unused;
    sem_wait(&gate);
    herdgate_fetch_fail(fetch, "two\nlines", (herdgate_cause){0});
}

static void count_failures(void *data, herdgate_log_level level, const char *message) {
    Origin *logged = data;
    CHECK(logged->destroyed == 0);
    CHECK(!strstr(message, "lines"));
    if (level == HERDGATE_LOG_WARN && strstr(message, "a background fetch failed"))
        __atomic_add_fetch(&logged->fetches, 1, __ATOMIC_SEQ_CST);
}

CASE(a_failure_that_no_caller_got_is_logged_once) {
    Origin logged = {0};
    herdgate_config config = shared_config();
    config.logger = (herdgate_logger){count_failures, &logged, answering(&logged).destroy};
    cache = new_cache(&config);
    sem_init(&gate, 0, 0);
    start_in_background((herdgate_fetcher){fail_at_gate, NULL, NULL}, 60000);
    sem_post(&gate);
    EVENTUALLY(count(&logged.fetches));
    herdgate_cache_free(cache);
    CHECK(logged.fetches == 1 && logged.destroyed == 1);
}

CASE(threads_and_descriptors_do_not_grow_with_caches) {
    herdgate_cache *caches[20];
    CHECK(threads() == 1);
    for (int at = 0; at < 20; at++) CHECK(reads(caches[at] = shared_cache(), "key", "value", "value"));
    EVENTUALLY(threads() <= 3);
    size_t descriptors = entries_of("/proc/self/fd");
    for (int at = 0; at < 20; at++) herdgate_cache_free(caches[at]);
    for (int at = 0; at < 100; at++) herdgate_loop_free(new_loop());
    EVENTUALLY(entries_of("/proc/self/fd") <= descriptors - 20);
}

CASE(a_signal_for_the_process_waits_for_the_hosts_thread) {
    cache = shared_cache();
    sem_init(&gate, 0, 0);
    start_in_background(answering(&origin), 60000);
    EVENTUALLY(count(&origin.fetches));
    // Blocked only now, so herdgate's threads have not inherited the mask.
    sigset_t terminate;
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &terminate, NULL);
    kill(getpid(), SIGTERM);
    int received = 0;
    CHECK(sigwait(&terminate, &received) == 0 && received == SIGTERM);
    sem_post(&gate);
    herdgate_cache_free(cache);
}

CASE(driven_loss_of_redis_in_mid_write) {
    struct sigaction before[32], after;
    for (int number = 1; number < 32; number++) sigaction(number, NULL, &before[number]);
    CHECK(before[SIGPIPE].sa_handler == SIG_DFL);
    cache = shared_cache();
    CHECK(reads(cache, "connect", "value", "value"));

    // More than a socket holds, and not compressible.
    size_t words = 1 << 20;
    uint64_t *noise = calloc(words, sizeof *noise);
    for (size_t at = 1; at < words; at++) noise[at] = noise[at - 1] * 6364136223846793005u + 1442695040888963407u;
    herdgate_slice value = {(const char *)noise, words * sizeof *noise};
    herdgate_loop *loop = new_loop();
    Ending ending = {0};
    reach("connected");
    herdgate_set_async(loop, cache, STR("large"), value, NULL, recording(&ending));
    reach("writing");
    run_until(loop, &ending.destroyed);
    bool confirmed = true;
    CHECK(ending.status == HERDGATE_OK && herdgate_delete(cache, STR("connect"), &confirmed, NULL) == HERDGATE_OK);
    CHECK(!confirmed && reads(cache, "connect", "without redis", "without redis"));

    herdgate_health health;
    CHECK(herdgate_cache_health(cache, &health, sizeof health) == HERDGATE_OK);
    CHECK(!health.ok && health.queued_invalidations > 0);
    for (int number = 1; number < 32; number++) {
        CHECK(sigaction(number, NULL, &after) == 0 && after.sa_handler == before[number].sa_handler);
    }
    free(noise);
    herdgate_loop_free(loop);
    herdgate_cache_free(cache);
}
