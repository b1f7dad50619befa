// What turns.c needs of the interface that it times.
#ifndef SUBJECT_H
#define SUBJECT_H

#include <herdgate.h>

#ifdef __cplusplus
extern "C" {
#endif

void require(bool holds, const char *problem);

// `redis` may be empty. Returns the subject's settings.
const char *open_cache(const char *redis);
// Makes a call, which connects, and returns whether the cache is healthy.
bool is_connected(void);
// Sets the key, with itself as its tag if `is_tagged`, and checks that a hit returns the value.
void store(herdgate_slice key, herdgate_slice value, bool is_tagged);
// Goes round the keys, from `first`.
void hit_keys(const herdgate_slice *keys, size_t key_count, size_t first, size_t calls);
// Reads a missing key through to an origin that has `value`, and checks that it is fetched and returned.
void fill(herdgate_slice key, herdgate_slice value);

#ifdef __cplusplus
}
#endif

#endif
