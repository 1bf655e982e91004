/* Sorting each lane of an array, for sort nodes and scatters. */
#ifndef TGI_GPU_SORT_H
#define TGI_GPU_SORT_H

#include "gpu/shared.h"

extern const char tgi_source_sort[];

typedef struct tgi_gpu_sorter {
    tgi_gpu_function *sort_runs, *merge_runs;
    tgi_gpu_function *reader; /* of the sorted entries */
} tgi_gpu_sorter;

/* Compiles kernels/sort.cl, and then `source`, into the step's `prepared`. */
bool tgi_gpu_prepare_sorter(const tgi_preparation *preparation, tgi_step *step,
                            const char *definitions, const char *source, const char *reader,
                            tg_error *err);

size_t tgi_gpu_sort_scratch_size(int64_t keys);

/* Sorts in the call's scratch, and fills in the rest of `arguments`. `lanes` has their first keys.
 */
bool tgi_gpu_sort_lanes(const tgi_call *call, tgi_sort_arguments *arguments, tg_view lanes,
                        tg_error *err);

#endif
