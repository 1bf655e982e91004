/* Random bits. Each pair of words has a counter of its own, so any thread can make any. */
#include "ops/random.h"
#include "cpu/kernels.h"

enum { BLOCK = 1024, WORD_COST = 4 };

static void draw_blocks(void *context, int64_t begin, int64_t end) {
    const tgi_call *call = context;
    const int64_t first = begin * BLOCK;
    const tgi_loops *loops = tgi_cpu_of(call->device)->vector->loops;
    (loops ? loops->threefry : tgi_threefry)(
        call->operands[0]->data, (uint64_t)first / 2, (uint32_t *)call->results[0]->data + first,
        tgi_min(end * BLOCK, tgi_view_count(call->results[0])) - first);
}

static bool run(const tgi_call *call, tg_error *err) {
    (void)err;
    tgi_cpu_split(tgi_cpu_of(call->device), tgi_ceil_div(tgi_view_count(call->results[0]), BLOCK),
                  (int64_t)BLOCK * WORD_COST, draw_blocks, (void *)call);
    return true;
}

const tgi_kernel tgi_cpu_random_bits = {.name = "random_bits", .run = run};
