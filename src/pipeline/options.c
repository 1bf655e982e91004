/* From a stage's options to its settings. */
#include "base/writer.h"
#include "graph/build.h"
#include "pipeline/pipeline.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const tgi_option_spec *tgi_option_find(const tgi_stage_type *type, const char *name,
                                       tg_error *err) {
    char known[200] = "none";
    for (int i = 0; i < type->option_count; i++)
        if (!strcmp(type->options[i].name, name))
            return &type->options[i];
    tgi_writer writer = {known, sizeof known};
    for (int i = 0; i < type->option_count; i++)
        tgi_write(&writer, "%s%s", i ? ", " : "", type->options[i].name);
    tg_fail(err, TG_ERROR_NOT_FOUND, "there is no option \"%s\"; %s has %s", name, type->name,
            known);
    return NULL;
}

/* Moves past `mark` and the spaces around it, if it comes next. */
static bool take_mark(const char **text, char mark) {
    *text += strspn(*text, " ");
    if (**text != mark)
        return false;
    *text += 1 + strspn(*text + 1, " ");
    return true;
}

static bool take_word(const char **text, char *word, size_t size) {
    const size_t length = strcspn(*text, " []+-*/(),?");
    snprintf(word, size, "%.*s", (int)length, *text);
    *text += length;
    return length && length < size;
}

/* Such as "u8[height,width,3]". */
static bool take_fact(tg_trace *trace, const char **text, tg_fact *fact) {
    char word[64];
    take_word(text, word, sizeof word);
    for (tg_dtype dtype = TG_BOOL; dtype <= TG_F64; dtype++)
        fact->dtype = strcmp(word, tg_dtype_name(dtype)) ? fact->dtype : dtype;
    if (!fact->dtype || !take_mark(text, '['))
        return false;
    for (tg_shape *shape = &fact->shape; !take_mark(text, ']'); shape->rank++) {
        if (shape->rank == TG_MAX_RANK || (shape->rank && !take_mark(text, ',')) ||
            !take_word(text, word, sizeof word))
            return false;
        char *end = NULL;
        const int64_t size = strtoll(word, &end, 10);
        if (end != word && (*end || size == INT64_MAX))
            return false;
        shape->dims[shape->rank] = end == word ? tg_symbol(trace, word) : tg_dim_of(size);
    }
    return true;
}

static bool read_facts(tg_trace *trace, const char *text, tgi_facts *facts) {
    tg_fact items[TGI_MOST_DECLARED] = {{0}};
    int count = 0;
    do {
        if (count == TGI_MOST_DECLARED || !take_fact(trace, &text, &items[count++]))
            return false;
    } while (take_mark(&text, ','));
    tg_fact *kept = *text ? NULL : tgi_trace_alloc(trace, (size_t)count, sizeof *kept);
    if (kept)
        *facts = (tgi_facts){memcpy(kept, items, (size_t)count * sizeof *kept), count};
    return kept != NULL;
}

static bool read_choice(const char *choices, const char *text, int *choice) {
    for (char word[16]; take_word(&choices, word, sizeof word); take_mark(&choices, ','), ++*choice)
        if (!strcmp(word, text))
            return true;
    return false;
}

static bool read_integer(double number, double least, int64_t *integer) {
    const bool fits = number >= least && number <= INT32_MAX && number == floor(number);
    *integer = fits ? (int64_t)number : 0;
    return fits;
}

static bool read_value(tg_trace *trace, const tgi_option_spec *spec, const tg_stage_option *option,
                       void *value) {
    const double *numbers = option->numbers ? option->numbers : &option->number;
    const int count = option->numbers ? option->count : 1;
    const double number = option->numbers ? NAN : option->number;
    if (!option->text != (spec->kind < TGI_OPTION_CHOICE))
        return false;
    switch (spec->kind) {
    case TGI_OPTION_COUNT:
    case TGI_OPTION_AXIS:
        return read_integer(number, spec->kind == TGI_OPTION_AXIS ? INT32_MIN : 1, value);
    case TGI_OPTION_PAIR:
        return (count == 1 || count == 2) && read_integer(numbers[0], 1, value) &&
               read_integer(numbers[count - 1], 1, (int64_t *)value + 1);
    case TGI_OPTION_REAL:
    case TGI_OPTION_POSITIVE:
        *(double *)value = number;
        return isfinite(number) && (spec->kind == TGI_OPTION_REAL || number > 0);
    case TGI_OPTION_FLAG:
        *(bool *)value = number == 1;
        return number == 0 || number == 1;
    case TGI_OPTION_NUMBERS:
        *(tg_stage_option *)value = (tg_stage_option){.numbers = numbers, .count = count};
        return count > 0;
    case TGI_OPTION_CHOICE:
        return read_choice(spec->choices, option->text, value);
    case TGI_OPTION_FACTS:
        return read_facts(trace, option->text, value);
    default:
        return true;
    }
}

bool tgi_option_read(tgi_stage_call *call, const tgi_option_spec *spec,
                     const tg_stage_option *option, tg_error *err) {
    static const char *const expected[] = {
        [TGI_OPTION_COUNT] = "a whole number above 0",
        [TGI_OPTION_AXIS] = "a whole number",
        [TGI_OPTION_PAIR] = "a whole number above 0, or [height, width]",
        [TGI_OPTION_REAL] = "a number",
        [TGI_OPTION_POSITIVE] = "a number above 0",
        [TGI_OPTION_FLAG] = "true or false",
        [TGI_OPTION_NUMBERS] = "a number or a list of them",
        [TGI_OPTION_CHOICE] = "one of ",
        [TGI_OPTION_FACTS] = "one to eight tensors, such as \"u8[height,width,3], f32[]\"",
        [TGI_OPTION_GRAPH] = "the name of a resource",
    };
    return read_value(call->trace, spec, option, (char *)&call->settings + spec->offset) ||
           tg_fail(err, TG_ERROR_ARGUMENT, "\"%s\" must be %s%s", spec->name,
                   expected[tgi_min(spec->kind, TGI_OPTION_GRAPH)],
                   spec->choices ? spec->choices : "");
}
