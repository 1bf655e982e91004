#include "ops/random.h"

#define THREEFRY_LANES 4
#include "ops/threefry.h"

void tgi_threefry(const uint32_t key[2], uint64_t counter, uint32_t *words, int64_t count) {
    threefry(key, counter, words, count);
}
