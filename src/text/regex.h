/* The regular expressions of tokenizer.json, which are in Oniguruma's syntax, run by PCRE2. */
#ifndef TGI_TEXT_REGEX_H
#define TGI_TEXT_REGEX_H

#include "text/settings.h"

/* Immutable. It lives as long as the tokenizer. */
typedef struct tgi_regex tgi_regex;
/* One thread's memory for matching. */
typedef struct tgi_matcher tgi_matcher;

typedef struct tgi_span {
    size_t start, end;
} tgi_span;

/* Syntax that would mean something else to PCRE2 is translated or refused. */
const tgi_regex *tgi_regex_new(tgi_loader *loader, const char *pattern, bool literal);

/* One that `is_loading` allows little backtracking. */
tgi_matcher *tgi_matcher_new(const tg_allocator *allocator, bool is_loading, tg_error *err);
void tgi_matcher_free(tgi_matcher *matcher);

/* The first match at or after `from` in valid UTF-8. False if there is none, or on an error. */
bool tgi_regex_find(const tgi_regex *regex, tgi_matcher *matcher, tg_text text, size_t from,
                    tgi_span *match, tg_error *err);

#endif
