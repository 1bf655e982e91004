/* Text files, as editors save them. */
#ifndef EXAMPLES_TEXT_FILE_H
#define EXAMPLES_TEXT_FILE_H

#include <tgraph/arena.h>

/*
 * A file's text in the arena, as UTF-8 with "\n" line ends and no byte-order mark. `encoding` is a
 * name that iconv knows, or NULL for UTF-16 after its mark, and otherwise UTF-8.
 */
const char *read_text(tg_arena *arena, const char *path, const char *encoding, tg_error *err);

/* The same, but NULL if there is no such file. */
const char *read_optional_text(tg_arena *arena, const char *path, tg_error *err);

#endif
