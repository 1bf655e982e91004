#include "cpu/gemm/forms.h"

#include <math.h>

/*
 * A row is coarse if the root mean square of its steps, which sets its error, is this many times
 * their geometric mean. Nine in ten of the rows before GPT-2's output layer are, and under one in a
 * hundred of those in the other layers of GPT-2, SmolLM2 and MiniLM.
 */
enum { COARSE_RATIO = 4 };

/* Of half a group's products, and those of half its outlier, with centred codes. */
static int64_t largest_half_sum(int64_t group_size, int bits) {
    return (group_size + (tgi_has_outlier(group_size) ? 4 : 0)) / 2 * TGI_INT8_LIMIT << (bits - 1);
}

tgi_rounding tgi_gemm_rounding(const tgi_cpu *cpu, const tgi_weight_format *format,
                               tg_precision precision) {
    if (precision == TG_PRECISION_EXACT || tgi_has_float_codes(format))
        return (tgi_rounding){TGI_ROUND_NONE};
    if (!format->quant.bits) {
        const bool may_round =
            format->dtype == TG_BF16 || (format->dtype == TG_F32 && precision == TG_PRECISION_FAST);
        return (tgi_rounding){may_round && cpu->gemm->bf16 ? TGI_ROUND_BF16 : TGI_ROUND_NONE};
    }
    const int bits = tgi_integer_bits(format);
    int64_t size = tgi_min(format->quant.group_size, TGI_WIDEST_GROUP);
    while (cpu->gemm->int8->sums_in_16_bits && bits < 8 && largest_half_sum(size, bits) > INT16_MAX)
        size /= 2;
    return (tgi_rounding){TGI_ROUND_INT8, (int16_t)size, (int16_t)bits};
}

const tgi_form *tgi_forms_find(const tgi_forms *forms, tgi_rounding rounding) {
    for (int i = 0; i < forms->count; i++)
        if (!memcmp(&forms->items[i].rounding, &rounding, sizeof rounding))
            return &forms->items[i];
    return NULL;
}

/* The spare cache line keeps the rows of a float tile out of each other's cache sets. */
static int64_t rounded_stride(tgi_rounding rounding, int64_t k) {
    if (rounding.kind == TGI_ROUND_INT8)
        return tgi_int8_bytes(rounding, k);
    return tgi_round_up(k * (rounding.kind == TGI_ROUND_BF16 ? 2 : 4), TGI_ALIGNMENT) |
           TGI_ALIGNMENT;
}

static void add_form(tgi_forms *forms, tgi_rounding rounding, int64_t rows, int64_t k,
                     char *memory) {
    tgi_form *form = &forms->items[forms->count++];
    *form = (tgi_form){rounding, rounded_stride(rounding, k)};
    const bool is_int8 = rounding.kind == TGI_ROUND_INT8;
    const int64_t bytes = tgi_round_up(rows * form->stride, TGI_ALIGNMENT);
    if (memory)
        form->rows = memory + forms->size;
    if (memory && is_int8) {
        form->remainders = form->rows + bytes;
        form->repairs = (uint8_t *)form->remainders + bytes;
    }
    forms->size += is_int8 ? 2 * bytes + tgi_round_up(rows, TGI_ALIGNMENT) : bytes;
    if (is_int8)
        forms->spare_size = tgi_min(rows, TGI_ROW_MULTIPLE) * k * (int64_t)sizeof(float);
}

void tgi_forms_place(const tgi_gemm *gemm, int64_t rows, char *memory, tgi_forms *forms) {
    forms->size = forms->spare_size = forms->count = 0;
    for (int i = 0; i < gemm->output_count; i++) {
        for (int j = 0; j < gemm->outputs[i].weight_count; j++) {
            const tgi_rounding rounding = gemm->outputs[i].weights[j].rounding;
            if ((rounding.kind || gemm->routes) && !tgi_forms_find(forms, rounding))
                add_form(forms, rounding, rows, gemm->k, memory);
        }
    }
}

/* One row of a tile in int8, as activations.h lays that out. */
typedef struct rounded_row {
    const float *values;
    int64_t k, group_size;
    const char *tile;
    int64_t index, height, group_bytes;
} rounded_row;

/* With a NaN as well, a row's results are all NaN anyway. */
static bool is_infinite(const rounded_row *row) {
    uint32_t largest = 0;
    for (int64_t i = 0; i < row->k; i++)
        largest = (uint32_t)tgi_max(tgi_f32_bits(row->values[i]) & INT32_MAX, largest);
    return largest == tgi_f32_bits(INFINITY);
}

/* A float's bits stand in for its logarithm. Groups of zeros have no say. */
static tgi_repair repair_of(const rounded_row *row) {
    const char *group = row->tile;
    double squares = 0;
    int64_t logarithms = 0, count = 0;
    for (int64_t done = 0; done < row->k; done += row->group_size, group += row->group_bytes) {
        const float step = ((const tgi_group_header *)group)[row->index].scale;
        squares += step * (double)step;
        logarithms += tgi_f32_bits(step);
        count += tgi_f32_bits(step) != 0;
    }
    if (isnan(squares))
        return is_infinite(row) ? TGI_REPAIR_INFINITE : TGI_REPAIR_NONE;
    const double bound =
        COARSE_RATIO * (double)tgi_f32_from_bits((uint32_t)(logarithms / tgi_max(count, 1)));
    return squares > (double)count * bound * bound ? TGI_REPAIR_COARSE : TGI_REPAIR_NONE;
}

static void find_remainder(const rounded_row *row, float *to) {
    const char *group = row->tile;
    for (int64_t done = 0; done < row->k; group += row->group_bytes) {
        const double step = ((const tgi_group_header *)group)[row->index].scale;
        const int8_t *run = (const int8_t *)group + row->height * sizeof(tgi_group_header);
        float *const start = to + done;
        do {
            for (int64_t i = 0; i < TGI_RUN; i++)
                to[done + i] =
                    (float)(row->values[done + i] - step * run[row->index * TGI_RUN + i]);
            run += row->height * TGI_RUN;
        } while ((done += TGI_RUN) & (row->group_size - 1));
        const tgi_outlier *peak = (const tgi_outlier *)run + row->index;
        for (int64_t i = 0; tgi_has_outlier(row->group_size) && i < 4; i++)
            start[peak->quad * 4L + i] -= (float)(step * peak->excess[i]);
    }
}

/* For up to TGI_ROW_MULTIPLE rows that have been rounded. */
static void plan_repairs(const tgi_gemm *gemm, tgi_form *form, int64_t top, int64_t first,
                         int64_t rows, float *spare) {
    const tgi_gemm_method *method = tgi_method_of(gemm, form->rounding);
    const tgi_rows x = tgi_rows_of(gemm);
    rounded_row row = {.k = gemm->k, .group_size = form->rounding.group_size};
    int64_t coarse = 0;
    for (int64_t i = 0; i < rows; i++, row.index++) {
        if (row.index == row.height) {
            row.tile = form->rows + (first + i) * form->stride;
            row.index = 0;
            row.height = tgi_min(method->tile_rows, rows - i);
            row.group_bytes = row.height * tgi_int8_bytes(form->rounding, row.group_size);
        }
        row.values = tgi_row_at(&x, top + first + i);
        const tgi_repair repair = repair_of(&row);
        form->repairs[first + i] = (uint8_t)repair;
        if (repair)
            atomic_store_explicit(&form->has_repairs, true, memory_order_relaxed);
        if (repair == TGI_REPAIR_COARSE)
            find_remainder(&row, spare + coarse++ * row.k);
    }
    if (coarse)
        method->round(&(tgi_rows){spare, row.k}, 0, coarse, row.k, form->rounding,
                      form->remainders + first * form->stride, form->stride);
}

void tgi_forms_fill(const tgi_gemm *gemm, tgi_forms *forms, int64_t top, int64_t first, int64_t end,
                    float *spare) {
    const tgi_rows x = tgi_rows_of(gemm);
    for (tgi_form *form = forms->items; form < forms->items + forms->count; form++) {
        tgi_gemm_round *round = tgi_method_of(gemm, form->rounding)->round;
        for (int64_t row = first, rows = 0; row < end; row += rows) {
            char *to = form->rows + row * form->stride;
            rows = round ? tgi_min(TGI_ROW_MULTIPLE, end - row) : 1;
            if (round)
                round(&x, top + row, rows, gemm->k, form->rounding, to, form->stride);
            else
                memcpy(to, tgi_row_at(&x, top + row), gemm->k * 4);
            if (round && form->repairs)
                plan_repairs(gemm, form, top, row, rows, spare);
        }
    }
}
