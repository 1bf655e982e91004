/* Pipelines as JSON. */
#include "base/json.h"
#include "base/replacement.h"
#include "base/writer.h"
#include "pipeline/pipeline.h"

#include <math.h>
#include <string.h>

const char **tgi_read_names(tgi_pool *pool, const tgi_json *list, tg_error *err) {
    const bool is_array = tgi_json_type_of(list) == TGI_JSON_ARRAY;
    const size_t count = is_array ? tgi_json_size(list) : 1;
    const char **names = tgi_pool_alloc(pool, count + 1, sizeof *names, err);
    for (size_t i = 0; names && i < count; i++) {
        const char *name = tgi_json_string(is_array ? tgi_json_item(list, i) : list);
        if (!name)
            return NULL;
        names[i] = tgi_pool_string(pool, name, err);
    }
    return names;
}

static bool is_number(const tgi_json *value) {
    return tgi_json_type_of(value) == TGI_JSON_INTEGER || tgi_json_type_of(value) == TGI_JSON_REAL;
}

static tg_stage_option read_option(tgi_pool *pool, const tgi_json_member *member, tg_error *err) {
    const tgi_json *value = member->value;
    tg_stage_option option = {member->key, tgi_json_number(value) + tgi_json_bool(value),
                              tgi_json_string(value)};
    bool is_valid = option.text || is_number(value) || tgi_json_type_of(value) == TGI_JSON_BOOL;
    if (tgi_json_type_of(value) == TGI_JSON_ARRAY) {
        double *numbers = tgi_pool_alloc(pool, tgi_json_size(value), sizeof *numbers, err);
        for (; numbers && is_number(tgi_json_item(value, (size_t)option.count)); option.count++)
            numbers[option.count] = tgi_json_number(tgi_json_item(value, (size_t)option.count));
        option.numbers = numbers;
        is_valid = (size_t)option.count == tgi_json_size(value);
    }
    if (!is_valid)
        tg_fail(err, TG_ERROR_FORMAT, "\"%s\" must be text, a flag, a number or a list of numbers",
                option.name);
    return option;
}

static bool read_stage(tg_pipeline *pipeline, tgi_pool *pool, const tgi_json *object,
                       tg_error *err) {
    tg_stage_option options[TGI_MOST_OPTIONS + 2] = {{0}};
    tg_stage stage = {.options = options};
    size_t count = 0;
    for (tgi_json_member member = {0};
         count <= TGI_MOST_OPTIONS && tgi_json_next(object, &member);) {
        if (!strcmp(member.key, "name"))
            stage.name = tgi_json_string(member.value);
        else if (!strcmp(member.key, "type"))
            stage.type = tgi_json_string(member.value);
        else if (strcmp(member.key, "inputs") != 0)
            options[count++] = read_option(pool, &member, err);
    }
    const tgi_json *inputs = tgi_json_get(object, "inputs");
    stage.inputs = tgi_read_names(pool, inputs, err);
    if (!stage.name || !stage.type || (inputs && !stage.inputs))
        tg_fail(err, TG_ERROR_FORMAT,
                "it needs a \"name\" and a \"type\", and those and its \"inputs\" must be text");
    return tg_pipeline_add_stage(pipeline, &stage, err);
}

static void read_resource(tg_pipeline *pipeline, tgi_pool *pool, const char *path,
                          const tgi_json_member *member, tg_error *err) {
    tg_resource resource = {member->key, tgi_json_string(member->value)};
    if (resource.path)
        resource.path = tgi_absolute_path(pool, path, resource.path, err);
    else
        resource.labels = tgi_read_names(pool, member->value, err);
    if (!resource.path && !resource.labels && tgi_json_type_of(member->value) != TGI_JSON_NULL)
        tg_fail(err, TG_ERROR_FORMAT,
                "the resource \"%s\" must be a path, a list of labels or null", resource.name);
    tg_pipeline_set_resource(pipeline, &resource, err);
}

static void read_document(tg_pipeline *pipeline, const char *path, const tgi_json *document,
                          tg_error *err) {
    tgi_pool pool = {.allocator = pipeline->pool.allocator};
    const tgi_json *stages = tgi_json_get(document, "stages");
    const tgi_json *resources = tgi_json_get(document, "resources");
    if (tgi_json_type_of(stages) != TGI_JSON_ARRAY ||
        tgi_json_size(document) != 1U + (tgi_json_type_of(resources) == TGI_JSON_OBJECT))
        tg_fail(
            err, TG_ERROR_FORMAT,
            "a pipeline is a list \"stages\", perhaps an object \"resources\", and nothing else");
    for (tgi_json_member member = {0}; !err->code && tgi_json_next(resources, &member);)
        read_resource(pipeline, &pool, path, &member, err);
    for (size_t i = 0; !err->code && i < tgi_json_size(stages); i++)
        if (!read_stage(pipeline, &pool, tgi_json_item(stages, i), err))
            tgi_error_prefix(err, "stage %zu", i + 1);
    if (err->code)
        tgi_error_prefix(err, "%s", path);
    tgi_pool_clear(&pool);
}

/* -1 for an option or a type that does not exist. */
static int kind_of(const tg_stage *stage, const tg_stage_option *option) {
    tg_error ignored = {0};
    const tgi_stage_type *type = tgi_stage_type_find(stage->type, &ignored);
    const tgi_option_spec *spec = type ? tgi_option_find(type, option->name, &ignored) : NULL;
    return spec ? spec->kind : -1;
}

static bool names_resource(const tg_pipeline *pipeline, const char *name) {
    bool found = tgi_resource_index(pipeline, name) >= 0;
    for (size_t i = 0; !found && i < pipeline->stages.count; i++)
        for (const tg_stage_option *option = pipeline->stages.items[i].options; option->name;
             option++)
            found = found || (option->text && !strcmp(option->text, name) &&
                              kind_of(&pipeline->stages.items[i], option) >= TGI_OPTION_GRAPH);
    return found;
}

tg_pipeline *tg_pipeline_load(const char *path, const tg_pipeline_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    const tg_pipeline_options chosen = options ? *options : (tg_pipeline_options){0};
    if (!TGI_REQUIRE(path, err))
        return NULL;
    tgi_json *document =
        tgi_json_load_bounded(&chosen.allocator, path, TGI_LARGEST_PIPELINE_FILE, err);
    tg_pipeline *pipeline = tg_pipeline_new(&(tg_pipeline_options){chosen.allocator}, err);
    if (pipeline)
        read_document(pipeline, path, document, err);
    tgi_json_free(document);
    for (const tg_resource *given = chosen.resources; pipeline && given && given->name; given++) {
        if (!names_resource(pipeline, given->name))
            tg_fail(err, TG_ERROR_NOT_FOUND, "%s has no resource \"%s\"", path, given->name);
        tg_pipeline_set_resource(pipeline, given, err);
    }
    return tgi_pipeline_unless_failed(pipeline, err);
}

static void write_text(tgi_json_text *json, const char *before, const char *text, tg_error *err) {
    tgi_json_append(json, err, "%s", before);
    tgi_json_append_string(json, text, strlen(text), err);
}

static void write_names(tgi_json_text *json, const char *const *names, tg_error *err) {
    tgi_json_append(json, err, ": [");
    for (int i = 0; names[i]; i++)
        write_text(json, i ? ", " : "", names[i], err);
    tgi_json_append(json, err, "]");
}

static void write_number(tgi_json_text *json, const char *before, double number, tg_error *err) {
    char digits[40];
    tgi_writer writer = tgi_writer_on(digits, sizeof digits);
    tgi_write_real(&writer, number);
    if (!isfinite(number))
        tg_fail(err, TG_ERROR_ARGUMENT, "JSON cannot hold %s", digits);
    tgi_json_append(json, err, "%s%s", before, digits);
}

static void write_option(tgi_json_text *json, const tg_stage *stage, const tg_stage_option *option,
                         tg_error *err) {
    write_text(json, ", ", option->name, err);
    if (option->text) {
        write_text(json, ": ", option->text, err);
    } else if (option->numbers) {
        tgi_json_append(json, err, ": [");
        for (int i = 0; i < option->count; i++)
            write_number(json, i ? ", " : "", option->numbers[i], err);
        tgi_json_append(json, err, "]");
    } else if (kind_of(stage, option) == TGI_OPTION_FLAG &&
               (option->number == 0 || option->number == 1)) {
        tgi_json_append(json, err, ": %s", option->number == 1 ? "true" : "false");
    } else {
        write_number(json, ": ", option->number, err);
    }
}

/* Both are absolute. A path that lies elsewhere stays so. */
static const char *as_seen_from(const char *file, const char *path) {
    const size_t folder = tgi_folder_length(file);
    return strncmp(path, file, folder) == 0 ? path + folder + strspn(path + folder, "/") : path;
}

static void write_document(tgi_json_text *json, const tg_pipeline *pipeline, const char *path,
                           tg_error *err) {
    tgi_json_append(json, err, "{\n  \"resources\": {");
    for (size_t i = 0; i < pipeline->resources.count; i++) {
        const tg_resource *resource = &pipeline->resources.items[i];
        write_text(json, &",\n    "[!i], resource -> name, err);
        if (resource->path)
            write_text(json, ": ", as_seen_from(path, resource->path), err);
        else if (resource->labels)
            write_names(json, resource->labels, err);
        else
            tgi_json_append(json, err, ": null");
    }
    tgi_json_append(json, err, "\n  },\n  \"stages\": [");
    for (size_t i = 0; i < pipeline->stages.count; i++) {
        const tg_stage *stage = &pipeline->stages.items[i];
        write_text(json, &",\n    {\"name\": "[!i], stage -> name, err);
        write_text(json, ", \"type\": ", stage->type, err);
        if (*stage->inputs) {
            write_text(json, ", ", "inputs", err);
            write_names(json, stage->inputs, err);
        }
        for (const tg_stage_option *option = stage->options; option->name; option++)
            write_option(json, stage, option, err);
        tgi_json_append(json, err, "}");
    }
    tgi_json_append(json, err, "\n  ]\n}\n");
}

bool tg_pipeline_save(const tg_pipeline *pipeline, const char *path, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(pipeline, err) || !TGI_REQUIRE(path, err))
        return false;
    tgi_pool pool = {.allocator = pipeline->pool.allocator};
    tgi_json_text json = {.allocator = pool.allocator};
    const char *absolute = tgi_absolute_path(&pool, "", path, err);
    if (absolute)
        write_document(&json, pipeline, absolute, err);
    /* What could not be read back, such as an option given twice, must not replace a file. */
    if (json.bytes.count > TGI_LARGEST_PIPELINE_FILE)
        tg_fail(err, TG_ERROR_LIMIT, "a pipeline file has at most %d bytes",
                TGI_LARGEST_PIPELINE_FILE);
    tgi_json_free(tgi_json_parse_bounded(json.bytes.items, json.bytes.count, "the pipeline", err));
    if (!err->code) {
        tgi_replacement file;
        if (tgi_replacement_start(&file, path, err))
            tgi_replacement_write(&file, json.bytes.items, json.bytes.count, err);
        tgi_replacement_finish(&file, err);
    }
    tgi_free(&json.allocator, json.bytes.items);
    tgi_pool_clear(&pool);
    return !err->code;
}
