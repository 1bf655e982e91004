#include "runtime/runtime.h"

#include <tgraph/plan_cache.h>
#include <tgraph/tree_ops.h>

enum { DEFAULT_CAPACITY = 8 };

typedef struct entry {
    uint64_t hash;
    tg_arena *arena;
    const tg_tree *structure; /* a copy, since the caller's tree changes */
    tg_graph *graph;
    tg_plan *plan;
} entry;

struct tg_plan_cache {
    tg_tracer *tracer;
    void *context;
    tg_plan_cache_options options;
    tgi_pool pool;
    TGI_ARRAY(entry) entries; /* the last was used last */
    tg_plan_cache_usage usage;
};

tg_plan_cache *tg_plan_cache_new(tg_tracer *tracer, void *context,
                                 const tg_plan_cache_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    tg_plan_cache_options own = options ? *options : (tg_plan_cache_options){0};
    if (!tracer || own.capacity < 0)
        tg_fail(err, TG_ERROR_ARGUMENT,
                "tg_plan_cache_new: it needs a tracer, and a capacity that is not negative");
    tg_plan_cache *cache = tgi_alloc(&own.allocator, 1, sizeof *cache, err);
    if (!cache)
        return NULL;
    cache->pool.allocator = own.allocator;
    own.capacity = own.capacity ? own.capacity : DEFAULT_CAPACITY;
    own.name = tgi_pool_string(&cache->pool, own.name ? own.name : "model", err);
    /* The plans share one device, and so one pool of threads. */
    if (own.compile.device)
        tgi_ref(&own.compile.device->references);
    else
        own.compile.device = tg_device_new(&(tg_device_options){.allocator = own.allocator}, err);
    cache->tracer = tracer;
    cache->context = context;
    cache->options = own;
    if (!err->code)
        return cache;
    tg_plan_cache_free(cache);
    return NULL;
}

static void clear_entry(const entry *own) {
    tg_plan_free(own->plan);
    tg_graph_free(own->graph);
    tg_arena_free(own->arena);
}

void tg_plan_cache_free(tg_plan_cache *cache) {
    if (!cache)
        return;
    const tg_allocator allocator = cache->options.allocator;
    for (size_t i = 0; i < cache->entries.count; i++)
        clear_entry(&cache->entries.items[i]);
    tg_device_free(cache->options.compile.device);
    tgi_free(&allocator, cache->entries.items);
    tgi_pool_clear(&cache->pool);
    tgi_free(&allocator, cache);
}

static entry *find(const tg_plan_cache *cache, uint64_t hash, const tg_tree *tree, tg_error *err) {
    for (size_t i = 0; i < cache->entries.count; i++)
        if (cache->entries.items[i].hash == hash &&
            tg_tree_same_structure(cache->entries.items[i].structure, tree, err))
            return &cache->entries.items[i];
    return NULL;
}

static tg_graph *trace_anew(const tg_plan_cache *cache, const tg_tree *tree, tg_error *err) {
    tg_trace *trace = tg_trace_new_with(&(tg_trace_options){cache->options.allocator}, err);
    tg_use(trace, cache->options.name, tree);
    if (trace)
        cache->tracer(trace, cache->context, tree);
    return tg_trace_finish(trace, err);
}

static tg_graph *rebind(const tg_plan_cache *cache, const tg_graph *graph, const tg_tree *tree,
                        tg_error *err) {
    const tgi_program *program = graph->program;
    for (const tgi_path *path = program->paths; path < program->paths + program->path_count;
         path++) {
        const char *below = tgi_path_below(path->path, cache->options.name);
        const tg_tensor *bound = graph->bindings[path->node];
        if (below && bound && bound != tg_tree_tensor(tree, below, err))
            return tg_graph_rebind(graph, cache->options.name, tree, err);
    }
    return tg_graph_clone(graph);
}

static entry compile_entry(const tg_plan_cache *cache, tg_graph *graph, uint64_t hash,
                           const tg_tree *tree, tg_error *err) {
    entry made = {.hash = hash, .graph = graph};
    made.arena = tg_arena_new(&(tg_arena_options){.allocator = cache->options.allocator}, err);
    made.structure = tg_tree_copy(made.arena, tree, err);
    made.plan = tg_compile(graph, &cache->options.compile, err);
    return made;
}

static entry take_out(tg_plan_cache *cache, entry *own) {
    const entry taken = *own;
    const entry *end = cache->entries.items + --cache->entries.count;
    memmove(own, own + 1, (size_t)(end - own) * sizeof *own);
    return taken;
}

tg_plan *tg_plan_cache_get(tg_plan_cache *cache, const tg_tree *tree, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(cache, err) || !TGI_REQUIRE(tree, err) ||
        !TGI_RESERVE(&cache->options.allocator, &cache->entries, cache->entries.count + 1, err))
        return NULL;
    const uint64_t hash = tg_tree_hash(tree, err);
    entry *known = find(cache, hash, tree, err);
    tg_graph *graph = known ? rebind(cache, known->graph, tree, err) : trace_anew(cache, tree, err);
    const bool is_hit = known && graph == known->graph;
    entry fresh = is_hit ? (entry){.graph = graph} : compile_entry(cache, graph, hash, tree, err);
    if (err->code || is_hit)
        clear_entry(&fresh);
    if (err->code)
        return NULL;

    const bool evicts = !known && cache->entries.count == (size_t)cache->options.capacity;
    const entry old =
        known || evicts ? take_out(cache, known ? known : cache->entries.items) : (entry){0};
    if (is_hit)
        fresh = old;
    else
        clear_entry(&old);
    cache->entries.items[cache->entries.count++] = fresh;
    cache->usage.hits += is_hit;
    cache->usage.traces += !known;
    cache->usage.compiles += !is_hit;
    cache->usage.evictions += evicts;
    cache->usage.plans = (int64_t)cache->entries.count;
    tgi_ref(&fresh.plan->references);
    return fresh.plan;
}

tg_plan_cache_usage tg_plan_cache_get_usage(const tg_plan_cache *cache) {
    return cache ? cache->usage : (tg_plan_cache_usage){0};
}
