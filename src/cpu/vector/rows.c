/* The row kernels of f32. */
#include "cpu/vector/rows.h"
#include "cpu/vector/tier.h"

const tgi_row_kernels TGI_TIERED(tgi_rows) = VEC_ROW_KERNELS;
