/* The values of static fields, as they stand in a saved structure. */
#ifndef TGI_IO_STATIC_JSON_H
#define TGI_IO_STATIC_JSON_H

#include "base/json.h"

#include <tgraph/tree.h>

void tgi_static_to_json(const tg_static *value, tgi_json_text *text, tg_error *err);

/*
 * Reads a value of `value->type`, which then points into `json` and `pool`. For JSON of the wrong
 * type, it returns false and leaves `err` alone.
 */
bool tgi_static_from_json(const tgi_json *json, tgi_pool *pool, tg_static *value, tg_error *err);

#endif
