/*
 * Tensor storage. A constant tensor's plain bytes may be absent: its source (a file, or a packed
 * form) can produce them again. Any thread may call these.
 */
#ifndef TGI_TENSOR_TENSOR_H
#define TGI_TENSOR_TENSOR_H

#include "base/heap.h"
#include "base/system.h"
#include "base/threads.h"
#include "tensor/view.h"

typedef struct tgi_source tgi_source;

typedef struct tgi_source_type {
    /* Produces plain bytes. Several threads may call it at once. NULL for a form that cannot. */
    bool (*read)(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err);
    void (*destroy)(tgi_source *source);
    /* Optional. The plain bytes are the transpose of this matrix, which is quicker to read. */
    const tg_tensor *(*transpose_of)(tgi_source *source);
} tgi_source_type;

/* The first member of whatever implements it. */
struct tgi_source {
    const tgi_source_type *type;
    atomic_int references;
    const char *mapped; /* the plain bytes, if they lie in memory as long as the source lives */
};

void tgi_source_release(tgi_source *source);

struct tg_tensor {
    tg_view info; /* `data` is NULL */
    bool is_mutable;
    tgi_heap *heap;
    atomic_int references;
    atomic_int users; /* of a mutable tensor: runs that read it, or -1 while one writes it */

    tgi_mutex preparing; /* held while a form is made; taken before `lock` */
    tgi_mutex lock;      /* guards the rest. A mutable tensor's `data` never changes. */
    void *data;
    bool owns_data;
    int64_t pins;
    tgi_source *source;
    uint64_t source_offset;
    struct tgi_form_link *forms;

    /* See mirror.h. */
    atomic_bool is_mirrored;
    uint64_t version;
    struct tgi_mirror *newer_than_host;
};

/* A tensor with uninitialised `data`, for the caller to fill before sharing it, and to release. */
tg_tensor *tgi_tensor_new(tgi_heap *heap, const tg_view *info, bool is_mutable, tg_error *err);
/* A constant tensor whose bytes lie at `offset` of `source`, which it retains. */
tg_tensor *tgi_tensor_from_source(tgi_heap *heap, const tg_view *info, tgi_source *source,
                                  uint64_t offset, tg_error *err);
/* Hands the caller's reference to `arena`. NULL passes through. */
tg_tensor *tgi_arena_adopt(tg_arena *arena, tg_tensor *tensor, tg_error *err);

/* Both accept NULL. */
tg_tensor *tgi_tensor_retain(const tg_tensor *tensor);
void tgi_tensor_release(const tg_tensor *tensor);

/* The plain bytes, which stay until the matching unpin. Not NULL on success, even if empty. */
void *tgi_tensor_pin(const tg_tensor *tensor, tg_error *err);
/* The same, but `threads` share the reading. */
void *tgi_tensor_pin_with(const tg_tensor *tensor, tgi_threads *threads, tg_error *err);
void tgi_tensor_unpin(const tg_tensor *tensor);

/* Copies a range of the plain bytes, without making the tensor hold them. */
bool tgi_tensor_read_bytes(const tg_tensor *tensor, size_t offset, void *to, size_t size,
                           tg_error *err);

/* The matrix that a tensor's source would transpose, retained; NULL if it does no such thing. */
tg_tensor *tgi_tensor_transpose_of(const tg_tensor *tensor);

/* Returns a new source with one reference. */
typedef tgi_source *tgi_form_maker(void *context, tg_error *err);

/*
 * The prepared form of the constant tensors `parts`, retained: the one that they already have with
 * this `type` and `variant`, or else one from `make`. If the type can read, its bytes are those of
 * the parts one after another; it then becomes their source, and their plain bytes are dropped.
 */
tgi_source *tgi_tensor_form(const tg_tensor *const *parts, int count, const tgi_source_type *type,
                            uint64_t variant, tgi_form_maker *make, void *context, tg_error *err);
/* As `tgi_tensor_form`, but NULL if the form has not been made. */
tgi_source *tgi_tensor_find_form(const tg_tensor *const *parts, int count,
                                 const tgi_source_type *type, uint64_t variant);

#endif
