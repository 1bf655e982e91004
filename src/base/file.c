#include "base/file.h"

#include "base/os.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

bool tgi_file_open(tgi_file *file, const char *path, tg_error *err) {
    *file = (tgi_file){.path = path, .descriptor = -1};
    if (err->code)
        return false;
    file->descriptor = tgi_os_open(path);
    const tgi_path_kind kind = file->descriptor == -1 ? TGI_PATH_UNREACHABLE : tgi_os_status(file);
    if (kind == TGI_PATH_FILE)
        return true;
    if (kind == TGI_PATH_UNREACHABLE)
        tgi_os_fail("open", path, err);
    else
        tg_fail(err, TG_ERROR_IO, "cannot open %s: it is not a regular file", path);
    tgi_file_close(file);
    return false;
}

void tgi_file_close(tgi_file *file) {
    if (file->descriptor != -1)
        tgi_os_close(file->descriptor);
    file->descriptor = -1;
}

bool tgi_file_read(const tgi_file *file, uint64_t offset, void *to, size_t size, tg_error *err) {
    size_t done = 0;
    for (int64_t got = 1; got && done < size; done += (size_t)got) {
        got = tgi_os_read(file->descriptor, offset + done, (char *)to + done, size - done);
        if (got < 0)
            return tgi_os_fail("read", file->path, err);
    }
    tgi_file now = *file;
    if (tgi_os_status(&now) == TGI_PATH_UNREACHABLE)
        return tgi_os_fail("read", file->path, err);
    if (now.size != file->size || now.modified != file->modified)
        return tg_fail(err, TG_ERROR_IO, "%s has changed since it was opened", file->path);
    return done == size ||
           tg_fail(err, TG_ERROR_FORMAT, "%s is cut short: it ends at byte %" PRIu64, file->path,
                   file->size);
}

char *tgi_file_read_all(const tg_allocator *allocator, const char *path, size_t limit, size_t *size,
                        tg_error *err) {
    tgi_file file;
    if (!tgi_file_open(&file, path, err))
        return NULL;
    if (file.size > limit)
        tg_fail(err, TG_ERROR_LIMIT, "%s has %" PRIu64 " bytes; the limit is %zu", path, file.size,
                limit);
    *size = (size_t)file.size;
    char *bytes = tgi_realloc(allocator, NULL, *size + 1, err);
    if (bytes && tgi_file_read(&file, 0, bytes, *size, err)) {
        bytes[*size] = '\0';
    } else {
        tgi_free(allocator, bytes);
        bytes = NULL;
    }
    tgi_file_close(&file);
    return bytes;
}

bool tgi_is_folder(const char *path) {
    return tgi_os_kind(path) == TGI_PATH_FOLDER;
}

bool tgi_file_exists(const char *path) {
    return tgi_os_kind(path) > TGI_PATH_ABSENT;
}

bool tgi_has_suffix(const char *name, const char *suffix) {
    const size_t length = strlen(name);
    return length >= strlen(suffix) && !strcmp(name + length - strlen(suffix), suffix);
}

size_t tgi_folder_length(const char *path) {
    size_t length = strlen(path);
    while (length > tgi_root_length(path) && !strchr(TGI_SEPARATORS, path[length - 1]))
        length--;
    return length;
}

/* Windows drops the dots and spaces that end a name, so ".. " counts as "..". */
bool tgi_stays_in_folder(const char *path) {
    for (const char *name = path; *name;) {
        const size_t length = strcspn(name, TGI_SEPARATORS);
        if (name[0] == '.' && name[1] == '.' && strspn(name, ". ") == length)
            return false;
        name += length + (name[length] != '\0');
    }
    return *path && !tgi_root_length(path);
}

const char *tgi_describe_impostor(const void *bytes, size_t size) {
    static const struct {
        const char *start, *description;
    } impostors[] = {
        {"version https://git-lfs", "a Git LFS pointer"},
        {"<!doctype", "an HTML page"},
        {"<html", "an HTML page"},
        {"<?xml", "an XML page"},
    };
    const char *text = bytes;
    /* White space, and the bytes of a byte order mark. */
    for (; size && *text && strchr(" \t\r\n\xEF\xBB\xBF", *text); size--)
        text++;
    for (size_t i = 0; i < TGI_COUNT(impostors); i++) {
        const size_t length = strlen(impostors[i].start);
        if (size >= length && !strncasecmp(text, impostors[i].start, length))
            return impostors[i].description;
    }
    return NULL;
}
