/* All that the command prints goes through here, so that names from a file stay text. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include "request.h"

#include <jansson.h>

/* The bytes of the character at `text`; 0 if it is no UTF-8, or could command a terminal. */
size_t printable_length(const char *text);

/* One line of data on stdout, or one message on stderr. What is not printable becomes \xNN. */
void print_line(request *job, const char *format, ...) TG_PRINTF(2, 3);
void say(const char *format, ...) TG_PRINTF(1, 2);

/* These live in the arena, and are "" after an error. */
const char *text_of(request *job, const char *format, ...) TG_PRINTF(2, 3);
/* `list`, a comma unless that is empty, and `item`. A long list ends in dots. */
const char *list_with(request *job, const char *list, const char *item);
const char *dim_text(request *job, tg_dim dim);
const char *fact_text(request *job, const tg_fact *fact);
const char *view_text(request *job, tg_view view);
const char *quant_text(request *job, tg_quant quant);
const char *bytes_text(request *job, double bytes);

/* Gives an error, if there is one, a prefix. */
void explain_error(request *job, const char *format, ...) TG_PRINTF(2, 3);

/* A string, with escapes for bytes that are not UTF-8. */
json_t *text_json(const char *text);
/* A number, or "nan", "inf" or "-inf". */
json_t *real_json(double value);
json_t *shape_json(request *job, tg_view view);

/* These take over `value`. NULL is taken for a lack of memory. */
void append_json(request *job, json_t *array, json_t *value);
void set_json(request *job, json_t *object, const char *key, json_t *value);
void print_json(request *job, json_t *value);
/* Leaves an object open after the key `last`, for the caller to print a value and a brace. */
void print_json_up_to(request *job, json_t *value, const char *last);

#endif
