/* Writing names, which may hold any bytes, so that they stay text. */
#ifndef TGI_GRAPH_ESCAPE_H
#define TGI_GRAPH_ESCAPE_H

#include <stdbool.h>
#include <stdio.h>

/* In DOT and JSON, the text lies between quotes. */
typedef enum tgi_escaping { TGI_IN_LISTING, TGI_IN_DOT, TGI_IN_JSON } tgi_escaping;

/* A byte that is not UTF-8 reads as "\xff". Controls do too, but in JSON, which keeps them. */
void tgi_put_escaped(FILE *file, const char *text, tgi_escaping escaping);

bool tgi_is_utf8(const char *text);

#endif
