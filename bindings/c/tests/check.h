// Test cases in C and C++. A program runs the case that its argument names; test_cases.py runs each.
#ifndef CHECK_H
#define CHECK_H

#include <herdgate.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CASE(name)                                                                                                     \
    static void name(void);                                                                                            \
    __attribute__((constructor)) static void register_##name(void) { register_case(#name, name); }                     \
    static void name(void)

#define CHECK(...) ((__VA_ARGS__) ? (void)0 : fail(__FILE__, __LINE__, #__VA_ARGS__))

// Checks a call whose last argument is `&error`, and that its message has `words`.
#define REFUSED(call, status, words)                                                                                   \
    do {                                                                                                               \
        herdgate_error *error = NULL;                                                                                  \
        CHECK((call) == (status) && herdgate_error_status(error) == (status));                                         \
        if (!strstr(herdgate_error_message(error), words)) fail(__FILE__, __LINE__, herdgate_error_message(error));    \
        herdgate_error_free(error);                                                                                    \
    } while (0)

// test_cases.py ends a case that hangs.
#define EVENTUALLY(...)                                                                                                \
    while (!(__VA_ARGS__)) pause_briefly()

#define STR herdgate_str

void register_case(const char *name, void (*run)(void));
void fail(const char *file, int line, const char *what);
void pause_briefly(void);
// Tells test_cases.py how far the case has come, and waits until it has acted.
void reach(const char *point);

herdgate_options no_options(void);
// On the Redis in REDIS_URL, in a namespace of this case's own.
herdgate_config shared_config(void);
herdgate_cache *new_cache(const herdgate_config *config);
herdgate_cache *shared_cache(void);
herdgate_loop *new_loop(void);
uint64_t stat_of(const herdgate_cache *cache, const char *name);
// Whether the entry has that text, or with NULL has no value. Frees it.
bool holds(herdgate_entry *entry, const char *text);
// Whether a blocking call, whose origin has `current`, gives `expected`.
bool reads(const herdgate_cache *cache, const char *key, const char *current, const char *expected);

// An origin that counts what is done with it. Read the counts of other threads with `count`.
typedef struct {
    const char *value;
    // If set, the fetcher waits for it.
    sem_t *gate;
    herdgate_permit *permit;
    int fetches, cancels, destroyed;
} Origin;

int count(const int *counter);
herdgate_fetcher answering(Origin *origin);
// Leaves its permit in the origin.
herdgate_fetcher deferring(Origin *origin);
void complete(Origin *origin, const char *value);

// What a completion was told.
typedef struct {
    int completions, destroyed;
    herdgate_status status;
    herdgate_entry entry;
} Ending;

herdgate_completion recording(Ending *ending);
// Runs the loop until the counter is no longer 0.
void run_until(const herdgate_loop *loop, const int *counter);

#ifdef __cplusplus
}
#endif

#endif
