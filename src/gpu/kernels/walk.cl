/* Index arithmetic for the shared kernels. */

#define GLOBAL_INDEX (GROUP_INDEX * TGI_GROUP_SIZE + THREAD_INDEX)

/* Divides `*index` by `size`, and gives the remainder. GPUs divide 32 bits far more quickly. */
FUNCTION int64_t split_off(PRIVATE int64_t *index, int64_t size) {
    const int64_t whole = *index;
    *index = (whole | size) >> 32 ? whole / size : (int64_t)((uint32_t)whole / (uint32_t)size);
    return whole - *index * size;
}

/* The offsets of the element `index` in each of `count` arrays. One axis takes no division. */
FUNCTION void locate(ARGS const tgi_walk *walk, ARGS const tgi_strides *strides, int count,
                     int64_t index, PRIVATE int64_t *offsets) {
    const int rank = (int)walk->rank;
    for (int i = 0; i < count; i++)
        offsets[i] = 0;
#pragma unroll 1
    for (int axis = 0; axis < rank; axis++) {
        const int64_t at = axis + 1 < rank ? split_off(&index, walk->shape[axis]) : index;
        for (int i = 0; i < count; i++)
            offsets[i] += at * strides[i].of[axis];
    }
}

FUNCTION int64_t row_offset(tgi_strides4 strides, int64_t batch, int64_t head, int64_t token) {
    return batch * strides.batch + head * strides.head + token * strides.token;
}

FUNCTION int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* An index counted from the start, or -1 once it has been flagged as out of range. */
FUNCTION int64_t checked_index(int64_t index, int64_t size, GLOBAL tgi_fault *fault, int64_t step) {
    if (index >= -size && index < size)
        return index < 0 ? index + size : index;
    raise_fault(fault, step, TGI_FAULT_INDEX, index, size);
    return -1;
}
