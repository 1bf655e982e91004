/* A pipeline as data: stages and resources, which nothing has checked yet. */
#include "pipeline/pipeline.h"

#include "base/file.h"

#include <string.h>

/* A stage and a resource both start with their name. */
static int find(const tgi_table *names, const void *items, size_t size, const char *name,
                size_t length) {
    const uint64_t hash = tgi_hash_bytes(0, name, length);
    for (size_t probe = 0, i = 0; tgi_table_next(names, hash, &probe, &i);) {
        const char *known = *(const char *const *)((const char *)items + i * size);
        if (!strncmp(known, name, length) && !known[length])
            return (int)i;
    }
    return -1;
}

int tgi_stage_index(const tg_pipeline *pipeline, const char *name, size_t length) {
    return find(&pipeline->stage_names, pipeline->stages.items, sizeof(tg_stage), name, length);
}

int tgi_resource_index(const tg_pipeline *pipeline, const char *name) {
    return find(&pipeline->resource_names, pipeline->resources.items, sizeof(tg_resource), name,
                strlen(name));
}

static bool enter_name(tg_pipeline *self, tgi_table *names, const char *name, size_t index,
                       tg_error *err) {
    return tgi_table_add(names, &self->pool.allocator, tgi_hash_bytes(0, name, strlen(name)), index,
                         err);
}

int tgi_name_count(const char *const *names) {
    int count = 0;
    while (names && names[count])
        count++;
    return count;
}

const tg_stage_option *tgi_stage_option(const tg_stage *stage, const char *name) {
    for (const tg_stage_option *option = stage->options; option->name; option++)
        if (!strcmp(option->name, name))
            return option;
    return NULL;
}

static const char **copy_names(tgi_pool *pool, const char *const *names, tg_error *err) {
    const int count = tgi_name_count(names);
    const char **copy = tgi_pool_alloc(pool, (size_t)count + 1, sizeof *copy, err);
    for (int i = 0; copy && i < count; i++)
        copy[i] = tgi_pool_string(pool, names[i], err);
    return copy;
}

static const tg_stage_option *copy_options(tgi_pool *pool, const tg_stage *stage, tg_error *err) {
    size_t count = 0;
    while (stage->options && stage->options[count].name)
        count++;
    if (count > TGI_MOST_OPTIONS)
        tg_fail(err, TG_ERROR_LIMIT, "%s has over %d options", stage->name, TGI_MOST_OPTIONS);
    tg_stage_option *copy = tgi_pool_alloc(pool, count + 1, sizeof *copy, err);
    for (size_t i = 0; copy && i < count; i++) {
        const tg_stage_option *option = &stage->options[i];
        copy[i].name = tgi_pool_string(pool, option->name, err);
        if (option->text) {
            copy[i].text = tgi_pool_string(pool, option->text, err);
        } else if (option->numbers) {
            copy[i].count = (int)tgi_max(option->count, 0);
            copy[i].numbers =
                tgi_pool_copy(pool, option->numbers, (size_t)copy[i].count, sizeof(double), err);
        } else {
            copy[i].number = option->number;
        }
    }
    return copy;
}

bool tg_pipeline_add_stage(tg_pipeline *pipeline, const tg_stage *stage, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(pipeline, err) || !TGI_REQUIRE(stage, err) || !TGI_REQUIRE(stage->name, err) ||
        !TGI_REQUIRE(stage->type, err))
        return false;
    tgi_pool *pool = &pipeline->pool;
    const tg_stage copy = {tgi_pool_string(pool, stage->name, err),
                           tgi_pool_string(pool, stage->type, err),
                           copy_names(pool, stage->inputs, err), copy_options(pool, stage, err)};
    const size_t index = pipeline->stages.count;
    if (err->code || !TGI_RESERVE(&pool->allocator, &pipeline->stages, index + 1, err) ||
        (tgi_stage_index(pipeline, copy.name, strlen(copy.name)) < 0 &&
         !enter_name(pipeline, &pipeline->stage_names, copy.name, index, err)))
        return false;
    pipeline->stages.items[pipeline->stages.count++] = copy;
    return true;
}

bool tg_pipeline_set_resource(tg_pipeline *pipeline, const tg_resource *resource, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(pipeline, err) || !TGI_REQUIRE(resource, err) ||
        !TGI_REQUIRE(resource->name, err))
        return false;
    tgi_pool *pool = &pipeline->pool;
    tg_resource copy = *resource;
    if (!!copy.path + !!copy.graph + !!copy.labels + !!copy.callback > 1)
        return tg_fail(err, TG_ERROR_ARGUMENT, "the resource \"%s\" is several things", copy.name);
    int index = tgi_resource_index(pipeline, copy.name);
    copy.name = tgi_pool_string(pool, copy.name, err);
    copy.path = copy.path ? tgi_absolute_path(pool, "", copy.path, err) : NULL;
    copy.labels = copy.labels ? copy_names(pool, copy.labels, err) : NULL;
    const size_t count = pipeline->resources.count;
    if (err->code ||
        (index < 0 && !(TGI_RESERVE(&pool->allocator, &pipeline->resources, count + 1, err) &&
                        enter_name(pipeline, &pipeline->resource_names, copy.name, count, err))))
        return false;
    copy.graph = tg_graph_clone(copy.graph);
    if (index < 0)
        index = (int)pipeline->resources.count++;
    else
        tg_graph_free((tg_graph *)pipeline->resources.items[index].graph);
    pipeline->resources.items[index] = copy;
    return true;
}

void tg_pipeline_free(tg_pipeline *pipeline) {
    if (!pipeline)
        return;
    const tg_allocator allocator = pipeline->pool.allocator;
    for (size_t i = 0; i < pipeline->resources.count; i++)
        tg_graph_free((tg_graph *)pipeline->resources.items[i].graph);
    tgi_free(&allocator, pipeline->stages.items);
    tgi_free(&allocator, pipeline->resources.items);
    tgi_table_free(&pipeline->stage_names, &allocator);
    tgi_table_free(&pipeline->resource_names, &allocator);
    tgi_pool_clear(&pipeline->pool);
    tgi_free(&allocator, pipeline);
}

tg_pipeline *tgi_pipeline_unless_failed(tg_pipeline *pipeline, const tg_error *err) {
    if (!err->code)
        return pipeline;
    tg_pipeline_free(pipeline);
    return NULL;
}

tg_pipeline *tg_pipeline_new(const tg_pipeline_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    const tg_pipeline_options chosen = options ? *options : (tg_pipeline_options){0};
    tg_pipeline *pipeline = tgi_alloc(&chosen.allocator, 1, sizeof *pipeline, err);
    if (pipeline)
        pipeline->pool.allocator = chosen.allocator;
    for (const tg_resource *resource = chosen.resources; resource && resource->name; resource++)
        tg_pipeline_set_resource(pipeline, resource, err);
    return tgi_pipeline_unless_failed(pipeline, err);
}

tg_pipeline *tg_pipeline_clone(const tg_pipeline *pipeline, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(pipeline, err))
        return NULL;
    tg_pipeline *copy = tg_pipeline_new(&(tg_pipeline_options){pipeline->pool.allocator}, err);
    for (size_t i = 0; i < pipeline->stages.count; i++)
        tg_pipeline_add_stage(copy, &pipeline->stages.items[i], err);
    for (size_t i = 0; i < pipeline->resources.count; i++)
        tg_pipeline_set_resource(copy, &pipeline->resources.items[i], err);
    return tgi_pipeline_unless_failed(copy, err);
}

const tg_stage *tg_pipeline_stage_at(const tg_pipeline *pipeline, int index) {
    return pipeline && (size_t)index < pipeline->stages.count ? &pipeline->stages.items[index]
                                                              : NULL;
}

const tg_resource *tg_pipeline_resource_at(const tg_pipeline *pipeline, int index) {
    return pipeline && (size_t)index < pipeline->resources.count ? &pipeline->resources.items[index]
                                                                 : NULL;
}

static bool same_text(const char *a, const char *b) {
    return a && b ? !strcmp(a, b) : a == b;
}

static bool same_names(const char *const *a, const char *const *b) {
    for (; a && b && same_text(*a, *b); a++, b++)
        if (!*a)
            return true;
    return a == b;
}

static bool same_option(const tg_stage_option *a, const tg_stage_option *b) {
    bool same = b && a->number == b->number && same_text(a->text, b->text) && a->count == b->count;
    for (int i = 0; same && i < a->count; i++)
        same = a->numbers[i] == b->numbers[i];
    return same;
}

/* Whether `b` has all that `a` has. */
static bool is_within(const tg_pipeline *a, const tg_pipeline *b) {
    bool same = a->stages.count == b->stages.count;
    for (size_t i = 0; same && i < a->stages.count; i++) {
        const tg_stage *own = &a->stages.items[i], *other = &b->stages.items[i];
        same = same_text(own->name, other->name) && same_text(own->type, other->type) &&
               same_names(own->inputs, other->inputs);
        for (const tg_stage_option *option = own->options; same && option->name; option++)
            same = same_option(option, tgi_stage_option(other, option->name));
    }
    for (size_t i = 0; same && i < a->resources.count; i++) {
        const tg_resource *own = &a->resources.items[i];
        const tg_resource *other = tg_pipeline_resource_at(b, tgi_resource_index(b, own->name));
        same = other && same_text(own->path, other->path) && own->graph == other->graph &&
               same_names(own->labels, other->labels) && own->callback == other->callback &&
               own->context == other->context;
    }
    return same;
}

bool tg_pipeline_equal(const tg_pipeline *a, const tg_pipeline *b) {
    return a && b && is_within(a, b) && is_within(b, a);
}
