#ifndef CLI_INSPECT_H
#define CLI_INSPECT_H

#include "text.h"

/* Prints a tree as text, JSON or DOT. `format` names the kind of file. */
void inspect_tree(request *job, const tg_tree *tree, const char *format);

const char *summary_text(request *job, tg_summary summary);
json_t *summary_json(tg_summary summary);

#endif
