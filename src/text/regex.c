#include "text/regex.h"

#include "base/writer.h"

#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* PCRE2's own \s also takes U+180E, which has not been a space since Unicode 6.3. */
#define SPACES                                                                                     \
    "\\t-\\r "                                                                                     \
    "\\x{85}\\x{a0}\\x{1680}\\x{2000}-\\x{200a}\\x{2028}\\x{2029}\\x{202f}\\x{205f}\\x{3000}"
#define DIGITS "0123456789"

/* A sound pattern backtracks over a long run a few times. An exponential one hits this budget. */
enum { BASE_STEPS = 10000000, STEPS_PER_BYTE = 16, LOADING_STEPS = 1000 };

typedef struct memory {
    tg_allocator allocator;
    bool exhausted;
} memory;

struct tgi_regex {
    memory memory;
    pcre2_code *code;
    bool compiled_to_machine_code;
};

struct tgi_matcher {
    memory memory;
    pcre2_match_context *context;
    pcre2_match_data *data;
    const PCRE2_SIZE *offsets;
    size_t budgeted_length;
};

static void *allocate(size_t size, void *context) {
    memory *source = context;
    tg_error discarded;
    discarded.code = TG_OK;
    void *block = tgi_realloc(&source->allocator, NULL, size, &discarded);
    source->exhausted |= !block;
    return block;
}

static void release(void *block, void *context) {
    tgi_free(&((memory *)context)->allocator, block);
}

static bool fail_memory(tg_error *err) {
    return tg_fail(err, TG_ERROR_MEMORY, "out of memory for a regular expression");
}

typedef struct translation {
    const char *next;
    int class_depth;
    tgi_writer out;
} translation;

static bool starts_with(const char *text, const char *prefix) {
    return !strncmp(text, prefix, strlen(prefix));
}

/* Writes `text` in place of the next `length` bytes. */
static bool replace(translation *t, size_t length, const char *text) {
    tgi_write(&t->out, "%s", text);
    t->next += length;
    return true;
}

static bool copy(translation *t, size_t length) {
    tgi_write(&t->out, "%.*s", (int)length, t->next);
    t->next += length;
    return true;
}

static bool translate_property(translation *t) {
    const size_t length = strcspn(t->next, "}");
    const size_t opening = strlen("\\p{");
    if (t->next[2] != '{' || !t->next[length])
        return false;
    copy(t, opening);
    /* Past the general categories, PCRE2 from 10.40 would take a script's extensions too. */
    if (length - opening > 2 && PCRE2_MINOR >= 40)
        replace(t, 0, "sc:");
    return copy(t, length - opening + 1);
}

static bool translate_escape(translation *t) {
    const char letter = t->next[1];
    switch (letter) {
    case '\0':
        return false;
    case 's':
        return replace(t, 2, t->class_depth ? SPACES : "[" SPACES "]");
    case 'S':
        return !t->class_depth && replace(t, 2, "[^" SPACES "]");
    case 'p':
    case 'P':
        return translate_property(t);
    case 'u':
        return strspn(t->next + 2, DIGITS "abcdefABCDEF") >= 4 && replace(t, 2, "\\x{") &&
               copy(t, 4) && replace(t, 0, "}");
    case 'x': /* past ASCII, \xHH is a byte to one and a character to the other */
        if (t->next[2] == '{')
            return copy(t, strcspn(t->next, "}"));
        return strspn(t->next + 2, "01234567") && copy(t, 2);
    default:
        return (strchr("dDfnrtAz", letter) || letter < '0' || (letter > '9' && letter < 'A') ||
                (letter > 'Z' && letter < 'a') || letter > 'z') &&
               copy(t, 2);
    }
}

/* PCRE2 has no nested classes. One that only adds characters is merged into the outer one. */
static bool translate_in_class(translation *t) {
    if (starts_with(t->next, "&&") || starts_with(t->next, "[^") || starts_with(t->next, "[:") ||
        starts_with(t->next, "[-") || (t->class_depth > 1 && starts_with(t->next, "]-")))
        return false;
    if (*t->next == '[') {
        t->class_depth++;
        return replace(t, 1, "");
    }
    if (*t->next == ']' && --t->class_depth)
        return replace(t, 1, "");
    return copy(t, 1);
}

static bool translate_group(translation *t) {
    static const char *const openings[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    for (size_t i = 0; i < TGI_COUNT(openings); i++)
        if (starts_with(t->next, openings[i]))
            return copy(t, strlen(openings[i]));
    return t->next[1] != '?' && t->next[1] != '*' && copy(t, 1);
}

/* The two disagree on {,n}, on {n,m}+ and on {n}?. */
static bool translate_interval(translation *t) {
    const size_t length = 1 + strspn(t->next + 1, DIGITS ",");
    if (t->next[length] != '}')
        return copy(t, 1);
    const char after = t->next[length + 1];
    return t->next[1] != ',' && after != '+' && (after != '?' || memchr(t->next, ',', length)) &&
           copy(t, length + 1);
}

static bool translate_next(translation *t) {
    if (*t->next == '\\')
        return translate_escape(t);
    if (t->class_depth)
        return translate_in_class(t);
    if (*t->next == '[') {
        const size_t length = 1 + (t->next[1] == '^');
        t->class_depth = 1;
        return copy(t, length + (t->next[length] == ']'));
    }
    return *t->next == '('   ? translate_group(t)
           : *t->next == '{' ? translate_interval(t)
                             : copy(t, 1);
}

/* The pattern in PCRE2's syntax, for the caller to free. */
static char *translate(tgi_loader *loader, const char *pattern) {
    translation measured = {.next = pattern};
    while (*measured.next)
        if (!translate_next(&measured)) {
            tg_fail(loader->err, TG_ERROR_UNSUPPORTED,
                    "the regular expression's syntax is not implemented at \"%s\"", measured.next);
            return NULL;
        }
    const size_t size = measured.out.length + 1;
    char *translated = tgi_alloc(&loader->allocator, size, 1, loader->err);
    for (translation t = {pattern, 0, tgi_writer_on(translated, size)}; *t.next;)
        translate_next(&t);
    return translated;
}

static void free_regex(void *object) {
    pcre2_code_free(((tgi_regex *)object)->code);
}

/* Returns PCRE2's error code, which means something if no code was made. */
static int compile(tgi_regex *regex, const char *pattern, uint32_t options) {
    pcre2_general_context *general =
        pcre2_general_context_create(allocate, release, &regex->memory);
    pcre2_compile_context *context = general ? pcre2_compile_context_create(general) : NULL;
    int status = 0;
    PCRE2_SIZE offset = 0;
    if (context) {
        pcre2_set_newline(context, PCRE2_NEWLINE_LF);
        regex->code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options | PCRE2_UTF,
                                    &status, &offset, context);
    }
    pcre2_compile_context_free(context);
    pcre2_general_context_free(general);
    /* Where the system forbids executable memory, the interpreter serves. */
    regex->compiled_to_machine_code =
        regex->code && !pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE);
    return status;
}

const tgi_regex *tgi_regex_new(tgi_loader *loader, const char *pattern, bool literal) {
    tg_error *err = loader->err;
    tgi_regex *regex = tg_arena_alloc(loader->arena, sizeof *regex, err);
    if (!regex || !tg_arena_defer(loader->arena, free_regex, regex, err))
        return NULL;
    regex->memory.allocator = loader->allocator;
    char *translated = literal ? NULL : translate(loader, pattern);
    if (!literal && !translated)
        return NULL;
    const int status =
        literal ? compile(regex, pattern, PCRE2_LITERAL)
                : compile(regex, translated, PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NO_AUTO_CAPTURE);
    tgi_free(&loader->allocator, translated);
    if (regex->memory.exhausted) {
        fail_memory(err);
    } else if (!regex->code) {
        PCRE2_UCHAR reason[128] = "";
        pcre2_get_error_message(status, reason, sizeof reason);
        tg_fail(err, TG_ERROR_UNSUPPORTED, "%s in the regular expression \"%s\"",
                (const char *)reason, pattern);
    }
    return err->code ? NULL : regex;
}

tgi_matcher *tgi_matcher_new(const tg_allocator *allocator, bool is_loading, tg_error *err) {
    tgi_matcher *matcher = tgi_alloc(allocator, 1, sizeof *matcher, err);
    if (!matcher)
        return NULL;
    matcher->memory.allocator = *allocator;
    pcre2_general_context *general =
        pcre2_general_context_create(allocate, release, &matcher->memory);
    matcher->context = general ? pcre2_match_context_create(general) : NULL;
    matcher->data = matcher->context ? pcre2_match_data_create(1, general) : NULL;
    pcre2_general_context_free(general);
    if (!matcher->data) {
        fail_memory(err);
        tgi_matcher_free(matcher);
        return NULL;
    }
    if (is_loading) {
        pcre2_set_match_limit(matcher->context, LOADING_STEPS);
        matcher->budgeted_length = SIZE_MAX;
    }
    matcher->offsets = pcre2_get_ovector_pointer(matcher->data);
    return matcher;
}

void tgi_matcher_free(tgi_matcher *matcher) {
    if (!matcher)
        return;
    const tg_allocator allocator = matcher->memory.allocator;
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
    tgi_free(&allocator, matcher);
}

bool tgi_regex_find(const tgi_regex *regex, tgi_matcher *matcher, tg_text text, size_t from,
                    tgi_span *match, tg_error *err) {
    if (text.length > matcher->budgeted_length) {
        const int64_t steps = BASE_STEPS + STEPS_PER_BYTE * (int64_t)text.length;
        pcre2_set_match_limit(matcher->context, (uint32_t)tgi_min(steps, UINT32_MAX));
        matcher->budgeted_length = text.length;
    }
    const PCRE2_SPTR subject = (PCRE2_SPTR)text.bytes;
    int status = PCRE2_ERROR_JIT_STACKLIMIT;
    if (regex->compiled_to_machine_code)
        status = pcre2_jit_match(regex->code, subject, text.length, from, 0, matcher->data,
                                 matcher->context);
    /* The interpreter keeps its stack in the arena, where it can grow. */
    if (status == PCRE2_ERROR_JIT_STACKLIMIT)
        status = pcre2_match(regex->code, subject, text.length, from,
                             PCRE2_NO_JIT | PCRE2_NO_UTF_CHECK, matcher->data, matcher->context);
    if (status >= 0) {
        *match = (tgi_span){matcher->offsets[0], matcher->offsets[1]};
        return true;
    }
    if (status == PCRE2_ERROR_NOMATCH)
        return false;
    return status == PCRE2_ERROR_NOMEMORY
               ? fail_memory(err)
               : tg_fail(err, TG_ERROR_LIMIT,
                         "the tokenizer's regular expression backtracks too much on this text");
}
