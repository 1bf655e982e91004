/* A model's settings, such as those in its JSON files. Errors name the file and the key. */
#ifndef EXAMPLES_CONFIG_H
#define EXAMPLES_CONFIG_H

#include <jansson.h>
#include <tgraph/arena.h>

/* A value in a file. `json` is NULL if there is none, and every key is then absent. */
typedef struct config {
    json_t *json;
    const char *file;
    const char *prefix; /* if set, every key has this and a dot before it */
} config;

/* `folder`/`name`, in the arena. */
const char *join_path(tg_arena *arena, const char *folder, const char *name, tg_error *err);

/* Whether `word` is among `words`, which spaces separate. */
bool is_one_of(const char *word, const char *words);

/* What these load lives in the arena. */
config config_load(tg_arena *arena, const char *folder, const char *name, tg_error *err);
config config_load_optional(tg_arena *arena, const char *folder, const char *name, tg_error *err);
/* Hands `json` over to the arena. */
config config_keep(tg_arena *arena, json_t *json, const char *file, tg_error *err);

/* The keys that start with `prefix` and a dot. */
config config_below(config settings, const char *prefix);

/* A key that is absent or null gives the fallback. One of the wrong type is an error. */

#define REQUIRED 0

bool config_has(config settings, const char *key);
/* For a setting that 0 turns off. */
bool config_is_nonzero(config settings, const char *key);
config config_section(config settings, const char *key, tg_error *err);
/* A positive integer. The fallback may be REQUIRED. */
int config_size(config settings, const char *key, int fallback, tg_error *err);
/* A positive number. The fallback may be REQUIRED. */
double config_number(config settings, const char *key, double fallback, tg_error *err);
bool config_flag(config settings, const char *key, bool fallback, tg_error *err);
const char *config_string(config settings, const char *key, const char *fallback, tg_error *err);

/* Fails, saying that the value of `key` is not implemented. */
void config_refuse(config settings, const char *key, tg_error *err);
/* Each refuses `key` if it is set to anything but `value`. */
void config_expect_flag(config settings, const char *key, bool value, tg_error *err);
void config_expect_string(config settings, const char *key, const char *value, tg_error *err);

#endif
