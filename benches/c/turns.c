// Times memory hits, as runner/timing.py asks. Usage: hits THREADS KEYS VALUE

#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "subject.h"

enum { MAX_THREADS = 64, MAX_KEYS = 100000, KEY_SIZE = 32, VALUE_SIZE = 4096 };

typedef struct {
    pthread_t thread;
    size_t first_key;
    long long nanoseconds;
} reader;

static herdgate_slice keys[MAX_KEYS];
static size_t key_count, calls;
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

static void *read_keys(void *argument) {
    reader *self = argument;
    pthread_barrier_wait(&start);
    long long began = now();
    hit_keys(keys, key_count, self->first_key, calls);
    self->nanoseconds = now() - began;
    return NULL;
}

static void fill(const char *text) {
    static char names[MAX_KEYS][KEY_SIZE];
    for (size_t number = 0; number < key_count; number++) {
        char value[VALUE_SIZE];
        snprintf(names[number], KEY_SIZE, "product:%zu", number);
        require(snprintf(value, VALUE_SIZE, "%s%s", names[number], text) < VALUE_SIZE, "the value is too large");
        keys[number] = herdgate_str(names[number]);
        store(keys[number], herdgate_str(value));
    }
}

int main(int argc, char **argv) {
    require(argc == 4, "usage: hits THREADS KEYS VALUE");
    unsigned threads = (unsigned)atoi(argv[1]);
    key_count = (size_t)atol(argv[2]);
    require(threads <= MAX_THREADS && key_count <= MAX_KEYS, "too many threads or keys");

    const char *settings = open_cache();
    fill(argv[3]);
    pthread_barrier_init(&start, NULL, threads);
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("{\"settings\": \"%s\", \"copies\": false}\n", settings);

    // Every thread makes that many hits, and the slowest one counts.
    while (scanf("%zu", &calls) == 1) {
        reader readers[MAX_THREADS] = {0};
        for (unsigned n = 1; n < threads; n++) {
            readers[n].first_key = n * key_count / threads;
            require(!pthread_create(&readers[n].thread, NULL, read_keys, &readers[n]), "no thread");
        }
        read_keys(&readers[0]);
        long long slowest = readers[0].nanoseconds;
        for (unsigned n = 1; n < threads; n++) {
            pthread_join(readers[n].thread, NULL);
            if (readers[n].nanoseconds > slowest) slowest = readers[n].nanoseconds;
        }
        printf("%lld\n", slowest);
    }
    return 0;
}
