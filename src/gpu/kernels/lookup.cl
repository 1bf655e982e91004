/* Needs FORMAT_0. Without HAS_INDICES it gives every row. */

KERNEL(lookup, tgi_lookup_arguments) {
    const int64_t index = GLOBAL_INDEX;
    if (index >= args.count)
        return;
    const matrix table = MATRIX(table, FORMAT_0, args.columns, args.strides);
    int64_t which = index;
    const int64_t column = split_off(&which, args.columns);
    const int64_t row = HAS_INDICES ? checked_index(POINTER(const int64_t, indices)[which],
                                                    args.rows, POINTER(tgi_fault, fault), args.step)
                                    : which;
    POINTER(float, result)[index] = row < 0 ? 0 : read_one(table, row, column);
}
