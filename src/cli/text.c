#include "text.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LIST = 400, JSON_STYLE = JSON_ENSURE_ASCII | JSON_INDENT(1) };

/* Controls, line separators, marks that reorder text, and surrogates. */
static const uint32_t unprintable[][2] = {
    {0, 0x1f}, {0x7f, 0x9f}, {0x2028, 0x202e}, {0x2066, 0x2069}, {0xd800, 0xdfff},
};

size_t printable_length(const char *text) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    const size_t length = *bytes < 0x80 ? 1 : *bytes < 0xe0 ? 2 : *bytes < 0xf0 ? 3 : 4;
    if (length > 1 && (*bytes < 0xc0 || *bytes > 0xf4))
        return 0;
    uint32_t point = length == 1 ? *bytes : *bytes & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3f);
    }
    for (size_t i = 0; i < COUNT(unprintable); i++)
        if (point >= unprintable[i][0] && point <= unprintable[i][1])
            return 0;
    return point >= least[length] && point <= 0x10ffff ? length : 0;
}

/* The caller frees it. */
static char *escaped(const char *text) {
    char *result = malloc(4 * strlen(text) + 1);
    if (!result)
        return NULL;
    char *end = result;
    while (*text) {
        const size_t length = printable_length(text);
        memcpy(end, text, length);
        end += length ? length : (size_t)snprintf(end, 5, "\\x%02x", (unsigned char)*text);
        text += length ? length : 1;
    }
    *end = '\0';
    return result;
}

static char *formatted(const char *format, va_list arguments) TG_PRINTF(1, 0);

static char *formatted(const char *format, va_list arguments) {
    char *text = NULL;
    return vasprintf(&text, format, arguments) < 0 ? NULL : text;
}

static void require_memory(request *job, bool has_enough) {
    if (!has_enough)
        tg_fail(job->err, TG_ERROR_MEMORY, "out of memory");
}

/* Frees `text`. False if memory ran out. */
static bool put_line(FILE *file, const char *prefix, char *text) {
    char *line = text ? escaped(text) : NULL;
    const bool has_line = line;
    if (has_line)
        fprintf(file, "%s%s\n", prefix, line);
    free(line);
    free(text);
    return has_line;
}

void print_line(request *job, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!job->err->code)
        require_memory(job, put_line(stdout, "", formatted(format, arguments)));
    va_end(arguments);
}

void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!put_line(stderr, "tgraph: ", formatted(format, arguments)))
        fputs("tgraph: out of memory\n", stderr);
    fflush(stderr);
    va_end(arguments);
}

const char *text_of(request *job, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = formatted(format, arguments);
    va_end(arguments);
    require_memory(job, text);
    return text && tg_arena_defer(job->arena, free, text, job->err) ? text : "";
}

const char *list_with(request *job, const char *list, const char *item) {
    const size_t length = strlen(list);
    if (length <= LONGEST_LIST)
        return text_of(job, "%s%s%s", list, length ? ", " : "", item);
    return strcmp(list + length - 3, "...") ? text_of(job, "%s, ...", list) : list;
}

const char *dim_text(request *job, tg_dim dim) {
    const size_t size = tg_dim_format(dim, NULL, 0) + 1;
    char *text = tg_arena_alloc(job->arena, size, job->err);
    if (!text)
        return "";
    tg_dim_format(dim, text, size);
    return text;
}

const char *fact_text(request *job, const tg_fact *fact) {
    const size_t size = tg_fact_format(fact, NULL, 0) + 1;
    char *text = tg_arena_alloc(job->arena, size, job->err);
    if (!text)
        return "";
    tg_fact_format(fact, text, size);
    return text;
}

const char *view_text(request *job, tg_view view) {
    tg_fact fact = {view.dtype, {view.rank}};
    for (int axis = 0; axis < view.rank; axis++)
        fact.shape.dims[axis] = tg_dim_of(view.shape[axis]);
    return fact_text(job, &fact);
}

const char *quant_text(request *job, tg_quant quant) {
    return text_of(job, "%s, %d bits, groups of %d", tg_quant_mode_name(quant.mode), quant.bits,
                   quant.group_size);
}

const char *bytes_text(request *job, double bytes) {
    static const char *const units[] = {"bytes", "kB", "MB", "GB", "TB"};
    size_t unit = 0;
    for (; bytes >= 1000 && unit + 1 < COUNT(units); unit++)
        bytes /= 1000;
    return text_of(job, "%.*f %s", unit ? 1 : 0, bytes, units[unit]);
}

void explain_error(request *job, const char *format, ...) {
    if (!job->err->code)
        return;
    const tg_error cause = *job->err;
    char prefix[sizeof cause.message / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    *job->err = (tg_error){0};
    tg_fail(job->err, cause.code, "%s%s", prefix, cause.message);
}

json_t *text_json(const char *text) {
    json_t *value = json_string(text);
    char *plain = value ? NULL : escaped(text);
    value = value ? value : json_string(plain);
    free(plain);
    return value;
}

json_t *real_json(double value) {
    return isfinite(value) ? json_real(value)
                           : json_string(isnan(value) ? "nan"
                                         : value > 0  ? "inf"
                                                      : "-inf");
}

json_t *shape_json(request *job, tg_view view) {
    json_t *shape = json_array();
    for (int axis = 0; axis < view.rank; axis++)
        append_json(job, shape, json_integer(view.shape[axis]));
    return shape;
}

void append_json(request *job, json_t *array, json_t *value) {
    require_memory(job, !json_array_append_new(array, value));
}

void set_json(request *job, json_t *object, const char *key, json_t *value) {
    json_t *valid_key = text_json(key);
    require_memory(job, !json_object_set_new(object, json_string_value(valid_key), value));
    json_decref(valid_key);
}

static bool dump_json(request *job, json_t *value, const char *opening, size_t flags) {
    char *text = json_dumps(value, JSON_STYLE | flags);
    require_memory(job, text);
    if (text && !job->err->code)
        printf("%s%s", opening, text);
    free(text);
    json_decref(value);
    return !job->err->code;
}

void print_json(request *job, json_t *value) {
    if (dump_json(job, value, "", 0))
        putchar('\n');
}

void print_json_up_to(request *job, json_t *value, const char *last) {
    if (dump_json(job, value, "{", JSON_EMBED))
        printf(" ,\"%s\": ", last);
}
