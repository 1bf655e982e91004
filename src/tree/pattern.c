/*
 * Both `*` and `**` are matched by going back only to the latest one, since a later wildcard can
 * take whatever an earlier one could. The time is at most the product of the lengths.
 */
#include "tree/tree.h"

#include <string.h>

static bool ends_pattern(char character) {
    return !character || character == '|';
}

static bool ends_pattern_segment(char character) {
    return ends_pattern(character) || character == '.';
}

static bool segment_matches(const char *pattern, const char *key) {
    const char *after_star = NULL;
    const char *star_end = NULL;
    while (*key && *key != '.') {
        if (*pattern == '*') {
            after_star = ++pattern;
            star_end = key;
        } else if (*pattern == *key && *pattern != '|') {
            pattern++;
            key++;
        } else if (after_star) {
            pattern = after_star;
            key = ++star_end;
        } else {
            return false;
        }
    }
    return ends_pattern_segment(pattern[strspn(pattern, "*")]);
}

static const char *after_segment(const char *text, const char *ends) {
    text += strcspn(text, ends);
    return text + (*text == '.');
}

static bool alternative_selects(const char *pattern, const char *path) {
    /* A stray `|` must not select everything. */
    if (ends_pattern(*pattern))
        return false;
    const char *after_stars = NULL;
    const char *stars_end = NULL;
    while (!ends_pattern(*pattern)) {
        if (pattern[0] == '*' && pattern[1] == '*' && ends_pattern_segment(pattern[2])) {
            after_stars = pattern = after_segment(pattern, ".|");
            stars_end = path;
        } else if (*path && segment_matches(pattern, path)) {
            pattern = after_segment(pattern, ".|");
            path = after_segment(path, ".");
        } else if (*path && after_stars) {
            pattern = after_stars;
            path = stars_end = after_segment(stars_end, ".");
        } else {
            return false;
        }
    }
    return true;
}

/* NULL after the last. */
static const char *next_alternative(const char *pattern) {
    const char *bar = strchr(pattern, '|');
    return bar ? bar + 1 : NULL;
}

bool tg_pattern_selects(const char *pattern, const char *path) {
    if (!pattern || !*pattern)
        return true;
    while (pattern && !alternative_selects(pattern, path ? path : ""))
        pattern = next_alternative(pattern);
    return pattern != NULL;
}

tgi_selection tgi_selection_new(tgi_pool *pool, const char *pattern, tg_error *err) {
    if (!pattern || !*pattern)
        return (tgi_selection){0};
    size_t count = 0;
    for (const char *rest = pattern; rest; rest = next_alternative(rest))
        count++;
    return (tgi_selection){pattern, tgi_pool_alloc(pool, count, sizeof(bool), err)};
}

bool tgi_selects(const tgi_selection *selection, const char *path) {
    bool selected = !selection->pattern;
    bool *used = selection->used;
    for (const char *rest = selection->pattern; rest && used; rest = next_alternative(rest), used++)
        if (!(selected && *used) && alternative_selects(rest, path))
            selected = *used = true;
    return selected;
}

bool tgi_selection_check(const tgi_selection *selection, const char *what, tg_error *err) {
    const bool *used = selection->used;
    for (const char *rest = selection->pattern; rest && used; rest = next_alternative(rest), used++)
        if (!*used)
            return tg_fail(err, TG_ERROR_NOT_FOUND, "the pattern \"%.*s\" selects no %s",
                           (int)strcspn(rest, "|"), rest, what);
    return !err->code;
}
