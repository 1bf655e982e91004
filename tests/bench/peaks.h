/* Loops that do nothing but a tier's fastest multiply-add, or its reads. */
#ifndef BENCH_PEAKS_H
#define BENCH_PEAKS_H

#include <stddef.h>

typedef struct peak {
    void (*run)(void);
    double operations; /* in one call; a multiply-add is two */
} peak;

enum { READ_GRAIN = 4096 };

/* A tier that has no instruction for a type repeats its f32 loop there. */
typedef struct tier_peaks {
    peak f32, bf16, int8;
    void (*read)(const char *memory, size_t size); /* both are multiples of READ_GRAIN */
} tier_peaks;

/* The loops for the tier that a CPU device's description names. */
tier_peaks peaks_for(const char *description);

#endif
