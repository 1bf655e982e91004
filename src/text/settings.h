/* Reading the parts of a tokenizer.json strictly: nothing in one is passed over in silence. */
#ifndef TGI_TEXT_SETTINGS_H
#define TGI_TEXT_SETTINGS_H

#include "base/json.h"

#include <tgraph/text.h>

typedef struct tgi_loader {
    tg_arena *arena;
    tg_allocator allocator;
    tg_tokenizer *tokenizer;
    int depth; /* of nested Sequences */
    tg_error *err;
} tgi_loader;

/* One "type" of normalizer, pre-tokenizer, model, post-processor or decoder. */
typedef struct tgi_component {
    const char *type;
    const char *fields;                                     /* separated by spaces */
    bool (*load)(tgi_loader *loader, const tgi_json *json); /* NULL if it has no effect */
} tgi_component;

/* Loads `json` as the one of `components` that `type` names. */
bool tgi_load_as(tgi_loader *loader, const tgi_json *json, const char *type,
                 const tgi_component *components, size_t count);
/*
 * Loads `json`, which may be null, by its "type". A Sequence lists its parts under `list`, and
 * they are loaded in turn.
 */
bool tgi_load_stage(tgi_loader *loader, const tgi_json *json, const char *list,
                    const tgi_component *components, size_t count);
/* Fails if a stage that has `count` steps can take no more. */
bool tgi_room_for_step(size_t count, tg_error *err);

/* Whether `key` is one of the words of `list`. */
bool tgi_is_listed(const char *key, const char *list);
/* `json` must be an object, with no field but "type" and `fields`. */
bool tgi_check_fields(const tgi_json *json, const char *fields, tg_error *err);

/* False for null as well. */
bool tgi_is_given(const tgi_json *value);

/* A field that must be there, with that type. */
const tgi_json *tgi_field(const tgi_json *json, const char *key, tgi_json_type type, tg_error *err);
/* These give `fallback` for a field that is absent or null. */
bool tgi_flag_field(const tgi_json *json, const char *key, bool fallback, tg_error *err);
const char *tgi_string_field(const tgi_json *json, const char *key, const char *fallback,
                             tg_error *err);

/* A string that must be there, copied into the arena. */
tg_text tgi_text_field(tgi_loader *loader, const tgi_json *json, const char *key);
/* The same, of one character. */
tg_text tgi_character_field(tgi_loader *loader, const tgi_json *json, const char *key);
/* The text of "pattern", which is {"String": ...} or {"Regex": ...}. */
tg_text tgi_pattern_field(tgi_loader *loader, const tgi_json *json, bool *literal);

/* A string's text; no bytes for another type. */
tg_text tgi_text_of_json(const tgi_json *value);
tg_text tgi_text_of(const char *string);
/* A copy that ends in a NUL. */
tg_text tgi_keep_text(tg_arena *arena, tg_text text, tg_error *err);

#endif
