/* What the fuzz targets share. A fault aborts, so that libFuzzer keeps its input. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "support/support.h"

typedef struct bytes {
    const uint8_t *data;
    size_t size;
} bytes;

/* An input that is being changed. */
typedef struct buffer {
    uint8_t *data;
    size_t size, capacity;
    uint64_t seed;
    bytes donor; /* another input to take parts from, or a copy of this one */
} buffer;

typedef struct target {
    const char *name;
    void (*run)(tg_arena *arena, bytes input);
    /* Optional. False leaves the input to libFuzzer's own mutations. */
    bool (*mutate)(buffer *input);
} target;

/* The list ends with a zeroed entry. */
extern const target targets[];

/* While a file loads, reaching the cap is a fault. */
extern const tg_allocator capped;
/* From here on, a few megabytes are left, and running out of them is an ordinary error. */
void finish_loading(void);
/* Has a timer cancel the runs of `runner`, or of none. */
void limit_runs(tg_runner *runner);

_Noreturn void report_fault(const char *what, const char *detail);
/* Whether there is no error. One must have a message, and is cleared. */
bool succeeded(tg_error *err);
/* As `succeeded`, where only a lack of memory is an excuse. */
bool must_succeed(const char *what, tg_error *err);

/* Prints, saves, loads, compiles, runs and frees it. It may be NULL. */
void use_graph(tg_arena *arena, tg_graph *graph);

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

static inline size_t pick(buffer *input, size_t count) {
    return (size_t)(random_bits(&input->seed) % count);
}
/* A number near `old`, or at the edge of some range. */
int64_t pick_number(buffer *input, int64_t old);
double pick_real(buffer *input);
/* Replaces `size` bytes at `start`. New bytes are zero if `with.data` is NULL. */
bool replace(buffer *input, size_t start, size_t size, bytes with);
bool read_varint(bytes from, size_t *at, uint64_t *value);
/* Replaces `size` bytes at `start`. */
bool replace_by_varint(buffer *input, size_t start, size_t size, uint64_t value);

bool mutate_json(buffer *input);
bool mutate_onnx(buffer *input);
bool mutate_safetensors(buffer *input);
bool mutate_gguf(buffer *input);
bool mutate_npy(buffer *input);

#endif
