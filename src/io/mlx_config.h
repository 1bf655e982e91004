/* The part of a config.json that says how MLX quantized a model. */
#ifndef TGI_IO_MLX_CONFIG_H
#define TGI_IO_MLX_CONFIG_H

#include "base/json.h"
#include "tensor/format.h"

/* Start it with `path` and `allocator`. Only a model with quantized layers has its file read. */
typedef struct tgi_mlx_config {
    const char *path; /* may be NULL, or name no file */
    tg_allocator allocator;
    tgi_json *document;
} tgi_mlx_config;

/* The format of `layer`. False, with no error, if none is stated. */
bool tgi_mlx_config_find(tgi_mlx_config *config, const char *layer, tg_quant *quant, tg_error *err);
void tgi_mlx_config_free(tgi_mlx_config *config);

/* Reads an object with `mode`, `bits` and `group_size`. Only `mode` is optional if `complete`. */
bool tgi_quant_from_json(const tgi_json *object, bool complete, tg_quant *quant, tg_error *err);

/* Appends the members of such an object, without its braces. */
void tgi_quant_to_json(tg_quant quant, tgi_json_text *text, tg_error *err);

#endif
