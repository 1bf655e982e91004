/*
 * Running sums. Needs DTYPE, and TOTAL to add in. A lane's helpers take a stretch of it each, and
 * start from the totals of the stretches before.
 */

KERNEL(cumsum, tgi_cumsum_arguments) {
    SHARED TOTAL totals[TGI_GROUP_SIZE];
    const int group_lanes = TGI_GROUP_SIZE / (int)args.helpers;
    const int slot = THREAD_INDEX % group_lanes, helper = THREAD_INDEX / group_lanes;
    int64_t outer = GROUP_INDEX * group_lanes + slot;
    const int64_t stretch = (args.length + args.helpers - 1) / args.helpers;
    const int64_t begin = helper * stretch;
    const int64_t end = outer < args.lanes ? smaller(begin + stretch, args.length) : 0;
    const int64_t within = split_off(&outer, args.inner);
    const int64_t start = outer * args.length * args.inner + within;
    GLOBAL const TYPE(DTYPE) *x = POINTER(const TYPE(DTYPE), x);
    TOTAL total = 0;
    for (int64_t i = begin; helper + 1 < args.helpers && i < end; i++)
        total += LOAD(DTYPE)(x[start + i * args.inner]);
    totals[THREAD_INDEX] = total;
    BARRIER();
    total = 0;
    for (int i = 0; i < helper; i++)
        total += totals[i * group_lanes + slot];
    for (int64_t i = begin; i < end; i++) {
        total += LOAD(DTYPE)(x[start + i * args.inner]);
        POINTER(TYPE(DTYPE), result)[start + i * args.inner] = STORE(DTYPE)((VALUE(DTYPE))total);
    }
}
