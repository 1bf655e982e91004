/* Max pooling and its gradient, for dense f32 arrays. A thread gives one element. */

/* The tap of a window's first NaN, or else of its first maximum. */
FUNCTION int64_t find_peak(ARGS const tgi_pool_arguments *args, GLOBAL const float *plane,
                           int64_t row, int64_t column, PRIVATE float *peak) {
    int64_t chosen = 0;
    *peak = -INFINITY;
    for (int64_t a = 0; a < args->axes[0].taps; a++) {
        for (int64_t b = 0; b < args->axes[1].taps; b++) {
            const int64_t y = element_met(&args->axes[0], row, a);
            const int64_t x = element_met(&args->axes[1], column, b);
            const float value = y < 0 || x < 0 ? -INFINITY : plane[y * args->axes[1].size + x];
            if (!isnan(*peak) && !(value <= *peak)) {
                *peak = value;
                chosen = a * args->axes[1].taps + b;
            }
        }
    }
    return chosen;
}

#define PLANE(index) (POINTER(const float, x) + (index)*args.axes[0].size * args.axes[1].size)

KERNEL(max_pool, tgi_pool_arguments) {
    int64_t plane = GLOBAL_INDEX;
    if (plane >= args.count)
        return;
    const int64_t column = split_off(&plane, args.axes[1].places);
    const int64_t row = split_off(&plane, args.axes[0].places);
    float peak = 0;
    const int64_t tap = find_peak(&args, PLANE(plane), row, column, &peak);
    if (args.gives_taps)
        POINTER(int64_t, taps)[GLOBAL_INDEX] = tap;
    else
        POINTER(float, result)[GLOBAL_INDEX] = peak;
}

/* It follows a `max_pool` that gives taps. */
KERNEL(max_pool_gradient, tgi_pool_arguments) {
    int64_t plane = GLOBAL_INDEX;
    if (plane >= args.count)
        return;
    const int64_t x = split_off(&plane, args.axes[1].size);
    const int64_t y = split_off(&plane, args.axes[0].size);
    float sum = 0;
    for (int64_t a = 0; a < args.axes[0].taps; a++) {
        const int64_t row = place_meeting(&args.axes[0], y, a);
        for (int64_t b = 0; row >= 0 && b < args.axes[1].taps; b++) {
            const int64_t column = place_meeting(&args.axes[1], x, b);
            const int64_t at = (plane * args.axes[0].places + row) * args.axes[1].places + column;
            if (column >= 0 && POINTER(const int64_t, taps)[at] == a * args.axes[1].taps + b)
                sum += POINTER(const float, cotangent)[at];
        }
    }
    POINTER(float, result)[GLOBAL_INDEX] = sum;
}
