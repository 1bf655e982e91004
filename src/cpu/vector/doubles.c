/* The elementwise loops, row kernels, running sums and updates of f64. */
#define VEC_OF_DOUBLES
#include "cpu/formula.h"
#include "cpu/vector/formulas.h"
#include "cpu/vector/rows.h"
#include "cpu/vector/update.h"

const tgi_row_kernels tgi_rows_of_doubles = VEC_ROW_KERNELS;

#define LOOP(id, expression) VEC_LOOP(loop_##id, vec, expression)
VEC_FORMULAS(LOOP)

#define ENTRY(id, expression) [TGI_##id] = loop_##id,
tgi_loop *const tgi_loops_of_doubles[TGI_ELEMENTWISE_COUNT] = {VEC_FORMULAS(ENTRY)};

VEC_REDUCER(total, vec, a + b)
VEC_REDUCER(greatest, vec, vec_maximum(a, b))
tgi_reducer *const tgi_total_of_doubles = total, *const tgi_greatest_of_doubles = greatest;

void tgi_accumulate(float *to, const float *from, double *sums, int64_t count) {
    typedef float floats __attribute__((vector_size(sizeof(vec) / 2), aligned(1), may_alias));
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        const vec total = *(vec_unaligned *)(sums + i) += vec_load_floats(from + i);
        *(floats *)(to + i) = __builtin_convertvector(total, floats);
    }
}

void tgi_update_doubles(const tgi_instruction *program, int count, int64_t begin, int64_t end) {
    vec_update(program, count, begin, end);
}
