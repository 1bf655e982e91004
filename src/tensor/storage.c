/* The life of a tensor's bytes: references, pins, sources and prepared forms. */
#include "tensor/mirror.h"

enum { MAX_PARTS = 4, PIECE_BYTES = 2 << 20 };

typedef struct tgi_form_link {
    struct tgi_form_link *next;
    tgi_source *form;
    uint64_t variant;
    int part;
} form_link;

void tgi_source_release(tgi_source *source) {
    if (source && tgi_unref(&source->references))
        source->type->destroy(source);
}

tg_tensor *tgi_tensor_from_source(tgi_heap *heap, const tg_view *info, tgi_source *source,
                                  uint64_t offset, tg_error *err) {
    tg_view checked = *info;
    checked.data = NULL;
    tg_tensor *tensor =
        tgi_view_check(&checked, err) ? tgi_heap_alloc(heap, sizeof *tensor, err) : NULL;
    if (!tensor)
        return NULL;
    *tensor = (tg_tensor){.info = tg_view_of(NULL, info->dtype, info->rank, info->shape),
                          .heap = heap,
                          .references = 1,
                          .source = source,
                          .source_offset = offset};
    tgi_mutex_init(&tensor->preparing);
    tgi_mutex_init(&tensor->lock);
    if (source)
        tgi_ref(&source->references);
    return tensor;
}

tg_tensor *tgi_tensor_new(tgi_heap *heap, const tg_view *info, bool is_mutable, tg_error *err) {
    tg_tensor *tensor = tgi_tensor_from_source(heap, info, NULL, 0, err);
    if (!tensor)
        return NULL;
    tensor->is_mutable = is_mutable;
    tensor->owns_data = true;
    tensor->data = tgi_heap_alloc(heap, tgi_view_bytes(info), err);
    if (tensor->data)
        return tensor;
    tgi_tensor_release(tensor);
    return NULL;
}

tg_tensor *tgi_tensor_retain(const tg_tensor *tensor) {
    tg_tensor *shared = (tg_tensor *)tensor;
    if (shared)
        tgi_ref(&shared->references);
    return shared;
}

void tgi_tensor_release(const tg_tensor *tensor) {
    tg_tensor *dead = (tg_tensor *)tensor;
    if (!dead || !tgi_unref(&dead->references))
        return;
    for (form_link *link = dead->forms, *next = NULL; link; link = next) {
        next = link->next;
        tgi_source_release(link->form);
        tgi_heap_free(link);
    }
    tgi_source_release(dead->source);
    if (dead->owns_data)
        tgi_heap_free(dead->data);
    tgi_mutex_destroy(&dead->preparing);
    tgi_mutex_destroy(&dead->lock);
    tgi_heap_free(dead);
}

static void release_object(void *tensor) {
    tgi_tensor_release(tensor);
}

tg_tensor *tgi_arena_adopt(tg_arena *arena, tg_tensor *tensor, tg_error *err) {
    return tensor && tg_arena_defer(arena, release_object, tensor, err) ? tensor : NULL;
}

typedef struct loading {
    const tg_tensor *tensor;
    char *data;
    int64_t size;
    atomic_bool failed;
    tg_error *err; /* for the first task that fails */
} loading;

static void load_piece(void *context, int64_t piece, int worker) {
    (void)worker;
    loading *job = context;
    tgi_source *source = job->tensor->source;
    const int64_t offset = piece * PIECE_BYTES;
    tg_error err = {0};
    if (!job->failed &&
        !source->type->read(source, job->tensor->source_offset + (uint64_t)offset,
                            job->data + offset, (size_t)tgi_min(job->size - offset, PIECE_BYTES),
                            &err) &&
        !atomic_exchange(&job->failed, true))
        *job->err = err;
}

static void load_plain_bytes(tg_tensor *tensor, tgi_threads *threads, tg_error *err) {
    tgi_source *source = tensor->source;
    const char *mapped = source->mapped ? source->mapped + tensor->source_offset : NULL;
    tensor->owns_data = !mapped || (uintptr_t)mapped % tg_dtype_size(tensor->info.dtype);
    if (!tensor->owns_data) {
        tensor->data = (void *)mapped;
        return;
    }
    const size_t size = tgi_view_bytes(&tensor->info);
    void *data = tgi_heap_alloc(tensor->heap, size, err);
    loading job = {tensor, data, (int64_t)size, .err = err};
    if (data)
        tgi_parallel(threads, tgi_ceil_div(job.size, PIECE_BYTES), load_piece, &job);
    if (!err->code)
        tensor->data = data;
    else
        tgi_heap_free(data);
}

void *tgi_tensor_pin(const tg_tensor *tensor, tg_error *err) {
    return tgi_tensor_pin_with(tensor, NULL, err);
}

void *tgi_tensor_pin_with(const tg_tensor *tensor, tgi_threads *threads, tg_error *err) {
    if (err->code || !tgi_host_refresh(tensor, err))
        return NULL;
    tg_tensor *shared = (tg_tensor *)tensor;
    tgi_lock(&shared->lock);
    if (!shared->data)
        load_plain_bytes(shared, threads, err);
    void *data = shared->data;
    shared->pins += data != NULL;
    tgi_unlock(&shared->lock);
    return data;
}

/* Once a form can produce the plain bytes, they stay only while somebody points into them. */
static void drop_redundant_bytes(tg_tensor *tensor) {
    const form_link *link = tensor->forms;
    while (link && !link->form->type->read)
        link = link->next;
    if (!link || tensor->pins)
        return;
    if (tensor->owns_data)
        tgi_heap_free(tensor->data);
    tensor->data = NULL;
}

void tgi_tensor_unpin(const tg_tensor *tensor) {
    tg_tensor *shared = (tg_tensor *)tensor;
    tgi_lock(&shared->lock);
    shared->pins--;
    drop_redundant_bytes(shared);
    tgi_unlock(&shared->lock);
}

bool tgi_tensor_read_bytes(const tg_tensor *tensor, size_t offset, void *to, size_t size,
                           tg_error *err) {
    if (err->code || !size || !tgi_host_refresh(tensor, err))
        return !err->code;
    tg_tensor *shared = (tg_tensor *)tensor;
    tgi_lock(&shared->lock);
    const char *data = shared->data;
    tgi_source *source = shared->source;
    const uint64_t start = shared->source_offset + offset;
    if (data)
        shared->pins++;
    else
        tgi_ref(&source->references);
    tgi_unlock(&shared->lock);
    if (data) {
        memcpy(to, data + offset, size);
        tgi_tensor_unpin(tensor);
        return true;
    }
    const bool done = source->type->read(source, start, to, size, err);
    tgi_source_release(source);
    return done;
}

tg_tensor *tgi_tensor_transpose_of(const tg_tensor *tensor) {
    tg_tensor *shared = (tg_tensor *)tensor, *matrix = NULL;
    tgi_lock(&shared->lock);
    tgi_source *source = shared->source;
    if (!shared->data && source && source->type->transpose_of)
        matrix = tgi_tensor_retain(source->type->transpose_of(source));
    tgi_unlock(&shared->lock);
    return matrix;
}

/* Links are only ever put at the front, so the list can be followed without the lock. */
static const form_link *first_link(const tg_tensor *tensor) {
    tg_tensor *shared = (tg_tensor *)tensor;
    tgi_lock(&shared->lock);
    const form_link *link = shared->forms;
    tgi_unlock(&shared->lock);
    return link;
}

static bool is_part_of(const tg_tensor *tensor, const tgi_source *form, int part) {
    const form_link *link = first_link(tensor);
    while (link && (link->form != form || link->part != part))
        link = link->next;
    return link != NULL;
}

tgi_source *tgi_tensor_find_form(const tg_tensor *const *parts, int count,
                                 const tgi_source_type *type, uint64_t variant) {
    for (const form_link *link = first_link(parts[0]); link; link = link->next) {
        bool matches = link->form->type == type && link->variant == variant && link->part == 0;
        for (int i = 1; matches && i < count; i++)
            matches = is_part_of(parts[i], link->form, i);
        if (matches) {
            tgi_ref(&link->form->references);
            return link->form;
        }
    }
    return NULL;
}

static void attach(tg_tensor *tensor, form_link *link, uint64_t offset) {
    tgi_source *replaced = NULL;
    tgi_ref(&link->form->references);
    tgi_lock(&tensor->lock);
    link->next = tensor->forms;
    tensor->forms = link;
    /* A pinned pointer into a mapping needs the mapping to stay. */
    if (link->form->type->read && !(tensor->pins && !tensor->owns_data)) {
        replaced = tensor->source;
        tgi_ref(&link->form->references);
        tensor->source = link->form;
        tensor->source_offset = offset;
        drop_redundant_bytes(tensor);
    }
    tgi_unlock(&tensor->lock);
    tgi_source_release(replaced);
}

tgi_source *tgi_tensor_form(const tg_tensor *const *parts, int count, const tgi_source_type *type,
                            uint64_t variant, tgi_form_maker *make, void *context, tg_error *err) {
    if (err->code)
        return NULL;
    tg_tensor *first = (tg_tensor *)parts[0];
    tgi_lock(&first->preparing);
    tgi_source *form = tgi_tensor_find_form(parts, count, type, variant);
    if (!form) {
        form_link *links[MAX_PARTS] = {0};
        for (int i = 0; i < count; i++)
            links[i] = tgi_heap_alloc(parts[i]->heap, sizeof(form_link), err);
        form = links[count - 1] ? make(context, err) : NULL;
        uint64_t offset = 0;
        for (int i = 0; i < count; i++) {
            if (!form || !links[i]) {
                tgi_heap_free(links[i]);
                continue;
            }
            *links[i] = (form_link){.form = form, .variant = variant, .part = i};
            attach((tg_tensor *)parts[i], links[i], offset);
            offset += tgi_view_bytes(&parts[i]->info);
        }
    }
    tgi_unlock(&first->preparing);
    return form;
}
