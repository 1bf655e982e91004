/* Making files by hand, and describing what they load as. */
#ifndef TESTS_IO_FILES_H
#define TESTS_IO_FILES_H

#include "support/shorthand.h"

/* In the JSON that these take, ' stands for ", and ` for \". Paths are in the scratch folder. */
const char *write_json(const char *name, const char *json);
/* Data byte number i is i % 251. */
const char *write_safetensors(const char *name, const char *header, size_t data_size);
/* From words such as "a.weight:F32:2,3". A word with no dtype and shape is a scalar F32. */
const char *write_tensors(const char *name, const char *words);

/* Text such as "{a:parameter b:[0:buffer ] quant:4x64 }". Valid until the next call. */
const char *describe(const tg_tree *tree);

#endif
