/*
 * A stand-in for Metal and the Objective-C runtime, which really runs kernels, on the CPU. It ends
 * the process where Metal would, or where its rules are broken, and at exit if an object has
 * leaked.
 */
#ifndef TESTS_GPU_METAL_MOCK_H
#define TESTS_GPU_METAL_MOCK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct metal_mock {
    /* Tests set these. All zeros is a sound machine with two devices. */
    bool has_no_device, is_before_macos_15, lacks_metal_3, has_small_groups;
    int fail_at;      /* of the messages that can fail, counted from 1 */
    long batch_error; /* the next command buffer ends with this MTLCommandBufferError */

    int fallible_count, live_count, commit_count, pending_count, most_pending;
} metal_mock;

extern metal_mock mock;

enum { MOCK_MEMORY = 1 << 30, MOCK_LARGEST_BUFFER = 3 << 28, MOCK_GROUP_SIZE = 256 };

/* The rest is between the mock's own files. */

void mock_require(bool holds, const char *rule);

typedef void mock_kernel(const void *arguments, uint32_t group, uint32_t thread);

/* A handle for dlsym, or NULL and the compiler's complaints. */
void *mock_compile(const char *source, char *log, size_t log_size);
void mock_run(mock_kernel *kernel, const void *arguments, uint32_t groups);

#endif
