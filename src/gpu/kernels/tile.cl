/* A group's tile of a product, from factors in shared memory whose rows hold the terms. */

/* Threads form a square of SIDE, and each holds SPAN by SPAN sums, SIDE apart. */
enum {
    TILE = TGI_PRODUCT_TILE,
    DEPTH = TGI_GROUP_SIZE * OCTET / TILE,
    PITCH = DEPTH + 1, /* so that rows start in different banks */
    SIDE = 16,
    SPAN = TILE / SIDE,
};

FUNCTION void multiply_tile(PRIVATE float *sums, LOCAL const float *a, LOCAL const float *b,
                            int worker) {
    a += worker / SIDE * PITCH;
    b += worker % SIDE * PITCH;
    float own[SPAN * SPAN] = {0};
    for (int depth = 0; depth < DEPTH; depth++)
#pragma unroll
        for (int i = 0; i < SPAN * SPAN; i++)
            own[i] =
                fma(a[i / SPAN * SIDE * PITCH + depth], b[i % SPAN * SIDE * PITCH + depth], own[i]);
#pragma unroll
    for (int i = 0; i < SPAN * SPAN; i++)
        sums[i] += own[i];
}
