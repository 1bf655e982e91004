#include "common/text_file.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LARGEST_FILE = 16 << 20 };

static size_t line_at_end(const char *text) {
    size_t line = 1;
    while ((text = strchr(text, '\n')) && text++)
        line++;
    return line;
}

static void unify_line_ends(char *text) {
    char *end = text;
    for (const char *next = text; *next; next++)
        if (next[0] != '\r' || next[1] != '\n')
            *end++ = (char)(*next == '\r' ? '\n' : *next);
    *end = '\0';
}

static const char *decode(tg_arena *arena, const char *path, const char *encoding, char *bytes,
                          size_t size, tg_error *err) {
    const bool marked =
        size >= 2 && (!memcmp(bytes, "\xFF\xFE", 2) || !memcmp(bytes, "\xFE\xFF", 2));
    encoding = encoding ? encoding : marked ? "UTF-16" : "UTF-8";
    size_t room = 3 * size;
    char *text = tg_arena_alloc(arena, room + 1, err), *end = text;
    if (!text)
        return NULL;
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) {
        tg_fail(err, TG_ERROR_ARGUMENT, "there is no encoding \"%s\"", encoding);
        return NULL;
    }
    iconv(converter, &bytes, &size, &end, &room);
    iconv_close(converter);
    const bool whole = !size && text + strlen(text) == end;
    unify_line_ends(text);
    if (whole)
        return strncmp(text, "\xEF\xBB\xBF", 3) ? text : text + 3;
    tg_fail(err, TG_ERROR_FORMAT, "%s is not %s text at line %zu", path, encoding,
            line_at_end(text));
    return NULL;
}

const char *read_text(tg_arena *arena, const char *path, const char *encoding, tg_error *err) {
    if (err->code)
        return NULL;
    /* A pipe has no size to ask for. Pages that are not written to cost nothing. */
    char *bytes = malloc(LARGEST_FILE + 1);
    FILE *file = bytes ? fopen(path, "rb") : NULL;
    const size_t size = file ? fread(bytes, 1, LARGEST_FILE + 1, file) : 0;
    if (!file || ferror(file))
        tg_fail(err, TG_ERROR_IO, "cannot read %s: %s", path, strerror(errno));
    if (size > LARGEST_FILE)
        tg_fail(err, TG_ERROR_LIMIT, "%s is larger than %d MB", path, LARGEST_FILE >> 20);
    const char *text = err->code ? NULL : decode(arena, path, encoding, bytes, size, err);
    if (file)
        fclose(file);
    free(bytes);
    return text;
}

const char *read_optional_text(tg_arena *arena, const char *path, tg_error *err) {
    const bool absent = access(path, F_OK) && (errno == ENOENT || errno == ENOTDIR);
    return absent ? NULL : read_text(arena, path, NULL, err);
}
