// The C agent: one cache that obeys lines on stdin. README.md has the protocol.
#define _POSIX_C_SOURCE 200809L

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "../../bindings/c/tests/agent_lines.h"

typedef struct Caller {
    Command *command;
    long number, calls, made;
    herdgate_call call;
    struct Caller *next;
} Caller;

typedef struct Fetcher {
    long number;
    const herdgate_fetch *fetch;
    herdgate_permit *permit; // In async mode.
    Command *orders;         // In blocking mode.
    pthread_cond_t ordered;
    struct Fetcher *next;
} Fetcher;

static herdgate_cache *cache;
static herdgate_loop *loop; // NULL in blocking mode.
static Caller *callers;     // In async mode, those that can be cancelled.

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // Guards what follows, and each fetcher's orders.
static Fetcher *fetchers;
static long last_fetcher;
static FILE *logs;
static char *log_text;
static size_t log_size;

static void begin_reply(const Command *command, const herdgate_error *error) {
    begin_line(error ? "error" : "done", "id", number(command, "id", 0));
    if (!error) return;
    put(stdout, "kind", herdgate_str(herdgate_status_name(herdgate_error_status(error))));
    put(stdout, "message", herdgate_str(herdgate_error_message(error)));
}

static void put_result(const Command *command, const herdgate_outcome *outcome) {
    if (is(command, "fetch") || is(command, "refresh") || is(command, "get")) {
        put_entry("value", outcome->entries);
    } else if (is(command, "fetch_many") || is(command, "get_many")) {
        size_t count;
        herdgate_slice *keys = list(command, "key", &count);
        for (size_t at = 0; at < count; at++) {
            if (outcome->entries[at].present) put(stdout, "key", keys[at]);
            put_entry("value", &outcome->entries[at]);
        }
        free(keys);
    } else if (is(command, "incr")) {
        printf("\tvalue=%" PRId64, outcome->count);
    } else if (!is(command, "flush") && !is(command, "close")) {
        put_flag("value", outcome->flag);
    }
}

static void reply(const Command *command, const herdgate_outcome *outcome) {
    begin_reply(command, outcome->error);
    if (!outcome->error) put_result(command, outcome);
    end_line();
}

// The caller holds the lock.
static Fetcher **find_fetcher(long wanted) {
    Fetcher **link = &fetchers;
    while (*link && (*link)->number != wanted) link = &(*link)->next;
    return link;
}

static void end_fetcher(Fetcher *fetcher) {
    pthread_mutex_lock(&lock);
    *find_fetcher(fetcher->number) = fetcher->next;
    pthread_mutex_unlock(&lock);
    pthread_cond_destroy(&fetcher->ordered);
    free(fetcher);
}

static void finish(const herdgate_fetch *fetch, const Command *order) {
    for (const Field *at = order->fields; at < order->fields + order->field_count; at++) {
        if (option_name(at)) herdgate_fetch_set_option(fetch, option_name(at), at->value.data);
        if (strcmp(at->name, "opt.tags") == 0) herdgate_fetch_add_tag(fetch, at->value);
        if (strcmp(at->name, "fail") == 0) herdgate_fetch_fail(fetch, at->value.data, (herdgate_cause){0});
    }
    size_t key_count, count;
    herdgate_slice *keys = list(order, "key", &key_count), *values = list(order, "value", &count);
    for (size_t at = 0; at < key_count; at++) herdgate_fetch_set_value_for(fetch, keys[at], value_of(values[at]));
    if (count > key_count) herdgate_fetch_set_value(fetch, value_of(values[0]));
    if (is_true(order, "private")) herdgate_fetch_make_private(fetch);
    if (is_true(order, "final")) herdgate_fetch_make_failure_final(fetch);
    free(keys);
    free(values);
}

static void on_cancel(void *data) {
    Fetcher *fetcher = data;
    begin_line("cancelled", "fetch", fetcher->number);
    end_line();
    herdgate_permit_free(fetcher->permit);
    end_fetcher(fetcher);
}

static void call(Caller *caller, const herdgate_fetch *parent);

static Caller *new_caller(Command *command, long index) {
    Caller *caller = allocate(1, sizeof *caller);
    *caller = (Caller){.command = retain(command), .number = index, .calls = number(command, "calls", 1)};
    if (loop) {
        caller->next = callers;
        callers = caller;
    }
    return caller;
}

static void free_caller(Caller *caller) {
    if (loop) {
        Caller **link = &callers;
        while (*link != caller) link = &(*link)->next;
        *link = caller->next;
    }
    release(caller->command);
    free(caller);
}

static void *run_caller(void *data) {
    Caller *caller = data;
    while (caller->made < caller->calls) call(caller, NULL);
    free_caller(caller);
    return NULL;
}

static void obey_orders(Fetcher *fetcher) {
    for (bool finished = false; !finished;) {
        pthread_mutex_lock(&lock);
        while (!fetcher->orders) pthread_cond_wait(&fetcher->ordered, &lock);
        Command *order = fetcher->orders;
        fetcher->orders = order->next_order;
        pthread_mutex_unlock(&lock);
        if ((finished = is(order, "finish"))) {
            finish(fetcher->fetch, order);
        } else {
            run_caller(new_caller(order, 0));
        }
        release(order);
    }
    end_fetcher(fetcher);
}

static void ask_origin(void *command, const herdgate_fetch *fetch) {
    Fetcher *fetcher = allocate(1, sizeof *fetcher);
    pthread_mutex_lock(&lock);
    *fetcher = (Fetcher){.number = ++last_fetcher, .fetch = fetch, .next = fetchers};
    pthread_cond_init(&fetcher->ordered, NULL);
    fetchers = fetcher;
    pthread_mutex_unlock(&lock);

    herdgate_entry previous = herdgate_fetch_previous(fetch);
    begin_line("fetching", "fetch", fetcher->number);
    printf("\tcall=%s\tremaining=%" PRIu64, field(command, "id"), herdgate_fetch_remaining_ms(fetch));
    for (size_t at = 0; at < herdgate_fetch_key_count(fetch); at++) put(stdout, "key", herdgate_fetch_key(fetch, at));
    put_entry("previous", &previous);
    end_line();
    herdgate_entry_free(&previous);

    if (loop) {
        fetcher->permit = herdgate_fetch_defer(fetch, (herdgate_canceller){on_cancel, fetcher, NULL});
    } else {
        obey_orders(fetcher);
    }
}

static void on_complete(void *data, const herdgate_outcome *outcome) {
    Caller *caller = data;
    reply(caller->command, outcome);
    if (caller->made < caller->calls) {
        call(caller, NULL);
    } else {
        free_caller(caller);
    }
}

// Makes the caller's next call, in the agent's mode.
static void call(Caller *caller, const herdgate_fetch *parent) {
    Command *command = caller->command;
    size_t count, value_count, tag_count;
    herdgate_slice *keys = list(command, "key", &count), *values = list(command, "value", &value_count);
    herdgate_slice *tags = list(command, "tag", &tag_count);
    herdgate_item *items = allocate(count, sizeof *items);
    herdgate_request *requests = allocate(count, sizeof *requests);
    for (size_t at = 0; at < count; at++) requests[at].key = keys[at];
    for (size_t at = 0; at < value_count; at++) items[at] = (herdgate_item){keys[at], value_of(values[at])};
    char *numbered = allocate(keys[0].len + 20, 1);
    if (is_true(command, "numbered")) {
        sprintf(numbered, "%s%ld", keys[0].data, caller->number * caller->calls + caller->made);
        keys[0] = herdgate_str(numbered);
    }
    caller->made++;

    herdgate_options given;
    herdgate_options_init(&given, sizeof given);
    given.settings = settings_of(command, &given.setting_count);
    given.tags = list(command, "opt.tags", &given.tag_count);
    given.parent = parent;
    const herdgate_options *options = given.setting_count || given.tag_count || parent ? &given : NULL;

    herdgate_entry *entries = allocate(count, sizeof *entries);
    herdgate_outcome out = {.entries = entries};
    herdgate_error *error = NULL;
    herdgate_completion done = {on_complete, caller, NULL};
#define FETCHER ((herdgate_fetcher){ask_origin, retain(command), release})
#define ON(verb, name, output, ...)                                                                                    \
    if (is(command, verb) && loop) caller->call = herdgate_##name##_async(loop, __VA_ARGS__, done);                    \
    if (is(command, verb) && !loop) herdgate_##name(__VA_ARGS__, output, &error)
    ON("fetch", get_or_fetch, entries, cache, keys[0], options, FETCHER);
    ON("refresh", refresh, entries, cache, keys[0], options, FETCHER);
    ON("fetch_many", get_or_fetch_many, entries, cache, requests, count, options, FETCHER);
    ON("get", get, entries, cache, keys[0], options);
    ON("get_many", get_many, entries, cache, keys, count, options);
    ON("set", set, &out.flag, cache, keys[0], items[0].value, options);
    ON("set_many", set_many, &out.flag, cache, items, count, options);
    ON("add", add, &out.flag, cache, keys[0], items[0].value, options);
    ON("incr", incr, &out.count, cache, keys[0], number(command, "delta", 1), options);
    ON("touch", touch, &out.flag, cache, keys[0], options);
    ON("delete", delete, &out.flag, cache, keys[0]);
    ON("delete_many", delete_many, &out.flag, cache, keys, count);
    ON("invalidate_tags", invalidate_tags, &out.flag, cache, tags, tag_count);
    ON("expire", expire, &out.flag, cache, keys[0]);
    ON("expire_tags", expire_tags, &out.flag, cache, tags, tag_count);
    ON("clear", clear, &out.flag, cache);
    if (is(command, "flush") || is(command, "close")) {
        if (loop) (is(command, "flush") ? herdgate_flush_async : herdgate_close_async)(loop, cache, done);
        if (!loop) (is(command, "flush") ? herdgate_flush : herdgate_close)(cache, &error);
    }
    out.error = error;
    if (!loop) reply(command, &out);

    herdgate_error_free(error);
    for (size_t at = 0; at < count; at++) herdgate_entry_free(&entries[at]);
    void *made[] = {keys, values, tags, items, requests, numbered, entries, (void *)given.settings, (void *)given.tags};
    for (size_t at = 0; at < sizeof made / sizeof *made; at++) free(made[at]);
}

static void start_callers(Command *command) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 20);
    pthread_attr_setdetachstate(&small, PTHREAD_CREATE_DETACHED);
    for (long index = 0; index < number(command, "callers", 1); index++) {
        pthread_t thread;
        if (loop) call(new_caller(command, index), NULL);
        if (!loop && pthread_create(&thread, &small, run_caller, new_caller(command, index))) abort();
    }
    pthread_attr_destroy(&small);
}

static void order_fetcher(long wanted, Command *order) {
    pthread_mutex_lock(&lock);
    Fetcher *fetcher = *find_fetcher(wanted);
    if (fetcher && !loop) {
        Command **last = &fetcher->orders;
        while (*last) last = &(*last)->next_order;
        *last = retain(order);
        pthread_cond_signal(&fetcher->ordered);
    }
    pthread_mutex_unlock(&lock);
    if (!fetcher || !loop) return;
    if (is(order, "finish")) {
        finish(fetcher->fetch, order);
        herdgate_permit_complete(fetcher->permit);
        end_fetcher(fetcher);
    } else {
        call(new_caller(order, 0), fetcher->fetch);
    }
}

static void on_log(void *unused, herdgate_log_level level, const char *message) {
    (void)unused;
    pthread_mutex_lock(&lock);
    put(logs, "level", herdgate_str((const char *[]){"", "error", "warn", "info", "debug"}[level]));
    put(logs, "message", herdgate_str(message));
    pthread_mutex_unlock(&lock);
}

static void take_logs(bool print) {
    pthread_mutex_lock(&lock);
    if (logs) fclose(logs);
    if (print) fputs(log_text, stdout);
    free(log_text);
    logs = open_memstream(&log_text, &log_size);
    pthread_mutex_unlock(&lock);
}

static void open_cache(const Command *command) {
    herdgate_cache_free(cache);
    cache = NULL;
    take_logs(false);
    herdgate_config config;
    herdgate_options defaults;
    herdgate_config_init(&config, sizeof config);
    herdgate_options_init(&defaults, sizeof defaults);
    config.logger.log = on_log;
    config.settings = settings_of(command, &config.setting_count);
    defaults.tags = list(command, "opt.tags", &defaults.tag_count);
    size_t count;
    herdgate_slice *given = list(command, "opt.secret", &count);
    const char **secrets = allocate(count, sizeof *secrets);
    for (size_t at = 0; at < count; at++) secrets[at] = given[at].data;
    if (count) config.secret = secrets[0];
    config.fallback_secrets = secrets + 1;
    config.fallback_secret_count = count ? count - 1 : 0;
    herdgate_error *error = NULL;
    herdgate_cache_new(&config, &defaults, &cache, &error);
    begin_reply(command, error);
    end_line();
    herdgate_error_free(error);
    void *made[] = {given, secrets, (void *)config.settings, (void *)defaults.tags};
    for (size_t at = 0; at < sizeof made / sizeof *made; at++) free(made[at]);
}

static void answer_at_once(const Command *command) {
    begin_reply(command, NULL);
    if (is(command, "stats")) {
        size_t count = herdgate_cache_stats(cache, NULL, 0);
        herdgate_stat *stats = allocate(count, sizeof *stats);
        herdgate_cache_stats(cache, stats, count);
        for (herdgate_stat *at = stats; at < stats + count; at++) {
            printf("\t%.*s=%" PRIu64, (int)at->name.len, at->name.data, at->value);
        }
        free(stats);
    } else if (is(command, "health")) {
        herdgate_health health;
        herdgate_cache_health(cache, &health, sizeof health);
        put_flag("ok", health.ok);
        put_flag("closed", health.closed);
        put_flag("bus_alive", health.bus_alive);
        printf("\tredis=%s\tqueued_invalidations=%zu", health.redis, health.queued_invalidations);
        if (*health.error) put(stdout, "error", herdgate_str(health.error));
    } else if (is(command, "logs")) {
        take_logs(true);
    } else if (is(command, "advance_clock")) {
        herdgate_cache_advance_clock(cache, (uint64_t)number(command, "ms", 0));
    } else {
        printf("\tvalue=%lld", (long long)time(NULL));
    }
    end_line();
}

static void obey(Command *command) {
    if (is(command, "open")) {
        open_cache(command);
    } else if (is(command, "finish") || field(command, "inside")) {
        order_fetcher(number(command, "fetch", number(command, "inside", 0)), command);
    } else if (is(command, "cancel")) {
        for (Caller *at = callers; at; at = at->next) {
            if (number(at->command, "id", 0) == number(command, "call", -1)) herdgate_loop_cancel(loop, at->call);
        }
    } else if (is(command, "stats") || is(command, "health") || is(command, "logs") ||
               strstr(command->verb, "_clock")) {
        answer_at_once(command);
    } else {
        start_callers(command);
    }
    release(command);
}

int main(int argc, char **argv) {
    if (argc != 2 || (strcmp(argv[1], "async") == 0 && herdgate_loop_new(&loop, NULL) != HERDGATE_OK)) return 2;
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0}, {herdgate_loop_fd(loop), POLLIN, 0}};
    enum { CHUNK = 1 << 16 };
    char *input = NULL;
    for (size_t size = 0;;) {
        poll(watched, 2, -1);
        herdgate_loop_run(loop, 0);
        if (!watched[0].revents) continue;
        if (!(input = realloc(input, size + CHUNK))) abort();
        ssize_t got = read(STDIN_FILENO, input + size, CHUNK);
        if (got <= 0) break;
        char *line = input, *unsearched = input + size, *end = unsearched + got;
        for (char *feed; (feed = memchr(unsearched, '\n', (size_t)(end - unsearched))); line = unsearched = feed + 1) {
            obey(parse(line, (size_t)(feed - line)));
        }
        size = (size_t)(end - line);
        if (line != input) memmove(input, line, size);
    }
    free(input);
    return 0;
}
