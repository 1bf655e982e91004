/* The elementwise loops and the row kernels of f64. */
#define VEC_OF_DOUBLES
#include "cpu/formula.h"
#include "cpu/vector/formulas.h"
#include "cpu/vector/rows.h"

const tgi_row_kernels tgi_rows_of_doubles = VEC_ROW_KERNELS;

#define LOOP(id, expression) VEC_LOOP(loop_##id, vec, expression)
VEC_FORMULAS(LOOP)

#define ENTRY(id, expression) [TGI_##id] = loop_##id,
tgi_loop *const tgi_loops_of_doubles[TGI_ELEMENTWISE_COUNT] = {VEC_FORMULAS(ENTRY)};

VEC_REDUCER(total, vec, a + b)
VEC_REDUCER(greatest, vec, vec_maximum(a, b))
tgi_reducer *const tgi_total_of_doubles = total, *const tgi_greatest_of_doubles = greatest;
