/*
 * Scatters, without atomics: each lane's indices are sorted, and each element of the result then
 * takes its own updates in their order. Needs sort.cl, DTYPE, IS_SUM, and TOTAL to add in.
 */

#define PLACE_AT(offset, turn)                                                                     \
    checked_index(POINTER(const int64_t, indices)[(offset) + (turn)*args.index_stride], args.size, \
                  POINTER(tgi_fault, fault), args.step)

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
    for (int64_t i = is_sorted ? count_before(entries, args.count, offsets[3], false) : 0;
         i < args.count; i++) {
        if ((is_sorted ? entries[i].key : PLACE_AT(offsets[2], i)) == offsets[3]) {
            last = updates[(is_sorted ? entries[i].turn : i) * args.update_stride];
            total += LOAD(DTYPE)(last);
        } else if (is_sorted) {
            break;
        }
    }
    POINTER(TYPE(DTYPE), result)[index] = IS_SUM ? STORE(DTYPE)((VALUE(DTYPE))total) : last;
}
