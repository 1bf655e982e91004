/* A bounded cache of one function's plans, for trees whose structure changes as a program runs. */
#ifndef TGRAPH_PLAN_CACHE_H
#define TGRAPH_PLAN_CACHE_H

#include "run.h"

TG_BEGIN_DECLS

/** Used by one thread at a time. It keeps alive the tensors of the plans that it holds. */
typedef struct tg_plan_cache tg_plan_cache;

/** Declares inputs and outputs on `tree`. What it traces may depend on nothing else that varies. */
typedef void tg_tracer(tg_trace *trace, void *context, const tg_tree *tree);

typedef struct tg_plan_cache_options {
    int capacity;     /**< structures; the one unused for longest goes first. Default 8 */
    const char *name; /**< under which the tree is used; default "model" */
    tg_compile_options compile;
    tg_allocator allocator;
    void *reserved[4];
} tg_plan_cache_options;

/** `context` must outlive the cache. All its plans share one device. */
TG_API tg_plan_cache *tg_plan_cache_new(tg_tracer *tracer, void *context,
                                        const tg_plan_cache_options *options, tg_error *err);
/** The plans that it gave stay usable. */
TG_API void tg_plan_cache_free(tg_plan_cache *cache);

/**
 * A plan on the tensors of `tree`, which the caller frees. A structure that the cache does not hold
 * is traced: see `tg_tree_same_structure`. Other tensors in a known structure are only compiled,
 * and take the place of the last ones. New values in the same tensors cost nothing.
 */
TG_API tg_plan *tg_plan_cache_get(tg_plan_cache *cache, const tg_tree *tree, tg_error *err);

/** Counts of the calls to `tg_plan_cache_get` that succeeded. */
typedef struct tg_plan_cache_usage {
    int64_t hits;   /**< that neither traced nor compiled */
    int64_t traces; /**< each of which compiled too */
    int64_t compiles;
    int64_t evictions;
    int64_t plans; /**< held now */
    int64_t reserved[4];
} tg_plan_cache_usage;

TG_API tg_plan_cache_usage tg_plan_cache_get_usage(const tg_plan_cache *cache);

TG_END_DECLS
#endif
