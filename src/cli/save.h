/* Writing the request's destination. */
#ifndef CLI_SAVE_H
#define CLI_SAVE_H

#include "model.h"

/* Refuses, before any long work, a destination that `save_model` could not write `opened` to. */
void prepare_destination(request *job, const model *opened);

/* `has_new_formats` says that MLX's config.json has to be written anew, and not copied. */
void save_model(request *job, const model *result, bool has_new_formats);

#endif
