/* The copies of x that weights read: rounded to suit them, or gathered by routes. */
#ifndef TGI_CPU_GEMM_FORMS_H
#define TGI_CPU_GEMM_FORMS_H

#include "cpu/gemm/driver.h"

enum { TGI_MAX_FORMS = TGI_MAX_PROJECTIONS * TGI_MAX_PRODUCTS };

/* What a row needs after its product in int8. Its own values alone decide that. */
typedef enum tgi_repair {
    TGI_REPAIR_NONE,
    /* A few huge values make the steps too coarse for the rest, so its remainder is added. */
    TGI_REPAIR_COARSE,
    /* It is done again without rounding, which gives each sum its sign. */
    TGI_REPAIR_INFINITE,
} tgi_repair;

typedef struct tgi_form {
    tgi_rounding rounding;
    int64_t stride;
    char *rows;
    /*
     * The rest is only for int8. What rounding took from the coarse rows is rounded too. Among each
     * TGI_ROW_MULTIPLE rows of a block, those remainders lie together in the first places.
     */
    char *remainders;
    uint8_t *repairs; /* a `tgi_repair` for each row */
    atomic_bool has_repairs;
} tgi_form;

static inline const tgi_gemm_method *tgi_method_of(const tgi_gemm *gemm, tgi_rounding rounding) {
    const tgi_gemm_kernels *kernels = gemm->cpu->gemm;
    if (rounding.kind == TGI_ROUND_INT8)
        return kernels->int8;
    return rounding.kind == TGI_ROUND_BF16 ? kernels->bf16 : kernels->f32;
}

static inline tgi_rows tgi_rows_of(const tgi_gemm *gemm) {
    return (tgi_rows){gemm->x.data, gemm->x.row_stride,
                      gemm->routes ? gemm->routes->x_offsets : NULL};
}

typedef struct tgi_forms {
    int count;
    int64_t size;       /* in bytes */
    int64_t spare_size; /* that filling them needs besides */
    tgi_form items[TGI_MAX_FORMS];
} tgi_forms;

/* Lays out those that `gemm` needs, for `rows` at a time. Without `memory`, it only sizes them. */
void tgi_forms_place(const tgi_gemm *gemm, int64_t rows, char *memory, tgi_forms *forms);
/* NULL if x is read where it is. */
const tgi_form *tgi_forms_find(const tgi_forms *forms, tgi_rounding rounding);
/* Fills their rows `first` to `end`, where row 0 is row `top` of x. `first` starts a tile. */
void tgi_forms_fill(const tgi_gemm *gemm, tgi_forms *forms, int64_t top, int64_t first, int64_t end,
                    float *spare);

#endif
