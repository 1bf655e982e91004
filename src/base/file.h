/* Reading files. Paths are UTF-8. */
#ifndef TGI_BASE_FILE_H
#define TGI_BASE_FILE_H

#include "base/memory.h"

enum { TGI_MAX_PATH = 4096 };

/* An open regular file. Several threads may read it at once. */
typedef struct tgi_file {
    const char *path; /* borrowed, for messages */
    int descriptor;   /* or -1 */
    uint64_t size;
    uint64_t modified; /* in the system's units */
} tgi_file;

bool tgi_file_open(tgi_file *file, const char *path, tg_error *err);
void tgi_file_close(tgi_file *file);
/* Fails if the file has been written to since it was opened. */
bool tgi_file_read(const tgi_file *file, uint64_t offset, void *to, size_t size, tg_error *err);

/* All of `file`, which is not empty, read-only. */
const char *tgi_file_map(const tgi_file *file, tg_error *err);
/* `bytes` may be NULL. */
void tgi_file_unmap(const tgi_file *file, const char *bytes);

/* The whole file and a NUL, for the caller to free. A file over `limit` bytes is refused unread. */
char *tgi_file_read_all(const tg_allocator *allocator, const char *path, size_t limit, size_t *size,
                        tg_error *err);

bool tgi_is_folder(const char *path);
bool tgi_file_exists(const char *path);
bool tgi_has_suffix(const char *name, const char *suffix);
/* The length of the folder that starts `path`, with its last slash; 0 if there is none. */
size_t tgi_folder_length(const char *path);
/* Whether a path that a file gives is relative, and never goes up. */
bool tgi_stays_in_folder(const char *path);

/* `path` as seen from the folder of `file`, which may be "", and made to start at the root. */
char *tgi_absolute_path(tgi_pool *pool, const char *file, const char *path, tg_error *err);

/* How many names in `folder` end in `suffix`, hidden ones aside. `*name` becomes one of them. */
size_t tgi_folder_find(tgi_pool *pool, const char *folder, const char *suffix, const char **name,
                       tg_error *err);

/* What `bytes` plainly are in place of a download, such as "a Git LFS pointer"; else NULL. */
const char *tgi_describe_impostor(const void *bytes, size_t size);

#endif
