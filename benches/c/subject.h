// What turns.c needs of the interface that it times.
#ifndef SUBJECT_H
#define SUBJECT_H

#include <herdgate.h>

#ifdef __cplusplus
extern "C" {
#endif

void require(bool holds, const char *problem);

// Returns the subject's settings.
const char *open_cache(void);
// Sets the key, and checks that a hit returns the value.
void store(herdgate_slice key, herdgate_slice value);
// Goes round the keys, from `first`.
void hit_keys(const herdgate_slice *keys, size_t key_count, size_t first, size_t calls);

#ifdef __cplusplus
}
#endif

#endif
