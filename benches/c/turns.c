// Times memory hits or fills, as runner/timing.py asks.

#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "subject.h"

enum { MAX_THREADS = 64, MAX_KEYS = 100000, KEY_SIZE = 64, VALUE_SIZE = 4096 };

typedef struct {
    pthread_t thread;
    unsigned number;
    long long began, ended;
} caller;

static herdgate_slice keys[MAX_KEYS], filled_value;
static size_t key_count, calls;
static unsigned threads, turn;
static bool is_filling;
static pthread_barrier_t start;

void require(bool holds, const char *problem) {
    if (holds) return;
    fprintf(stderr, "%s\n", problem);
    exit(1);
}

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void fill_new_keys(unsigned thread) {
    for (size_t call = 0; call < calls; call++) {
        char name[KEY_SIZE];
        snprintf(name, KEY_SIZE, "new:%u:%u:%zu", turn, thread, call);
        fill(herdgate_str(name), filled_value);
    }
}

static void *make_calls(void *argument) {
    caller *self = argument;
    pthread_barrier_wait(&start);
    self->began = now();
    if (is_filling) {
        fill_new_keys(self->number);
    } else {
        hit_keys(keys, key_count, self->number * key_count / threads, calls);
    }
    self->ended = now();
    return NULL;
}

// From the first thread's start to the last one's end, since with more threads than cores some start late.
static long long time_turn(void) {
    caller callers[MAX_THREADS] = {0};
    for (unsigned n = 1; n < threads; n++) {
        callers[n].number = n;
        require(!pthread_create(&callers[n].thread, NULL, make_calls, &callers[n]), "no thread");
    }
    make_calls(&callers[0]);
    long long began = callers[0].began, ended = callers[0].ended;
    for (unsigned n = 1; n < threads; n++) {
        pthread_join(callers[n].thread, NULL);
        if (callers[n].began < began) began = callers[n].began;
        if (callers[n].ended > ended) ended = callers[n].ended;
    }
    return ended - began;
}

static void store_keys(const char *text, bool is_tagged) {
    static char names[MAX_KEYS][KEY_SIZE];
    for (size_t number = 0; number < key_count; number++) {
        char value[VALUE_SIZE];
        snprintf(names[number], KEY_SIZE, "product:%zu", number);
        require(snprintf(value, VALUE_SIZE, "%s%s", names[number], text) < VALUE_SIZE, "the value is too large");
        keys[number] = herdgate_str(names[number]);
        store(keys[number], herdgate_str(value), is_tagged);
    }
}

int main(int argc, char **argv) {
    require(argc == 7, "usage: bench hit|fill THREADS KEYS VALUE tagged|untagged REDIS");
    is_filling = !strcmp(argv[1], "fill");
    threads = (unsigned)atoi(argv[2]);
    key_count = (size_t)atol(argv[3]);
    filled_value = herdgate_str(argv[4]);
    require(threads <= MAX_THREADS && key_count <= MAX_KEYS, "too many threads or keys");

    const char *settings = open_cache(argv[6]);
    while (!is_connected()) nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    store_keys(argv[4], !strcmp(argv[5], "tagged"));
    pthread_barrier_init(&start, NULL, threads);
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("{\"settings\": \"%s\", \"copies\": false}\n", settings);

    // Every thread makes that many calls.
    for (; scanf("%zu", &calls) == 1; turn++) printf("%lld\n", time_turn());
    return 0;
}
