/* Kernels that move elements of any dtype to or from places that are met at run time. */

FUNCTION uint64_t read_element(GLOBAL const uint8_t *data, int64_t index, int64_t size) {
    if (size == 8)
        return ((GLOBAL const uint64_t *)data)[index];
    if (size == 4)
        return ((GLOBAL const uint32_t *)data)[index];
    return size == 2 ? ((GLOBAL const uint16_t *)data)[index] : data[index];
}

FUNCTION void write_element(GLOBAL uint8_t *data, int64_t index, int64_t size, uint64_t bits) {
    if (size == 8)
        ((GLOBAL uint64_t *)data)[index] = bits;
    else if (size == 4)
        ((GLOBAL uint32_t *)data)[index] = (uint32_t)bits;
    else if (size == 2)
        ((GLOBAL uint16_t *)data)[index] = (uint16_t)bits;
    else
        data[index] = (uint8_t)bits;
}

KERNEL(iota, tgi_iota_arguments) {
    const int64_t index = GLOBAL_INDEX;
    if (index < args.count)
        POINTER(uint64_t, result)[index] = (uint64_t)args.start + (uint64_t)index;
}

KERNEL(gather, tgi_gather_arguments) {
    const int64_t index = GLOBAL_INDEX;
    if (index >= args.walk.count)
        return;
    int64_t offsets[2];
    locate(&args.walk, args.strides, 2, index, offsets);
    const int64_t place = checked_index(POINTER(const int64_t, indices)[offsets[1]], args.axis_size,
                                        POINTER(tgi_fault, fault), args.step);
    uint64_t bits = 0;
    if (place >= 0)
        bits = read_element(POINTER(const uint8_t, x), offsets[0] + place * args.axis_stride,
                            args.element_size);
    write_element(POINTER(uint8_t, result), index, args.element_size, bits);
}

/* A dynamic slice of x or, with `updates`, x with that window replaced. */
KERNEL(dynamic_window, tgi_dynamic_arguments) {
    const int64_t index = GLOBAL_INDEX, given = POINTER(const int64_t, start)[0];
    const int64_t start = given < 0 ? given + args.size : given;
    if (index >= args.walk.count)
        return;
    int64_t offsets[3]; /* in x and in the updates, and the place along the axis */
    locate(&args.walk, args.strides, 3, index, offsets);
    uint64_t bits = 0;
    if (start < 0 || start > args.size - args.length) {
        if (index == 0 &&
            raise_fault(POINTER(tgi_fault, fault), args.step, TGI_FAULT_WINDOW, given, args.size))
            POINTER(tgi_fault, fault)->length = args.length;
    } else if (args.is_update && offsets[2] >= start && offsets[2] < start + args.length) {
        bits = read_element(POINTER(const uint8_t, updates), offsets[1] - start * args.start_stride,
                            args.element_size);
    } else {
        bits = read_element(POINTER(const uint8_t, x),
                            offsets[0] + (args.is_update ? 0 : start * args.start_stride),
                            args.element_size);
    }
    write_element(POINTER(uint8_t, result), index, args.element_size, bits);
}

/* As `tgi_threefry`, with a thread for each counter. */
KERNEL(random_bits, tgi_random_arguments) {
    const int64_t counter = GLOBAL_INDEX;
    GLOBAL const uint32_t *key = POINTER(const uint32_t, key);
    const uint32_t schedule[3] = {key[0], key[1], key[0] ^ key[1] ^ 0x1bd11bdaU};
    uint32_t low = (uint32_t)counter + schedule[0], high = (uint32_t)(counter >> 32) + schedule[1];
#pragma unroll
    for (uint32_t injection = 1; injection <= 5; injection++) {
#pragma unroll
        for (int step = 0; step < 4; step++) {
            const uint32_t rotation = (injection % 2 ? 0x061a0f0dU : 0x18101d11U) >> 8 * step & 31;
            low += high;
            high = (high << rotation | high >> (32 - rotation)) ^ low;
        }
        low += schedule[injection % 3];
        high += schedule[(injection + 1) % 3] + injection;
    }
    if (2 * counter < args.count)
        POINTER(uint32_t, result)[2 * counter] = low;
    if (2 * counter + 1 < args.count)
        POINTER(uint32_t, result)[2 * counter + 1] = high;
}

/* Each group checks every position before it writes, so that a failure leaves the cache alone. */
KERNEL(cache_append, tgi_append_arguments) {
    SHARED int32_t has_bad, may_repeat;
    GLOBAL const int64_t *positions = POINTER(const int64_t, positions);
    const int64_t token_stride = args.position_strides.token;
    if (THREAD_INDEX == 0)
        has_bad = may_repeat = 0;
    BARRIER();
    for (int64_t i = THREAD_INDEX; i < args.batch * args.tokens; i += TGI_GROUP_SIZE) {
        int64_t batch = i;
        const int64_t token = split_off(&batch, args.tokens);
        GLOBAL const int64_t *at = positions + row_offset(args.position_strides, batch, 0, token);
        if (*at < 0 || *at >= args.capacity) {
            raise_fault(POINTER(tgi_fault, fault), args.step, TGI_FAULT_POSITION, *at,
                        args.capacity);
            has_bad = 1;
        }
        if (token && *at <= at[-token_stride])
            may_repeat = 1;
    }
    BARRIER();
    const int64_t count = has_bad ? 0 : args.batch * args.heads * args.tokens * args.size;
    for (int64_t i = GLOBAL_INDEX; i < count; i += args.groups * TGI_GROUP_SIZE) {
        int64_t batch = i;
        const int64_t feature = split_off(&batch, args.size);
        const int64_t head = split_off(&batch, args.heads);
        const int64_t token = split_off(&batch, args.tokens);
        GLOBAL const int64_t *row = positions + batch * args.position_strides.batch;
        const int64_t slot = row[token * token_stride];
        /* The last of equal positions wins. */
        int64_t later = may_repeat ? token + 1 : args.tokens;
        while (later < args.tokens && row[later * token_stride] != slot)
            later++;
        const int64_t from = row_offset(args.entry_strides, batch, head, token) +
                             feature * args.entry_strides.feature;
        const int64_t to = row_offset(args.cache_strides, batch, head, slot) +
                           feature * args.cache_strides.feature;
        if (later == args.tokens)
            write_element(POINTER(uint8_t, cache), to, args.element_size,
                          read_element(POINTER(const uint8_t, entries), from, args.element_size));
    }
}
