/*
 * Times the CPU's matrix multiplication, with weights that come from memory as a model's do.
 *
 *   gemm [TIER [THREADS [FORMATS [ROWS [SHAPES]]]]]
 *   gemm avx2 1 q4,bf16 1,512 1536x576,2048x8192
 *
 * A format is f32, bf16, f16, q and a number of bits (affine), or a mode such as q4_k.
 * A shape is n x k.
 */
#include "cpu/gemm/driver.h"

#include <stdio.h>
#include <stdlib.h>

enum { WEIGHT_BYTES = 192 << 20 };
static const double SAMPLE_SECONDS = 0.001, CASE_SECONDS = 0.15;

static const char *next_item(const char *list) {
    const char *comma = strchr(list, ',');
    return comma ? comma + 1 : NULL;
}

static tgi_weight_format parse_format(const char *list) {
    char text[16];
    snprintf(text, sizeof text, "%.*s", (int)strcspn(list, ","), list);
    tg_quant quant = {0};
    if (!tgi_format_by_name(text, &quant.mode) && text[0] == 'q')
        quant.bits = (int)strtol(text + 1, NULL, 10);
    if ((quant.mode || quant.bits) && tgi_quant_resolve(&quant, &(tg_error){0}))
        return tgi_weight_format_of(quant, TG_BF16);
    return (tgi_weight_format){.dtype = text[0] == 'b'   ? TG_BF16
                                        : text[1] == '1' ? TG_F16
                                                         : TG_F32};
}

/* Bytes that are ordinary numbers in every float format. */
static void *allocate_filled(const tg_allocator *allocator, int64_t size, tg_error *err) {
    uint32_t *words = tgi_alloc_aligned(allocator, size, err);
    for (int64_t i = 0; words && i < size / 4; i++)
        words[i] = 0x3c183c18U | ((uint32_t)i * 2654435761U & 0x81e781e7U);
    return words;
}

/* For one thread, time that other processes take is left out. */
static double clock_for(const tgi_gemm *gemm) {
    struct timespec now;
    const bool alone = tgi_threads_count(gemm->cpu->device.threads) == 1;
    clock_gettime(alone ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The shortest time of a run. Each takes the next weight that `weights` has room for. */
static double best_time(tgi_gemm *gemm, void *scratch, const char *weights, int64_t bytes) {
    int64_t turn = 0;
    double best = 1e9;
    const double end = tgi_seconds() + CASE_SECONDS;
    for (int sample = 0; sample < 5 || tgi_seconds() < end; sample++) {
        const double start = tgi_seconds();
        const double before = clock_for(gemm);
        int64_t runs = 0;
        for (; !runs || tgi_seconds() - start < SAMPLE_SECONDS; runs++) {
            gemm->outputs[0].weights[0].panels = weights + turn++ % (WEIGHT_BYTES / bytes) * bytes;
            tgi_gemm_run(gemm, scratch);
        }
        const double time = (clock_for(gemm) - before) / (double)runs;
        best = time < best ? time : best;
    }
    return best;
}

static void time_case(const tgi_cpu *cpu, const char *weights, tgi_weight_format format,
                      int64_t rows, int64_t n, int64_t k, tg_error *err) {
    const tg_allocator *allocator = &cpu->device.allocator;
    const int64_t bytes = tgi_ceil_div(n, TGI_PANEL) * tgi_panel_bytes(&format, k);
    const int block = format.quant.bits ? tgi_quant_block_size(format.quant) : 1;
    if (rows < 1 || n < 1 || k < 1 || k % block || bytes > WEIGHT_BYTES) {
        tg_fail(err, TG_ERROR_ARGUMENT, "sizes must be positive and fit, and k whole blocks");
        return;
    }
    tgi_gemm gemm = {
        .cpu = cpu,
        .x = {allocate_filled(allocator, rows * k * 4, err), k, 1},
        .rows = rows,
        .k = k,
        .output_count = 1,
        .outputs = {{.n = n,
                     .weight_count = 1,
                     .weights = {{format, tgi_gemm_rounding(cpu, &format, TG_PRECISION_DEFAULT)}},
                     .formula = &tgi_gemm_copy,
                     .result = {allocate_filled(allocator, rows * n * 4, err), n, 1},
                     .dtype = TG_F32}}};
    void *scratch = tgi_alloc_aligned(allocator, tgi_gemm_scratch_size(&gemm), err);
    if (scratch) {
        const double time = best_time(&gemm, scratch, weights, bytes);
        printf(" %5.0f %5.1f", 2e-9 * (double)(rows * n * k) / time, 1e-9 * (double)bytes / time);
    }
    tgi_free_aligned(allocator, scratch);
    tgi_free_aligned(allocator, gemm.outputs[0].result.data);
    tgi_free_aligned(allocator, gemm.x.data);
}

static void time_line(const tgi_cpu *cpu, const char *weights, const char *format,
                      const char *shape, const char *rows, tg_error *err) {
    char *rest = NULL;
    const int64_t n = strtol(shape, &rest, 10);
    const int64_t k = *rest ? strtol(rest + 1, NULL, 10) : 0;
    printf("%-5.*s %-11.*s", (int)strcspn(format, ","), format, (int)strcspn(shape, ","), shape);
    for (; rows; rows = next_item(rows))
        time_case(cpu, weights, parse_format(format), strtol(rows, NULL, 10), n, k, err);
    printf("\n");
}

int main(int argc, char **argv) {
    const char *formats = argc > 3 ? argv[3] : "q4,q8,bf16,f32";
    const char *rows = argc > 4 ? argv[4] : "1,4,16,512";
    const char *shapes = argc > 5 ? argv[5] : "1536x576,576x1536,8192x2048,2048x8192";
    const tg_device_options options = {.max_tier = argc > 1 ? argv[1] : NULL,
                                       .threads = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0};
    tg_error err = {0};
    tg_device *device = tg_device_new(&options, &err);
    if (device) {
        char *weights = allocate_filled(&device->allocator, WEIGHT_BYTES, &err);
        printf("%s: GOP/s and GB/s of weights, for %s rows\n", device->description, rows);
        for (const char *format = formats; format; format = next_item(format))
            for (const char *shape = shapes; shape && !err.code; shape = next_item(shape))
                time_line(tgi_cpu_of(device), weights, format, shape, rows, &err);
        tgi_free_aligned(&device->allocator, weights);
    }
    tg_device_free(device);
    if (err.code)
        fprintf(stderr, "%s\n", err.message);
    return err.code != TG_OK;
}
