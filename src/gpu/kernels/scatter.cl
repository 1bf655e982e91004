/*
 * Scatters, without atomics: each lane's indices are sorted, and each element of the result then
 * takes its own updates in their order. Needs DTYPE, IS_SUM, and TOTAL, the type to add in.
 */

typedef struct entry {
    int64_t place, turn;
} entry;

enum { RUN = TGI_SORTED_RUN, RANKED = TGI_RANKED_ENTRIES, HELPERS = TGI_GROUP_SIZE / RANKED };

#define PLACE_AT(offset, turn)                                                                     \
    checked_index(POINTER(const int64_t, indices)[(offset) + (turn)*args.index_stride], args.size, \
                  POINTER(tgi_fault, fault), args.step)

/* How many of `count` sorted entries have a place below `place`. */
FUNCTION int64_t count_below(GLOBAL const entry *entries, int64_t count, int64_t place) {
    int64_t low = 0;
    while (low < count) {
        const int64_t middle = (low + count) >> 1;
        if (entries[middle].place < place)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* A group finds where RANKED entries belong in their run, by counting those that come first. */
KERNEL(sort_runs, tgi_scatter_arguments) {
    SHARED int64_t places[RUN];
    SHARED int ranks[HELPERS][RANKED];
    int64_t lane = GROUP_INDEX, offset = 0;
    const int64_t first = split_off(&lane, (args.count + RANKED - 1) / RANKED) * RANKED;
    const int64_t start = first / RUN * RUN;
    const int length = (int)smaller(RUN, args.count - start);
    locate(&args.lanes, &args.lane_strides, 1, lane, &offset);
    for (int i = THREAD_INDEX; i < length; i += TGI_GROUP_SIZE)
        places[i] = PLACE_AT(offset, start + i);
    BARRIER();
    const int slot = THREAD_INDEX % RANKED, helper = THREAD_INDEX / RANKED;
    const int own = (int)(first - start) + slot;
    const int64_t place = own < length ? places[own] : 0;
    int rank = 0;
    for (int i = helper; i < length; i += HELPERS)
        rank += places[i] < place + (i < own);
    ranks[helper][slot] = rank;
    BARRIER();
    if (helper || own >= length)
        return;
    for (int i = 1; i < HELPERS; i++)
        rank += ranks[i][slot];
    const entry found = {place, start + own};
    POINTER(entry, sorted)[lane * args.count + start + rank] = found;
}

KERNEL(merge_runs, tgi_scatter_arguments) {
    int64_t lane = GLOBAL_INDEX;
    const int64_t at = split_off(&lane, args.count);
    if (lane >= args.lanes.count)
        return;
    GLOBAL const entry *runs = POINTER(const entry, runs) + lane * args.count;
    const entry own = runs[at];
    const int64_t start = at & -args.run_length, other = start ^ args.run_length;
    const int64_t rank = at - start +
                         count_below(runs + other, smaller(args.run_length, args.count - other),
                                     own.place + (other < start));
    POINTER(entry, sorted)[lane * args.count + smaller(start, other) + rank] = own;
}

KERNEL(scatter, tgi_scatter_arguments) {
    const int64_t index = GLOBAL_INDEX;
    if (index >= args.walk.count)
        return;
    int64_t offsets[4]; /* of x, of the lane's updates and indices or entries, and the place */
    locate(&args.walk, args.strides, 4, index, offsets);
    GLOBAL const TYPE(DTYPE) *updates = POINTER(const TYPE(DTYPE), updates) + offsets[1];
    GLOBAL const entry *entries = POINTER(const entry, sorted) + offsets[2];
    const bool is_sorted = args.count > TGI_UNSORTED_ENTRIES;
    TYPE(DTYPE) last = POINTER(const TYPE(DTYPE), x)[offsets[0]];
    TOTAL total = LOAD(DTYPE)(last);
    for (int64_t i = is_sorted ? count_below(entries, args.count, offsets[3]) : 0; i < args.count;
         i++) {
        if ((is_sorted ? entries[i].place : PLACE_AT(offsets[2], i)) == offsets[3]) {
            last = updates[(is_sorted ? entries[i].turn : i) * args.update_stride];
            total += LOAD(DTYPE)(last);
        } else if (is_sorted) {
            break;
        }
    }
    POINTER(TYPE(DTYPE), result)[index] = IS_SUM ? STORE(DTYPE)((VALUE(DTYPE))total) : last;
}
