/*
 * A stable sort of each lane's keys, into entries. The keys of a sort node need BITS_AS, an integer
 * type, IS_UNSIGNED, and INFINITE: the bits of infinity, or 0. Other keys are indices.
 */

typedef struct entry {
    int64_t key, turn;
} entry;

enum { RUN = TGI_SORTED_RUN, RANKED = TGI_RANKED_ENTRIES, HELPERS = TGI_GROUP_SIZE / RANKED };

#ifdef BITS_AS
/* A float comes as the integer of its size. Both zeros get one key, and so does every NaN. */
FUNCTION int64_t key_of(BITS_AS bits, bool is_descending) {
    const uint64_t top = (uint64_t)1 << (8 * sizeof bits - 1);
    const int64_t size = (int64_t)((uint64_t)bits & (top - 1));
    const int64_t key = IS_UNSIGNED       ? (int64_t)((uint64_t)bits - top)
                        : !INFINITE       ? (int64_t)bits
                        : size > INFINITE ? (int64_t)(top - 1)
                        : bits < 0        ? -size
                                          : size;
    return is_descending ? ~key : key;
}
#define KEY_AT(offset) key_of(POINTER(const BITS_AS, keys)[offset], args.is_descending)
#else
#define KEY_AT(offset)                                                                             \
    checked_index(POINTER(const int64_t, keys)[offset], args.size, POINTER(tgi_fault, fault),      \
                  args.step)
#endif

FUNCTION bool precedes(int64_t key, int64_t other, bool wins_ties) {
    return wins_ties ? key <= other : key < other;
}

/* How many of `count` sorted entries precede `key`. */
FUNCTION int64_t count_before(GLOBAL const entry *entries, int64_t count, int64_t key,
                              bool win_ties) {
    int64_t low = 0;
    while (low < count) {
        const int64_t middle = (low + count) >> 1;
        if (precedes(entries[middle].key, key, win_ties))
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* A group finds where RANKED entries belong in their run, by counting those that come first. */
KERNEL(sort_runs, tgi_sort_arguments) {
    SHARED int64_t keys[RUN];
    SHARED int ranks[HELPERS][RANKED];
    int64_t lane = GROUP_INDEX, offset = 0;
    const int64_t first = split_off(&lane, (args.count + RANKED - 1) / RANKED) * RANKED;
    const int64_t start = first / RUN * RUN;
    const int length = (int)smaller(RUN, args.count - start);
    locate(&args.lanes, &args.lane_strides, 1, lane, &offset);
    for (int i = THREAD_INDEX; i < length; i += TGI_GROUP_SIZE)
        keys[i] = KEY_AT(offset + (start + i) * args.key_stride);
    BARRIER();
    const int slot = THREAD_INDEX % RANKED, helper = THREAD_INDEX / RANKED;
    const int own = (int)(first - start) + slot;
    const int64_t key = own < length ? keys[own] : 0;
    int rank = 0;
    for (int i = helper; i < length; i += HELPERS)
        rank += precedes(keys[i], key, i < own);
    ranks[helper][slot] = rank;
    BARRIER();
    if (helper || own >= length)
        return;
    for (int i = 1; i < HELPERS; i++)
        rank += ranks[i][slot];
    const entry found = {key, start + own};
    POINTER(entry, sorted)[lane * args.count + start + rank] = found;
}

KERNEL(merge_runs, tgi_sort_arguments) {
    int64_t lane = GLOBAL_INDEX;
    const int64_t at = split_off(&lane, args.count);
    if (lane >= args.lanes.count)
        return;
    GLOBAL const entry *runs = POINTER(const entry, runs) + lane * args.count;
    const entry own = runs[at];
    const int64_t start = at & -args.run_length, other = start ^ args.run_length;
    const int64_t rank = at - start +
                         count_before(runs + other, smaller(args.run_length, args.count - other),
                                      own.key, other < start);
    POINTER(entry, sorted)[lane * args.count + smaller(start, other) + rank] = own;
}

#ifdef BITS_AS
/* The results are dense [lanes / inner, kept, inner]. */
KERNEL(keep_first, tgi_sort_arguments) {
    const int64_t index = GLOBAL_INDEX;
    if (index >= args.lanes.count * args.kept)
        return;
    int64_t outer = index, offset = 0;
    const int64_t within = split_off(&outer, args.inner), rank = split_off(&outer, args.kept);
    const int64_t lane = outer * args.inner + within;
    const int64_t turn = POINTER(const entry, sorted)[lane * args.count + rank].turn;
    locate(&args.lanes, &args.lane_strides, 1, lane, &offset);
    POINTER(BITS_AS, values)[index] = POINTER(const BITS_AS, keys)[offset + turn * args.key_stride];
    POINTER(int64_t, indices)[index] = turn;
}
#endif
