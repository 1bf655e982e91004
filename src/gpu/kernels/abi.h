/* What the host and every kernel share. Both compile this file, so it includes nothing. */
#ifndef TGI_GPU_KERNELS_ABI_H
#define TGI_GPU_KERNELS_ABI_H

enum { TGI_GROUP_SIZE = 256 };

/* A device address. Only POINTER can follow it. */
typedef uint64_t tgi_address;

enum { TGI_FAULT_INDEX, TGI_FAULT_POSITION, TGI_FAULT_WINDOW };

/* The first bad index that a queue met. See `raise_fault`. */
typedef struct tgi_fault {
    int32_t is_raised, kind;
    int64_t step, index, size;
    int64_t length; /* of a window */
} tgi_fault;

#endif
