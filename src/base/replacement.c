#include "base/replacement.h"

#include "base/os.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Caches such as Hugging Face's name a file by the hash of its contents, and link to it. */
static bool is_named_by_hash(const char *path) {
    const char *name = path + tgi_folder_length(path);
    const size_t digits = strspn(name, "0123456789abcdef");
    return !name[digits] && (digits == 40 || digits == 64);
}

static bool name_temporary(tgi_replacement *file) {
    uint64_t tag = (uint64_t)(int64_t)(tgi_seconds() * 1e9);
    tgi_entropy(&tag, sizeof tag); /* the time serves if this fails */
    return snprintf(file->temporary, TGI_MAX_PATH, "%.*s.tgraph-%" PRIx64 ".tmp",
                    (int)tgi_folder_length(file->target), file->target, tag) < TGI_MAX_PATH;
}

bool tgi_replacement_start(tgi_replacement *file, const char *path, tg_error *err) {
    file->path = path;
    file->descriptor = -1;
    if (err->code)
        return false;
    const tgi_path_kind kind = tgi_os_kind(path);
    const bool exists = kind == TGI_PATH_FILE;
    const char *refusal = NULL;
    if (kind > TGI_PATH_FILE)
        refusal = "it is not a regular file";
    else if (kind == TGI_PATH_UNREACHABLE || !tgi_os_follow_links(path, file->target))
        return tgi_os_fail("write", path, err);
    else if (exists && strcmp(file->target, path) != 0 && is_named_by_hash(file->target))
        refusal = "it links to a download in a cache, so choose another path";
    else if (!name_temporary(file))
        refusal = "the path is too long";
    if (refusal)
        return tg_fail(err, TG_ERROR_IO, "cannot write %s: %s", path, refusal);
    file->descriptor = tgi_os_create(file->temporary, exists ? path : NULL);
    return file->descriptor != -1 || tgi_os_fail("write", path, err);
}

bool tgi_replacement_write(tgi_replacement *file, const void *bytes, size_t size, tg_error *err) {
    for (size_t done = 0; done < size && !err->code;) {
        const int64_t written =
            tgi_os_write(file->descriptor, (const char *)bytes + done, size - done);
        if (written < 0)
            return tgi_os_fail("write", file->path, err);
        done += (size_t)written;
    }
    return !err->code;
}

bool tgi_replacement_finish(tgi_replacement *file, tg_error *err) {
    if (file->descriptor == -1)
        return false;
    if (!err->code && !tgi_os_sync(file->descriptor))
        tgi_os_fail("write", file->path, err);
    if (!tgi_os_close(file->descriptor))
        tgi_os_fail("write", file->path, err);
    file->descriptor = -1;
    if (!err->code && !tgi_os_rename(file->temporary, file->target))
        tgi_os_fail("replace", file->path, err);
    if (err->code) {
        tgi_os_remove(file->temporary);
        return false;
    }
    /* The name starts with a dot, which alone names the folder. */
    file->temporary[tgi_folder_length(file->temporary) + 1] = '\0';
    return tgi_os_sync_folder(file->temporary) ||
           tgi_os_fail("sync the folder of", file->path, err);
}
