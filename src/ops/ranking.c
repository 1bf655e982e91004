/* A stable radix sort from the highest digit, of just the elements that can still come first. */
#include "ops/ranking.h"

#define BY_WIDTH static inline __attribute__((always_inline))

enum { FEW = 24, MOST_DIGIT_BITS = 11, BLOCK = 16 };
/* A short lane, and the comparisons that selecting from it may take. */
enum { SHORT_LANE = 64, FEW_COMPARISONS = 384 };

typedef struct entry {
    uint64_t key;
    int64_t index;
} entry;

/* Into the `count` that are in order. */
static inline void insert(entry *entries, int64_t count, entry moving) {
    for (; count && moving.key < entries[count - 1].key; count--)
        entries[count] = entries[count - 1];
    entries[count] = moving;
}

/* Finds the least key that is left, `wanted` times, which takes no branch on the keys. */
static void select_few(entry *restrict to, entry *entries, int64_t count, int64_t wanted) {
    for (uint64_t left = UINT64_MAX; wanted; wanted--, to++) {
        int64_t best = __builtin_ctzll(left);
        uint64_t least = UINT64_MAX;
        for (int64_t i = 0; i < count; i++) {
            best = entries[i].key < least ? i : best;
            least = entries[i].key < least ? entries[i].key : least;
        }
        to->index = best;
        entries[best].key = UINT64_MAX;
        left ^= (uint64_t)1 << best;
    }
}

/* Orders by the digit `(key - lowest) >> shift`. Its counts stay off the stack of the recursion. */
static __attribute__((noinline)) void distribute(entry *entries, entry *spare, int64_t count,
                                                 uint64_t lowest, int shift, size_t digits) {
    int64_t starts[1 << MOST_DIGIT_BITS];
    memset(starts, 0, digits * sizeof *starts);
    for (int64_t i = 0; i < count; i++) {
        spare[i] = entries[i];
        starts[(entries[i].key - lowest) >> shift]++;
    }
    for (int64_t digit = 0, total = 0; digit < (int64_t)digits; digit++) {
        total += starts[digit];
        starts[digit] = total - starts[digit];
    }
    for (int64_t i = 0; i < count; i++)
        entries[starts[(spare[i].key - lowest) >> shift]++] = spare[i];
}

/*
 * Brings each entry that belongs before `wanted` to within FEW of its place. Each level takes 5
 * bits or more off the range of the keys, which bounds the depth.
 */
static void sort_roughly(entry *entries, entry *spare, int64_t count, int64_t wanted) {
    uint64_t lowest = UINT64_MAX, highest = 0;
    for (int64_t i = 0; i < count; i++) {
        lowest = entries[i].key < lowest ? entries[i].key : lowest;
        highest = entries[i].key > highest ? entries[i].key : highest;
    }
    if (lowest == highest)
        return;
    const int64_t bits = tgi_min(64 - __builtin_clzll((uint64_t)count), MOST_DIGIT_BITS);
    const int shift = (int)tgi_max(64 - __builtin_clzll(highest - lowest) - bits, 0);
    distribute(entries, spare, count, lowest, shift, ((highest - lowest) >> shift) + 1);
    for (int64_t first = 0; first < wanted && first + FEW < count; first++) {
        const uint64_t digit = (entries[first].key - lowest) >> shift;
        int64_t end = first + FEW;
        if ((entries[end].key - lowest) >> shift != digit)
            continue;
        while (end < count && (entries[end].key - lowest) >> shift == digit)
            end++;
        sort_roughly(entries + first, spare, end - first, wanted - first);
        first = end - 1;
    }
}

/* Puts the first `wanted` in order. There is room for as many entries again. */
static void sort_first(entry *entries, int64_t count, int64_t wanted) {
    if (count > FEW)
        sort_roughly(entries, entries + count, count, wanted);
    for (int64_t i = 1; i < tgi_min(count, wanted + FEW); i++)
        insert(entries, i, entries[i]);
}

/*
 * An element's bits, moved to the top of a word, give a key whose unsigned order is the one wanted.
 * The plain key is right but for NaN and -0.
 */
typedef struct keying {
    uint64_t flipped, flipped_if_negative;
    uint64_t infinity; /* its bits; 0 for integers */
    uint64_t last;     /* the highest plain key that is not a NaN's */
    uint64_t of_nan;
} keying;

static const uint64_t sign = (uint64_t)1 << 63;

static inline uint64_t plain_key(uint64_t bits, const keying *keys) {
    return bits ^ keys->flipped ^ (-(bits >> 63) & keys->flipped_if_negative);
}

static keying keying_of(tg_dtype dtype, bool descending) {
    const uint64_t reversal = descending ? UINT64_MAX : 0;
    if (!tg_dtype_is_float(dtype))
        return (keying){reversal ^ (tgi_dtype_is_signed(dtype) ? sign : 0), 0, 0, UINT64_MAX};
    const int exponent_bits = dtype == TG_F64 ? 11 : dtype == TG_F16 ? 5 : 8;
    keying keys = {reversal ^ sign, ~sign, sign - (sign >> exponent_bits), 0, ~reversal};
    keys.last = plain_key(keys.infinity | (reversal & sign), &keys);
    return keys;
}

BY_WIDTH uint64_t top_bits(const char *from, int64_t width) {
    return width == 8   ? *(const uint64_t *)from
           : width == 4 ? (uint64_t) * (const uint32_t *)from << 32
           : width == 2 ? (uint64_t) * (const uint16_t *)from << 48
                        : (uint64_t) * (const uint8_t *)from << 56;
}

BY_WIDTH uint64_t key_at(const char *element, const keying *keys, int64_t width) {
    const uint64_t bits = top_bits(element, width);
    if (keys->infinity && (bits & ~sign) - 1 >= keys->infinity)
        return bits & ~sign ? keys->of_nan : keys->flipped;
    return plain_key(bits, keys);
}

/* Whether all of a dense block surely has keys past `limit`. Compilers vectorize it. */
BY_WIDTH bool is_all_past(const char *block, const keying *keys, uint64_t limit, int64_t width) {
    const uint32_t flipped = (uint32_t)(keys->flipped >> 32), low = (uint32_t)(limit >> 32) + 1;
    const uint32_t if_negative = (uint32_t)(keys->flipped_if_negative >> 32);
    const uint32_t span = (uint32_t)(keys->last >> 32) - low;
    uint32_t passes = 0;
    for (int i = 0; i < BLOCK; i++) {
        const uint32_t bits = width == 4 ? ((const uint32_t *)block)[i]
                                         : (uint32_t)((const uint16_t *)block)[i] << 16;
        passes |= -(uint32_t)((bits ^ flipped ^ (-(bits >> 31) & if_negative)) - low > span);
    }
    return !passes;
}

static bool selects(const tgi_ranking *job) {
    return job->size <= SHORT_LANE && job->size * job->length <= FEW_COMPARISONS;
}

/* How many entries a lane gathers before it sorts them. */
static int64_t room_of(const tgi_ranking *job) {
    return selects(job) ? job->size : job->length + tgi_min(job->length, job->size - job->length);
}

size_t tgi_ranking_scratch_size(const tgi_ranking *job) {
    int64_t bytes = 0;
    return tgi_mul(tgi_max(room_of(job), SHORT_LANE) / 2 + 1, TGI_ALIGNMENT, &bytes) ? (size_t)bytes
                                                                                     : SIZE_MAX;
}

/* The next element from `at` on whose key may be below `limit`, or else `size`. */
BY_WIDTH int64_t find_candidate(const char *x, int64_t step, int64_t at, int64_t size,
                                const keying *keys, uint64_t limit, int64_t width) {
    for (; at < size; at++) {
        const uint64_t key = plain_key(top_bits(x + at * step, width), keys);
        if (key < limit || key > keys->last)
            break;
    }
    return at;
}

/* The same, but passing over whole blocks where it can. */
static inline int64_t skip_to_candidate(const char *x, int64_t step, int64_t at, int64_t size,
                                        const keying *keys, uint64_t limit, int64_t width) {
    if (width == 8)
        return find_candidate(x, step, at, size, keys, limit, 8);
    const bool skips = width > 1 && step == width && limit >> 32 < keys->last >> 32;
    for (;;) {
        const int64_t end = skips ? tgi_min((at + BLOCK) & -BLOCK, size) : size;
        at = width == 4 ? find_candidate(x, step, at, end, keys, limit, 4)
                        : find_candidate(x, step, at, end, keys, limit, 2 - (width == 1));
        if (at < end || end == size)
            return at;
        while (at + BLOCK <= size && (width == 4 ? is_all_past(x + at * 4, keys, limit, 4)
                                                 : is_all_past(x + at * 2, keys, limit, 2)))
            at += BLOCK;
    }
}

/* Gives the first `length` of the lane at `x`, in order. */
static const entry *rank_lane(const tgi_ranking *job, const char *x, keying keys, entry *entries,
                              int64_t width) {
    const int64_t step = job->inner * width, size = job->size, length = job->length;
    const int64_t room = room_of(job);
    for (int64_t i = 0; i < room; i++)
        entries[i] = (entry){key_at(x + i * step, &keys, width), i};
    if (selects(job)) {
        select_few(entries + room, entries, room, length);
        return entries + room;
    }
    sort_first(entries, room, length);
    /* Of the rest, only what beats the last that is kept matters. */
    int64_t count = length;
    for (int64_t at = room; at < size; at++) {
        const uint64_t limit = entries[length - 1].key;
        at = skip_to_candidate(x, step, at, size, &keys, limit, width);
        const entry next = {at < size ? key_at(x + at * step, &keys, width) : limit, at};
        if (next.key >= limit)
            continue;
        if (length < FEW) {
            insert(entries, length - 1, next);
            continue;
        }
        entries[count++] = next;
        if (count == room) {
            sort_first(entries, room, length);
            count = length;
        }
    }
    if (count > length)
        sort_first(entries, count, length);
    return entries;
}

/* Where the bools are that come first, and then the others. This is how to find what is not zero.
 */
static const entry *rank_bools(const tgi_ranking *job, const char *x, entry *entries) {
    const int64_t step = job->inner, size = job->size, length = job->length;
    int64_t count = 0;
    for (bool wanted = job->descending; count < length; wanted = !wanted) {
        for (int64_t i = 0; i < size && count < length;) {
            uint64_t word = 1;
            const int64_t end = tgi_min(i + (int64_t)sizeof word, size);
            if (wanted && step == 1 && end < size)
                memcpy(&word, x + i, sizeof word);
            for (; word && i < end; i++) {
                entries[count].index = i;
                count += (x[i * step] != 0) == wanted;
            }
            i = end;
        }
    }
    return entries;
}

static void copy_element(char *to, const char *from, int64_t width) {
    if (width == 4)
        memcpy(to, from, 4);
    else if (width == 8)
        memcpy(to, from, 8);
    else if (width == 2)
        memcpy(to, from, 2);
    else
        *to = *from;
}

void tgi_rank_lanes(void *context, int64_t begin, int64_t end, void *scratch) {
    const tgi_ranking *job = context;
    const int64_t width = (int64_t)tg_dtype_size(job->dtype);
    const int64_t inner = job->inner, length = job->length;
    const keying keys = keying_of(job->dtype, job->descending);
    for (int64_t lane = begin; lane < end; lane++) {
        const int64_t column = inner > 1 ? lane % inner : 0, outer = lane - column;
        const char *x = job->x + (outer * job->size + column) * width;
        const entry *first = job->dtype == TG_BOOL ? rank_bools(job, x, scratch)
                                                   : rank_lane(job, x, keys, scratch, width);
        for (int64_t i = 0, at = outer * length + column; i < length; i++, at += inner) {
            job->indices[at] = first[i].index;
            copy_element(job->values + at * width, x + first[i].index * inner * width, width);
        }
    }
}
