#undef _GNU_SOURCE              /* for the POSIX strerror_r */
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#ifdef __APPLE__
#define _DARWIN_C_SOURCE // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#define st_mtim st_mtimespec
#endif

#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

bool tgi_fail_errno(const char *action, const char *path, tg_error *err) {
    const int number = errno;
    char reason[128] = "";
    strerror_r(number, reason, sizeof reason);
    return tg_fail(err, number == ENOENT ? TG_ERROR_NOT_FOUND : TG_ERROR_IO, "cannot %s %s: %s",
                   action, path, reason);
}

static int64_t modified_at(const struct stat *status) {
    return (int64_t)((uint64_t)status->st_mtim.tv_sec * 1000000000U +
                     (uint64_t)status->st_mtim.tv_nsec);
}

bool tgi_file_open(tgi_file *file, const char *path, tg_error *err) {
    *file = (tgi_file){.path = path, .descriptor = -1};
    if (err->code)
        return false;
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (file->descriptor < 0 || fstat(file->descriptor, &status)) {
        tgi_fail_errno("open", path, err);
    } else if (!S_ISREG(status.st_mode)) {
        tg_fail(err, TG_ERROR_IO, "cannot open %s: it is not a regular file", path);
    } else {
        file->size = (uint64_t)status.st_size;
        file->modified = modified_at(&status);
        return true;
    }
    tgi_file_close(file);
    return false;
}

void tgi_file_close(tgi_file *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

bool tgi_file_read(const tgi_file *file, uint64_t offset, void *to, size_t size, tg_error *err) {
    size_t done = 0;
    while (done < size) {
        const ssize_t got =
            pread(file->descriptor, (char *)to + done, size - done, (off_t)(offset + done));
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return tgi_fail_errno("read", file->path, err);
        done += got > 0 ? (size_t)got : 0;
    }
    struct stat status;
    if (fstat(file->descriptor, &status))
        return tgi_fail_errno("read", file->path, err);
    if ((uint64_t)status.st_size != file->size || modified_at(&status) != file->modified)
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
    struct stat status;
    return !stat(path, &status) && S_ISDIR(status.st_mode);
}

bool tgi_file_exists(const char *path) {
    return !access(path, F_OK);
}

bool tgi_has_suffix(const char *name, const char *suffix) {
    const size_t length = strlen(name);
    return length >= strlen(suffix) && !strcmp(name + length - strlen(suffix), suffix);
}

size_t tgi_folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

char *tgi_absolute_path(tgi_pool *pool, const char *file, const char *path, tg_error *err) {
    char current[4096] = "";
    const bool is_relative = *path != '/' && *file != '/';
    if (is_relative && !getcwd(current, sizeof current))
        tgi_fail_errno("find the folder of", path, err);
    return tgi_pool_format(pool, err, "%s%s%.*s%s", current, current[1] ? "/" : "",
                           *path == '/' ? 0 : (int)tgi_folder_length(file), file, path);
}

size_t tgi_folder_find(tgi_pool *pool, const char *folder, const char *suffix, const char **name,
                       tg_error *err) {
    DIR *listing = opendir(folder);
    if (!listing)
        return tgi_fail_errno("list", folder, err);
    size_t count = 0;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        if (entry->d_name[0] != '.' && tgi_has_suffix(entry->d_name, suffix) && !count++)
            *name = tgi_pool_string(pool, entry->d_name, err);
    closedir(listing);
    return err->code ? 0 : count;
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
    for (; size && *text && strchr(" \t\r\n", *text); size--)
        text++;
    for (size_t i = 0; i < TGI_COUNT(impostors); i++) {
        const size_t length = strlen(impostors[i].start);
        if (size >= length && !strncasecmp(text, impostors[i].start, length))
            return impostors[i].description;
    }
    return NULL;
}
