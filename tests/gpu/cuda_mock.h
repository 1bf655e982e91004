/*
 * A mock of the CUDA driver and cuBLASLt that checks how it is called, and runs no kernel. A
 * program that links it has it loaded under those libraries' names. It is for one thread.
 */
#ifndef TESTS_GPU_CUDA_MOCK_H
#define TESTS_GPU_CUDA_MOCK_H

#include "gpu/cuda/api.h"

/* Device 0 is an sm_80 and device 1 an sm_90. */
typedef struct cuda_mock {
    int version, device_count;
    int architecture; /* of every device instead, unless it is 0 */
    unsigned init_status;
    int64_t calls, fail_at; /* the call numbered `fail_at` that can fail runs out of memory */
    int64_t live;           /* contexts, memory, streams, modules, graphs and handles */
    int context_depth;
    int spoils_captures; /* as when another thread synchronises the context during one */
    int misuses; /* calls with no context, launches past a limit, binaries that are not ELF */
    int launches, overlapped_launches, graph_launches;
    int shared_bytes; /* the limit of the device last asked about */
} cuda_mock;

extern cuda_mock mock;
extern int mock_products;

/* The status of a call that needs a context and can fail. */
unsigned in_context(void);

#define MOCK_DECLARATION(name, symbol, ...) unsigned symbol(__VA_ARGS__);
TGI_CU_FUNCTIONS(MOCK_DECLARATION)
TGI_LT_FUNCTIONS(MOCK_DECLARATION)

#endif
