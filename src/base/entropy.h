/* The system's random bytes. */
#ifndef TGI_BASE_ENTROPY_H
#define TGI_BASE_ENTROPY_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/random.h>

/* Up to 256 bytes. */
static inline bool tgi_entropy(void *bytes, size_t size) {
    return !getentropy(bytes, size);
}

#endif
