/* Sums, products and extremes. Needs DTYPE, IS_SUM, IS_PRODUCT, and TOTAL to compute in. */

/* A total, or the extreme of some members with its index. For no members that index is -1. */
typedef struct partial {
    TOTAL value;
    int64_t index;
} partial;

/* Adding in runs keeps a long sum accurate. */
enum { RUN_LENGTH = 64 };

/* The first NaN wins, or else the first extreme. */
FUNCTION bool beats(partial b, partial a, bool wants_smallest) {
    if (a.index < 0 || b.index < 0)
        return a.index < 0;
    const bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value;
    if (a.value == b.value || (a_is_nan && b_is_nan))
        return b.index < a.index;
    return b_is_nan || (wants_smallest ? b.value < a.value : b.value > a.value);
}

FUNCTION partial merge(partial a, partial b, bool wants_smallest) {
    if (IS_SUM) {
        a.value += b.value;
    } else if (IS_PRODUCT) {
        a.value *= b.value;
    } else if (beats(b, a, wants_smallest)) {
        a.value = b.value;
        a.index = b.index;
    }
    return a;
}

KERNEL(reduce, tgi_reduce_arguments) {
    SHARED partial totals[TGI_GROUP_SIZE];
    const partial nothing = {IS_PRODUCT, -1};
    const int lanes = (int)args.lanes, lane_step = (int)args.lane_step;
    const int lane = THREAD_INDEX / lane_step % lanes;
    int64_t block = GROUP_INDEX;
    const int64_t chunk = split_off(&block, args.chunks);
    const int64_t place = block * (TGI_GROUP_SIZE / lanes) +
                          (lane_step == 1 ? THREAD_INDEX / lanes : THREAD_INDEX % lane_step);
    const bool has_place = place < args.places.count;
    const int64_t end =
        has_place ? smaller((chunk + 1) * args.chunk_length, args.members.count) : 0;
    int64_t start = 0;
    locate(&args.places, &args.place_strides, 1, has_place ? place : 0, &start);

    partial total = nothing;
    for (int64_t member = chunk * args.chunk_length + lane; member < end;) {
        partial run = nothing;
        for (int i = 0; i < RUN_LENGTH && member < end; i++, member += lanes) {
            int64_t offset = 0;
            locate(&args.members, &args.member_strides, 1, member, &offset);
            partial next = {0, member};
            if (args.reads_partials)
                next = POINTER(const partial, partials)[start + offset];
            else
                next.value = LOAD(DTYPE)(POINTER(const TYPE(DTYPE), x)[start + offset]);
            run = merge(run, next, args.wants_smallest);
        }
        total = merge(total, run, args.wants_smallest);
    }
    totals[THREAD_INDEX] = total;
    BARRIER();
    for (int width = lanes / 2; width; width /= 2) {
        if (lane < width)
            totals[THREAD_INDEX] =
                merge(totals[THREAD_INDEX], totals[THREAD_INDEX + width * lane_step],
                      args.wants_smallest);
        BARRIER();
    }
    if (!has_place || lane)
        return;
    if (args.chunks > 1)
        POINTER(partial, partials)[place * args.chunks + chunk] = totals[THREAD_INDEX];
    else if (args.wants_index)
        POINTER(int64_t, result)[place] = totals[THREAD_INDEX].index;
    else
        POINTER(TYPE(DTYPE), result)[place] = STORE(DTYPE)((VALUE(DTYPE))totals[THREAD_INDEX].value);
}
