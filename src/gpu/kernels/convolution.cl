/*
 * Convolution and its two gradients, as products whose one factor is never stored: the patches of
 * an image. Needs IS_TRANSPOSED and GIVES_WEIGHT.
 *
 * The product's rows are places (batch, row, column) and it sums over taps (channel, row, column),
 * or for the weight the other way round. Its columns are the other factor's channels.
 */

typedef struct digits {
    int64_t of[3];
} digits;

FUNCTION digits digits_of(int64_t index, ARGS const int64_t *sizes) {
    digits found;
    found.of[2] = split_off(&index, sizes[2]);
    found.of[1] = split_off(&index, sizes[1]);
    found.of[0] = index;
    return found;
}

FUNCTION digits successor(digits at, ARGS const int64_t *sizes) {
    if (++at.of[2] == sizes[2]) {
        at.of[2] = 0;
        if (++at.of[1] == sizes[1]) {
            at.of[1] = 0;
            at.of[0]++;
        }
    }
    return at;
}

FUNCTION int64_t offset_of(digits at, ARGS const tgi_factor_strides *strides, int64_t column) {
    return at.of[0] * strides->digits[0] + at.of[1] * strides->digits[1] +
           at.of[2] * strides->digits[2] + column * strides->column;
}

FUNCTION float read_patch(ARGS const tgi_convolution_arguments *args, GLOBAL const float *image,
                          digits row, digits term) {
    const digits place = GIVES_WEIGHT ? term : row, tap = GIVES_WEIGHT ? row : term;
    int64_t at[2];
    bool is_inside = true;
#pragma unroll
    for (int axis = 0; axis < 2; axis++) {
        at[axis] = IS_TRANSPOSED ? place_meeting(&args->axes[axis], place.of[1 + axis],
                                                 tap.of[1 + axis])
                                 : element_met(&args->axes[axis], place.of[1 + axis],
                                               tap.of[1 + axis]);
        is_inside = is_inside && at[axis] >= 0;
    }
    return is_inside ? image[row_offset(args->image_strides, place.of[0], tap.of[0], at[0]) +
                             at[1] * args->image_strides.feature]
                     : 0;
}

/* Declares what one chunk of the terms of one group of channels needs. */
#define OPERANDS(index)                                                                            \
    const int64_t group = split_off(&(index), args.groups), chunk = index;                         \
    const int64_t begin = chunk * args.chunk_length;                                               \
    const int64_t end = smaller(begin + args.chunk_length, args.k);                                \
    GLOBAL const float *image = POINTER(const float, image) + group * args.image_group_stride;     \
    GLOBAL const float *other = POINTER(const float, other) + group * args.other_strides.group;    \
    GLOBAL float *result = (args.chunks > 1 ? POINTER(float, partials) : POINTER(float, result)) + \
                           chunk * args.count + group * args.result_strides.group

/* For groups with few channels: a thread for each sum. */
KERNEL(convolve_directly, tgi_convolution_arguments) {
    int64_t rest = GLOBAL_INDEX;
    if (rest >= args.count * args.chunks)
        return;
    const digits row = digits_of(split_off(&rest, args.m), args.row_sizes);
    const int64_t column = split_off(&rest, args.n);
    OPERANDS(rest);
    digits term = digits_of(begin, args.term_sizes);
    float sum = 0;
    for (int64_t k = begin; k < end;) {
        float part = 0;
        for (int i = 0; i < DEPTH && k < end; i++, k++, term = successor(term, args.term_sizes))
            part = fma(read_patch(&args, image, row, term),
                       other[offset_of(term, &args.other_strides, column)], part);
        sum += part;
    }
    result[offset_of(row, &args.result_strides, column)] = sum;
}

KERNEL(convolve_tiles, tgi_convolution_arguments) {
    SHARED float patches[TILE * PITCH], others[TILE * PITCH];
    int64_t rest = GROUP_INDEX;
    const int64_t first_row = split_off(&rest, (args.m + TILE - 1) / TILE) * TILE;
    const int64_t first_column = split_off(&rest, (args.n + TILE - 1) / TILE) * TILE;
    OPERANDS(rest);
    const int worker = THREAD_INDEX;
    /* Neighbouring threads read neighbouring rows of the patches, and terms of the other factor. */
    const int own_row = worker % TILE, depth = worker / TILE * OCTET;
    const digits row = digits_of(first_row + own_row, args.row_sizes);
    float sums[SPAN * SPAN] = {0};
    for (int64_t k = begin; k < end; k += DEPTH) {
        digits term = digits_of(k + depth, args.term_sizes);
        for (int i = depth; i < depth + OCTET; i++, term = successor(term, args.term_sizes))
            patches[own_row * PITCH + i] = first_row + own_row < args.m && k + i < end
                                               ? read_patch(&args, image, row, term)
                                               : 0;
        term = digits_of(k + worker % DEPTH, args.term_sizes);
        for (int i = worker / DEPTH; i < TILE; i += TGI_GROUP_SIZE / DEPTH)
            others[i * PITCH + worker % DEPTH] =
                first_column + i < args.n && k + worker % DEPTH < end
                    ? other[offset_of(term, &args.other_strides, first_column + i)]
                    : 0;
        BARRIER();
        multiply_tile(sums, others, patches, worker);
        BARRIER();
    }
#pragma unroll
    for (int at = 0; at < SPAN * SPAN; at++) {
        const int64_t column = first_column + at / SPAN * SIDE + worker / SIDE;
        const int64_t own = first_row + at % SPAN * SIDE + worker % SIDE;
        if (own < args.m && column < args.n)
            result[offset_of(digits_of(own, args.row_sizes), &args.result_strides, column)] =
                sums[at];
    }
}

KERNEL(add_chunks, tgi_convolution_arguments) {
    const int64_t index = GLOBAL_INDEX;
    if (index >= args.count)
        return;
    float sum = 0;
    for (int64_t chunk = 0; chunk < args.chunks; chunk++)
        sum += POINTER(const float, partials)[chunk * args.count + index];
    POINTER(float, result)[index] = sum;
}
