/* Files mapped into memory. */
#ifndef TGI_BASE_MAPPING_H
#define TGI_BASE_MAPPING_H

#include "base/file.h"

/* All of `file`, which is not empty, read-only. */
const char *tgi_file_map(const tgi_file *file, tg_error *err);
/* `bytes` may be NULL. */
void tgi_file_unmap(const tgi_file *file, const char *bytes);

#endif
