// Reading and writing the lines of the agents' protocol, for tests/agents/c_agent.c.
#ifndef AGENT_LINES_H
#define AGENT_LINES_H

#include <herdgate.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    herdgate_slice value; // Also NUL-terminated.
} Field;

// A line from the test, shared by its callers and their fetchers.
typedef struct Command {
    atomic_int references;
    char *verb; // Owns the text that the fields point into.
    Field *fields;
    size_t field_count;
    struct Command *next_order;
} Command;

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) abort();
    return memory;
}

static herdgate_slice unescape(char *text) {
    char *out = text;
    for (const char *in = text; *in; in++) {
        if (*in == '%') {
            *out++ = (char)strtol((char[]){in[1], in[2], 0}, NULL, 16);
            in += 2;
        } else {
            *out++ = *in;
        }
    }
    *out = 0;
    return (herdgate_slice){text, (size_t)(out - text)};
}

static Command *parse(const char *line, size_t length) {
    Command *command = allocate(1, sizeof *command);
    size_t tabs = 0;
    for (size_t at = 0; at < length; at++) tabs += line[at] == '\t';
    command->references = 1;
    command->fields = allocate(tabs, sizeof(Field));
    char *rest;
    command->verb = strtok_r(strndup(line, length), "\t", &rest);
    for (char *name; (name = strtok_r(NULL, "\t", &rest));) {
        char *equals = strchr(name, '=');
        *equals = 0;
        command->fields[command->field_count++] = (Field){name, unescape(equals + 1)};
    }
    return command;
}

static Command *retain(Command *command) {
    command->references++;
    return command;
}

static void release(void *data) {
    Command *command = data;
    if (--command->references > 0) return;
    free(command->verb);
    free(command->fields);
    free(command);
}

static bool is(const Command *command, const char *verb) { return strcmp(command->verb, verb) == 0; }

static const char *field(const Command *command, const char *name) {
    for (size_t at = 0; at < command->field_count; at++) {
        if (strcmp(command->fields[at].name, name) == 0) return command->fields[at].value.data;
    }
    return NULL;
}

static long number(const Command *command, const char *name, long otherwise) {
    const char *text = field(command, name);
    return text ? atol(text) : otherwise;
}

static bool is_true(const Command *command, const char *name) {
    const char *text = field(command, name);
    return text && strcmp(text, "true") == 0;
}

// Every field of that name, in an array to free.
static herdgate_slice *list(const Command *command, const char *name, size_t *count) {
    herdgate_slice *all = allocate(command->field_count, sizeof *all);
    *count = 0;
    for (size_t at = 0; at < command->field_count; at++) {
        if (strcmp(command->fields[at].name, name) == 0) all[(*count)++] = command->fields[at].value;
    }
    return all;
}

// The name of an option that is passed on as text, or NULL.
static const char *option_name(const Field *given) {
    bool is_list = strcmp(given->name, "opt.tags") == 0 || strcmp(given->name, "opt.secret") == 0;
    return strncmp(given->name, "opt.", 4) == 0 && !is_list ? given->name + 4 : NULL;
}

static herdgate_setting *settings_of(const Command *command, size_t *count) {
    herdgate_setting *all = allocate(command->field_count, sizeof *all);
    *count = 0;
    for (const Field *at = command->fields; at < command->fields + command->field_count; at++) {
        if (option_name(at)) all[(*count)++] = (herdgate_setting){option_name(at), at->value.data};
    }
    return all;
}

static herdgate_slice value_of(herdgate_slice json) { return strcmp(json.data, "null") ? json : herdgate_not_found(); }

static void put(FILE *out, const char *name, herdgate_slice value) {
    fprintf(out, "\t%s=", name);
    for (const char *at = value.data; at < value.data + value.len; at++) {
        if (*at == '%' || *at == '\t' || *at == '\n' || *at == '\r') {
            fprintf(out, "%%%02X", *at);
        } else {
            putc_unlocked(*at, out);
        }
    }
}

static void put_entry(const char *name, const herdgate_entry *entry) {
    if (entry->present)
        put(stdout, name, entry->found ? (herdgate_slice){entry->data, entry->len} : herdgate_str("null"));
}

static void put_flag(const char *name, bool flag) { printf("\t%s=%s", name, flag ? "true" : "false"); }

static void begin_line(const char *verb, const char *name, long value) {
    flockfile(stdout);
    printf("%s\t%s=%ld", verb, name, value);
}

static void end_line(void) {
    putchar('\n');
    fflush(stdout);
    funlockfile(stdout);
}

#endif
