/*
 * Threefry-2x32 with 20 rounds: Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as
 * 1, 2, 3" (2011).
 */
#include "ops/random.h"

#include <string.h>

/* Each round waits for the last, so several vectors of counters go side by side. */
enum { LANES = 4, WAYS = 4, BLOCKS = LANES * WAYS };
typedef uint32_t lanes __attribute__((vector_size(LANES * sizeof(uint32_t))));

#define EACH_WAY _Pragma("GCC unroll 4") for (int way = 0; way < WAYS; way++)

static void draw(const uint32_t key[2], uint64_t counter, uint32_t words[2 * BLOCKS]) {
    static const uint8_t rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    const uint32_t parity = key[0] ^ key[1] ^ 0x1bd11bdaU;
    const uint32_t schedule[] = {key[0], key[1], parity, key[0], key[1], parity, key[0]};
    lanes low[WAYS], high[WAYS];
    EACH_WAY {
        const lanes count = (lanes){0, 1, 2, 3} + (uint32_t)(way * LANES) + (uint32_t)counter;
        low[way] = count + schedule[0];
        high[way] = (uint32_t)(counter >> 32) + schedule[1] - (lanes)(count < (uint32_t)counter);
    }
    for (uint32_t round = 0; round < 20;) {
        const uint32_t rotation = rotations[round % 8];
        EACH_WAY {
            low[way] += high[way];
            high[way] = (high[way] << rotation | high[way] >> (32 - rotation)) ^ low[way];
        }
        if (++round % 4)
            continue;
        EACH_WAY {
            low[way] += schedule[round / 4];
            high[way] += schedule[round / 4 + 1] + round / 4;
        }
    }
    EACH_WAY {
        const lanes a = low[way], b = high[way];
        const lanes pairs[] = {{a[0], b[0], a[1], b[1]}, {a[2], b[2], a[3], b[3]}};
        memcpy(words + (ptrdiff_t)way * 2 * LANES, pairs, sizeof pairs);
    }
}

void tgi_threefry(const uint32_t key[2], uint64_t counter, uint32_t *words, int64_t count) {
    uint32_t last[2 * BLOCKS];
    for (int64_t i = 0; i < count; i += (int64_t)2 * BLOCKS, counter += BLOCKS) {
        const bool fits = count - i >= (int64_t)2 * BLOCKS;
        draw(key, counter, fits ? words + i : last);
        if (!fits)
            memcpy(words + i, last, (size_t)(count - i) * sizeof *words);
    }
}
