/*
 * Threefry-2x32 with 20 rounds: Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as
 * 1, 2, 3" (2011). Whoever includes this sets THREEFRY_LANES, the counters in a vector.
 */
#ifndef TGI_OPS_THREEFRY_H
#define TGI_OPS_THREEFRY_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Each round waits for the last, so several vectors of counters go side by side. */
enum { LANES = THREEFRY_LANES, WAYS = 4, BLOCKS = LANES * WAYS };
typedef uint32_t lanes __attribute__((vector_size(LANES * sizeof(uint32_t))));

#define EACH_WAY _Pragma("GCC unroll 4") for (int way = 0; way < WAYS; way++)

static inline void draw(const uint32_t key[2], uint64_t counter, uint32_t words[2 * BLOCKS]) {
    static const uint8_t rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    const uint32_t parity = key[0] ^ key[1] ^ 0x1bd11bdaU;
    const uint32_t schedule[] = {key[0], key[1], parity, key[0], key[1], parity, key[0]};
    static const uint32_t places[] = {0, 1, 2, 3, 4, 5, 6, 7};
    lanes first, low[WAYS], high[WAYS];
    memcpy(&first, places, sizeof first);
    first += (uint32_t)counter;
    EACH_WAY {
        const lanes count = first + (uint32_t)(way * LANES);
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
    uint32_t lows[BLOCKS], highs[BLOCKS];
    memcpy(lows, low, sizeof lows);
    memcpy(highs, high, sizeof highs);
    for (ptrdiff_t i = 0; i < BLOCKS; i++) {
        words[2 * i] = lows[i];
        words[2 * i + 1] = highs[i];
    }
}

/* As `tgi_threefry`. */
static inline void threefry(const uint32_t key[2], uint64_t counter, uint32_t *words,
                            int64_t count) {
    uint32_t last[2 * BLOCKS];
    for (int64_t i = 0; i < count; i += (int64_t)2 * BLOCKS, counter += BLOCKS) {
        const bool fits = count - i >= (int64_t)2 * BLOCKS;
        draw(key, counter, fits ? words + i : last);
        if (!fits)
            memcpy(words + i, last, (size_t)(count - i) * sizeof *words);
    }
}

#endif
